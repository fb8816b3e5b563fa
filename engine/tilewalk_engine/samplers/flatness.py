"""Finds the coordinates in which a set of walkers has collapsed, or run away."""

from collections.abc import Sequence

import numpy as np

from tilewalk_engine.backends.ensemble import Ensemble
from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.model.coordinates import unbounded
from tilewalk_engine.model.model import Model
from tilewalk_engine.model.prior import improper_parameters


def flat_coordinates(points: Array) -> list[int]:
    """Coordinates that are constant, or tied to each other, in all these rows."""
    offsets = points - points[0]
    spans = np.abs(offsets).max(axis=0)
    if not spans.all():
        return [int(spans.argmin())]
    _, widths, directions = np.linalg.svd(offsets / spans, full_matrices=False)
    weights = np.linalg.norm(directions[widths < policy.THINNEST * widths[0]], axis=0)
    return [int(coordinate) for coordinate in np.flatnonzero(weights > 0.01)]


def free_coordinates(model: Model, ensembles: Sequence[Ensemble]) -> list[int]:
    """Coordinates along which nothing holds the walkers.

    There they spread without end: absurdly far out, or over very many orders of magnitude, or so
    far along a ridge that its width is lost beside its length.
    """
    improper = np.zeros(model.dimensions, bool)
    names = improper_parameters(model)
    for parameter in model.parameters:
        improper[parameter.rows] = parameter.name in names
    if not improper.any():
        return []
    plain = unbounded(model)
    for ensemble in ensembles:
        points = ensemble.points
        logarithms = np.where(plain, np.log(np.abs(points) + 1e-300), points)
        tenth = len(points) // 10
        low, high, highest = np.sort(logarithms, axis=0)[[tenth, -1 - tenth, -1]]
        far = (highest > np.log(policy.FARTHEST)) | (high - low > np.log(policy.WIDEST))
        if (far := far & improper).any():
            return [int(coordinate) for coordinate in np.flatnonzero(far)]
        if len(points) <= model.dimensions:  # so few always lie in a plane
            continue
        if len(tied := flat_coordinates(points)) > 1 and improper[tied].any():
            return tied
    return []
