"""A model's log density at points that a user gives, with no job."""

from dataclasses import replace
from typing import Any

import numpy as np

from tilewalk_engine.common.faults import Fault, Refusal
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.graph.work import PER_SECOND, serial_steps, work_of
from tilewalk_engine.model.coordinates import to_points
from tilewalk_engine.model.model import Model
from tilewalk_engine.run.given_start import read_rows

MOST_POINTS = 256
# No job pays for this, so it gets about a second of NumPy's time.
_MOST_WORK, _MOST_STEPS = PER_SECOND // 50, 200_000


def log_densities(model: Model, points: dict[str, Any]) -> list[float | None]:
    """With no Jacobian, and None where it is not finite. A costly model gets the first few only."""
    counts = {len(values) if isinstance(values, list) else 0 for values in points.values()}
    if len(counts) != 1 or not 0 < (count := min(counts)) <= MOST_POINTS:
        message = f"Give each parameter a list of 1 to {MOST_POINTS} values, all of one length."
        raise Refusal(Fault("points", message, ("points",)))
    try:
        rows = read_rows(model, "points", points, [(count,)], "a value for each point")
    except Fault as fault:
        raise Refusal(replace(fault, code="points", location=fault.location[1:])) from None
    count = min(count, _MOST_WORK // work_of(model.density))
    if not count or serial_steps(model.density) > _MOST_STEPS:
        return []
    # The values go in as they are, since the way through a position would round them.
    given = {
        p.value: np.moveaxis(np.array(points[p.name][:count], float), 0, -1)
        for p in model.parameters
    }
    with np.errstate(all="ignore"):
        totals = sum(evaluate([term.total for term in model.terms], given), np.zeros(count))
        allowed = ~np.isnan(to_points(model, rows[:count])).any(axis=1) & np.isfinite(totals)
    return [float(total) if ok else None for total, ok in zip(totals, allowed, strict=True)]
