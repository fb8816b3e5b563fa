"""Reads and checks a user's `init`, `init_scale` and `init_walkers`."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewalk_engine.common.array_types import Array, Shape
from tilewalk_engine.common.faults import Fault, listing, suggestion
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.graph.work import PER_SECOND, serial_steps, work_of
from tilewalk_engine.model.bad_density import culprit
from tilewalk_engine.model.coordinates import bounds_at, to_points
from tilewalk_engine.model.model import Model, Parameter
from tilewalk_engine.run.settings import SamplerSettings
from tilewalk_engine.samplers.flatness import flat_coordinates

LEAST_SCALE_IN_ULPS = 16
_CHECKED_WORK = PER_SECOND // 100  # NumPy is slow; a costlier density is checked by the run
_CHECKED_STEPS = 50_000  # of loops, which NumPy takes one at a time


@dataclass(frozen=True)
class GivenStart:
    """On the user's scale, one entry for each dimension, with NaN where nothing is given."""

    centre: Array
    scale: Array
    walkers: Array | None  # unconstrained, as rows


def _fault(field: str, message: str, *name: str) -> Fault:
    return Fault("start", message, ("sampler", field, *name))


def _parameters(model: Model, field: str, given: dict[str, Any]) -> list[tuple[Parameter, Any]]:
    known = {parameter.name: parameter for parameter in model.parameters}
    for name in given:
        if name not in known:
            hint = suggestion(name, known) or f" The parameters are {listing(known)}."
            raise _fault(field, f"`{name[:60]}` is not a parameter.{hint}", name)
    return [(known[name], value) for name, value in given.items()]


def _numbers(field: str, name: str, value: Any) -> Array:
    try:
        cells = np.array(value, object)
        kinds = set(map(type, cells.ravel())) - {type(None)}
        if bool not in kinds and all(issubclass(kind, int | float) for kind in kinds):
            numbers = cells.astype(np.float64)
            if not np.isinf(numbers).any():
                return numbers
    except (ValueError, OverflowError):
        pass
    raise _fault(field, f"`{name}` must be a finite number, or lists of them of one length.", name)


def _wrong_shape(field: str, name: str, found: Shape, wanted: str) -> Fault:
    return _fault(field, f"`{name}` has the shape {found} here, but needs {wanted}.", name)


def _free_elements(field: str, parameter: Parameter, numbers: Array) -> Array:
    """Rows of the elements that have a coordinate."""
    count = math.prod(numbers.shape[: numbers.ndim - len(parameter.shape)])
    value = np.moveaxis(numbers.reshape(count, *parameter.shape), 0, -1)
    if field != "init_scale":
        try:
            value = parameter.transform.tidied(parameter.name, value)
        except Fault as fault:
            raise _fault(field, fault.message, parameter.name) from None
    return parameter.transform.free_part(value).reshape(parameter.dimensions, count).T


def _by_dimension(model: Model, field: str, given: dict[str, Any] | float | None) -> Array:
    if not isinstance(given, dict):
        return np.full(model.dimensions, np.nan if given is None else given)
    flat = np.full(model.dimensions, np.nan)
    for parameter, value in _parameters(model, field, given):
        numbers = _numbers(field, parameter.name, value)
        if numbers.shape not in ((), parameter.shape):
            wanted = (
                f"the shape {parameter.shape}, or one number" if parameter.shape else "a number"
            )
            raise _wrong_shape(field, parameter.name, numbers.shape, wanted)
        numbers = np.broadcast_to(numbers, parameter.shape)
        flat[parameter.rows] = _free_elements(field, parameter, numbers)[0]
    return flat


def _check_bounds(model: Model, field: str, values: Array) -> None:
    low, high = bounds_at(model, values)
    outside = (values <= low) | (values >= high)
    if outside.any():
        coordinate = int(outside.any(axis=0).argmax())
        walkers = np.flatnonzero(outside[:, coordinate])
        place = walkers[0], coordinate
        whose = f" in walker{'s' * (len(walkers) > 1)} {listing(walkers)}" * (field != "init")
        raise _fault(
            field,
            f"`{model.coordinate_names[coordinate]}` is outside its bounds{whose}: "
            f"{values[place]:g} is not strictly between {low[place]:g} and {high[place]:g}. "
            "Start inside them.",
        )


def _check_density(model: Model, field: str, points: Array, prior_only: bool) -> None:
    density = model.prior_density if prior_only else model.density
    if np.isnan(points).any() or work_of(density) * len(points) > _CHECKED_WORK:
        return
    if serial_steps(density) > _CHECKED_STEPS:
        return
    (parts,) = evaluate([density], {model.position: points.T})
    if len(bad := np.flatnonzero(~np.isfinite(parts).all(axis=0))):
        whose = f" of walker{'s' * (len(bad) > 1)} {listing(bad)}" * (field != "init")
        raise _fault(
            field,
            f"The log density is not finite at the start{whose}: {culprit(model, points[bad[0]])}. "
            f"Start elsewhere, or leave `{field}` out.",
        )


def lost_scale(model: Model, centre: Array, scale: Array) -> str | None:
    least = LEAST_SCALE_IN_ULPS * np.spacing(np.abs(centre))
    if not (lost := scale < least).any():
        return None
    place = int(lost.argmax())
    return (
        f"An `init_scale` of {scale[place]:g} is lost to rounding beside "
        f"`{model.coordinate_names[place]}` = {centre[place]:g}, so all walkers would start alike. "
        f"Give that parameter a scale above {2 * least[place]:.1g}, or leave `init_scale` out."
    )


def count_given_walkers(settings: SamplerSettings) -> int | None:
    lists = [value for value in (settings.init_walkers or {}).values() if isinstance(value, list)]
    return len(lists[0]) if lists else None


def read_rows(
    model: Model, field: str, given: dict[str, Any], layouts: list[Shape], each: str
) -> Array:
    """A row of coordinates for each point. `layouts` are the leading axes that values may have."""
    values = np.full((math.prod(layouts[0]), model.dimensions), np.nan)
    for parameter, value in _parameters(model, field, given):
        numbers = _numbers(field, parameter.name, value)
        shapes = [(*layout, *parameter.shape) for layout in layouts]
        if numbers.shape not in shapes:
            raise _wrong_shape(field, parameter.name, numbers.shape, f"{shapes[0]}: {each}")
        values[:, parameter.rows] = _free_elements(field, parameter, numbers)
    if (gaps := np.isnan(values).any(axis=0)).any():
        name = model.coordinate_names[int(gaps.argmax())]
        fix = " `init` may be partial." * (field == "init_walkers")
        raise _fault(field, f"`{name}` needs {each}.{fix}")
    return values


def _read_walkers(
    model: Model, given: dict[str, Any], ensembles: int, walkers: int, must_span: bool
) -> Array:
    field, each = "init_walkers", f"a value for every walker ({walkers} in {ensembles} ensemble(s))"
    values = read_rows(model, field, given, [(ensembles * walkers,), (ensembles, walkers)], each)
    _check_bounds(model, field, values)
    points = to_points(model, values)
    for group in (*np.split(values, ensembles), *np.split(points, ensembles)):
        if must_span and (flat := flat_coordinates(group)):
            names = listing(f"`{model.coordinate_names[coordinate]}`" for coordinate in flat)
            cause = (
                f"have the same {names}" if len(flat) == 1 else f"lie on a line or plane in {names}"
            )
            message = (
                f"All walkers of an ensemble {cause}, which their moves could never leave. "
                "Scatter each parameter independently."
            )
            raise _fault(field, message)
    return points


def read_start(
    model: Model, settings: SamplerSettings, ensembles: int, walkers: int, must_span: bool
) -> GivenStart:
    """Walkers `must_span` the space if they move along the lines between them."""
    centre = _by_dimension(model, "init", settings.init)
    scale = _by_dimension(model, "init_scale", settings.init_scale)
    if settings.init_walkers is not None:
        if settings.init or settings.init_scale:
            message = "`init_walkers` places every walker. Leave out `init` and `init_scale`."
            raise _fault("init_walkers", message)
        points = _read_walkers(model, settings.init_walkers, ensembles, walkers, must_span)
        _check_density(model, "init_walkers", points, settings.prior_only)
        return GivenStart(centre, scale, points)
    if (scale <= 0).any():
        name = model.coordinate_names[int((scale <= 0).argmax())]
        raise _fault("init_scale", f"The scale of `{name}` must be above 0.")
    if settings.init:
        _check_bounds(model, "init", centre[None])
        _check_density(model, "init", to_points(model, centre[None]), settings.prior_only)
    if lost := lost_scale(model, centre, scale):
        raise _fault("init_scale", lost)
    return GivenStart(centre, scale, None)
