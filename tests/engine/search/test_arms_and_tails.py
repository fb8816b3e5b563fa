"""What the search finds far from a peak."""

import numpy as np
import pytest
from scipy import stats
from tilewalk_engine.model.coordinates import to_points
from tilewalk_engine.search.arms import find_arms, has_long_tail
from tilewalk_engine.search.tails import probe_tails

from tests.engine import targets
from tests.engine.search.searching import modes_of, posterior_of


def arms_of(text, data):
    posterior, generator = posterior_of(text, data), np.random.default_rng(0)
    mode = modes_of(posterior).found[0]
    walkers = mode.extent.place(generator.normal(size=(256, 2)))
    return find_arms(posterior, walkers, [mode.extent], mode.log_mass, generator)


def test_a_thin_arm_is_covered():
    arms, weights = arms_of(*targets.bent_arm()[:2])
    a = np.linspace(3, 18, 50)  # beyond lies less than a thousandth of the mass
    ridge = np.column_stack([a, 3 * np.sqrt(a - 1) * np.tanh(a - 1)])
    assert np.min([arm.squared_distance(ridge) for arm in arms], axis=0).max() < 4
    assert weights.sum() == pytest.approx(1)


def test_a_gaussian_has_no_arms():
    assert not arms_of(*targets.line()[:2])[0]


@pytest.mark.parametrize(("tail", "long"), [("normal(0, 1)", False), ("student_t(3, 0, 1)", True)])
@pytest.mark.parametrize("others", [1, 2000])
@pytest.mark.slow
def test_a_long_tail_is_seen_among_any_number_of_others(tail, long, others):
    posterior = posterior_of(f"param x[{others}] ~ normal(0, 1)\nparam t ~ {tail}")
    assert has_long_tail(posterior, modes_of(posterior).found[0]) == long


def test_tails_by_their_power():
    text = """param light ~ student_t(2.2, 0, 1)
param heavy ~ student_t(2, 0, 1)
param scale ~ halfcauchy(1)
param endless
target += -0.5 * log1p(endless**2)"""
    walkers = np.random.default_rng(0).normal(size=(16, 4))
    tails = probe_tails(posterior_of(text), walkers, marginal=False)
    assert tails.heavy.tolist() == [False, True, True, False]
    assert tails.endless.tolist() == [False, False, False, True]


@pytest.mark.parametrize(
    ("prior", "exact", "heavy"),
    [
        ("beta(0.02, 3)", stats.beta(0.02, 3), False),
        ("gamma(0.02, 1)", stats.gamma(0.02), False),
        ("inv_gamma(0.1, 1)", stats.invgamma(0.1), True),
    ],
)
def test_mass_that_spreads_far_towards_zero_is_no_tail(prior, exact, heavy):
    posterior = posterior_of(f"param x[200] ~ {prior}")
    walkers = to_points(posterior.model, exact.rvs((16, 200), random_state=0))
    assert np.all(probe_tails(posterior, walkers, marginal=False).heavy == heavy)


@pytest.mark.parametrize(("points", "heavy"), [(4, True), (5, False)])
def test_a_tail_that_shows_only_when_the_others_follow(points, heavy):
    """The mean is Student's t, with two degrees of freedom fewer than there are points."""
    posterior = posterior_of(*targets.gaussian(points)[:2])
    walkers = np.random.default_rng(0).normal(size=(16, 2))
    assert not probe_tails(posterior, walkers, marginal=False).heavy[0]
    assert probe_tails(posterior, walkers, marginal=True).heavy[0] == heavy
