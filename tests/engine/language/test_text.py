"""Names, the layout of a model's text, and text that is no model at all."""

import re

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from tilewalk_engine.common.faults import Refusal
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.model.distributions.table import FAMILIES
from tilewalk_engine.model.functions import FUNCTIONS
from tilewalk_engine.model.prediction.prediction import Prediction
from tilewalk_engine.model.prior import draw_positions

from tests.engine.language.models import build, fault

LINE = """# A line.
param m ~ uniform(-5, 5)
param b[2] in (0, 9)  # it's (not) code ~ = [

line = (m * x  # nor this )
        + b[0])
y ~ normal(line, b[1])
derived root = -b[0] / m
"""
DATA = {"x": [1, 2, 3], "y": [0, 1, 1], "site": ["a", "b", None], "grid": [[1, 0], [0, 2]]}


def outputs(text, **data):
    model = build(text, **data)
    position = np.full((model.dimensions, 1), 0.5)
    results = evaluate([model.values, model.density], {model.position: position})
    return [result[:, 0].tolist() for result in results]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace(" ", "\xa0"),
        lambda text: "  " + text.replace("\n", "  \n  "),
        lambda text: re.sub(r" *([~=,*]) *", r"\1", text).rstrip(),
    ],
)
def test_the_way_a_file_was_saved_changes_nothing(saved):
    assert outputs(saved(LINE), **DATA) == outputs(LINE, **DATA)
    assert fault(saved(LINE.replace("/ m", "/ n")), **DATA).line == 8


@pytest.mark.parametrize(
    "name",
    ["beta", "gamma", "sum", "param", "derived", "target", "print", "pi", "θ", "µ", "ordered"],
)
def test_a_parameter_may_have_the_name_of_a_function_or_statement(name):
    text = "param N\nN ~ normal(0, 1)\nN * 2 ~ normal(0, 1)\ntarget += N\nderived d = sum(N)"
    assert outputs(text.replace("N", name)) == outputs(text)
    text = "param a in (0, 1)\nN = a\nN = N + 1\nderived d = N"
    assert outputs(text.replace("N", name)) == outputs(text)


def test_a_name_is_the_models_own_then_the_datas_then_a_constant():
    text = "param a ~ normal(0, 1)\nb = 2\nderived d = [b, pi, inf, lambda_, µ]"
    assert outputs(text, b=9, pi=3, **{"lambda": 4, "µ": 5})[0] == [0.5, 2, 3, np.inf, 4, 5]


def test_a_named_value_is_a_copy():
    text = "param a ~ normal(0, 1)\nb = a\nc = b\nb = b + 1\nderived d = [b, c]"
    assert outputs(text)[0] == [0.5, 1.5, 0.5]


def test_a_tilde_before_a_mask_is_not_the_statements():
    text = "param a\ny[~(x > 2)] ~ normal(a, 1)"
    assert outputs(text, **DATA) == outputs("param a\ny ~ normal(a, 1)", y=[0, 1])
    text = "param a\n~(x > 2) ~ bernoulli_logit(a)"
    assert outputs(text, **DATA) == outputs("param a\ny ~ bernoulli_logit(a)", y=[1, 1, 0])


def compiles_or_is_refused(text):
    """A model that compiles must also run, and a refusal must point into the text."""
    limits = Limits(max_elements=100_000)
    try:
        model = build(text, limits, **DATA)
    except Refusal as refusal:
        found = refusal.faults
    else:
        found = ()
        fallback = np.zeros((model.dimensions, 2))
        positions = draw_positions(model, np.random.default_rng(0), 2, fallback)
        values, _ = evaluate([model.values, model.density], {model.position: positions})
        assert len(values) == len(model.value_names) == len(model.value_labels)
        assert set(Prediction(model, {}, limits).values) >= set(model.named)
    lines = re.split(r"\r\n?|\n", text)
    for each in found:
        assert 1 <= each.column <= len(lines[each.line - 1]) + 1
        assert str(each).encode()


ATOMS = "a v x y site grid 0 1 2 -1 0.5 1e308 inf 0/0 10**18 None True 'a' [] () [0,1] ... x>1"
ARGUMENTS = ["", "", "", "", ":", "axis=", "keepdims=", "initial="]
OPERATORS = ["+", "-", "*", "/", "//", "%", "**", "@", "<", "==", "&", ","]
STATEMENTS = ["b = {0}", "derived b = {0}", "target += {0}", "{0} ~ {1}", "y ~ {0}", "v ~ {0}"]
STATEMENTS += ["param b[{0}] in (0, 1)", "param b[3] in ({0}, {1})", "param b[3] ~ {0}"]


def grow(inner):
    argument = st.builds("{}{}".format, st.sampled_from(ARGUMENTS), inner)
    arguments = st.lists(argument, min_size=1, max_size=3).map(", ".join)
    return st.one_of(
        st.builds("{}({})".format, st.sampled_from([*FUNCTIONS, *FAMILIES]), arguments),
        st.builds("({} {} {})".format, inner, st.sampled_from(OPERATORS), inner),
        st.builds("{}[{}]".format, inner, arguments),
    )


EXPRESSIONS = st.recursive(st.sampled_from(ATOMS.split()), grow, max_leaves=5)
FUZZ = settings(
    max_examples=200,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)


@FUZZ
@given(st.sampled_from(STATEMENTS), EXPRESSIONS, EXPRESSIONS)
def test_any_expression_compiles_or_is_refused(form, first, second):
    start = "param a in (0, 1)\nparam v[3] ~ normal(0, 1)\n"
    compiles_or_is_refused(start + form.format(first, second))


@FUZZ
@given(
    st.integers(0, len(LINE)),
    st.integers(0, 5),
    st.text("()[]{}'\"\\#~=,.:\n\r\t 1e_", max_size=4) | st.text(st.characters(), max_size=3),
)
def test_any_damage_to_a_model_compiles_or_is_refused(place, removed, inserted):
    compiles_or_is_refused(LINE[:place] + inserted + LINE[place + removed :])
