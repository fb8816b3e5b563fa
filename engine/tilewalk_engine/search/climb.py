"""Climbs from many points at once.

A large model climbs by L-BFGS, and a small one by Newton's method. Between them, L-BFGS leads in
and Newton's method finishes, which gives the dense metric that the `fitted` move starts from.
"""

from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.samplers.ellipsoid import Ellipsoid
from tilewalk_engine.samplers.posterior import Posterior
from tilewalk_engine.search import budget
from tilewalk_engine.search.lbfgs import Lbfgs
from tilewalk_engine.search.method import Method
from tilewalk_engine.search.newton import Newton
from tilewalk_engine.search.noise import is_noise
from tilewalk_engine.search.probe import first_scales, widths_along

# Multiples of a step. A line is searched at all of them in one call, since lanes come in blocks.
_COARSE_LENGTHS = 4.0 ** np.array([-12, -8, -5, -3, -2, -1, 0, 1, 2, 3, 5])
_FINE_LENGTHS = 2.0 ** np.array([0, -1.4, -0.9, -0.4, 0.4, 0.9, 1.4])

M = TypeVar("M", bound=Method, covariant=True)
First = TypeVar("First", bound=Method)


@dataclass(frozen=True)
class Places(Generic[M]):
    """For each climber, a point and a metric."""

    points: Array
    metrics: M

    def extent(self, climber: int) -> Ellipsoid:
        return Ellipsoid(self.points[climber].copy(), self.metrics.metric(climber))


@dataclass(frozen=True)
class Climb(Generic[M]):
    ends: Places[M]
    log_densities: Array  # at the ends
    arrived: AnyArray  # whether the end is a peak
    # Where on the way a Gaussian had the highest evidence lower bound, as in Pathfinder (Zhang
    # et al. 2022). In a funnel that is far from the end. A pinned climb has none.
    best_elbo: Places[M]
    elbos: Array


def climb(
    posterior: Posterior,
    starts: Array,
    generator: np.random.Generator,
    moving: AnyArray | None = None,
    *,
    rough: bool = False,
) -> Climb[Method]:
    """`starts` have finite densities. `moving` marks the coordinates that are not pinned.

    A `rough` climb is a short one, for a sampler that needs no dense metric.
    """
    count, dimensions = starts.shape
    moving = np.broadcast_to(True if moving is None else moving, starts.shape)
    normals = None
    if moving.all():
        normals = generator.standard_normal((policy.ELBO_PAIRS, dimensions))
        normals = np.concatenate([normals, -normals])
    if rough or dimensions > policy.NEWTON_ALONE_DIMENSIONS:
        seconds = count * budget.seconds_of(posterior, 40, 1 + 2 * policy.SCALING_PROBES)
        most = int(np.clip(policy.CLIMB_SECONDS / seconds, *policy.LBFGS_ITERATIONS))
        if rough:
            most = int(np.clip(policy.ROUGH_SECONDS / seconds, *policy.ROUGH_ITERATIONS))
        if dense := not rough and budget.affords_newton(posterior):
            most = min(most, int(policy.LEAD_IN_ITERATIONS * dimensions))
        first = Lbfgs.begin(posterior, starts, moving, generator)
        result = _ascend(posterior, starts, first, most, normals)
        if not dense:
            return result
        # From the neck of a funnel, Newton's method would not find the bulk again.
        peaked = result.arrived | (result.elbos == -np.inf)
        starts = np.where(peaked[:, None], result.ends.points, result.best_elbo.points)
    return newton_climb(posterior, starts, moving, normals)


def newton_climb(
    posterior: Posterior, starts: Array, moving: AnyArray, normals: Array | None = None
) -> Climb[Newton]:
    """`moving` marks equally many coordinates of each start. `normals` estimate the ELBO."""
    seconds = len(starts) * budget.newton_seconds(posterior)
    most = int(np.clip(policy.CLIMB_SECONDS / seconds, *policy.NEWTON_ITERATIONS))
    iterations = most if moving.any() else 0
    return _ascend(posterior, starts, Newton.begin(starts, moving), iterations, normals)


def widths_at(posterior: Posterior, point: Array, generator: np.random.Generator) -> Array:
    """Along each coordinate, with the others held."""
    if not budget.affords_newton(posterior):
        moving = np.ones((1, len(point)), bool)
        return Lbfgs.begin(posterior, point[None], moving, generator).scales.ravel()
    scales = first_scales(point)
    return scales * widths_along(posterior, point, np.diag(scales))


def _ascend(
    posterior: Posterior, starts: Array, first: First, iterations: int, normals: Array | None
) -> Climb[First]:
    going = np.arange(len(starts))
    ends, best = Places(starts.copy(), first), Places(starts.copy(), first[going])
    log_densities, elbos = posterior.log_density(starts), np.full(len(starts), -np.inf)
    stalls, best_iterations = np.zeros(len(starts), int), np.full(len(starts), iterations)
    for iteration in range(iterations):
        points, before = ends.points[going], log_densities[going]
        metrics, steps = ends.metrics[going].renewed(posterior, points, before, stalls[going])
        if normals is not None:
            estimates = posterior.log_density(points[:, None] + metrics.colour(normals))
            estimates = estimates.mean(axis=1) + metrics.log_volumes
            better = estimates > elbos[going]
            where = going[better]
            best.points[where], best.metrics[where] = points[better], metrics[better]
            elbos[where], best_iterations[where] = estimates[better], iteration
        ends.points[going], after = _line_search(posterior, points, before, steps)
        ends.metrics[going], log_densities[going] = metrics, after
        stalled = after - before < np.maximum(policy.LEAST_GAIN, 1e-13 * np.abs(before))
        stalls[going] = np.where(stalled, stalls[going] + 1, 0)
        hopeful = iteration < best_iterations[going] + policy.ELBO_PATIENCE
        going = going[(stalls[going] < first.STALLS) & hopeful & np.isfinite(steps).all(axis=1)]
        if not len(going):
            break
    return Climb(ends, log_densities, (stalls >= first.STALLS) | (not iterations), best, elbos)


def _line_search(
    posterior: Posterior, points: Array, before: Array, steps: Array, longest: float = np.inf
) -> tuple[Array, Array]:
    """The highest point found along each step, with its log density."""
    chosen, each = steps, np.arange(len(points))
    for lengths in (_COARSE_LENGTHS[longest >= _COARSE_LENGTHS], _FINE_LENGTHS):
        options = lengths[:, None, None] * chosen
        tried = posterior.log_density_near(points, points + options, policy.SOLVER_REACH)
        best = tried.argmax(axis=0)
        chosen, after = options[best, each], tried[best, each]
    ends = points + chosen
    if (noisy := after > before + 1).any():
        noisy[noisy] = is_noise(posterior, ends[noisy], after[noisy])
        after[noisy] = -np.inf
        if noisy.any() and longest > 1:
            shorter = points[noisy], before[noisy], steps[noisy]
            ends[noisy], after[noisy] = _line_search(posterior, *shorter, longest=0.25)
    return np.where((after > before)[:, None], ends, points), np.maximum(after, before)
