"""What every row of the table of transforms must do. A new row is picked up by itself."""

import numpy as np
import pytest
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.model.building.build import with_unshifted_bounds
from tilewalk_engine.model.coordinates import bounds_at, to_points
from tilewalk_engine.model.prior import draw_positions
from tilewalk_engine.model.transforms import AROUND_ZERO, BOUNDS, TRANSFORMS

from tests.engine.language.models import build


@pytest.fixture(params=[*TRANSFORMS.values(), AROUND_ZERO], ids=[*TRANSFORMS, "around_zero"])
def model(request):
    """Square in its last two axes, so that a constraint on vectors or on matrices fits."""
    row = request.param
    written = {BOUNDS: "(2, 9)", AROUND_ZERO: "(-7, 9)"}.get(row)
    written = written or row.name + ("(-7, 9)" if row.takes_bounds else "")
    model = build(f"param v[2, 3, 3] in {written}\ntarget += sum(v)")
    assert model.parameters[0].transform is row
    return model


def is_direction(model):
    """Its coordinates have a length too, which the value does not show."""
    return model.parameters[0].transform.name == "unit_vector"


def points_of(model, count):
    return np.random.default_rng(1).normal(size=(model.dimensions, count))


def test_the_inverse_undoes_the_map(model, read):
    points = points_of(model, 5)
    (values,) = read([model.values], {model.position: points})
    own = values[model.columns].T
    back = to_points(model, own).T
    assert read([model.values], {model.position: back})[0] == pytest.approx(values, abs=1e-10)
    assert back == pytest.approx(points, abs=1e-10) or is_direction(model)
    low, high = bounds_at(model, own)
    assert ((low < own) & (own < high)).all()


def test_the_elements_with_a_coordinate_settle_the_rest(model, read):
    (parameter,) = model.parameters
    (value,) = read([parameter.value], {model.position: points_of(model, 5)})
    part = parameter.transform.free_part(value)
    assert part.shape == (*parameter.free_shape, 5)
    assert parameter.transform.completed(part) == pytest.approx(value, abs=1e-12)
    assert parameter.transform.tidied("v", value) == pytest.approx(value, abs=1e-12)


def test_the_redundant_elements_are_those_that_are_constant_or_repeated(model, read):
    (values,) = read([model.values], {model.position: points_of(model, 2)})
    own = values[~model.redundant]
    assert np.ptp(own, axis=1).all()
    assert len(np.unique(own[:, 0])) == len(own)
    assert all(a == b or a in own for a, b in values[model.redundant])


def test_the_log_jacobian_is_that_of_the_map(model, read):
    if is_direction(model):
        lengths = np.linspace(0.01, 4, 400)
        points = np.eye(3)[:, :1] * lengths
        one = build("param v[3] in unit_vector")
        density = np.exp(read([one.density], {one.position: points})[0][2])
        assert np.trapezoid(density * lengths**2, lengths) == pytest.approx(1)
        return
    point, step = points_of(model, 1), 1e-6
    offsets = step * np.eye(model.dimensions)
    points = np.concatenate([point, point + offsets, point - offsets], axis=1)
    values, density = read([model.values, model.density], {model.position: points})
    up, down = np.split(values[model.columns, 1:], 2, axis=1)
    assert density[2, 0] == pytest.approx(np.linalg.slogdet((up - down) / (2 * step))[1], abs=1e-7)


def test_draws_from_a_flat_prior_meet_the_constraint(model, read):
    positions = draw_positions(model, np.random.default_rng(2), 20, points_of(model, 20))
    (density,) = read([model.density], {model.position: positions})
    assert np.isfinite(density).all()


# Checkpoints hold coordinates. These are the values that released versions give them.
RELEASED = {
    "(-7, 9)": [-2.696937, 1.0, 7.092753],
    "(2, inf)": [2.367879, 3.0, 9.389056],
    "(-inf, 2)": [1.632121, 1.0, -5.389056],
    "simplex": [0.268941, 0.365529, 0.321957, 0.043572],
    "ordered": [-1.0, 0.0, 7.389056],
    "ordered ~ uniform(0, 1)": [0.268941, 0.634471, 0.956428],
    "circle(0, 1.5)": [0.5, 0.0, 0.5],
}


@pytest.mark.parametrize(("written", "wanted"), RELEASED.items())
def test_coordinates_keep_their_meaning(written, wanted, read):
    model = with_unshifted_bounds(
        build(f"param v[{len(wanted)}] in {written}\ntarget += sum(v)"), Limits()
    )
    (values,) = read([model.values], {model.position: np.array([[-1.0], [0], [2]])})
    assert values[:, 0] == pytest.approx(wanted, abs=1e-6)
