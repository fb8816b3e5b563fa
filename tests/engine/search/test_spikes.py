"""Narrow peaks away from the centre, which no candidate or proposal would hit."""

import numpy as np
import pytest
from tilewalk_engine.common import policy

from tests.engine.fitting import assert_right, fit

PLACE = np.array([2.3, -1.7, 0.9, 3.1])
SLAB, SPIKE = "sum(logpdf(normal(0, 2), x))", "sum(logpdf(normal(0, 1e-5), x - place / 3))"
FORMS = {
    "logaddexp": f"target += logaddexp({SLAB}, {SPIKE})",
    "logsumexp": f"target += logsumexp([{SLAB}, {SLAB}, log(2) + {SPIKE}])",
    "sum": f"target += log(exp({SLAB}) + exp({SPIKE}))",
}


def fitted(form, **sampler):
    return fit(f"param x[4]\n{FORMS[form]}", {"place": 3 * PLACE}, **sampler)


@pytest.mark.parametrize("form", FORMS)
def test_a_spike_with_half_of_the_mass_is_found(form):
    exact = {f"x[{i}]": (at / 2, np.sqrt(2 + at**2 / 4)) for i, at in enumerate(PLACE)}
    assert_right(fitted(form), exact)


def test_it_is_missed_without_that_search(monkeypatch):
    monkeypatch.setattr(policy, "SPIKE_CLIMBERS", 0)
    assert abs(fitted("logaddexp")["x[3]"]["mean"]) < 0.2
