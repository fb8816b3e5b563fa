"""Compares a traced model, as the engine reads it, with the function, at points of its own."""

import warnings

import numpy as np
import tilewalk
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.languages.tw.compiler import compile_model
from tilewalk_engine.model.data import read_data
from tilewalk_engine.run.given_points import evaluate_points


def value_at(function, point, args):
    with warnings.catch_warnings(action="ignore"):
        value = function(point.copy(), *args)
    value = np.asarray(value[0] if isinstance(value, tuple) else value).item()
    return value if np.isfinite(value) else -np.inf


def assert_same_density(function, start, args=(), points=60):
    traced = tilewalk.trace(function, start, args)
    model = compile_model(traced.model, read_data(traced.data, Limits()), Limits())
    steps = np.random.default_rng(5).standard_normal((points, len(start)))
    others = np.asarray(start) + steps * np.geomspace(0.01, 3, points)[:, None]
    found = evaluate_points(model, {"theta": others.tolist()}, Limits()).log_prob
    found = [-np.inf if value is None else value for value in found]
    expected = [value_at(function, point, args) for point in others]
    assert np.isfinite(expected).sum() > points // 4
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9, err_msg=traced.model)
    return traced
