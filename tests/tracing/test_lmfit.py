"""lmfit's `emcee` method, with Tilewalk's sampler in it."""

import lmfit
import numpy as np
import pytest
import tilewalk
from tilewalk.tracing import running

from tests.tracing.lines import X, Y, assert_line

pytestmark = pytest.mark.filterwarnings(
    "error::tilewalk.TilewalkWarning", "ignore:The function returns -1e.100"
)

RUN = {"nwalkers": 16, "steps": 3000, "seed": 1, "progress": False}


@pytest.fixture
def parameters(client, monkeypatch):
    monkeypatch.setattr(lmfit.minimizer, "emcee", tilewalk)
    monkeypatch.setenv("TILEWALK_SERVER", client.url)
    # lmfit clips each value to its limits, and following both ways there takes minutes.
    monkeypatch.delattr(running, "MOST_FORMULAS")
    return lmfit.create_params(slope={"value": 2, "min": 0, "max": 5}, intercept=1)


def residuals(parameters, y):
    return (X * parameters["slope"] + parameters["intercept"].value - y) / 0.5


@pytest.mark.parametrize("nan_policy", ["raise", pytest.param("omit", marks=pytest.mark.long)])
@pytest.mark.slow
def test_a_minimizer_is_traced(parameters, client, nan_policy):
    def with_gap(parameters):
        return np.append(residuals(parameters, Y), [np.nan] * (nan_policy == "omit"))

    parameters.add("ratio", expr="intercept / slope")
    minimizer = lmfit.Minimizer(with_gap, parameters, nan_policy=nan_policy)
    result = minimizer.emcee(**RUN)
    assert_line(minimizer.sampler)
    assert result.chain.shape == (3000, 16, 2)
    assert next(client.jobs()).info["name"] == "_lnprob"


@pytest.mark.long
def test_a_model_is_traced(parameters):
    weights = np.full(len(X), 2)
    model = lmfit.models.LinearModel()
    assert_line(model.fit(Y, parameters, weights, "emcee", x=X, fit_kws=RUN).sampler)
