"""Each of these goes wrong without one safeguard of the ensemble sampler."""

import pytest

from tests.engine import targets
from tests.engine.fitting import assert_right, fit


def test_a_long_tail_that_acceptance_hides_is_waited_for():
    text = """param x
target += logaddexp(log(0.999) + logpdf(normal(0, 1), x), log(0.001) + logpdf(normal(0, 30), x))"""
    assert_right(fit(text), {"x": (0, (0.999 + 0.001 * 30**2) ** 0.5)})


def test_a_mode_that_empties_in_warm_up_is_still_proposed():
    text = """param x in (-100, 100)
target += logaddexp(log(0.996) + logpdf(normal(0, 1), x), log(0.004) + logpdf(normal(30, 1), x))"""
    for seed in range(3):
        assert_right(fit(text, seed=seed), {"x": (0.004 * 30, (1 + 0.004 * 0.996 * 30**2) ** 0.5)})


@pytest.mark.slow
def test_whole_differences_cross_between_like_modes():
    """In fewer than nine dimensions, the usual step can be as long by chance."""
    text = """param x[12] ~ uniform(-30, 30)
target += logaddexp(sum(logpdf(normal(-5, 1), x)), sum(logpdf(normal(5, 1), x)))"""
    assert_right(fit(text, moves="de"), {"x[0]": (0, 26**0.5)})


def test_the_way_in_from_a_far_start_is_left_out_of_the_fit():
    text, data, exact = targets.line()
    result = fit(text, data, init={"m": 100, "b": 100})
    assert_right(result, exact)
    assert result.report.sampler["warmup"] < 240


def test_a_proposal_that_is_often_rejected_gets_arms():
    text, data, exact = targets.banana()
    result = fit(text, data)
    assert_right(result, exact)
    assert result.report.progress["steps"] < 20_000
