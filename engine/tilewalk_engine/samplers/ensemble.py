"""One ensemble: its walkers on every rung, and what warm-up tunes for it."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tilewalk_engine.backends.state_rows import POSITION
from tilewalk_engine.common import streams
from tilewalk_engine.common.array_types import AnyArray, Array, Shape
from tilewalk_engine.samplers.ellipsoid import Ellipsoid
from tilewalk_engine.samplers.metric import Diagonal

_ARMS_WEIGHT = 0.3


@dataclass
class Tuning:
    """The moves' settings on one rung."""

    stretch_scale: float
    de_scale: float
    components: list[Ellipsoid]  # of the fitted proposal
    weights: Array
    arms: int = 0  # the last components, which are never refitted

    TRIANGULAR: ClassVar = ("factors", "whiteners")  # of `arrays`: zero above the diagonal

    @staticmethod
    def shapes(dimensions: int, components: int) -> dict[str, Shape]:
        """Of `arrays`."""
        parts = [Ellipsoid(np.zeros(dimensions), Diagonal(np.ones(dimensions)))] * components
        arrays = Tuning(1.0, 1.0, parts, np.ones(components)).arrays()
        return {name: array.shape for name, array in arrays.items()}

    def add_arms(self, arms: list[Ellipsoid], weights: Array) -> None:
        self.components, self.arms = self.components + arms, len(arms)
        self.weights = np.append((1 - _ARMS_WEIGHT) * self.weights, _ARMS_WEIGHT * weights)

    def arrays(self) -> dict[str, Array]:
        parts = self.components
        return {
            "stretch_scale": np.array(self.stretch_scale),
            "de_scale": np.array(self.de_scale),
            "centres": np.array([part.centre for part in parts]),
            "factors": np.array([part.metric.dense.factor for part in parts]),
            "whiteners": np.array([part.metric.dense.whitener for part in parts]),
            "log_heights": np.log(self.weights) - [part.metric.log_volume for part in parts],
            "edges": np.concatenate([[0], np.cumsum(self.weights)[:-1], [1]]),
        }


@dataclass
class Ensemble:
    number: int
    state: Array  # (rungs, dimensions + 3, walkers): position, log prior, likelihood and Jacobian
    heats: Array  # each rung's power of the likelihood, from 1 down
    tunings: list[Tuning]
    shares: dict[str, float]  # of the steps, for each move
    # Since `forget`, by move: the steps taken, and for each rung the squared jumps along each
    # coordinate and then the proposals accepted.
    steps_taken: dict[str, int]
    tallies: dict[str, Array]

    @property
    def points(self) -> Array:
        """The cold rung's positions, as rows."""
        return self.state[0, POSITION].T

    def count(self, move: str, steps: int, tallies: Array) -> None:
        self.steps_taken[move] = self.steps_taken.get(move, 0) + steps
        self.tallies[move] = self.tallies.get(move, 0) + tallies

    def forget(self) -> None:
        self.steps_taken, self.tallies = {}, {}

    def schedule(self, seed: int, purpose: streams.Purpose, first: int, steps: int) -> AnyArray:
        """The move of each step, as its place in `shares`."""
        if len(self.shares) == 1:
            return np.zeros(steps, np.int64)
        generator = streams.generator(seed, purpose, self.number, first // 4)
        uniforms = generator.random(first % 4 + steps)[first % 4 :]
        return np.searchsorted(np.cumsum(list(self.shares.values()))[:-1], uniforms, "right")
