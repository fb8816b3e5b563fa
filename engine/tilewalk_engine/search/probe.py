"""Measures the density along given axes, at scales that are not known beforehand.

It uses values alone, so a wall, a jump or a plateau gives a width as a smooth peak does.
"""

from dataclasses import dataclass

import numpy as np

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.samplers.posterior import Posterior


@dataclass(frozen=True)
class Probe:
    """For each climber and axis: a step along it, and what that step does to the log density."""

    steps: Array  # as multiples of the axes
    slopes: Array  # the first central difference
    curvatures: Array  # minus the second difference
    sizes: Array  # of the curvatures, raised to near the goal where no step reaches it

    @property
    def widths(self) -> Array:
        return self.steps / np.sqrt(self.sizes)


def first_scales(points: Array) -> Array:
    """A guess at the widths, which rounding does not swallow."""
    return np.maximum(1e-3 * np.abs(points), 1)


def probe(
    posterior: Posterior,
    points: Array,
    log_densities: Array,
    axes: Array,
    falls: Array,
    slack: float,
) -> Probe:
    """Bracket steps whose `sizes` are within a factor `slack` of each climber's `falls`.

    `axes` has the shape (climbers, dimensions, directions).
    """
    count, dimensions, directions = axes.shape
    vectors = axes.swapaxes(1, 2).reshape(-1, dimensions)
    centres, levels, goals = (x.repeat(directions, axis=0) for x in (points, log_densities, falls))
    longest = policy.LONGEST_STEP / np.abs(vectors).max(axis=1)
    steps = np.minimum(np.sqrt(goals), longest)
    too_short, too_long = np.zeros(len(steps)), np.full(len(steps), np.inf)
    found = np.array([steps, too_short, goals, goals])
    going = np.arange(len(steps))
    for _ in range(policy.MOST_PROBE_TRIES):
        goal, offsets = goals[going], vectors[going] * steps[:, None]
        sides = posterior.log_density_near(
            centres[going], centres[going] + np.array([offsets, -offsets])
        )
        sides -= levels[going]
        # At a wall, the open side stands for both: as a peak if it falls, else as a ramp.
        up, down = np.where(np.isfinite(sides), sides, -np.abs(sides[::-1]))
        slopes, curvatures = 0.5 * (up - down), -(up + down)
        sizes = np.abs(curvatures)
        ratios = np.fmin(sizes, np.inf) / goal  # NaN becomes inf
        short, long = ratios < 1 / slack, ratios > slack
        measured = np.array([steps, slopes, curvatures, np.maximum(sizes, goal / slack)])
        found[:, going[~long]] = measured[:, ~long]  # on a plateau, the longest flat step stands
        too_short, too_long = np.where(short, steps, too_short), np.where(long, steps, too_long)
        more = (short | long) & (too_long > 1.2 * too_short) & (too_short < longest[going])
        if not more.any():
            break
        guesses = np.minimum(steps * np.clip(ratios**-0.5, 1e-6, 1e6), longest[going])
        middles = np.sqrt(too_short) * np.sqrt(too_long)
        steps = np.where((middles > 0) & (middles < np.inf), middles, guesses)[more]
        going, too_short, too_long = going[more], too_short[more], too_long[more]
    return Probe(*found.reshape(4, count, directions))


def widths_along(posterior: Posterior, point: Array, axes: Array) -> Array:
    """As multiples of the columns, by the fall over a whole width, which also suits a cusp."""
    log_density = posterior.log_density(point[None])
    falls = np.maximum(1, 1e-12 * np.abs(log_density))
    return probe(posterior, point[None], log_density, axes[None], falls, slack=2).widths.ravel()
