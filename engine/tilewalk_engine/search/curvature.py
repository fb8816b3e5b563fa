"""Slopes and curvatures by finite differences, at scales that are not known beforehand.

Every function takes a batch: `points` (climbers, dimensions), their `heights`, and `axes`
(climbers, dimensions, directions), whose columns are about one standard deviation long.
"""

from dataclasses import dataclass

import numpy as np

from tilewalk_engine.common.array_types import Array
from tilewalk_engine.samplers.posterior import Posterior

_MOST_TRIES = 40
_LONGEST_STEP = 1e120
_PAIR_ELEMENTS = 2**16  # in a batch, which stays in the cache


@dataclass(frozen=True)
class Probe:
    """For each direction: a step along it, and what that step does to the log density."""

    steps: Array  # as multiples of the axes
    slope: Array  # the first central difference
    bend: Array  # minus the second difference
    size: Array  # the bend's size, or a small part of the slope where the density is straight

    @property
    def widths(self) -> Array:
        return self.steps / np.sqrt(self.size)


def probe(
    posterior: Posterior, points: Array, heights: Array, axes: Array, wanted: Array, slack: float
) -> Probe:
    """Find steps whose `size` is within a factor `slack` of `wanted`, by bracketing."""
    shape = (len(points), axes.shape[2])
    goal = np.broadcast_to(wanted[:, None], shape)
    longest = _LONGEST_STEP / np.abs(axes).max(axis=1)
    steps = np.minimum(np.sqrt(goal), longest)
    too_short, too_long = np.zeros(shape), np.full(shape, np.inf)
    found = Probe(steps.copy(), np.zeros(shape), goal.copy(), goal.copy())
    where = tuple(np.indices(shape).reshape(2, -1))
    for _ in range(_MOST_TRIES):
        step, height = steps[where], heights[where[0]]
        offsets = axes[where[0], :, where[1]] * step[:, None]
        sides = posterior.log_density(points[where[0]] + np.array([offsets, -offsets])) - height
        # At a wall, the open side stands for both: as a peak if it falls, else as a ramp.
        up, down = np.where(np.isfinite(sides), sides, -np.abs(sides[::-1]))
        slope, bend = 0.5 * (up - down), -(up + down)
        size = np.fmin(np.fmax(np.abs(bend), 1e-4 * np.abs(slope)), np.inf)  # NaN becomes inf
        ratio = size / goal[where]
        short, long = ratio < 1 / slack, ratio > slack
        kept = tuple(part[~long] for part in where)  # on a plateau, the longest flat step stands
        found.steps[kept], found.slope[kept], found.bend[kept] = (
            x[~long] for x in (step, slope, bend)
        )
        found.size[kept] = np.maximum(size, goal[where] / slack)[~long]
        low = too_short[where] = np.where(short, step, too_short[where])
        high = too_long[where] = np.where(long, step, too_long[where])
        guess = np.minimum(step * np.clip(ratio**-0.5, 1e-6, 1e6), longest[where])
        bracketed = (low > 0) & (high < np.inf)
        steps[where] = np.where(bracketed, np.sqrt(low) * np.sqrt(high), guess)
        going = (short | long) & (high > 1.2 * low) & (low < longest[where])
        if not going.any():
            break
        where = tuple(part[going] for part in where)
    return found


def whitening(
    posterior: Posterior, points: Array, heights: Array, axes: Array, found: Probe
) -> Array:
    """Matrices that turn `axes` of unit curvature into axes that are also independent."""
    climbers, dimensions, directions = axes.shape
    root_size = np.sqrt(found.size)
    # Coordinates come first, as the kernel wants them.
    offsets = np.ascontiguousarray((axes * root_size[:, None, :]).transpose(1, 2, 0))
    centres = np.ascontiguousarray(points.T)[:, None]
    rows, columns = np.tri(directions, k=-1, dtype=bool).nonzero()
    falls = np.empty((len(rows), climbers))
    batch = max(1, _PAIR_ELEMENTS // (climbers * dimensions))
    for some in (slice(first, first + batch) for first in range(0, len(rows), batch)):
        both = offsets.take(rows[some], axis=1) + offsets.take(columns[some], axis=1)
        sides = np.empty((dimensions, 2, *both.shape[1:]))
        np.add(centres, both, out=sides[:, 0])
        np.subtract(centres, both, out=sides[:, 1])
        falls[some] = np.sum(heights - posterior.log_density(sides.transpose(1, 2, 3, 0)), axis=0)
    mixed = falls.T - found.bend[:, rows] - found.bend[:, columns]
    hessian = np.zeros((climbers, directions, directions))
    hessian[:, rows, columns] = 0.5 * mixed / (root_size[:, rows] * root_size[:, columns])
    hessian = np.where(np.abs(hessian) < 1e6, hessian, 0)
    diagonal = np.arange(directions)
    hessian[:, diagonal, diagonal] = np.where(found.bend < 0, -1, 1)
    curvatures, vectors = np.linalg.eigh(hessian)
    # A saddle's upward bends count as downward ones, so that the step still climbs.
    return np.asarray(vectors / np.sqrt(np.maximum(np.abs(curvatures), 1e-6))[:, None, :])


def widened(posterior: Posterior, points: Array, heights: Array, axes: Array) -> Array:
    """Scale the axes by the fall over a whole width, which also suits cusps and flat tops."""
    found = probe(posterior, points, heights, axes, np.maximum(1, 1e-12 * np.abs(heights)), 2)
    return axes * found.widths[:, None, :]


def widths_at(posterior: Posterior, point: Array) -> Array:
    """Along each coordinate, with the others held."""
    axes = np.diag(np.maximum(1e-3 * np.abs(point), 1))[None]
    log_density = posterior.log_density(point[None])
    return np.diag(widened(posterior, point[None], log_density, axes)[0])
