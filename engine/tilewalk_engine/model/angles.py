"""A model's angles: the elements of its `circle` parameters.

An angle's coordinate is the angle itself, unwrapped, so that a straight ridge stays straight and
no move has to know of it. Walkers keep to a window of one turn, which is exact wherever it begins.
The search has three turns to climb in, and then the window is cut where there is least mass.
"""

from dataclasses import dataclass, replace

import numpy as np

from tilewalk_engine.common.array_types import AnyArray, Array


@dataclass(frozen=True)
class Angles:
    """Each array has an entry for each angle."""

    rows: AnyArray  # in a position
    columns: AnyArray  # in a draw
    low: Array  # as declared
    period: Array
    cut: Array | None = None  # where the window begins, once that is chosen

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def walls(self) -> tuple[Array, Array]:
        if self.cut is None:
            return self.low - self.period, self.low + 2 * self.period
        return self.cut, self.cut + self.period

    def cut_at(self, cut: Array) -> "Angles":
        return replace(self, cut=cut)

    def turned(self, angles: Array, start: Array) -> Array:
        """The same angles, along the last axis, within one turn from `start`."""
        return np.asarray(angles - self.period * np.floor((angles - start) / self.period))

    def in_window(self, points: Array) -> Array:
        moved = points.copy()
        start = self.low if self.cut is None else self.cut
        moved[..., self.rows] = self.turned(points[..., self.rows], start)
        return moved

    def widest_gap(self, points: Array) -> Array:
        """For each angle, the place that is furthest from all these rows."""
        places = np.sort(self.turned(points[:, self.rows], self.low), axis=0)
        gaps = np.diff(places, axis=0, append=places[:1] + self.period)
        middles = np.take_along_axis(places + 0.5 * gaps, gaps.argmax(axis=0)[None], axis=0)[0]
        return self.turned(middles, self.low - 0.5 * self.period)
