"""The search for a start, and what warm-up makes of a bad one."""

import numpy as np
import pytest
from scipy import stats
from tilewalk_engine.common.faults import RunFailure

from tests.engine import targets
from tests.engine.fitting import assert_right, fit

SCALES = {"f": (3e-17, 1e-18), "t": (2459000.5, 1e-4), "M": (2e30, 1e29), "tiny": (-4e-29, 1e-30)}


def test_wild_scales_in_priors():
    text = "\n".join(f"param {name} ~ normal{moments}" for name, moments in SCALES.items())
    assert_right(fit(text), SCALES)


@pytest.mark.parametrize("seed", range(3))
def test_wild_scales_under_flat_priors(seed):
    lines = [f"param {n}\ntarget += -0.5 * (({n} - {m}) / {s})**2" for n, (m, s) in SCALES.items()]
    assert_right(fit("\n".join(lines), seed=seed), SCALES)


@pytest.mark.parametrize(("offset", "unit"), [(0, 1e-30), (0, 1e30), (2459000.5, 1e-3)])
def test_a_mean_and_scale_in_any_units(offset, unit):
    text, data, exact = targets.gaussian(200)
    scaled = {name: (unit * mean, unit * sd) for name, (mean, sd) in exact.items()}
    scaled["mu"] = (scaled["mu"][0] + offset, scaled["mu"][1])
    assert_right(fit(text, {"y": offset + unit * data["y"]}), scaled)


def test_a_line_far_from_the_origin():
    text, data, exact = targets.line()
    assert_right(fit(text, data | {"x": data["x"] + 2459000}), {"m": exact["m"]})


def test_a_narrow_support_far_from_zero():
    result = fit("param m\ny ~ uniform(m - 1, m + 1)", {"y": [1000.2, 1000.9, 999.7]})
    assert_right(result, {"m": (1000.3, 0.8 / np.sqrt(12))})


@pytest.mark.parametrize("seed", range(3))
def test_one_true_period_among_hundreds_of_false_ones(seed):
    generator = np.random.default_rng(0)
    t = generator.uniform(-150, 150, 100)
    y = 2 * np.sin(3.7 * t + 0.5) + generator.normal(0, 0.5, 100)
    text = """param amplitude ~ uniform(0, 10)
param omega ~ uniform(1, 8)
param phase ~ uniform(-pi, pi)
param noise ~ halfnormal(2)
y ~ normal(amplitude * sin(omega * t + phase), noise)"""
    result = fit(text, {"t": t, "y": y}, seed=seed)
    assert result.report.converged
    assert result["omega"]["mean"] == pytest.approx(3.7, abs=0.002)
    assert result["omega"]["sd"] < 0.001


def test_cusps_and_shallow_steps_are_not_taken_for_many_modes():
    generator = np.random.default_rng(0)
    x = generator.normal(size=(100, 4))
    data = {"x": x, "y": x @ [1, 0, 0, 2] + generator.laplace(size=100)}
    cusps = fit("param b[4] ~ laplace(0, 1)\nparam s in (0, inf)\ny ~ laplace(x @ b, s)", data)
    assert cusps.report.converged
    assert not cusps.warnings

    t = np.arange(60)
    y = generator.poisson(np.where(t < 20, 3, 1))
    logs = np.cumsum(y * np.log(3) - 2)[:-1]  # of each unit interval that holds the change
    mass, middles = np.exp(logs - logs.max()), t[:-1] + 0.5
    mean = np.average(middles, weights=mass)
    sd = np.sqrt(np.average((middles - mean) ** 2, weights=mass) + 1 / 12)
    steps = fit("param c in (0, 59)\ny ~ poisson(where(t < c, 3, 1))", {"t": t, "y": y})
    assert_right(steps, {"c": (mean, sd)})


def moments(x, log_mass):
    mass = np.exp(log_mass - log_mass.max())
    mean = np.sum(x * mass) / mass.sum()
    return mean, np.sqrt(np.sum((x - mean) ** 2 * mass) / mass.sum())


@pytest.mark.parametrize("seed", range(4))
def test_a_plateau_with_no_peak_is_not_left_out(seed):
    u = np.linspace(-20, 5, 50_001)
    result = fit("param u in (-20, 5)\ny ~ normal(exp(u), 1)", {"y": 4}, seed=seed)
    assert_right(result, {"u": moments(u, -0.5 * (4 - np.exp(u)) ** 2)})


@pytest.mark.parametrize("seed", range(2))
def test_nor_is_a_broad_base_under_a_spike(seed):
    text = """param t[3]
target += logaddexp(sum(logpdf(normal(0, 1), t)), sum(logpdf(normal(0, 0.001), t)))"""
    assert_right(fit(text, seed=seed), {"t[0]": (0, 0.5**0.5)})


@pytest.mark.parametrize("start", [{}, {"init": {"a": 2, "b": 3}}])
def test_rounding_noise_far_out_is_not_taken_for_a_peak(start):
    k = stats.betabinom(20, 2, 3).rvs(60, random_state=0)
    text = """param a ~ halfcauchy(5)
param b ~ halfcauchy(5)
target += (gammaln(k + a) + gammaln(20 - k + b) - gammaln(20 + a + b)
           + gammaln(a + b) - gammaln(a) - gammaln(b))"""
    a, b = np.ix_(*[np.linspace(0.05, 15, 150)] * 2)
    log_mass = stats.betabinom.logpmf(k[:, None, None], 20, a, b).sum(axis=0)
    log_mass -= np.log((25 + a**2) * (25 + b**2))
    assert_right(fit(text, {"k": k}, **start), {"a": moments(a, log_mass)})


def test_a_partial_start_is_kept_and_completed():
    text, data, _ = targets.line()
    first = fit(text, data, init={"m": 3}, init_scale=1e-6, warmup=0, steps=1).samples
    best_intercept = np.mean(data["y"] - 3 * data["x"])
    np.testing.assert_allclose(first.mean(axis=0), [3, best_intercept], atol=1e-3)


@pytest.mark.parametrize("depth", [30, 8])
def test_stuck_walkers_are_moved_in_warm_up_only(depth):
    text = f"param x[5]\ntarget += logaddexp(-sum(x**2) / 2, -{depth} - sum((x - 50)**2) / 0.02)"
    walkers = np.random.default_rng(0).normal(size=(32, 5))
    walkers[:2] = 50 + 0.1 * walkers[:2]
    start = {"init_walkers": {"x": walkers.tolist()}}
    result = fit(text, **start)
    assert_right(result, {f"x[{i}]": (0, 1) for i in range(5)})
    assert "moved 2 stuck walkers" in result.warnings["moved_walkers"]

    untouched = fit(text, **start, warmup=0, steps=20_000, thin=20)
    assert np.sum(untouched.chain.draws[-1, 0, 0] > 40) == 2
    assert untouched.report.converged is False


def test_a_far_start_gives_the_answer_and_a_tau_that_thinning_does_not_change():
    text, data, exact = targets.line()
    far = {"init": {"m": 100, "b": 100}, "steps": 10_000}
    for moves in ("auto", "stretch"):
        whole, thinned = (fit(text, data, thin=thin, moves=moves, **far) for thin in (1, 7))
        assert_right(whole, exact)
        assert_right(thinned, exact)
        assert thinned["m"]["tau"] == pytest.approx(whole["m"]["tau"], rel=0.2)


def test_nan_proposals_are_rejected_and_their_line_is_named():
    result = fit("param theta\ny ~ normal(sqrt(theta), 0.25)", {"y": 0.3})
    assert_right(result, {"theta": (0.268, 0.215)})
    count = result.report.stats["nan_proposals"]
    assert count > 0
    assert result.warnings["nan_density"].startswith(f"{count:,} proposals")
    assert "line 2 gives NaN" in result.warnings["nan_density"]


@pytest.mark.parametrize(
    ("line", "code", "said"),
    [
        ("target += where(x > 2, inf, 0)", "infinite_density", r"line 2 gives \+inf"),
        ("target += sqrt(-1 - x**2)", "no_start", "line 2 gives NaN"),
    ],
)
def test_a_density_with_no_posterior_fails_the_job(line, code, said):
    with pytest.raises(RunFailure, match=said) as caught:
        fit(f"param x ~ normal(0, 1)\n{line}")
    assert caught.value.code == code
