"""Finds thin arms of a posterior, which walkers would take very long to enter.

An arm with a thousandth of the mass can hold a quarter of the variance, and a run that has not
entered it passes every check. So each coordinate is pinned at stations further and further out,
and the others climb. Where that finds mass that the fitted proposal does not cover, an ellipsoid
along the arm joins the proposal.
"""

import math

import numpy as np

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.samplers.ellipsoid import Ellipsoid
from tilewalk_engine.samplers.metric import Dense
from tilewalk_engine.samplers.mode import Mode
from tilewalk_engine.samplers.posterior import Posterior
from tilewalk_engine.search import budget
from tilewalk_engine.search.climb import newton_climb


def _stations() -> Array:
    """In sds."""
    return np.asarray(policy.STATION_RATIO ** np.arange(policy.STATIONS))


def has_long_tail(posterior: Posterior, mode: Mode) -> bool:
    """Whether, straight along some coordinate, what lies beyond 10 sd adds to a variance."""
    model, stations = posterior.model, _stations()
    far = stations[stations > 10]
    multiples = np.hstack([1, -1, far, -far])[:, None]
    probed = budget.probed_coordinates(model, len(multiples))
    each = np.arange(len(probed))
    points = np.tile(mode.extent.centre, (len(multiples), len(probed), 1))
    points[:, each, probed] += multiples * mode.extent.metric.conditional_sds[probed]
    values = posterior.values(points)[:, each, np.asarray(model.columns)[probed]]
    distances = (2 * values[2:] - values[0] - values[1]) / (values[0] - values[1])
    spacings = np.abs(multiples[2:]) * math.log(policy.STATION_RATIO) / math.sqrt(2 * math.pi)
    masses = spacings * np.exp(posterior.log_density(points[2:]) - mode.log_density)
    return bool(np.any(np.nansum(masses * distances**2, axis=0) > policy.LONG_TAIL_VARIANCE))


def find_arms(
    posterior: Posterior,
    points: Array,
    fitted: list[Ellipsoid],
    log_mass: float,
    generator: np.random.Generator,
) -> tuple[list[Ellipsoid], Array]:
    """Return ellipsoids and their weights. `points` are walkers, and `log_mass` is their mode's."""
    dimensions = points.shape[1]
    shape = (2 * dimensions, policy.STATIONS)
    if math.prod(shape) > budget.affordable_climbs(posterior, policy.ARMS_SECONDS):
        return [], np.empty(0)
    pinned = np.broadcast_to(
        np.tile(np.eye(dimensions, dtype=bool), (2, 1))[:, None], (*shape, dimensions)
    )
    signs = np.repeat([1, -1], dimensions)[:, None, None]
    stations = points.mean(axis=0) + signs * _stations()[:, None] * points.std(axis=0)
    outermost = points[np.concatenate([points.argmax(axis=0), points.argmin(axis=0)])]
    starts = np.where(pinned, stations, outermost[:, None])
    if not (usable := np.isfinite(posterior.log_density(starts))).any():
        return [], np.empty(0)
    result = newton_climb(posterior, starts[usable], ~pinned[usable])
    numbers = np.full(shape, -1)
    numbers[usable] = np.where(result.arrived, np.arange(usable.sum()), -1)
    # Each station with both its neighbours, which give the arm's direction and how it curves.
    triples = np.stack([numbers[:, :-2], numbers[:, 1:-1], numbers[:, 2:]]).reshape(3, -1)
    triples = triples[:, triples.min(axis=0) >= 0]
    inner, centres, outer = result.ends.points[triples]
    along = 0.25 * (outer - inner)
    across = 0.1 * (outer - centres - policy.STATION_RATIO * (centres - inner))
    axes = np.dstack([result.ends.metrics.axes[triples[1]], along])
    log_shares = result.log_densities[triples[1]] + np.linalg.slogdet(axes).logabsdet
    log_shares += 0.5 * dimensions * math.log(2 * math.pi) - log_mass
    order = np.argsort(-log_shares, kind="stable")
    order = order[log_shares[order] > math.log(policy.LEAST_ARM_SHARE)]

    normals = generator.standard_normal((len(order), policy.ARM_TRIAL_DRAWS, dimensions))
    draws = centres[order, None] + normals @ axes[order].swapaxes(1, 2)
    proposed = np.max([_log_proposal(part, draws) for part in fitted], axis=0)
    excess = np.median(posterior.log_density(draws) - log_mass - proposed, axis=1)
    kept = order[excess > math.log(policy.UNCOVERED_RATIO)][: policy.MOST_ARMS]
    arms = [Ellipsoid(centres[n], Dense.from_axes(np.c_[axes[n], across[n]])) for n in kept]
    # Light arms get more than their share, so that visits to them are many and short.
    weights = np.exp(0.25 * np.minimum(log_shares[kept], 0))
    return arms, weights / weights.sum()


def _log_proposal(part: Ellipsoid, points: Array) -> Array:
    return -0.5 * part.squared_distance(points) - part.log_normaliser
