"""The centred graph is the same function, and float32 keeps the digits that matter in it."""

import numpy as np
import pytest
import torch
from tilewalk_engine.backends.accelerator.accuracy import START_TOLERANCE
from tilewalk_engine.backends.accelerator.centring import centred, splits_of
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph import numpy_reader
from tilewalk_engine.graph.gradient.reverse import value_and_gradient
from tilewalk_engine.graph.node import as_number, building, in_order

from tests.accelerators.expressions import EXPRESSIONS, model_of_all, positions
from tests.accelerators.torch_reader import read_with_torch
from tests.engine.language.models import build


def both_ways(output, position, centre, scale, offsets, read=numpy_reader.evaluate):
    """The change from the centre: by the centred graph, and by the plain one in float64."""
    with building(Limits()):
        graph, dropped = centred(as_number(output), position, centre, scale)
    (given,) = (node for node in in_order([graph]) if node.operation == "input")
    (plain,) = numpy_reader.evaluate([output], {position: (centre + scale * offsets.T).T})
    return read([graph], {given: offsets})[0], plain - dropped[..., None]


def in_float32(outputs, given):
    return read_with_torch(outputs, given, torch.float32)


@pytest.mark.parametrize("reach", [1e-3, 0.1, 1])
def test_each_expression_is_unchanged_near_the_centre_and_far_from_it(reach):
    model, outputs = model_of_all()
    points = positions(model)
    centre, scale = points[:, 0], np.full(model.dimensions, 0.25)
    offsets = reach * (points - centre[:, None]) / scale[:, None]
    for text, output in zip(EXPRESSIONS, outputs, strict=True):
        ours, theirs = both_ways(output, model.position, centre, scale, offsets)
        # The bound is that of gammaln's series. All else agrees to rounding.
        np.testing.assert_allclose(ours, theirs, rtol=1e-8, atol=1e-8, err_msg=text)


RANDOM = np.random.default_rng(3)
ROWS = 100_000
NOISE, DAYS = RANDOM.normal(size=ROWS), 2459000.5 + np.linspace(0, 300, 200)
WIDTH = ROWS**-0.5

# Each is (text, data, centre, posterior widths), in unconstrained coordinates.
HARD_FOR_FLOAT32 = {
    "many rows": (
        "param mu\nparam s in (0, inf)\ny ~ student_t(4, mu, s)",
        {"y": 1e4 + NOISE},
        [1e4, 0],
        [WIDTH, WIDTH],
    ),
    "many trials": (
        "param a\nparam b\ny ~ bernoulli_logit(a + b * x)",
        {"x": NOISE, "y": RANDOM.random(ROWS) < 0.5},
        [0.001, 0.001],
        [2 * WIDTH, 2 * WIDTH],
    ),
    "large counts": (
        "param rate in (0, inf)\ny ~ poisson(rate)",
        {"y": RANDOM.poisson(1e6, 100)},
        [np.log(1e6)],
        [1e-4],
    ),
    "a shape": (
        "param a in (0, inf)\ny ~ gamma(a, 1)",
        {"y": RANDOM.gamma(30, size=ROWS)},
        [np.log(30)],
        [WIDTH / 5],
    ),
    "a phase at a Julian date": (
        "param t0\nparam period\ny ~ normal(sin(2 * pi * (t - t0) / period), 0.01)",
        {"t": DAYS, "y": np.sin(2 * np.pi * (DAYS - 2459003.1) / 0.7) + 0.01 * NOISE[:200]},
        [2459003.1, 0.7],
        [1e-4, 3e-7],
    ),
    "a folded transit": (
        "param t0\nparam period\ny ~ normal(minimum(abs((t - t0) % period - 1), 0.2), 0.01)",
        {"t": DAYS, "y": np.minimum(abs((DAYS - 2459003.1) % 2.3 - 1), 0.2)},
        [2459003.1, 2.3],
        [1e-3, 1e-5],
    ),
    "narrow bounds": (
        "param t ~ uniform(2459000, 2459001)\n2459000.5 ~ normal(t, 1e-4)",
        {},
        [0],
        [4e-4],
    ),
    "a share within a billionth of 1": ("param p ~ beta(0.5, 0.1)", {}, [20], [7]),
    "a share that starts far from 1": ("param p ~ beta(0.5, 0.1)", {}, [1], [-7]),
    "a scale that shrinks a billion times": ("param s ~ gamma(0.1, 1)", {}, [-3], [7]),
}
# In these, two terms change by about the root of the total count, and cancel to a few.
CANCELLING = {"large counts", "a shape"}


@pytest.mark.parametrize("case", HARD_FOR_FLOAT32)
def test_float32_is_fine_enough(case):
    text, data, centre, widths = HARD_FOR_FLOAT32[case]
    model = build(text, **data)
    offsets = np.random.default_rng(0).uniform(-3, 1, (model.dimensions, 8)).astype(np.float32)
    arguments = model.position, np.array(centre, float), np.array(widths), offsets.astype(float)
    ours, theirs = both_ways(model.density, *arguments, in_float32)
    tolerance = START_TOLERANCE if case in CANCELLING else 2e-4
    assert np.all(np.abs(ours.sum(axis=0) - theirs.sum(axis=0)) < tolerance)


@pytest.mark.parametrize("case", HARD_FOR_FLOAT32)
def test_float32_is_fine_enough_for_a_gradient(case):
    """Its error over one posterior width is what a leap adds to the energy's."""
    text, data, centre, widths = HARD_FOR_FLOAT32[case]
    model, centre, widths = build(text, **data), np.array(centre, float), np.array(widths)[:, None]
    offsets = (widths * np.random.default_rng(0).uniform(-3, 1, (len(centre), 8))).astype(
        np.float32
    )
    with building(Limits()):
        density, (gradient,) = value_and_gradient(model.density, [model.position])
        graph = splits_of([gradient, density], model.position, centre, gradients=1)[0].whole
    (given,) = (node for node in in_order([graph]) if node.operation == "input")
    (theirs,) = numpy_reader.evaluate([gradient], {model.position: centre[:, None] + offsets})
    assert np.abs((in_float32([graph], {given: offsets})[0] - theirs) * widths).max() < 1e-3


@pytest.mark.parametrize("both", ["logaddexp({}, {})", "logsumexp([{}, {}])", "maximum({}, {})"])
def test_a_mode_far_from_the_centre_keeps_its_digits(both):
    model = build("param x\ntarget += " + both.format("-1e4 * (x + 5)**2", "-1e4 * (x - 5)**2"))
    offsets = np.linspace(-10.02, -9.98, 9, dtype=np.float32).astype(float)[None]
    arguments = model.position, np.array([5.0]), np.ones(1), offsets
    ours, theirs = both_ways(model.density, *arguments, in_float32)
    assert np.all(np.abs(ours.sum(axis=0) - theirs.sum(axis=0)) < 2e-4)


def test_plain_float32_would_not_be():
    text, data, centre, widths = HARD_FOR_FLOAT32["many rows"]
    model = build(text, **data)
    given = {model.position: (centre + widths * RANDOM.normal(size=(8, 2))).T}
    error = in_float32([model.density], given)[0] - numpy_reader.evaluate([model.density], given)[0]
    assert np.ptp(error.sum(axis=0)) > 0.05
