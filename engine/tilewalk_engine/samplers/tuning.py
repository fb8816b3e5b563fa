"""What one ensemble learns in warm-up, from its own walkers: its moves' tuning and their shares."""

from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
from pydantic import GetCoreSchemaHandler, GetPydanticSchema
from pydantic_core import CoreSchema, core_schema

from tilewalk_engine.backends.ensemble import Ensemble
from tilewalk_engine.backends.move_steps import Tuned
from tilewalk_engine.backends.state_rows import LOG_LIKELIHOOD, POSITION
from tilewalk_engine.common import streams
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.samplers.moves import MOVES
from tilewalk_engine.samplers.moves.fitted import Fitted
from tilewalk_engine.samplers.moves.move import Move
from tilewalk_engine.samplers.tempering import respaced


def _by_name(_: Any, schema_of: GetCoreSchemaHandler) -> CoreSchema:
    """Reads each stored move as its class. A checkpoint lacks the moves added since."""
    fields = {n: core_schema.typed_dict_field(schema_of(move)) for n, move in MOVES.items()}
    return core_schema.typed_dict_schema(fields, total=False)


def warmup_shares() -> dict[str, float]:
    total = sum(move.warmup_share for move in MOVES.values())
    return {name: move.warmup_share / total for name, move in MOVES.items()}


@dataclass
class Tuning:
    rungs: list[Annotated[dict[str, Move], GetPydanticSchema(_by_name)]]
    shares: dict[str, float]  # of the steps, for each move in use
    # In this window, by move: the steps taken, and for each rung the squared jumps along each
    # coordinate and then the proposals accepted.
    steps_taken: dict[str, int] = field(default_factory=dict)
    tallies: dict[str, Array] = field(default_factory=dict)

    @property
    def fitted(self) -> Fitted:
        """On the cold rung."""
        move = self.rungs[0]["fitted"]
        assert isinstance(move, Fitted)
        return move

    def arrays(self) -> list[list[Tuned]]:
        return [[moves[name].arrays() for name in self.shares] for moves in self.rungs]

    def schedule(
        self, seed: int, purpose: streams.Purpose, ensemble: int, steps: range
    ) -> AnyArray:
        """The move of each step, as its place in `shares`."""
        if len(self.shares) == 1:
            return np.zeros(len(steps), np.int64)
        block, skipped = divmod(steps.start, 4)
        generator = streams.generator(seed, purpose, ensemble, block)
        uniforms = generator.random(skipped + len(steps))[skipped:]
        return np.searchsorted(np.cumsum(list(self.shares.values()))[:-1], uniforms, "right")

    def count(self, schedule: AnyArray, tallies: Array) -> None:
        taken = np.bincount(schedule, minlength=len(self.shares))
        for place, name in enumerate(self.shares):
            self.steps_taken[name] = self.steps_taken.get(name, 0) + int(taken[place])
            self.tallies[name] = self.tallies.get(name, 0) + tallies[:, place]

    def acceptance(self, move: str, rung: int, walkers: int) -> float | None:
        steps = self.steps_taken.get(move)
        return self.tallies[move][rung, -1] / (steps * walkers) if steps else None

    def adapt(self, ensemble: Ensemble, trace: Array) -> None:
        """`trace` has the shape (records, rungs, dimensions + 3, walkers)."""
        walkers = ensemble.state.shape[-1]
        for rung, moves in enumerate(self.rungs):
            points = trace[:, rung, POSITION].swapaxes(1, 2)
            for name, move in moves.items():
                moves[name] = move.adapted(points, self.acceptance(name, rung, walkers))
        if ensemble.rungs > 2:
            ensemble.inverse_temperatures = respaced(
                ensemble.inverse_temperatures, trace[:, :, LOG_LIKELIHOOD]
            )

    def earned_shares(self, trace: Array) -> dict[str, float]:
        """Share the steps by each move's mean squared jump, in its worst coordinate."""
        variances = trace[:, 0, POSITION].var(axis=(0, 2))
        jumps = {
            name: np.nan_to_num(np.min(self.tallies[name][0, :-1] / variances / steps), posinf=0)
            for name, steps in self.steps_taken.items()
            if steps
        }
        total = sum(jumps.values())
        if len(jumps) < len(self.shares) or not total > 0:
            return self.shares
        return {name: float(jumps[name] / total) for name in self.shares}
