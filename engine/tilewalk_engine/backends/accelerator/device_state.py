"""The coordinates that a device's walkers live in, and what a checkpoint keeps of the device."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilewalk_engine.backends.accelerator.trouble import Unsuitable
from tilewalk_engine.backends.ensemble import Ensemble
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.common.faults import Notice


@dataclass
class Standardisation:
    """A device holds `(row - origin) / scale`, for each row of a walker's state."""

    origin: Array  # a position, and then the constants dropped from the density's parts
    scale: Array

    @staticmethod
    def plain(rows: int) -> "Standardisation":
        return Standardisation(np.zeros(rows), np.ones(rows))

    @staticmethod
    def around(ensembles: Sequence[Ensemble]) -> "Standardisation":
        """Centred on a typical walker, since a mean may lie off a ridge or between two modes."""
        points = np.concatenate([ensemble.points for ensemble in ensembles])
        distances = np.abs(points - np.median(points, axis=0))
        # Powers of two, so that scaling rounds nothing.
        scale = np.ldexp(1.0, np.frexp(np.median(distances, axis=0))[1])
        centre = points[np.square(distances / scale).sum(axis=1).argmin()]
        return Standardisation(np.append(centre, np.zeros(3)), np.append(scale, np.ones(3)))

    def to_device(self, states: Array) -> Array:
        """For arrays whose last axes are rows and walkers."""
        return (states - self.origin[:, None]) / self.scale[:, None]

    def to_host(self, states: AnyArray) -> Array:
        return np.ascontiguousarray(self.origin[:, None] + self.scale[:, None] * states)


@dataclass
class DeviceState:
    standardisation: Standardisation | None = None
    # (ensembles, rungs, rows, walkers), in the device's own bits, so that resuming is exact
    walkers: AnyArray | None = None
    cycles: int | None = None
    gradients: int = 0  # of the job's, those that the device took
    density_error: float | None = None  # the largest that any check has found
    was_cached: bool = True  # the program, when it was first loaded
    left: Notice | None = None  # why the job went on without the device

    def leave(self, why: Unsuitable, steps: int) -> None:
        sequel = f"It went on from step {steps:,} on the CPU." if steps else "It ran on the CPU."
        self.standardisation = self.walkers = None
        self.left = Notice(why.code, f"{why.reason} {sequel}")
