"""The search's modes against exact centres, widths and masses."""

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import minimize
from scipy.special import expit, logsumexp
from tilewalk_engine.samplers.mode import Modes
from tilewalk_engine.search.climb import climb, widths_at
from tilewalk_engine.search.modes import add_peaks
from tilewalk_engine.search.noise import is_noise

from tests.engine import targets
from tests.engine.search.searching import covariance, modes_of, posterior_of

SEEDS = pytest.mark.parametrize("seed", range(3))
CENTRES, SDS = np.array([[3e-17, 2459000.5, 2e30, -4e-29], [1e-18, 1e-4, 1e29, 1e-30]])
WILD = "param x[4]\ntarget += logpdf(normal(centres, sds), x)", {"centres": CENTRES, "sds": SDS}


@SEEDS
def test_a_peak_in_any_units(each_method, seed):
    (mode,) = modes_of(posterior_of(*WILD), seed).found
    np.testing.assert_allclose((mode.extent.centre - CENTRES) / SDS, 0, atol=0.05)
    np.testing.assert_allclose(mode.extent.metric.conditional_sds, SDS, rtol=0.05)
    assert mode.log_mass == pytest.approx(0, abs=0.05)


def test_widths_in_any_units(each_method):
    widths = widths_at(posterior_of(*WILD), CENTRES + SDS, np.random.default_rng(0))
    np.testing.assert_allclose(widths, SDS, rtol=0.01)


@pytest.mark.parametrize("dimensions", [10, 100])
def test_a_correlated_gaussian_gets_its_covariance(dimensions):
    text, data, _ = targets.correlated(dimensions)
    (mode,) = modes_of(posterior_of(text, data)).found
    whitener = data["whitener"]
    np.testing.assert_allclose(whitener @ (mode.extent.centre - data["centre"]), 0, atol=1e-3)
    whitened = whitener @ covariance(mode) @ whitener.T
    np.testing.assert_allclose(whitened, np.eye(dimensions), atol=1e-3)


def test_a_tiny_model_does_not_wait_for_a_gradient_to_compile():
    posterior = posterior_of(*targets.centred_schools()[:2])
    modes_of(posterior)
    assert "gradient_graph" not in vars(posterior)


def test_a_ridge_ten_million_times_longer_than_wide():
    text = "param a ~ normal(0, 1e4)\nparam b\ny ~ normal(a + b, 1e-3)"
    (mode,) = modes_of(posterior_of(text, {"y": 1.0})).found
    factor = mode.extent.metric.factor
    sds = np.linalg.norm([factor[0], factor[0] + factor[1]], axis=1)
    np.testing.assert_allclose(sds, [1e4, 1e-3], rtol=0.01)


def test_a_logistic_regression_of_300_dimensions_gets_its_laplace_approximation():
    generator = np.random.default_rng(0)
    x, y = generator.normal(size=(600, 300)), generator.integers(2, size=600)
    peak = minimize(
        lambda b: np.sum(np.logaddexp(0, x @ b) - y * (x @ b)) + b @ b / 2,
        np.zeros(300),
        jac=lambda b: (expit(x @ b) - y) @ x + b,
        method="L-BFGS-B",
    ).x
    hessian = (x.T * expit(x @ peak) * expit(-x @ peak)) @ x + np.eye(300)
    text = "param b[300] ~ normal(0, 1)\ny ~ bernoulli_logit(x @ b)"
    (mode,) = modes_of(posterior_of(text, {"x": x, "y": y})).found
    assert mode.extent.squared_distance(peak) < 0.01
    factor = mode.extent.metric.factor
    np.testing.assert_allclose(np.linalg.eigvalsh(factor.T @ hessian @ factor), 1, atol=0.05)


@SEEDS
def test_two_modes_get_their_masses(each_method, seed):
    modes = modes_of(posterior_of(*targets.two_modes()[:2]), seed)
    np.testing.assert_allclose(modes.shares, [0.75, 0.25], atol=0.02)
    assert [np.sign(mode.extent.centre[0]) for mode in modes.found] == [1, -1]


@SEEDS
def test_a_funnel_is_entered_at_its_bulk_and_not_its_neck(each_method, seed):
    """The density peaks at v = -40. The best Gaussian of all has v = 0 and an ELBO of -1.9."""
    best = modes_of(posterior_of(*targets.funnel()[:2]), seed).found[0]
    assert abs(best.extent.centre[0]) < 9
    assert -7 < best.log_mass < 0


@SEEDS
def test_a_peak_against_a_wall(each_method, seed):
    text = "param a\nparam b\ntarget += where(a > 1, -0.5 * a**2, -inf) - 0.5 * (b - 3)**2"
    (mode,) = modes_of(posterior_of(text), seed).real
    sds = [stats.truncnorm(1, np.inf).std(), 1]
    np.testing.assert_allclose(mode.extent.centre, [1, 3], atol=0.05)
    np.testing.assert_allclose(np.log(mode.extent.metric.conditional_sds / sds), 0, atol=1)


@SEEDS
def test_a_cusp(each_method, seed):
    text = "param x[3]\ntarget += logpdf(laplace(5, scales), x)"
    scales = np.array([1e-3, 1, 1e3])
    # Its tails are longer than a Gaussian's, so a broad base may be found under the peak.
    modes = modes_of(posterior_of(text, {"scales": scales}), seed).real
    for mode in modes:
        np.testing.assert_allclose((mode.extent.centre - 5) / scales, 0, atol=0.5)
    assert logsumexp([mode.log_mass for mode in modes]) == pytest.approx(0, abs=1.5)


@SEEDS
def test_stairs_are_climbed_though_the_gradient_is_zero(seed):
    posterior = posterior_of("param a\nparam b\ntarget += -abs(floor(a) - 40) - (b - 3)**2")
    generator = np.random.default_rng(seed)
    result = climb(posterior, generator.normal(0, 10, (4, 2)), generator)
    steps_below = np.abs(np.floor(result.ends.points[:, 0]) - 40)
    assert steps_below.min() == 0
    assert steps_below.max() <= 1  # a probe that is longer than a step can miss the last


@SEEDS
def test_climbs_that_stop_on_creases_are_one_mode(seed):
    x, noise = np.split(np.random.default_rng(0).laplace(size=(100, 5)), [4], axis=1)
    data = {"x": x, "y": x @ [1, 0, 0, 2] + noise[:, 0]}
    posterior = posterior_of("param b[4]\nparam s in (0, inf)\ny ~ laplace(x @ b, s)", data)
    assert len(modes_of(posterior, seed).real) == 1


def test_a_flat_top_gets_its_width():
    (mode,) = modes_of(posterior_of("param m\ny ~ uniform(m - 1, m + 1)", {"y": [1000.2]})).real
    assert mode.holds(np.array([[999.25], [1001.15]])).all()
    assert mode.log_mass == pytest.approx(0, abs=0.3)


@SEEDS
def test_rounding_noise_is_no_peak(each_method, seed):
    k = stats.nbinom(3, 0.4).rvs(50, random_state=0)
    text = """param a ~ halfcauchy(5)
target += gammaln(k + a) - gammaln(a) - a * log1p(4 / a) - k * log(a + 4)"""
    posterior = posterior_of(text, {"k": k})
    points = np.array([[1.0], [40.0]])
    assert is_noise(posterior, points, posterior.log_density(points)).tolist() == [False, True]
    grid = np.linspace(-2, 6, 4001)
    masses = stats.nbinom.logpmf(k[:, None], np.exp(grid), 1 / (1 + 4 * np.exp(-grid))).sum(axis=0)
    peak = grid[np.argmax(masses + grid - np.log(25 + np.exp(2 * grid)))]
    (mode,) = modes_of(posterior, seed).real
    assert mode.extent.centre[0] == pytest.approx(peak, abs=0.02)


def test_pinned_coordinates_stay_while_the_others_climb(each_method):
    posterior = posterior_of(*targets.banana()[:2])
    starts = np.array([[3.0, 0], [-1, 50]])
    result = climb(posterior, starts, np.random.default_rng(0), np.array([False, True]))
    assert result.arrived.all()
    assert result.ends.points[:, 0].tolist() == [3, -1]
    np.testing.assert_allclose(result.ends.points[:, 1], [18, 2], atol=0.01)


def test_a_light_mode_does_not_borrow_the_mass_of_a_heavy_one_beside_it():
    text = "param x\ntarget += logaddexp(logpdf(normal(0, 0.1), x), logpdf(normal(3, 3), x) - 30)"
    modes = modes_of(posterior_of(text))
    assert (len(modes.found), len(modes.real)) == (2, 1)


def test_a_peak_in_a_corner_of_many_walls_has_a_mass():
    text = "param x[12]\ntarget += where(x > 1, -0.5 * x**2, -inf)"
    posterior, generator, modes = posterior_of(text), np.random.default_rng(0), Modes()
    add_peaks(
        posterior, modes, climb(posterior, np.full((1, 12), 1.001), generator), [1], generator
    )
    assert np.isfinite(modes.found[0].log_mass)


def test_peaks_with_a_shallow_valley_between_them_are_not_isolated():
    text = "param x ~ mixture([0.5, 0.5], [normal(-gap, 1), normal(gap, 1)])"
    for gap, isolated in [(3, False), (6, True)]:  # valleys of 3.8 and 17
        modes = modes_of(posterior_of(text, {"gap": gap})).real
        assert [mode.isolated for mode in modes] == [isolated] * 2


@SEEDS
def test_rounds_go_on_until_all_of_many_modes_are_found(seed):
    posterior = posterior_of("param x[5] ~ normal(0, 5)\ny ~ normal(x**2, 0.3)", {"y": 9})
    assert len(modes_of(posterior, seed).real) == 2**5


@SEEDS
def test_a_support_many_decades_from_one_is_found(seed):
    text = "param s in (0, inf)\ntarget += where(log(s) < -45, logpdf(lognormal(-50, 1), s), -inf)"
    (mode,) = modes_of(posterior_of(text), seed).real
    assert mode.extent.centre[0] == pytest.approx(-50, abs=0.05)
