"""Models that scientists write, at default settings, against their exact posteriors or the truth.

With an ESS of 4,000, a mean is good to 0.016 sd and an sd to about 1.5%. The bars are five times
that. A truth must be within four posterior sds.
"""

import numpy as np
import pytest
from scipy import integrate, special, stats
from tilewalk_engine.common.faults import Refusal
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.model.prediction.reply import predict

from tests.engine.fitting import errors, fit, prepare


def on_grid(log_density, **axes):
    """Each parameter's exact mean and sd."""
    grids = np.meshgrid(*(np.linspace(*ends) for ends in axes.values()), indexing="ij")
    weights = special.softmax(log_density(*(grid[..., None] for grid in grids)))
    means = [np.sum(weights * grid) for grid in grids]
    return {
        name: (mean, np.sqrt(np.sum(weights * (grid - mean) ** 2)))
        for name, grid, mean in zip(axes, grids, means, strict=True)
    }


def assert_exact(result, exact):
    assert result.report.converged, result.warnings
    mean_error, sd_error = errors(result, exact)
    print(f"mean off by {mean_error:.3f} sd, sd by {sd_error:.1%}", result.warnings)
    assert mean_error < 0.08
    assert sd_error < 0.075


def assert_recovers(result, truth):
    assert result.report.converged, result.warnings
    worst = max(abs(result[name]["mean"] - x) / result[name]["sd"] for name, x in truth.items())
    print(f"truth within {worst:.2f} sd", result.warnings)
    assert worst < 4


def predictions(result, new_data=None, **options):
    options = {"draws": 400, "seed": 1, "names": None, "limits": Limits()} | options
    return predict(result.model, result.chain, new_data=new_data, **options)


@pytest.fixture
def generator():
    return np.random.default_rng(6)


def test_survival_times_with_a_third_censored(generator):
    lives = 10 * generator.weibull(1.5, 300)
    end = np.quantile(lives, 2 / 3)
    time, censored = np.minimum(lives, end), lives > end
    text = """
        param shape in (0, 10)
        param scale in (0, 100)
        time[censored == 0] ~ weibull(shape, scale)
        target += logsf(weibull(shape, scale), time[censored == 1])
    """

    def exact(shape, scale):
        life = stats.weibull_min(shape, 0, scale)
        return np.where(censored, life.logsf(time), life.logpdf(time)).sum(-1)

    result = fit(text, {"time": time, "censored": censored * 1})
    assert_exact(result, on_grid(exact, shape=(0.8, 2.4, 50), scale=(7, 14, 50)))


def test_a_hierarchy_with_a_truncated_population(generator):
    masses = stats.truncnorm(-0.5, np.inf, 0.5, 1).rvs(12, generator)
    y = generator.normal(masses, 0.1)
    text = """
        param mu ~ normal(0, 1)
        param tau ~ lognormal(0, 0.5)
        param mass[len(y)] ~ truncated(normal(mu, tau), 0, inf)
        y ~ normal(mass, 0.1)
    """

    def exact(mu, tau):
        variance = 1 / (1 / tau**2 + 100)
        inside = special.log_ndtr((mu / tau**2 + 100 * y) * np.sqrt(variance))
        each = stats.norm(mu, np.hypot(tau, 0.1)).logpdf(y) + inside - special.log_ndtr(mu / tau)
        return each.sum(-1) + (stats.norm.logpdf(mu) + stats.lognorm(0.5).logpdf(tau))[..., 0]

    result = fit(text, {"y": y})
    assert_exact(result, on_grid(exact, mu=(-5, 3, 150), tau=(0.1, 4, 150)))
    assert not result.warnings


def test_a_peak_on_a_truncated_exponential_background(generator):
    background = stats.truncexpon(60 * 0.03, 100, 1 / 0.03).rvs(900, generator)
    mass = np.concatenate([generator.normal(125, 2, 100), background])
    text = """
        param share in (0, 1)
        param peak in (110, 150)
        param width in (0.5, 10)
        param rate in (0, 1)
        mass ~ mixture(
            [share, 1 - share], [normal(peak, width), truncated(exponential(rate), 100, 160)]
        )
    """
    result = fit(text, {"mass": mass})
    assert_recovers(result, {"share": 0.1, "peak": 125, "width": 2, "rate": 0.03})
    replicates = np.array(predictions(result)["variables"]["mass"]["replicates"])
    assert stats.ks_2samp(replicates[:, :20].ravel(), mass).pvalue > 1e-3


THREE = """
    param w[3] in simplex ~ dirichlet([1, 1, 1])
    param mu[3] {} ~ normal(0, 10)
    param sigma ~ halfnormal(2)
    y ~ mixture(w, normal(mu, sigma))
"""


def test_three_components_with_simplex_weights(generator):
    counts = np.array([40, 100, 60])
    y = generator.normal(np.repeat([-12, 0, 15], counts), 1)
    result = fit(THREE.format("in ordered"), {"y": y})
    weights = stats.dirichlet(counts + 1)  # the components are so far apart that this is exact
    exact = zip(weights.mean(), np.sqrt(weights.var()), strict=True)
    assert_exact(result, {f"w[{k}]": pair for k, pair in enumerate(exact)})
    assert_recovers(result, {"mu[0]": -12, "mu[1]": 0, "mu[2]": 15, "sigma": 1})
    assert not result.warnings
    reply = predictions(result, names=["w", "sigma", "y"])
    assert np.sum(reply["values"]["w"], axis=1) == pytest.approx(1)
    assert np.mean(reply["values"]["sigma"]) == pytest.approx(result["sigma"]["mean"], rel=0.02)
    assert np.mean(np.array(reply["variables"]["y"]["replicates"]) > 7) == pytest.approx(0.3, 0.05)


def test_overlapping_components_and_the_advice_to_order_them(generator):
    y = generator.normal(generator.choice([-3, 0, 4], 300, p=[0.2, 0.5, 0.3]), 1)
    truth = {"w[0]": 0.2, "w[2]": 0.3, "mu[0]": -3, "mu[1]": 0, "mu[2]": 4, "sigma": 1}
    assert_recovers(fit(THREE.format("in ordered"), {"y": y}), truth)
    unordered = fit(THREE.format(""), {"y": y}, steps=50, ensembles=4)
    assert "`mu` with `in ordered`" in unordered.warnings["label_switching"]
    text = "param a ~ normal(0, 9)\nparam b ~ normal(0, 9)\nparam p in (0, 1)\n"
    scalars = fit(text + "y ~ mixture([p, 1 - p], [normal(a, 1), normal(b, 1)])", {"y": y}, steps=9)
    assert "in ordered" in scalars.warnings["label_switching"]
    mirrored = fit("param a[2] ~ normal(0, 9)\n[4, 9] ~ normal(a**2, 0.1)", steps=50)
    assert "label_switching" not in mirrored.warnings


@pytest.mark.parametrize(
    ("ends", "sampler"),
    [("-pi, pi", {}), ("0, 2 * pi", {}), ("-pi, pi", {"init": {"phase": np.pi}})],
)
def test_a_phase_of_pi_is_summarised_as_such(ends, sampler):
    t = np.arange(200) * 2 * np.pi / 200
    text = f"param phase in circle({ends})\ny ~ normal(sin(t + phase), 1)"
    result = fit(text, {"t": t, "y": -np.sin(t)}, **sampler)
    summary, sd = result["phase"], 0.10025  # the posterior is von Mises, with a kappa of 100
    centre = np.pi * np.sign(summary["mean"])
    assert_exact(result, {"phase": (centre, sd)})
    assert [summary["q16"], summary["q84"]] == pytest.approx([centre - sd, centre + sd], abs=0.01)
    assert not result.warnings
    low = result.model.angles.low
    assert ((low <= result.samples) & (result.samples < low + 2 * np.pi)).all()


@pytest.mark.parametrize("kappa", [0.3, 2])
def test_a_wide_angle_has_the_whole_circle(kappa):
    result = fit(f"param a ~ von_mises(3, {kappa})\nparam b in circle(0, 24)")
    assert result.report.converged
    assert result["a"]["sd"] == pytest.approx(stats.vonmises(kappa).expect(np.square) ** 0.5, 0.05)
    assert np.cos(result.samples[:, 0] - 3).mean() == pytest.approx(
        special.i1(kappa) / special.i0(kappa), abs=0.05
    )
    assert np.histogram(result.samples[:, 1], 4, (0, 24), True)[0] == pytest.approx(1 / 24, 0.12)


def test_two_opposite_phases_keep_their_shares():
    result = fit("param a in circle(0, 2 * pi)\ntarget += 30 * cos(2 * a) + 0.5 * cos(a)")
    assert np.mean(np.cos(result.samples) > 0) == pytest.approx(special.expit(1), abs=0.04)


@pytest.mark.slow
def test_an_eccentric_orbit_seen_by_two_instruments(generator):
    t, instrument = np.sort(generator.uniform(0, 400, 70)), generator.choice(["a", "b"], 70)
    mean = anomaly = 2 * np.pi * t / 31.7 + 3.1
    for _ in range(200):
        anomaly = mean + 0.6 * np.sin(anomaly)
    true = 2 * np.arctan(2 * np.tan(anomaly / 2))
    velocity = 25 * (np.cos(true + 6.2) + 0.6 * np.cos(6.2)) + np.where(instrument == "a", -8, 30)
    velocity += generator.normal(0, np.hypot(1.5, np.where(instrument == "a", 1, 3)))
    text = """
        param period in (20, 50)
        param K in (0, 100)
        param e in (0, 0.95)
        param omega in circle(0, 2 * pi)
        param phase in circle(-pi, pi)
        param offset[levels(instrument)] ~ normal(0, 100)
        param jitter[levels(instrument)] ~ halfnormal(5)
        E = kepler(2 * pi * t / period + phase, e)
        f = 2 * arctan2(sqrt(1 + e) * sin(E / 2), sqrt(1 - e) * cos(E / 2))
        model = K * (cos(f + omega) + e * cos(omega)) + offset[instrument]
        velocity ~ normal(model, sqrt(1.5**2 + jitter[instrument]**2))
    """
    result = fit(text, {"t": t, "instrument": instrument.tolist(), "velocity": velocity})
    truth = {"period": 31.7, "K": 25, "e": 0.6, "offset[0]": -8, "offset[1]": 30, "jitter[1]": 3}
    for name, angle in {"omega": 6.2, "phase": 3.1}.items():
        truth[name] = angle + 2 * np.pi * round((result[name]["mean"] - angle) / (2 * np.pi))
        assert result[name]["sd"] < 0.2
    assert_recovers(result, truth)


def test_supernova_distances_with_a_full_covariance(generator):
    z, grid = np.sort(generator.uniform(0.02, 1.4, 580)), np.linspace(0, 1.4, 1401)
    cov = np.diag(generator.uniform(0.1, 0.3, 580) ** 2) + 0.03**2 * np.exp(-abs(z - z[:, None]))

    def modulus(matter):
        slowness = 1 / np.sqrt(matter * (1 + grid) ** 3 + 1 - matter)
        distance = np.interp(z, grid, integrate.cumulative_simpson(slowness, x=grid, initial=0))
        return 5 * np.log10((1 + z) * distance)

    mu = generator.multivariate_normal(modulus(0.3) + 43.16, cov, method="cholesky")
    text = """
        param matter in (0, 1)
        param offset
        grid = linspace(0, max(z), 300)
        slowness = 1 / sqrt(matter * (1 + grid)**3 + 1 - matter)
        distance = (1 + z) * interp(z, grid, cumulative_trapezoid(slowness, grid, initial=0))
        mu ~ multi_normal(5 * log10(distance) + offset, cov)
    """

    def exact(matter, offset):
        means = np.array([modulus(value) for value in matter[:, 0, 0]])[:, None] + offset
        return -0.5 * np.sum((mu - means) @ np.linalg.inv(cov) * (mu - means), axis=-1)

    result = fit(text, {"z": z, "mu": mu, "cov": cov})
    assert_exact(result, on_grid(exact, matter=(0.1, 0.55, 40), offset=(42.95, 43.35, 40)))


def test_a_gaussian_process(generator):
    t = np.sort(generator.uniform(0, 10, 25))

    def cov(height, scale):
        return height**2 * np.exp(-abs(t - t[:, None]) / scale) + 0.1 * np.eye(25)

    y = generator.multivariate_normal(np.zeros(25), cov(1, 1), method="cholesky")
    text = """
        param height in (0.3, 3)
        param scale in (0.2, 5)
        y ~ multi_normal(0, height**2 * exp(-abs(t - t[:, None]) / scale) + 0.1 * eye(len(t)))
    """

    def exact(height, scale):
        matrices = cov(height[..., None], scale[..., None])
        return -0.5 * (np.linalg.solve(matrices, y) @ y + np.linalg.slogdet(matrices)[1])

    result = fit(text, {"t": t, "y": y})
    assert_exact(result, on_grid(exact, height=(0.32, 2.98, 67), scale=(0.24, 4.96, 60)))
    replicates = np.array(predictions(result, draws=2000)["variables"]["y"]["replicates"])
    expected = np.mean([cov(*draw) for draw in result.samples[::20]], axis=0)
    assert np.cov(replicates.T) == pytest.approx(expected, abs=0.2 * expected[0, 0])


def test_a_start_may_be_given_for_each_constraint():
    text = "param w[3] in simplex\nparam v[2] in ordered ~ normal(0, 1)\nparam a in circle(0, 1)"
    init = {"w": [0.2, 0.3, 0.5], "v": [-1, 2], "a": 1.25}
    result = fit(text, init=init, init_scale=1e-4, warmup=0, steps=1)
    assert result.samples.mean(axis=0) == pytest.approx([0.2, 0.3, 0.5, -1, 2, 0.25], abs=1e-3)
    walkers = dict(zip("wva", np.split(result.samples, [3, 5], axis=1), strict=True))
    walkers = {name: np.squeeze(x).tolist() for name, x in walkers.items()}
    again = fit(text, init_walkers=walkers, warmup=0, steps=1)
    assert again.samples.mean(axis=0) == pytest.approx(result.samples.mean(axis=0), abs=1e-3)
    partly = fit(text, init={"w": init["w"]}, init_scale={"w": 1e-4}, warmup=0, steps=1)
    assert partly.samples[:, :3].mean(axis=0) == pytest.approx(init["w"], abs=1e-3)
    for wrong, words in [({"w": [1, 1, 1]}, "sum to 1"), ({"v": [2, 1]}, r"`v\[1\]` is outside")]:
        with pytest.raises(Refusal, match=words):
            prepare(text, init=wrong)
