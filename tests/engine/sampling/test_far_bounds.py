"""Bounds that are far from the mass change nothing."""

import numpy as np
import pytest
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.model.building.build import with_unshifted_bounds
from tilewalk_engine.model.coordinates import to_points
from tilewalk_engine.run import checkpoint
from tilewalk_engine.run.run import Run

from tests.engine.fitting import MemoryChain, assert_right, finish, fit, prepare
from tests.engine.language.models import build

Y = np.array([1.31, 1.42, 1.38, 1.36])
BOUNDS = [
    *("-1e30, inf", "0, 1e300", "-1, inf", "-inf, 1e300", "-1e300, 1e300", "-3, 1e25", "-1e30, 7"),
    *("-1.7e308, 1.7e308", "-1e-40, inf", "[-1, 0, -inf], [inf, 1e300, inf]"),
]
QUICK = {("-1e30, inf", 1), ("0, 1e300", 1), ("-1, inf", 1e-23)}


@pytest.mark.parametrize("bounds", BOUNDS)
def test_values_of_any_size_keep_their_digits_and_the_jacobian_is_their_slope(bounds):
    model = build(f"param k[3] in ({bounds})\ntarget += k")
    values = np.tile(1.37 * np.logspace(-30, 0, 16), (3, 1))
    points = to_points(model, values.T).T
    step = 1e-6 * np.minimum(np.abs(points), np.abs(to_points(model, 2 * values.T).T - points))
    (found, jacobian), (ahead, _), (behind, _) = (
        evaluate([model.values, model.totals[2]], {model.position: points + shift})
        for shift in (0, step, -step)
    )
    np.testing.assert_allclose(found, values, 1e-12)
    np.testing.assert_allclose(
        jacobian, np.log(np.abs(ahead - behind) / (2 * step)).sum(0), 0, 1e-5
    )


@pytest.mark.parametrize(
    ("bounds", "scale"),
    [
        pytest.param(bounds, scale, marks=[pytest.mark.long] * ((bounds, scale) not in QUICK))
        for bounds in BOUNDS[:-1]
        for scale in (1, 1e-23)
    ],
)
def test_the_posterior_is_that_with_no_bounds(bounds, scale):
    result = fit(f"param k in ({bounds})\ny ~ normal(k, s)", {"y": Y * scale, "s": 0.05 * scale})
    assert_right(result, {"k": (1.3675 * scale, 0.025 * scale)})


@pytest.mark.long
@pytest.mark.parametrize("bounds", ["0, 1e300", "-1e30, 1e40", "-1e308, 1e308"])
def test_an_ordered_vector_between_far_bounds(bounds):
    text = f"param k[2] in ordered ~ uniform({bounds})\ny ~ normal(k[0], 0.05)\n"
    text += "y + 1 ~ normal(k[1], 0.05)"
    assert_right(fit(text, {"y": Y}), {"k[0]": (1.3675, 0.025), "k[1]": (2.3675, 0.025)})


def test_a_tail_that_turns_up_near_the_end_of_the_floats_is_improper():
    text = "param b in (0, inf)\ny ~ loguniform(0.1, b)"
    assert "improper_posterior" in fit(text, {"y": np.geomspace(1, 60, 60)}, steps=10).warnings


def test_a_support_far_smaller_than_the_bounds_is_found():
    result = fit("param k in (-1, inf)\ny ~ uniform(k - 1e-23, k + 1e-23)", {"y": [3e-23]})
    assert_right(result, {"k": (3e-23, 1e-23 / 3**0.5)})


def test_a_job_stored_in_the_old_coordinates_goes_on_in_them(monkeypatch):
    model, plan = prepare("param k in (-20, 3)\ny ~ normal(k, 0.05)", {"y": Y})
    old, chain = with_unshifted_bounds(model, Limits()), MemoryChain()
    assert evaluate([old.values], {old.position: np.zeros((1, 1))})[0] == -8.5
    run = Run(old, plan, chain)
    while not len(chain):
        run.advance(0)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "FORMAT_VERSION", 2)
        stored = run.checkpoint()
    result = finish(model, plan, chain, checkpoint=stored)
    assert_right(result, {"k": (1.3675, 0.025)})
    assert np.array_equal(result.samples, finish(old, plan).samples)
