"""Short ways to compile a model, and to see why one is refused."""

import pytest
from tilewalk_engine.common.faults import Refusal
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.languages.tw.compiler import compile_model
from tilewalk_engine.model.data import read_data


def build(text, limits=None, drop_missing=False, **data):
    limits = limits or Limits()
    return compile_model(text, read_data(data, limits), limits, drop_missing=drop_missing)


def faults(text, **data):
    with pytest.raises(Refusal) as refusal:
        build(text, **data)
    return refusal.value.faults


def fault(text, **data):
    (only,) = faults(text, **data)
    return only
