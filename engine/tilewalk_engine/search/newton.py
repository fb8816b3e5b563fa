"""Newton's method, for models that can afford dense algebra.

Each climber carries axes along which the density has about unit curvature. Every iteration
rescales them by the density's values, which is blind to units and sees the walls and jumps that a
gradient misses. The Hessian then turns them, so that they are independent. It comes from
differences of gradients, unless the model is too small to repay their compiling.
"""

from dataclasses import dataclass

import numpy as np

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.samplers.metric import Dense
from tilewalk_engine.samplers.posterior import Posterior
from tilewalk_engine.search.budget import repays_gradients
from tilewalk_engine.search.method import Method
from tilewalk_engine.search.probe import Probe, first_scales, probe

_CACHED_NUMBERS = 2**16


@dataclass
class Newton(Method):
    STALLS = 3

    coordinates: AnyArray  # (climbers, dimensions, directions): marks those that move
    axes: Array  # of the same shape, with columns about one sd long
    log_volumes: Array

    @staticmethod
    def begin(starts: Array, moving: AnyArray) -> "Newton":
        """`moving` marks equally many coordinates of each start."""
        numbers = moving.nonzero()[1].reshape(len(starts), 1, -1)
        coordinates, scales = np.arange(starts.shape[1])[:, None] == numbers, first_scales(starts)
        log_volumes = np.log(scales).sum(axis=1, where=moving)
        return Newton(coordinates, scales[:, :, None] * coordinates, log_volumes)

    def renewed(
        self, posterior: Posterior, points: Array, log_densities: Array, stalls: AnyArray
    ) -> tuple["Newton", Array]:
        # Cusps and steps mostly lie along coordinates, and stall a short probe. So a climber that
        # has stalled tries a long one along those, for one step, and keeps its metric.
        axes, aside = self.axes, stalls == 1
        if aside.any():
            plain = np.abs(axes).max(axis=2, keepdims=True) * self.coordinates
            axes = np.where(aside[:, None, None], plain, axes)
        falls = np.where(aside, policy.STALLED_PROBE_FALL, policy.PROBE_FALL)
        falls = np.maximum(falls, policy.PROBE_RELATIVE_FALL * np.abs(log_densities))
        found = probe(posterior, points, log_densities, axes, falls, slack=100)
        hessians = np.tile(np.eye(axes.shape[2]), (len(axes), 1, 1))
        if (rest := ~aside).any():
            some = Probe(*(array[rest] for array in vars(found).values()))
            hessians[rest] = _hessians(
                posterior, points[rest], log_densities[rest], axes[rest], some
            )
        curvatures, turns = np.linalg.eigh(hessians)
        # A saddle's upward curvatures count as downward ones, so that the step still climbs.
        stretches = np.maximum(np.abs(curvatures), policy.LEAST_CURVATURE) ** -0.5
        turns *= stretches[:, None]
        axes = (axes * found.widths[:, None]) @ turns
        steps = (found.slopes / np.sqrt(found.sizes))[:, None] @ turns @ axes.swapaxes(1, 2)
        growth = np.log(found.widths * stretches).sum(axis=1)
        axes[aside], growth[aside] = self.axes[aside], 0
        return Newton(self.coordinates, axes, self.log_volumes + growth), steps[:, 0]

    def colour(self, whitened: Array) -> Array:
        return whitened @ self.axes.swapaxes(1, 2)

    def metric(self, climber: int) -> Dense:
        return Dense.from_axes(self.axes[climber])


def _hessians(
    posterior: Posterior, points: Array, log_densities: Array, axes: Array, found: Probe
) -> Array:
    """Of minus the log density, in units of the probe's widths. The lower triangles count."""
    offsets = axes.swapaxes(1, 2) * found.steps[:, :, None]
    if repays_gradients(posterior):
        mixed = _mixed_by_gradients(posterior, points, offsets)
    else:
        mixed = _mixed_by_values(posterior, points, log_densities, offsets, found.curvatures)
    roots = np.sqrt(found.sizes)
    mixed /= roots[:, :, None] * roots[:, None]
    hessians = np.where(np.abs(mixed) < policy.MOST_MIXED_CURVATURE, mixed, 0)
    diagonal = np.arange(axes.shape[2])
    hessians[:, diagonal, diagonal] = np.where(found.curvatures < 0, -1, 1)
    return hessians


def _mixed_by_gradients(posterior: Posterior, points: Array, offsets: Array) -> Array:
    log_densities, gradients = posterior.gradient(points[:, None] + np.array([-offsets, offsets]))
    gradients[log_densities == -np.inf] = np.nan
    mixed = 0.5 * (gradients[0] - gradients[1]) @ offsets.swapaxes(1, 2)
    # Each is measured twice, and a wall or a jump seldom spoils both.
    twin = mixed.swapaxes(1, 2)
    return np.asarray(np.where(np.isnan(mixed) | (np.abs(twin) < np.abs(mixed)), twin, mixed))


def _mixed_by_values(
    posterior: Posterior, points: Array, log_densities: Array, offsets: Array, curvatures: Array
) -> Array:
    count, directions, dimensions = offsets.shape
    mixed = np.zeros((count, directions, directions))
    rows, columns = np.tri(directions, k=-1, dtype=bool).nonzero()
    # Coordinates come first, as the kernel wants them.
    offsets, centres = np.ascontiguousarray(offsets.T), np.ascontiguousarray(points.T)[:, None]
    batch = max(1, _CACHED_NUMBERS // points.size)
    for first in range(0, len(rows), batch):
        row, column = rows[first : first + batch], columns[first : first + batch]
        both = offsets.take(row, axis=1) + offsets.take(column, axis=1)
        sides = np.empty((dimensions, 2, len(row), count))
        np.add(centres, both, out=sides[:, 0])
        np.subtract(centres, both, out=sides[:, 1])
        falls = np.sum(log_densities - posterior.log_density(np.moveaxis(sides, 0, -1)), axis=0)
        mixed[:, row, column] = 0.5 * (falls.T - curvatures[:, row] - curvatures[:, column])
    return mixed
