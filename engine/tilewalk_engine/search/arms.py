"""Finds thin arms of a posterior, which walkers would take very long to enter.

An arm with a thousandth of the mass can hold a quarter of the variance, and a run that has not
entered it passes every check. So each coordinate is pinned at stations further and further out,
and the others climb. Where that finds mass that the fitted proposal does not cover, an ellipsoid
along the arm joins the proposal.
"""

import math

import numpy as np

from tilewalk_engine.common.array_types import Array
from tilewalk_engine.graph.work import PER_SECOND
from tilewalk_engine.samplers.ellipsoid import Ellipsoid
from tilewalk_engine.samplers.metric import Dense
from tilewalk_engine.samplers.mode import Mode
from tilewalk_engine.samplers.posterior import Posterior
from tilewalk_engine.search.climb import climb, work_of_a_climb

_STATIONS = 1.3 ** np.arange(21)  # in standard deviations, from 1 to 190
_MOST_WORK = 2 * PER_SECOND
_MOST_ARMS = 24
_LEAST_SHARE = 1e-6
_NOTABLE_VARIANCE = 0.05
_TRIAL_DRAWS = 16
_UNCOVERED = 5  # times more posterior than proposal


def has_long_tail(posterior: Posterior, mode: Mode) -> bool:
    """Whether, straight along some coordinate, what lies beyond 10 sd adds to a variance."""
    widths = mode.extent.metric.conditional_sds
    far = _STATIONS[_STATIONS > 10]
    points = mode.extent.centre + np.hstack([1, -1, far, -far])[:, None, None] * np.diag(widths)
    values = posterior.values(points)[:, np.arange(len(widths)), posterior.model.columns]
    distances = (2 * values[2:] - values[0] - values[1]) / (values[0] - values[1])
    spacings = np.tile(far, 2)[:, None] * math.log(_STATIONS[1]) / math.sqrt(2 * math.pi)
    masses = spacings * np.exp(posterior.log_density(points[2:]) - mode.log_density)
    return bool(np.any(np.nansum(masses * distances**2, axis=0) > _NOTABLE_VARIANCE))


def find_arms(
    posterior: Posterior,
    points: Array,
    fitted: list[Ellipsoid],
    log_mass: float,
    generator: np.random.Generator,
) -> tuple[list[Ellipsoid], Array]:
    """Return ellipsoids and their weights. `points` are walkers, and `log_mass` is their mode's."""
    dimensions = points.shape[1]
    shape = (2 * dimensions, len(_STATIONS))
    if math.prod(shape) * work_of_a_climb(posterior) > _MOST_WORK:
        return [], np.empty(0)
    pinned = np.broadcast_to(
        np.tile(np.eye(dimensions, dtype=bool), (2, 1))[:, None], (*shape, dimensions)
    )
    signs = np.repeat([1, -1], dimensions)[:, None, None]
    stations = points.mean(axis=0) + signs * _STATIONS[:, None] * points.std(axis=0)
    outermost = points[np.concatenate([points.argmax(axis=0), points.argmin(axis=0)])]
    starts = np.where(pinned, stations, outermost[:, None])
    if not (usable := np.isfinite(posterior.log_density(starts))).any():
        return [], np.empty(0)
    result = climb(posterior, starts[usable], generator, ~pinned[usable])
    numbers = np.full(shape, -1)
    numbers[usable] = np.where(result.arrived, np.arange(usable.sum()), -1)

    found = []
    for line in numbers:
        for before, here, after in zip(line, line[1:], line[2:], strict=False):
            if min(before, here, after) < 0:
                continue
            inner, centre, outer = result.ends.points[[before, here, after]]
            along, bend = 0.25 * (outer - inner), 0.1 * (outer - 2.3 * centre + 1.3 * inner)
            axes, height = (
                np.column_stack([result.ends.axes[here], along]),
                result.ends.heights[here],
            )
            log_volume = np.linalg.slogdet(axes).logabsdet
            log_share = height - log_mass + log_volume + 0.5 * dimensions * math.log(2 * math.pi)
            if not log_share > math.log(_LEAST_SHARE):
                continue
            draws = centre + generator.standard_normal((_TRIAL_DRAWS, dimensions)) @ axes.T
            proposed = np.max([_log_proposal(part, draws) for part in fitted], axis=0)
            if np.median(posterior.log_density(draws) - log_mass - proposed) > math.log(_UNCOVERED):
                found.append((log_share, centre, np.column_stack([axes, bend])))
    found = sorted(found, key=lambda arm: -arm[0])[:_MOST_ARMS]
    # Light arms get more than their share, so that visits to them are many and short.
    weights = np.exp([0.25 * min(log_share, 0) for log_share, *_ in found])
    arms = [Ellipsoid(centre, Dense.from_axes(axes)) for _, centre, axes in found]
    return arms, weights / weights.sum()


def _log_proposal(part: Ellipsoid, points: Array) -> Array:
    return -0.5 * part.squared_distance(points) - part.log_normaliser
