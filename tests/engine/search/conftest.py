import numpy as np
import pytest
from tilewalk_engine.common import policy
from tilewalk_engine.common.linear_algebra import use_one_thread


@pytest.fixture(autouse=True)
def as_in_a_run():
    use_one_thread()
    with np.errstate(all="ignore"):
        yield


@pytest.fixture(params=["Newton by values", "Newton by gradients", "L-BFGS"])
def each_method(request, monkeypatch):
    """The later ones treat a small model as a larger one."""
    if request.param == "Newton by gradients":
        monkeypatch.setattr(policy, "GRADIENT_COMPILE_SECONDS", -np.inf)
    if request.param == "L-BFGS":
        monkeypatch.setattr(policy, "NEWTON_ALONE_DIMENSIONS", 0)
        monkeypatch.setattr(policy, "ASSURED_NEWTON_DIMENSIONS", 0)
        monkeypatch.setattr(policy, "NEWTON_ITERATION_SECONDS", 0)
