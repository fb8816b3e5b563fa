"""Finds the coordinates in which a set of walkers has collapsed, or run away."""

import numpy as np

from tilewalk_engine.array_types import Array
from tilewalk_engine.model import Model
from tilewalk_engine.prior import improper_parameters
from tilewalk_engine.search.candidates import unbounded

_THINNEST = 1e-11  # of the widest direction; rounding takes over a few digits further on
_FARTHEST = 1e100


def flat_coordinates(points: Array) -> list[int]:
    """Coordinates that are constant, or tied to each other, in all these rows."""
    offsets = points - points[0]
    spans = np.abs(offsets).max(axis=0)
    if not spans.all():
        return [int(spans.argmin())]
    _, widths, directions = np.linalg.svd(offsets / spans, full_matrices=False)
    weights = np.linalg.norm(directions[widths < _THINNEST * widths[0]], axis=0)
    return [int(coordinate) for coordinate in np.flatnonzero(weights > 0.01)]


def free_coordinates(model: Model, points: Array) -> list[int]:
    """Coordinates along which nothing holds the walkers.

    There they spread without end, until they are absurdly far out, or so far along a ridge that
    its width is lost beside its length.
    """
    improper = np.zeros(model.dimensions, bool)
    names = improper_parameters(model)
    for parameter in model.parameters:
        improper[parameter.rows] = parameter.name in names
    if not improper.any():
        return []
    reach = np.where(unbounded(model), _FARTHEST, np.log(_FARTHEST))
    if (far := improper & (np.abs(points).max(axis=0) > reach)).any():
        return [int(coordinate) for coordinate in np.flatnonzero(far)]
    tied = flat_coordinates(points)
    return tied if len(tied) > 1 and improper[tied].any() else []
