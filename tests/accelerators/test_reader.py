"""The torch reader agrees with the NumPy reader, which is the reference."""

import numpy as np
import pytest
import torch
from tilewalk_engine.backends.accelerator.kinds import KINDS
from tilewalk_engine.backends.accelerator.plain import describe
from tilewalk_engine.backends.accelerator.room import obstacle_in
from tilewalk_engine.graph import numpy_reader
from tilewalk_engine.graph.gradient.reverse import value_and_gradient
from tilewalk_engine.graph.node import as_number, building, in_order
from tilewalk_engine.graph.operation import ELEMENTWISE, STRUCTURAL
from tilewalk_engine.graph.rewriting import lowered
from tilewalk_engine.graph.scan import scans_in

from tests.accelerators.expressions import DATA, EXPRESSIONS, model_of_all, positions
from tests.accelerators.torch_reader import read_with_torch
from tests.engine.language.models import build

NOT_ON_DEVICES = {"expm", "expm_slope", "beta_fraction_slope"}  # which are refused
NOT_ON_DEVICES |= {"index", "places"}  # which no finished loop has
NOT_ON_DEVICES |= {"draw"}  # derived values are computed on the CPU
NOT_ON_DEVICES |= {"map", "while"}  # a model with a solver is refused

LOOPS = {
    "a number": "param a\nv = 0\nfor i in range(4):\n    v = sin(v + a * x[i])\ntarget += v",
    "a vector": """param a[3]
v = zeros(5)
for i in range(4):
    v[i + 1] = sin(v[i] * v[picks[i]] + table[i] @ a)
target += sum(v * v)""",
    "a flag": """param a
v = a
seen = a > 9
for i in range(4):
    seen = seen | (v > 0.5)
    v = where(seen, v / 2, v + x[i])
target += v""",
    "states": "param a[2]\nx ~ hmm([0.5, 0.5], [[0.9, 0.1], [0.3, 0.7]], normal(a, 1))",
}


def gradients():
    """Of each expression's sum, by its text, where a device can take it."""
    model, outputs = model_of_all()
    with building():
        found = [value_and_gradient(as_number(each), [model.position])[1] for each in outputs]
    pairs = zip(EXPRESSIONS, found, strict=True)
    return model, {text: each[0] for text, each in pairs if not obstacle_in(KINDS["ipu"], each)}


def test_the_expressions_reach_every_primitive():
    outputs = [
        *model_of_all()[1],
        *gradients()[1].values(),
        build(LOOPS["a vector"], **DATA).density,
    ]
    nodes = in_order(lowered(outputs))
    nodes += [each for node in nodes for scan in scans_in(node) for each in scan.nodes]
    reached = {node.operation for node in nodes}
    primitives = {name for name, record in ELEMENTWISE.items() if not record.formula}
    assert reached >= {*primitives, *STRUCTURAL} - NOT_ON_DEVICES


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 2e-5)])
def test_every_primitive_agrees_with_numpy(dtype, tolerance):
    model, outputs = model_of_all()
    given = {model.position: positions(model)}
    found, expected = read_with_torch(outputs, given, dtype), numpy_reader.evaluate(outputs, given)
    for text, ours, theirs in zip(EXPRESSIONS, found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, err_msg=text)


def test_every_gradient_agrees_with_numpy():
    model, outputs = gradients()
    given, nodes = {model.position: positions(model)}, list(outputs.values())
    found, expected = read_with_torch(nodes, given), numpy_reader.evaluate(nodes, given)
    for text, ours, theirs in zip(outputs, found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-10, err_msg=text)


@pytest.mark.parametrize("case", LOOPS)
def test_a_loop_and_its_gradient_agree_with_numpy(case):
    model = build(LOOPS[case], **DATA)
    with building():
        density, gradient = value_and_gradient(model.density, [model.position])
    given, outputs = {model.position: positions(model)}, [density, *gradient]
    assert "scan" in {row["operation"] for row in describe(outputs, "c")[0]["nodes"]}
    found, expected = read_with_torch(outputs, given), numpy_reader.evaluate(outputs, given)
    np.testing.assert_allclose(np.vstack(found), np.vstack(expected), rtol=1e-11, atol=1e-11)


def test_the_description_holds_no_number_of_the_job():
    text = "param mu[2] ~ normal(0, {})\ny ~ normal(mu[group], 1)"
    first = build(text.format(5), y=[1.0, 2.0, 3.0], group=[1, 0, 0])
    second = build(text.format(7), y=[4.0, 2.0, 0.0], group=[0, 1, 0])
    assert describe([first.density], "c")[0] == describe([second.density], "c")[0]
