"""Finds parameters whose posterior has no finite variance, or no finite mass.

Draws cannot tell such a tail from a merely long one, like a funnel's, so this asks the density,
at two places far out. A marginal that falls no faster than |x|^-3 has no variance. With the other
parameters held, that is a proof. With them at their best, it rests on Laplace's approximation.
"""

import numpy as np

from tilewalk_engine.common.array_types import Array
from tilewalk_engine.diagnostics.tails import Tails
from tilewalk_engine.graph.work import PER_SECOND
from tilewalk_engine.model.coordinates import unbounded
from tilewalk_engine.model.prior import improper_parameters
from tilewalk_engine.samplers.metric import Dense
from tilewalk_engine.samplers.posterior import Posterior
from tilewalk_engine.search.climb import climb, work_of_a_climb

_REACHES = np.array([15.0, 25.0])  # logarithms of the distance, in widths of the ensemble
_SLACK = 0.03  # in the power
_MOST_WORK = PER_SECOND // 2


def probe_tails(
    posterior: Posterior, points: Array, generator: np.random.Generator, marginal: bool
) -> Tails:
    """`points` are the rows of a settled ensemble. `marginal` adds the costlier probe."""
    model, dimensions = posterior.model, points.shape[1]
    each, plain = np.arange(dimensions), unbounded(model)
    reaches = _REACHES[:, None]
    distances = np.where(plain, np.ptp(points, axis=0) * np.exp(reaches), reaches)
    far = np.tile(points[0], (2, len(_REACHES), dimensions, 1))
    far[:, :, each, each] += np.array([distances, -distances])
    heights = [posterior.log_density(far)]
    if marginal and dimensions > 1 and 4 * dimensions * work_of_a_climb(posterior) < _MOST_WORK:
        heights.append(_marginal_heights(posterior, far, heights[0], generator))
    span = np.ptp(_REACHES)
    # The power of the distance with which the mass in one e-fold of it changes.
    powers = np.diff(heights, axis=2)[:, :, 0] / span + plain
    values = np.log(np.abs(posterior.values(far)[:, :, each, model.columns]))
    growing = np.diff(values, axis=1)[:, 0] > span / 2
    tails = Tails(*np.zeros((2, model.parameter_values), bool))
    tails.heavy[model.columns] = np.any(
        growing & (powers > -2 - _SLACK) & (powers < -_SLACK), (0, 1)
    )
    tails.endless[model.columns] = np.any((powers >= -_SLACK) & np.isfinite(powers), (0, 1))
    improper = improper_parameters(model)
    for parameter in model.parameters:
        tails.endless[parameter.columns] &= parameter.name in improper
    return tails


def _marginal_heights(
    posterior: Posterior, far: Array, heights: Array, generator: np.random.Generator
) -> Array:
    """NaN where the other parameters have no peak."""
    usable, marginal = np.isfinite(heights), np.full(heights.shape, np.nan)
    if not usable.any():
        return marginal
    moving = np.broadcast_to(~np.eye(far.shape[-1], dtype=bool), far.shape)[usable]
    result = climb(posterior, far[usable], generator, moving)
    volumes = [
        Dense.from_axes(axes[free]).log_volume
        for axes, free in zip(result.ends.axes, moving, strict=True)
    ]
    marginal[usable] = np.where(result.arrived, result.ends.heights + volumes, np.nan)
    return marginal
