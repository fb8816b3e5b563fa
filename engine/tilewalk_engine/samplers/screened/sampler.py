"""Metropolis-Hastings steps with a frozen proposal that ignores where the walkers are.

Proposals form one endless sequence, made in numbered blocks, and each step takes the next one for
each walker. So the chain does not depend on how many are evaluated at a time.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from tilewalk_engine.backends.ensemble import Ensemble, Walk
from tilewalk_engine.backends.state_rows import DENSITY, DENSITY_ROWS, POSITION
from tilewalk_engine.common import policy, streams
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.common.estimate import Estimate
from tilewalk_engine.samplers.sampler import Mixing, Window
from tilewalk_engine.samplers.screened.mixture import log_sum
from tilewalk_engine.samplers.screened.proposal import Proposal


@dataclass
class Weights:
    """Sums over the proposals so far, which are an importance sample too."""

    count: int = 0
    log_total: float = -math.inf
    log_squares: float = -math.inf
    tries: int = 0
    chances: float = 0.0
    squared_chances: float = 0.0

    def add(self, log_weights: Array) -> None:
        self.count += len(log_weights)
        self.log_total = float(log_sum(np.append(log_weights, self.log_total)))
        self.log_squares = float(log_sum(np.append(2 * log_weights, self.log_squares)))

    @property
    def effective_size(self) -> float:
        return math.exp(2 * self.log_total - self.log_squares) if self.log_total > -math.inf else 0

    def log_integral(self) -> Estimate | None:
        """Of the density, or None where that would rest on a few lucky proposals."""
        if self.effective_size < policy.LEAST_WEIGHTS:
            return None
        variance = 1 / self.effective_size - 1 / self.count
        variance += self.squared_chances / self.chances**2 - 1 / self.tries
        value = self.log_total + math.log(self.chances / self.tries / self.count)
        return Estimate(value, math.sqrt(max(variance, 0)))


@dataclass
class ScreenedState:
    proposal: Proposal
    mixing: Mixing
    log_weights: Array  # of each walker's place, ensemble by ensemble
    # The proposals that no step has taken yet, as columns: a position, the proposal's log density
    # there, and the logarithm of a uniform.
    ahead: Array
    paid: Array  # the log prior, likelihood and Jacobian of the first of those
    blocks: int = 0
    weights: Weights = field(default_factory=Weights)
    window: Window | None = None
    name: Literal["screened"] = "screened"

    @staticmethod
    def begin(proposal: Proposal, mixing: Mixing, ensembles: Sequence[Ensemble]) -> "ScreenedState":
        rows = np.hstack([ensemble.state[0] for ensemble in ensembles])
        log_weights = rows[DENSITY].sum(axis=0) - proposal.log_density(rows[POSITION].T)
        ahead = np.empty((len(rows[POSITION]) + 2, 0))
        return ScreenedState(proposal, mixing, log_weights, ahead, np.empty((DENSITY_ROWS, 0)))

    @property
    def moves(self) -> dict[str, float]:
        return {self.name: 1.0}

    @property
    def paid_steps(self) -> int:
        return int(self.paid.shape[1] // len(self.log_weights))

    def ask(self, seed: int, steps: int) -> Array:
        """The points whose density the next so many steps still need."""
        count, blocks = steps * len(self.log_weights), [self.ahead]
        while sum(block.shape[1] for block in blocks) < count:
            generator = streams.generator(seed, streams.Purpose.SAMPLING, self.blocks)
            points, log_densities, chances = self.proposal.draw(generator, policy.BLOCK_TRIES)
            blocks.append(
                np.vstack([points.T, log_densities, np.log(generator.random(len(points)))])
            )
            self.blocks += 1
            self.weights.tries += len(chances)
            self.weights.chances += float(chances.sum())
            self.weights.squared_chances += float(chances @ chances)
        self.ahead = np.hstack(blocks)
        return np.ascontiguousarray(self.ahead[:-2, self.paid.shape[1] : count].T)

    def tell(self, parts: Array) -> None:
        self.paid = np.hstack([self.paid, parts])

    def step(self, ensembles: Sequence[Ensemble], steps: range, gap: int) -> list[Walk]:
        """They must be paid for. A trace holds the state after each step that completes a `gap`."""
        walkers = len(self.log_weights)
        count = len(steps) * walkers
        (taken, self.ahead), (parts, self.paid) = (
            np.hsplit(array, [count]) for array in (self.ahead, self.paid)
        )
        offered = parts.sum(axis=0) - taken[-2]
        self.weights.add(offered)
        rows = np.hstack([*(e.state[0] for e in ensembles), np.vstack([taken[:-2], parts])])
        log_weights = np.concatenate([self.log_weights, offered])
        places, thresholds = np.arange(walkers), (offered - taken[-1]).reshape(-1, walkers)
        accepted, kept = np.zeros(walkers), []
        for number, step in enumerate(steps):
            moves = thresholds[number] > log_weights[places]
            places = np.where(moves, (number + 1) * walkers + np.arange(walkers), places)
            accepted += moves
            if (step + 1) % gap == 0:
                kept.append(places)
        self.log_weights, walks = log_weights[places], []
        traces = rows[:, np.array(kept, int).reshape(-1, walkers)].swapaxes(0, 1)[:, None]
        for ensemble, own in zip(
            ensembles, np.split(np.arange(walkers), len(ensembles)), strict=True
        ):
            ensemble.state[0] = rows[:, places[own]]
            trace = np.ascontiguousarray(traces[..., own])
            walks.append(Walk(trace, 0, float(accepted[own].sum()), 0, None, None))
        return walks
