"""The walkers, as every sampler and back end shares them, and what their steps leave."""

from dataclasses import dataclass

from tilewalk_engine.backends.state_rows import POSITION
from tilewalk_engine.common.array_types import Array


@dataclass
class Ensemble:
    number: int
    state: Array  # (rungs, dimensions + 3, walkers): position, log prior, likelihood and Jacobian
    inverse_temperatures: Array  # each rung's power of the likelihood, from 1 down

    @property
    def rungs(self) -> int:
        return len(self.inverse_temperatures)

    @property
    def points(self) -> Array:
        """The cold rung's positions, as rows."""
        return self.state[0, POSITION].T


@dataclass(frozen=True)
class EnergySums:
    """Over the Hamiltonian's values, one for each step of each walker."""

    count: int
    origin: float  # any energy near them, so that the sums keep their digits
    offsets: float  # from the origin
    squared_offsets: float
    squared_changes: float  # from the same walker's step before

    def __add__(self, other: "EnergySums") -> "EnergySums":
        shift = other.origin - self.origin
        offsets = other.offsets + other.count * shift
        return EnergySums(
            self.count + other.count,
            self.origin,
            self.offsets + offsets,
            self.squared_offsets + other.squared_offsets + shift * (other.offsets + offsets),
            self.squared_changes + other.squared_changes,
        )


@dataclass(frozen=True)
class Walk:
    """What some steps of one ensemble left. All but the trace and the work are of the cold rung."""

    trace: Array  # (records, rungs, dimensions + 3, walkers)
    evaluations: int
    accepted: float
    nan_proposals: int
    nan_point: Array | None
    infinite_point: Array | None
    gradients: int = 0
    divergences: int = 0
    divergent_points: Array | None = None  # rows: where some of those trajectories began
    energies: EnergySums | None = None
    divergence_counts: Array | None = None  # each walker's, up to each record and then the end
