"""The coordinates that a device's walkers live in, and what a checkpoint keeps of the device."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from tilewalk_engine.backends.accelerator.trouble import Unsuitable
from tilewalk_engine.backends.backend import CompiledGraph
from tilewalk_engine.backends.ensemble import Ensemble
from tilewalk_engine.backends.state_rows import DENSITY, POSITION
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

    def equals(self, other: "Standardisation") -> bool:
        return np.array_equal([self.origin, self.scale], [other.origin, other.scale])

    def to_device(self, states: Array) -> Array:
        """For arrays whose last axes are rows and walkers."""
        return (states - self.origin[:, None]) / self.scale[:, None]

    def to_host(self, states: AnyArray) -> Array:
        return np.ascontiguousarray(self.origin[:, None] + self.scale[:, None] * states)


@dataclass
class DeviceWork:
    """What one stride of some ensembles adds to a `DeviceState`, and their walkers after it."""

    walkers: Array
    cycles: int | None
    gradients: int
    density_error: float | None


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

    def count(self, cycles: int | None, density_error: float | None) -> None:
        if cycles is not None:
            self.cycles = (self.cycles or 0) + cycles
        if density_error is not None:
            self.density_error = max(self.density_error or 0.0, density_error)

    @contextmanager
    def apart(self, walkers: AnyArray | None) -> Iterator[None]:
        """Within this it holds only a shard's `walkers`, and counts from nothing."""
        whole = dict(vars(self))
        self.walkers, self.cycles, self.gradients, self.density_error = walkers, None, 0, None
        try:
            yield
        finally:
            vars(self).update(whole)

    def take_work(self) -> DeviceWork | None:
        """Then it counts from nothing again."""
        if self.walkers is None:
            return None
        walkers = self.walkers.astype(np.float64)  # which holds any float32 exactly
        work = DeviceWork(walkers, self.cycles, self.gradients, self.density_error)
        self.cycles, self.gradients, self.density_error = None, 0, None
        return work

    def merge(self, shards: Sequence[DeviceWork]) -> None:
        self.walkers = np.concatenate([each.walkers for each in shards])
        for each in shards:
            self.count(each.cycles, each.density_error)
            self.gradients += each.gradients

    def take_back(self, ensembles: Sequence[Ensemble], density: CompiledGraph) -> None:
        """Give the walkers the CPU's densities in place of the device's, and forget the centre."""
        if self.walkers is not None:
            for rung in (rung for ensemble in ensembles for rung in ensemble.state):
                (parts,) = density(rung[POSITION])
                rung[DENSITY] = np.where(parts < np.inf, parts, -np.inf)  # as a step has them
        self.standardisation = self.walkers = None

    def leave(self, why: Unsuitable, steps: int) -> None:
        sequel = f"It went on from step {steps:,} on the CPU." if steps else "It ran on the CPU."
        self.left = Notice(why.code, f"{why.reason} {sequel}")
