"""These tests need only torch and NumPy, so that they also run under the SDK's Python 3.8."""

import importlib
import sys
from pathlib import Path

import pytest

DOUBLE = Path(__file__).with_name("double")


@pytest.fixture
def double(monkeypatch, tmp_path):
    """The strict double as `poptorch`, with its folder in `tmp_path`."""
    real = sys.modules.pop("poptorch", None)
    monkeypatch.syspath_prepend(DOUBLE)
    monkeypatch.setenv("POPTORCH_DOUBLE", str(tmp_path))
    yield importlib.import_module("poptorch")
    sys.modules.pop("poptorch", None)
    if real:
        sys.modules["poptorch"] = real


@pytest.fixture(params=["double", pytest.param("sdk", marks=pytest.mark.ipu)])
def poptorch(request):
    if request.param == "double":
        return request.getfixturevalue("double")
    return pytest.importorskip("poptorch", reason="this Python has no Poplar SDK")
