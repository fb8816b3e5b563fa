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
class Walk:
    """What some steps of one ensemble left. All but the first two are of the cold rung."""

    trace: Array  # (records, rungs, dimensions + 3, walkers)
    evaluations: int
    accepted: float
    nan_proposals: int
    nan_point: Array | None
    infinite_point: Array | None
