"""The coordinates that a device's walkers live in, and what a checkpoint keeps of the device."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tilewalk_engine.backends.state_rows import POSITION
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.common.faults import Notice
from tilewalk_engine.samplers.ellipsoid import Ellipsoid
from tilewalk_engine.samplers.ensemble import Ensemble, Tuning


@dataclass
class Frame:
    """A device holds `(row - origin) / scale`, for each row of a walker's state."""

    origin: Array  # a position, and then the constants dropped from the density's parts
    scale: Array

    @staticmethod
    def plain(rows: int) -> "Frame":
        return Frame(np.zeros(rows), np.ones(rows))

    @staticmethod
    def around(ensembles: Sequence[Ensemble]) -> "Frame":
        """Centred on a typical walker, since a mean may lie off a ridge or between two modes."""
        points = np.concatenate([ensemble.points for ensemble in ensembles])
        distances = np.abs(points - np.median(points, axis=0))
        # Powers of two, so that scaling rounds nothing.
        scale = np.ldexp(1.0, np.frexp(np.median(distances, axis=0))[1])
        centre = points[np.square(distances / scale).sum(axis=1).argmin()]
        return Frame(np.append(centre, np.zeros(3)), np.append(scale, np.ones(3)))

    def to_device(self, states: Array) -> Array:
        """For arrays whose last axes are rows and walkers."""
        return (states - self.origin[:, None]) / self.scale[:, None]

    def to_host(self, states: AnyArray) -> Array:
        return np.ascontiguousarray(self.origin[:, None] + self.scale[:, None] * states)

    def tuning(self, tuning: Tuning) -> Tuning:
        centre, scale = self.origin[POSITION], self.scale[POSITION]
        parts = [
            Ellipsoid((part.centre - centre) / scale, part.metric.scaled(1 / scale))
            for part in tuning.components
        ]
        return replace(tuning, components=parts)


@dataclass
class DeviceState:
    frame: Frame | None = None
    # (ensembles, rungs, rows, walkers), in the device's own bits, so that resuming is exact
    walkers: AnyArray | None = None
    cycles: int | None = None
    density_error: float | None = None  # the largest that any check has found
    left: Notice | None = None  # why the job went on without the device
