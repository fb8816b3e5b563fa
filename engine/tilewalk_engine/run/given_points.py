"""A model's log density, and its gradient, at points that a user gives, with no job."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilewalk_engine.common.array_types import Array
from tilewalk_engine.common.faults import Fault, Refusal
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph import arrays, matrices
from tilewalk_engine.graph.gradient.reverse import value_and_gradient
from tilewalk_engine.graph.node import Node, building
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.graph.work import PER_SECOND, serial_steps, work_of
from tilewalk_engine.model.coordinates import to_points
from tilewalk_engine.model.model import Model
from tilewalk_engine.run.given_start import read_rows

MOST_POINTS = 256
# No job pays for this, so it gets about a second of NumPy's time.
_MOST_WORK, _MOST_STEPS = PER_SECOND // 50, 200_000


@dataclass(frozen=True)
class AtPoints:
    """On the user's scale, with no Jacobian. None stands for whatever is not finite."""

    log_prob: list[float | None]
    gradient: dict[str, list[Any]]  # empty unless it was asked for


def evaluate_points(
    model: Model, points: dict[str, Any], limits: Limits, *, gradient: bool = False
) -> AtPoints:
    """A costly model gets the first few points only."""
    counts = {len(values) if isinstance(values, list) else 0 for values in points.values()}
    if len(counts) != 1 or not 0 < (count := min(counts)) <= MOST_POINTS:
        message = f"Give each parameter a list of 1 to {MOST_POINTS} values, all of one length."
        raise Refusal(Fault("points", message, ("points",)))
    try:
        rows = read_rows(model, "points", points, [(count,)], "a value for each point")
    except Fault as fault:
        raise Refusal(replace(fault, code="points", location=fault.location[1:])) from None
    outputs = _graph(model, limits, gradient)
    count = min(count, _MOST_WORK // work_of(*outputs))
    names = [p.name for p in model.parameters] if gradient else []
    if not count or serial_steps(*outputs) > _MOST_STEPS:
        return AtPoints([], {name: [] for name in names})
    # The values go in as they are, since the way through a position would round them.
    given = {
        p.value: np.moveaxis(np.array(points[p.name][:count], float), 0, -1)
        for p in model.parameters
    }
    with np.errstate(all="ignore"):
        totals, *gradients = evaluate(outputs, given)
        allowed = ~np.isnan(to_points(model, rows[:count])).any(axis=1) & np.isfinite(totals)

    def by_point(numbers: Array) -> list[Any]:
        plain = np.ma.masked_invalid(np.moveaxis(numbers, -1, 0)).tolist()
        return [value if ok else None for value, ok in zip(plain, allowed, strict=True)]

    return AtPoints(by_point(totals), dict(zip(names, map(by_point, gradients), strict=True)))


def _graph(model: Model, limits: Limits, gradient: bool) -> list[Node]:
    """The log density, and then any gradients."""
    try:
        with building(limits.for_passes()):
            total = arrays.add_all([term.total for term in model.terms])
            if not gradient:
                return [total]
            total, gradients = value_and_gradient(total, [p.value for p in model.parameters])
            gradients = [  # two copies of an element share its derivative, whichever was read
                0.5 * (each + matrices.transposed(each)) if p.transform.is_symmetric else each
                for p, each in zip(model.parameters, gradients, strict=True)
            ]
    except Fault as fault:
        message = f"The gradient is too large to compute. {fault.message}"
        raise Refusal(Fault(fault.code, message, ("gradient",))) from None
    return [total, *gradients]
