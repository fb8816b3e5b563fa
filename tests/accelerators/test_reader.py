"""The torch reader agrees with the NumPy reader, which is the reference."""

import numpy as np
import pytest
import torch
from tilewalk_engine.backends.accelerator.plain import describe
from tilewalk_engine.graph import numpy_reader
from tilewalk_engine.graph.node import in_order
from tilewalk_engine.graph.operation import ELEMENTWISE, STRUCTURAL
from tilewalk_engine.graph.rewriting import lowered

from tests.accelerators.expressions import EXPRESSIONS, model_of_all, positions
from tests.accelerators.torch_reader import read_with_torch
from tests.engine.language.models import build

# Only a gradient or a loop has these, and an accelerator's program has neither.
NOT_ON_DEVICES = {"add_at", "scatter", "cholesky_adjoint", "beta_fraction_slope"}
NOT_ON_DEVICES |= {"expm", "expm_slope"}  # which are refused
NOT_ON_DEVICES |= {"put", "row", "index", "places"}
NOT_ON_DEVICES |= {"draw"}  # derived values are computed on the CPU
NOT_ON_DEVICES |= {"map", "while"}  # a model with a solver is refused


def test_the_expressions_reach_every_primitive():
    reached = {node.operation for node in in_order(lowered(model_of_all()[1]))}
    primitives = {name for name, record in ELEMENTWISE.items() if not record.formula}
    assert reached >= {*primitives, *STRUCTURAL} - NOT_ON_DEVICES


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 2e-5)])
def test_every_primitive_agrees_with_numpy(dtype, tolerance):
    model, outputs = model_of_all()
    given = {model.position: positions(model)}
    found, expected = read_with_torch(outputs, given, dtype), numpy_reader.evaluate(outputs, given)
    for text, ours, theirs in zip(EXPRESSIONS, found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, err_msg=text)


def test_the_description_holds_no_number_of_the_job():
    text = "param mu[2] ~ normal(0, {})\ny ~ normal(mu[group], 1)"
    first = build(text.format(5), y=[1.0, 2.0, 3.0], group=[1, 0, 0])
    second = build(text.format(7), y=[4.0, 2.0, 0.0], group=[0, 1, 0])
    assert describe([first.density], "c")[0] == describe([second.density], "c")[0]
