"""Counts how often walkers pass from one mode to another. Without that, the modes' shares of
the draws are only those of the start."""

from dataclasses import dataclass

import numpy as np

from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.samplers.mode import Mode

_NOWHERE = -1


@dataclass
class Crossings:
    homes: AnyArray  # (ensembles, walkers): the mode that each was in last
    entries: AnyArray  # (ensembles, modes): arrivals from another mode

    @staticmethod
    def none(ensembles: int, walkers: int, modes: int) -> "Crossings":
        return Crossings(np.full((ensembles, walkers), _NOWHERE), np.zeros((ensembles, modes), int))

    def add(self, ensemble: int, modes: list[Mode], points: Array) -> None:
        """`points` has the shape (records, walkers, dimensions)."""
        misfits = np.array([mode.misfit(points) for mode in modes])
        seen = np.where(np.isfinite(misfits).any(axis=0), misfits.argmin(axis=0), _NOWHERE)
        seen = np.concatenate([self.homes[ensemble][None], seen])
        # A walker between modes keeps its last home.
        latest = np.maximum.accumulate((seen != _NOWHERE) * np.arange(len(seen))[:, None], axis=0)
        homes = np.take_along_axis(seen, latest, axis=0)
        arrivals = homes[1:][(homes[1:] != homes[:-1]) & (homes[:-1] != _NOWHERE)]
        self.entries[ensemble] += np.bincount(arrivals, minlength=len(modes))
        self.homes[ensemble] = homes[-1]
