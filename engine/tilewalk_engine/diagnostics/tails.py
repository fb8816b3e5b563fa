"""Finds parameters whose posterior has no finite variance.

Draws cannot tell such a tail from a merely long one, like a funnel's, so this asks the density:
if it falls no faster than |x|^-3 with the other parameters held, the variance is infinite.
"""

import numpy as np

from tilewalk_engine.array_types import AnyArray, Array
from tilewalk_engine.coordinates import unbounded
from tilewalk_engine.cpu.posterior import Posterior

_REACHES = np.array([20.0, 30.0])  # logarithms of the distance, in widths of the ensemble
_ROUNDING = 1e-3


def without_variance(posterior: Posterior, points: Array) -> AnyArray:
    """Marks the parameters, as a draw holds them. `points` are the rows of a settled ensemble."""
    dimensions = points.shape[1]
    each, columns = np.arange(dimensions), posterior.model.columns
    plain = unbounded(posterior.model)
    distances = np.where(
        plain, np.ptp(points, axis=0) * np.exp(_REACHES[:, None]), _REACHES[:, None]
    )
    heavy = np.zeros(posterior.model.parameter_values, bool)
    for sign in (1, -1):
        far = np.tile(points[0], (len(_REACHES), dimensions, 1))
        far[:, each, each] += sign * distances
        prior, likelihood, _ = posterior.parts(far)
        (growth,) = np.diff(np.log(np.abs(posterior.values(far)[:, each, columns])), axis=0)
        (slope,) = np.diff(prior + likelihood, axis=0) / growth
        heavy[columns] |= (growth > 5) & (slope > -3 - _ROUNDING) & (slope < -1 - _ROUNDING)
    return heavy
