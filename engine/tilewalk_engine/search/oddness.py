"""Which of a search's candidates lie higher than the known peaks explain."""

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.model.model import Model
from tilewalk_engine.search.thrifty_climb import Climber


def oddest(model: Model, peaks: list[Climber], points: Array, falls: Array) -> AnyArray:
    """The places of a few points, given how far their log densities lie below the highest."""
    offsets = np.array([_whitened(model, peak, points) for peak in peaks])
    each = 0.5 * np.sum(offsets**2, axis=2)
    homes, expected = each.argmin(axis=0), each.min(axis=0)
    far = np.flatnonzero((expected > policy.LIGHT_REGION / 2) & (expected < np.inf))
    if len(far) < 2 * policy.SCOUTS:
        return far[:0]
    expected, found = np.log(expected[far]), np.log(np.maximum(falls[far], 1))
    excess = found - np.polynomial.Polynomial.fit(expected, found, 1)(expected)
    for home in np.unique(homes[far]):
        own = homes[far] == home
        excess[own] = _without_shape(offsets[home, far[own]], excess[own])
    odd = np.argsort(excess, kind="stable")[: policy.SCOUTS]
    return np.asarray(far[odd[excess[odd] < -policy.ODD_FALL]])


def _without_shape(offsets: Array, excess: Array) -> Array:
    """What a quadratic in the directions leaves, since a climb's axes are rough.

    These are the residuals of a ridge regression, found without its terms, which may be thousands.
    """
    directions = offsets / np.linalg.norm(offsets, axis=1, keepdims=True)

    def product(vector: Array) -> Array:
        moments = (directions.T * vector) @ directions
        return np.asarray(vector + np.sum(directions @ moments * directions, axis=1))

    return np.asarray(cg(LinearOperator((len(excess),) * 2, product, dtype=float), excess)[0])


def _whitened(model: Model, peak: Climber, points: Array) -> Array:
    """By the peak's axes: in coordinates or on the user's scale, whichever brings each nearer."""
    steps = policy.FIRST_AXES * peak.axes.T
    rows = np.vstack([peak.point, peak.point + steps, points])
    arrays = evaluate([p.value for p in model.parameters], {model.position: rows.T})
    values = np.vstack([array.reshape(-1, len(rows)) for array in arrays])[model.columns].T
    both = []
    for each in (rows, np.nan_to_num(values)):
        axes, offsets = np.split(each[1:] - each[0], [len(steps)])
        scales = np.abs(axes).max(axis=0) + 1e-300
        both.append((offsets / scales) @ np.linalg.pinv(axes / scales) * policy.FIRST_AXES)
    lengths = np.nan_to_num(np.linalg.norm(np.array(both), axis=2, keepdims=True), nan=np.inf)
    return np.asarray(np.where(lengths[1] < lengths[0], both[1], both[0]))
