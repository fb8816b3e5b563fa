"""Climbs from many points at once, with the density's values alone.

Each climber carries axes along which the density has about unit curvature. They are rescaled
at every iteration, which makes the climb blind to units, updated by BFGS, and now and then
renewed from the whole Hessian.
"""

from dataclasses import dataclass

import numpy as np

from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.graph.work import PER_SECOND
from tilewalk_engine.samplers.posterior import Posterior
from tilewalk_engine.search import curvature
from tilewalk_engine.search.noise import is_noise

# BFGS alone leaves axes too rough for the `fitted` move. Between these sizes, the work decides.
_ASSURED_HESSIAN, _LARGEST_HESSIAN, _HESSIAN_WORK = 256, 512, 3 * PER_SECOND
_MOST_ITERATIONS = 120
_COARSE_LENGTHS = 4.0 ** np.array([-12, -8, -5, -3, -2, -1, 0, 1, 2, 3, 5])
_FINE_LENGTHS = 2.0 ** np.array([0, -1.4, -0.9, -0.4, 0.4, 0.9, 1.4])
_SCORE_PAIRS = 3


@dataclass
class Places:
    """For each climber, a point with its axes."""

    points: Array
    heights: Array
    axes: Array


@dataclass(frozen=True)
class Climb:
    ends: Places
    arrived: AnyArray  # whether the end is a peak
    # Where on the way a Gaussian held most mass. In a funnel that is far from the end.
    best_elbo: Places


def work_of_a_point(posterior: Posterior) -> int:
    """An evaluation, and NumPy's share in preparing it."""
    return posterior.work + 150 * posterior.model.dimensions


def _affords_hessians(posterior: Posterior, directions: int) -> bool:
    cheap = directions**2 * work_of_a_point(posterior) <= _HESSIAN_WORK
    return directions <= (_LARGEST_HESSIAN if cheap else _ASSURED_HESSIAN)


def work_of_a_climb(posterior: Posterior) -> int:
    """A typical figure, for budgets."""
    dimensions = posterior.model.dimensions
    evaluations = 25 * (2 * dimensions + 24) + 6 * min(dimensions, _LARGEST_HESSIAN) ** 2
    return evaluations * work_of_a_point(posterior)


def climb(
    posterior: Posterior,
    starts: Array,
    generator: np.random.Generator,
    moving: AnyArray | None = None,
) -> Climb:
    """`starts` have finite densities. `moving` marks equally many coordinates of each as free."""
    count, dimensions = starts.shape
    marks = np.broadcast_to(True if moving is None else moving, starts.shape)
    identity = np.eye(dimensions)[marks.nonzero()[1].reshape(count, -1)].swapaxes(1, 2)
    directions = identity.shape[2]
    axes = np.maximum(1e-3 * np.abs(starts), 1)[:, :, None] * identity
    now = Places(starts.copy(), posterior.log_density(starts), axes)
    best_elbo = Places(starts.copy(), np.full(count, -np.inf), axes.copy())
    if not directions:
        return Climb(now, np.ones(count, bool), best_elbo)
    normals = generator.standard_normal((_SCORE_PAIRS, directions))
    last_step, last_slope = np.zeros((2, count, directions))
    stalls = np.zeros(count, int)
    going = np.arange(count)
    for iteration in range(_MOST_ITERATIONS):
        points, heights, axes = now.points[going], now.heights[going], now.axes[going]
        wanted = np.maximum(1e-3, 1e-8 * np.abs(heights))
        found = curvature.probe(posterior, points, heights, axes, wanted, 100)
        axes, slope = axes * found.widths[:, None, :], found.slope / np.sqrt(found.size)
        turn = _bfgs(last_step[going] / found.widths, last_slope[going] * found.widths - slope)
        due = (stalls[going] > 0) | (iteration % (1 + directions // 4) == 0)
        if _affords_hessians(posterior, directions) and due.any():
            part = curvature.Probe(*(array[due] for array in vars(found).values()))
            turn[due] = curvature.whitening(posterior, points[due], heights[due], axes[due], part)
        axes, slope = axes @ turn, np.einsum("ci,cij->cj", slope, turn)
        _keep_best_elbo(posterior, best_elbo, going, points, axes, normals)

        direction = np.einsum("cij,cj->ci", axes, slope)
        length, reached = _line_search(posterior, points, heights, direction)
        now.points[going] = np.where(
            length[:, None] > 0, points + length[:, None] * direction, points
        )
        now.heights[going], now.axes[going] = reached, axes
        last_step[going], last_slope[going] = length[:, None] * slope, slope
        stalled = reached - heights < np.maximum(2e-3, 1e-13 * np.abs(heights))
        stalls[going] = np.where(stalled, stalls[going] + 1, 0)
        going = going[(stalls[going] < 2) & np.isfinite(axes).all(axis=(1, 2))]
        if not len(going):
            break
    return Climb(now, stalls >= 2, best_elbo)


def _bfgs(step: Array, fall: Array) -> Array:
    """The BFGS update of the axes, in product form. `fall` is how the slope fell over `step`."""
    along = np.sum(step * fall, axis=1, keepdims=True)
    length = np.sum(step * step, axis=1, keepdims=True)
    row = step / np.sqrt(along * length) - fall / along
    sound = along > 1e-6 * np.sqrt(length * np.sum(fall * fall, axis=1, keepdims=True))
    change = np.where(sound[:, :, None], step[:, :, None] * row[:, None, :], 0)
    return np.asarray(np.eye(step.shape[1]) + np.where(np.isfinite(change), change, 0))


def _line_search(
    posterior: Posterior, points: Array, heights: Array, direction: Array, longest: float = np.inf
) -> tuple[Array, Array]:
    length, each = np.ones(len(points)), np.arange(len(points))
    for factors in (_COARSE_LENGTHS[longest >= _COARSE_LENGTHS], _FINE_LENGTHS):
        lengths = length[:, None] * factors
        tried = posterior.log_density(points[:, None] + lengths[..., None] * direction[:, None])
        best = tried.argmax(axis=1)
        length, reached = lengths[each, best], tried[each, best]
    if (noisy := reached > heights + 1).any():
        ends = points[noisy] + length[noisy, None] * direction[noisy]
        noisy[noisy] = is_noise(posterior, ends, reached[noisy])
        reached[noisy] = -np.inf
        if noisy.any() and longest > 1:
            shorter = points[noisy], heights[noisy], direction[noisy]
            length[noisy], reached[noisy] = _line_search(posterior, *shorter, longest=0.25)
    return np.where(reached > heights, length, 0), np.maximum(reached, heights)


def _keep_best_elbo(
    posterior: Posterior,
    best_elbo: Places,
    going: AnyArray,
    points: Array,
    axes: Array,
    normals: Array,
) -> None:
    """Score by the evidence lower bound, as Pathfinder does (Zhang et al. 2022)."""
    if axes.shape[1] != axes.shape[2]:
        return
    offsets = np.concatenate([normals, -normals]) @ np.swapaxes(axes, 1, 2)
    scores = posterior.log_density(points[:, None] + offsets).mean(axis=1)
    scores += np.linalg.slogdet(axes).logabsdet
    better = scores > best_elbo.heights[going]
    where = going[better]
    best_elbo.points[where], best_elbo.axes[where] = points[better], axes[better]
    best_elbo.heights[where] = scores[better]
