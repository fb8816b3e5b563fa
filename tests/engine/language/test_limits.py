"""A small text that expands is refused, by the limit's name, before its arrays exist."""

import tracemalloc

import numpy as np
import pytest
from tilewalk_engine.common.faults import Refusal
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.languages.tw.compiler import compile_model
from tilewalk_engine.model.data import read_data

from tests.engine.language.models import build, fault

START = "param a ~ normal(0, 1)\n"
EXPANDING = [
    ("param b[10**9]", "MAX_DIMENSIONS"),
    ("param b[0, 10**15, 10**15]", "MAX_ELEMENTS"),
    ("derived b = a * x", "MAX_VALUES"),
    *[
        (f"b = {expression}", "MAX_ELEMENTS")
        for expression in [
            *["x[:, None] * x[None, :]", "a * x[:, None] * x", "x[:, None] @ (a * x[None, :])"],
            *["zeros(10**9)", "ones((10**5, 10**5))", "eye(10**5)", "diag(x)", "arange(1e300)"],
            *["arange(0, 1, 1e-12)", "linspace(0, 1, 10**10)", "linspace(0, x, 1000)"],
            *[
                "x[None, :][zeros(1000)]",
                "x[None, :][zeros((1000, 1)), x]",
                "normal(x[:, None], x)",
            ],
            *["where(x[:, None] > 0, x, 0)", f"concatenate([{'x, ' * 60}])", f"+[{'x, ' * 60}]"],
            "reshape(x[:0], (0, 10**15))",
        ]
    ],
    ("b = x[:, None] @ x[None, :]", "MAX_WORKING_BYTES"),
    ("b = " + "(" * 51 + "a" + ")" * 51, "MAX_NESTING"),
    ("b = " + "-" * 200 + "a", "MAX_NESTING"),
    ("b = a" + "**a" * 200, "MAX_NESTING"),
    ("b = a" + "[...]" * 200, "MAX_NESTING"),
    ("b = " + "-" * 100_000 + "a", "too long"),
    ("b = a" + "+a" * 90_000, "too long"),
    ("b = a\n" + "b = [b, b]\n" * 100 + "target += b", "16 axes"),
    ("b = a\n" + "b = [b]\n" * 1000 + "target += b", "too deeply"),
    ("param b[" + "1, " * 70 + "]", "16 axes"),
    ("#" * 200_000, "MAX_MODEL_CHARACTERS"),
]


@pytest.mark.parametrize(("text", "words"), EXPANDING, ids=[text[:40] for text, _ in EXPANDING])
def test_a_model_that_expands_is_refused_before_it_does(text, words):
    data = read_data({"x": np.zeros(10**6)}, Limits())
    tracemalloc.start()
    try:
        with pytest.raises(Refusal) as refusal:
            compile_model(START + text, data, Limits())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    (found,) = refusal.value.faults
    assert found.code == "limit"
    assert words in found.message
    assert peak < 80e6  # a few copies of the data


@pytest.mark.parametrize(
    ("limit", "text"),
    [
        ({"max_graph_nodes": 100}, "b = a\n" + "b = sin(b)\n" * 100),
        ({"max_graph_nodes": 100}, "b = [a, a, a, a, a, a]\n" + "c = stack(b)\n" * 20),
        ({"max_working_bytes": 10_000}, "b = zeros(500)\nc = b + 1\nd = c + 1"),
        ({"max_dimensions": 5}, "param b[5] in (0, 1)"),
        ({"max_values": 5}, "derived b = [a, a, a]\nderived c = [a, a]"),
        ({"max_nesting": 2}, "b = exp(exp(exp(a)))"),
    ],
)
def test_the_operator_sets_each_limit(limit, text):
    assert build(START + text).dimensions
    (name,) = limit
    assert f"TILEWALK_{name.upper()}" in fault(START + text, limits=Limits(**limit)).message


def test_data_is_held_to_the_limit_on_elements():
    for x in ([0] * 11, np.zeros(11)):
        assert fault(START, limits=Limits(max_elements=10), x=x).location == ("data", "x")


def test_long_and_deep_models_within_the_limits_run(compute):
    deep = "1 * abs(-" * 49 + "a" + ")" * 49
    found = compute([" + ".join(["a"] * 500), deep], {"a": [2]})
    assert np.ravel(found).tolist() == [1000, 2]


def test_huge_numbers_are_infinite_or_refused():
    model = build(START + f"b = [9**9**9**9, 1e999, {'9' * 400}]\nc = -b")
    assert model.named["c"].value.tolist() == [-np.inf] * 3
    assert fault(START + "b = " + "9" * 5000).code == "syntax"
    assert fault(START + "param b[9**9**9]").code == "not_whole"
