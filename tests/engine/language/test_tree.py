"""The tree that languages are read into, and the builder with no language in front of it."""

import numpy as np
import pytest
from scipy import stats
from tilewalk_engine.common.faults import Refusal
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.languages.tw.statements import parse
from tilewalk_engine.model import tree
from tilewalk_engine.model.building.build import build_model
from tilewalk_engine.model.data import read_data
from tilewalk_engine.model.prediction.prediction import Prediction

from tests.engine.language.models import build, faults

HERE = tree.Span(1, 1)  # another language may put all its statements on one line
HINTS = tree.Hints(lambda name: f" Try `{name}2`.", lambda text: "", "")


def data(**given):
    return read_data(given, Limits())


def observe(name, function, *arguments):
    call = tree.Call(HERE, function, tuple(tree.Name(HERE, word) for word in arguments))
    return tree.Distributed(HERE, name, tree.Name(HERE, name), call)


def program(*statements):
    rate = tree.Declaration(HERE, "rate", None, None, None)
    return tree.Program((rate, *statements), HINTS)


def test_a_tree_with_no_text_is_fitted_and_predicted():
    made = program(observe("k", "poisson", "rate"), observe("y", "normal", "rate", "s"))
    model = build_model(made, data(k=[1, 4], y=[0.5], s=[2]), Limits())
    (density,) = evaluate([model.density], {model.position: np.array([[3.0]])})
    wanted = stats.poisson(3).logpmf([1, 4]).sum() + stats.norm(3, 2).logpdf(0.5)
    assert density[1, 0] == pytest.approx(wanted)
    fit = Prediction(model, {}, Limits())
    found = Prediction(model, data(s=[1, 2, 3]), Limits(), fit).observations
    assert {name: each.shape for name, each in found.items()} == {"k": (2,), "y": (3,)}


def test_a_fault_has_its_languages_hint():
    with pytest.raises(Refusal, match="Try `coin2`"):
        build_model(program(observe("k", "coin", "rate")), data(k=[1]), Limits())


def test_each_part_has_its_place_and_its_text():
    (statement,) = parse("  é = (f('ü') +  # so\n     x[1:]) * 2", Limits()).statements
    found, waiting = [], tree.parts(statement)
    while waiting:
        span = (part := waiting.pop()).span
        found.append((span.line, span.column, " ".join(span.text.split())))
        waiting.extend(tree.parts(part)[::-1])
    assert found == [
        (1, 7, "(f('ü') + x[1:]) * 2"),
        (1, 8, "f('ü') + x[1:]"),
        (1, 8, "f('ü')"),
        (1, 10, "'ü'"),
        (2, 6, "x[1:]"),
        (2, 6, "x"),
        (2, 8, "1"),
        (2, 15, "2"),
    ]


def test_text_that_cannot_be_read_is_a_fault_only_where_it_is_reached():
    build("param a ~ normal(0, 1)\nfor i in range(0):\n  b = 2 a")
    found = faults("param a\nb = nope + a.T\nc = 2 a\nd = c")
    assert [(each.code, each.line) for each in found] == [("unknown_name", 2), ("syntax", 3)]
