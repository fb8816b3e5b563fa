import numpy as np
import pytest
from scipy import stats
from tilewalk_engine.common.faults import Refusal
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.languages.tw.compiler import compile_model
from tilewalk_engine.model.data import read_data
from tilewalk_engine.run.given_points import evaluate_points

TEXT = "param mu[2] ~ normal(0, 3)\nparam s in (0, 5)\ny ~ normal(mu, sqrt(s - 1))"


def compiled(text=TEXT, **data):
    return compile_model(text, read_data(data or {"y": [1.0, 2.0]}, Limits()), Limits())


def log_densities(model, points):
    return evaluate_points(model, points, Limits()).log_prob


def test_a_gradient_is_on_the_users_scale_in_the_parameters_shape():
    points = {"mu": [[0.5, 1.0]] * 2, "s": [3.0, 6.0]}
    found = evaluate_points(compiled(), points, Limits(), gradient=True).gradient
    assert found["mu"] == [pytest.approx([0.25 - 0.5 / 9, 0.5 - 1 / 9]), None]
    assert found["s"] == [pytest.approx(-0.5 + 1.25 / 8), None]


def test_an_infinite_slope_is_none_and_an_unused_parameter_has_zeros():
    model = compiled("param a[2]\nparam b in (0, 1)\ntarget += -sqrt(a)")
    found = evaluate_points(model, {"a": [[0, 4]], "b": [0.5]}, Limits(), gradient=True)
    assert found.gradient == {"a": [[None, -0.25]], "b": [0]}


def test_densities_have_no_jacobian_and_are_none_outside_bounds_or_at_nan():
    points = {"mu": [[0.5, 1.0]] * 3, "s": [3.0, 6.0, 0.5]}
    exact = stats.norm.logpdf([0.5, 1], 0, 3) + stats.norm.logpdf([1, 2], [0.5, 1], 2**0.5)
    assert log_densities(compiled(), points) == [pytest.approx(exact.sum()), None, None]


@pytest.mark.parametrize(
    ("points", "words"),
    [
        ({}, "list of 1 to 256"),
        ({"mu": [[0, 0]], "s": 2}, "list of 1 to 256"),
        ({"mu": [[0, 0]] * 257, "s": [2] * 257}, "list of 1 to 256"),
        ({"mu": [[0, 0]]}, "`s` needs a value for each point"),
        ({"mu": [0], "s": [2]}, "needs (1, 2)"),
        ({"mu": [[0, 0]], "s": ["a"]}, "must be a finite number"),
        ({"mu": [[0, 0]], "sd": [2]}, "`sd` is not a parameter"),
    ],
)
def test_bad_points_are_named(points, words):
    with pytest.raises(Refusal) as refused:
        log_densities(compiled(), points)
    assert words in refused.value.faults[0].message
    assert refused.value.faults[0].location[0] == "points"


def test_a_costly_model_gets_only_the_first_points():
    model = compiled("param a\ntarget += -erf(a * x)", x=np.ones(100_000))
    found = log_densities(model, {"a": [0.0] * 256})
    assert 0 < len(found) < 256
    assert set(found) == {0}
