"""Narrow peaks away from the centre, which no candidate or proposal would hit."""

import numpy as np
import pytest
from scipy import stats
from tilewalk_engine.common import policy

from tests.engine.fitting import assert_right, fit

PLACE = np.array([2.3, -1.7, 0.9, 3.1])
SLAB, SPIKE = "sum(logpdf(normal(0, 2), x))", "sum(logpdf(normal(0, 1e-5), x - place / 3))"
FORMS = {
    "logaddexp": f"target += logaddexp({SLAB}, {SPIKE})",
    "logsumexp": f"target += logsumexp([{SLAB}, {SLAB}, log(2) + {SPIKE}])",
    "sum": f"target += log(exp({SLAB}) + exp({SPIKE}))",
    "loop": f"t = {SLAB}\nfor i in range(2):\n    t = logaddexp(t, {SPIKE} - log(2))\ntarget += t",
}


def fitted(form, **sampler):
    return fit(f"param x[4]\n{FORMS[form]}", {"place": 3 * PLACE}, **sampler)


@pytest.mark.parametrize("form", FORMS)
def test_a_spike_with_half_of_the_mass_is_found(form):
    exact = {f"x[{i}]": (at / 2, np.sqrt(2 + at**2 / 4)) for i, at in enumerate(PLACE)}
    assert_right(fitted(form), exact)


def test_a_spike_is_found_beside_a_term_whose_tail_is_lighter():
    terms = "logpdf(exponential(1), s), logpdf(lognormal(1, 1e-6), s)"
    result = fit(f"param s in (0, inf)\ntarget += logaddexp({terms})")
    assert_right(result, {"s": ((1 + np.e) / 2, np.sqrt(0.5 + (np.e - 1) ** 2 / 4))})


def test_a_spike_that_falls_as_a_power_is_found():
    """The integral of the quotient is its height times its width cubed, times a quarter of pi²."""
    height = 4e12 / np.pi**2 / stats.norm.pdf(PLACE[:3], 0, 2).prod()
    spike = "height / (1 + sum((x - place)**2) / 1e-8)**3"
    text = f"param x[3] ~ normal(0, 2)\ntarget += log(1 + {spike})"
    result = fit(text, {"place": PLACE[:3], "height": height})
    assert_right(result, {"x[0]": (PLACE[0] / 2, np.sqrt(2 + PLACE[0] ** 2 / 4))})


def test_it_is_missed_without_that_search(monkeypatch):
    monkeypatch.setattr(policy, "SPIKE_CLIMBERS", 0)
    assert abs(fitted("logaddexp")["x[3]"]["mean"]) < 0.2
