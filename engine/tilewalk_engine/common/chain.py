"""Where a run puts its draws. The engine does not know how they are stored."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray


class Chain(Protocol):
    """Draws of shape (draws, ensembles, values + 1, walkers). The last value is `log_prob`.

    Walkers come last because the kernel writes, and the diagnostics read, one value of many
    walkers at a time. For a job with `keep`, it reads as an evenly thinned part of what it took.
    """

    def __len__(self) -> int: ...

    def append(self, draws: NDArray[np.float64]) -> None:
        """Take over `draws`, which the caller does not touch again."""

    def read(self, rows: range, values: slice) -> NDArray[np.float64]:
        """Return a copy of `draws[rows, :, values, :]`."""


@runtime_checkable
class KeepsSome(Protocol):
    """A chain that may read as a thinned sample, but has every draw of the `kept` values."""

    kept: list[int]

    def read_kept(self, rows: range, values: list[int]) -> NDArray[np.float64]: ...


@dataclass(frozen=True)
class KeptValues:
    """Every draw of some kept values, as a chain of those alone."""

    source: KeepsSome
    places: list[int]
    draws: int

    def __len__(self) -> int:
        return self.draws

    def append(self, draws: NDArray[np.float64]) -> None:
        raise TypeError("This chain is only for reading.")

    def read(self, rows: range, values: slice) -> NDArray[np.float64]:
        return self.source.read_kept(rows, self.places[values])


class MemoryChain:
    """For a run with no service round it."""

    def __init__(self) -> None:
        self.parts: list[NDArray[np.float64]] = []

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def append(self, draws: NDArray[np.float64]) -> None:
        self.parts.append(draws)

    @property
    def draws(self) -> NDArray[np.float64]:
        self.parts = self.parts if len(self.parts) == 1 else [np.concatenate(self.parts)]
        return self.parts[0]

    def read(self, rows: range, values: slice) -> NDArray[np.float64]:
        return self.draws[rows.start : rows.stop : rows.step, :, values].copy()
