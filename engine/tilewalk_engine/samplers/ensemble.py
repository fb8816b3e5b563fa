"""The ensemble sampler: a mixture of moves in which walkers propose from each other or a fit.

Its warm-up runs in windows of doubling length, each with its tuning frozen, until the walkers
settle. Every decision falls at a fixed step, so the clock cannot change a chain.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np

from tilewalk_engine.backends.ensemble import Ensemble, Walk
from tilewalk_engine.backends.move_steps import Assignment, Proposal
from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.common.streams import Purpose
from tilewalk_engine.graph.work import PER_SECOND
from tilewalk_engine.samplers import windows
from tilewalk_engine.samplers.ellipsoid import Ellipsoid
from tilewalk_engine.samplers.flatness import free_coordinates
from tilewalk_engine.samplers.metric import Diagonal
from tilewalk_engine.samplers.moves import MOVES
from tilewalk_engine.samplers.moves.move import Move, proposal
from tilewalk_engine.samplers.posterior import Posterior
from tilewalk_engine.samplers.sampler import Mixing, Options, Window
from tilewalk_engine.samplers.tuning import Tuning, warmup_shares

_STEP_WORK, _COORDINATE_WORK = 500, 100  # of one walker, to draw, accept and record


@dataclass
class EnsembleState:
    tunings: list[Tuning]  # each ensemble's own, learnt from its walkers alone
    # Pooled: all ensembles warm up in the same windows, and stop together.
    window: Window | None
    mixing: Mixing
    long_tailed: bool  # as the density shows, wherever walkers have been
    traces: list[list[Array]] = field(default_factory=list)  # for each stride and ensemble
    name: Literal["ensemble"] = "ensemble"

    @property
    def moves(self) -> dict[str, float]:
        return {
            name: float(np.mean([tuning.shares[name] for tuning in self.tunings]))
            for name in self.tunings[0].shares
        }

    @property
    def carried(self) -> Array:
        return np.empty((len(self.tunings), 0))

    def part(self, ensembles: slice) -> Self:
        return replace(self, tunings=self.tunings[ensembles])


class EnsembleSampler:
    def __init__(self, posterior: Posterior, options: Options) -> None:
        self._posterior, self._options = posterior, options
        self._dimensions = posterior.model.dimensions
        self._stepper = posterior.backend.move_stepper(
            posterior.as_graph(), options.walkers, options.seed
        )

    def prepare(self) -> None:
        """Most jobs find one mode."""
        mode = Ellipsoid(np.zeros(self._dimensions), Diagonal(np.ones(self._dimensions)))
        moves = self._first_moves([mode]).items()
        self._stepper.prepare([proposal(n, m, m.arrays(), self._dimensions) for n, m in moves])

    def _first_moves(self, modes: list[Ellipsoid]) -> dict[str, Move]:
        return {name: move.first(modes, self._options) for name, move in MOVES.items()}

    def init(
        self, ensembles: Sequence[Ensemble], modes: list[Ellipsoid], long_tailed: bool
    ) -> EnsembleState:
        asked = self._options.shares if self._options.warmup == 0 else None
        tunings = [
            Tuning([self._first_moves(modes) for _ in range(e.rungs)], asked or warmup_shares())
            for e in ensembles
        ]
        window = windows.following(0, self._options.warmup, ensembles[0])
        mixing = Mixing(policy.STRETCH_TAU_PER_DIMENSION * self._dimensions)
        return EnsembleState(tunings, window, mixing, long_tailed)

    def step_work(self, state: EnsembleState, ensembles: Sequence[Ensemble]) -> int:
        dearest = max(move.work for move in state.tunings[0].rungs[0].values())
        each = self._posterior.work + _STEP_WORK + _COORDINATE_WORK * self._dimensions + dearest
        return len(ensembles) * ensembles[0].rungs * self._stepper.width * each

    def stride(self, state: EnsembleState, ensembles: Sequence[Ensemble]) -> int:
        return self._stepper.stride(ensembles, self.step_work(state, ensembles))

    def batch(self, ensembles: Sequence[Ensemble]) -> int:
        return self._stepper.batch(ensembles)

    def step(
        self,
        state: EnsembleState,
        ensembles: Sequence[Ensemble],
        purpose: Purpose,
        steps: range,
        gap: int,
    ) -> tuple[int, list[Walk]]:
        work, seed = self.step_work(state, ensembles), self._options.seed
        steps = steps[: self._stepper.stride(ensembles, work)]
        assignments = [
            Assignment(ensemble, own.arrays(), own.schedule(seed, purpose, ensemble.number, steps))
            for ensemble, own in zip(ensembles, state.tunings, strict=True)
        ]
        proposals = self._proposals(state.tunings[0], assignments[0])
        taken, results = self._stepper.walk(proposals, assignments, purpose, steps, gap, work)
        walks = [walk for walk, _ in results]
        if purpose == Purpose.WARMUP:
            for own, given, (_, tallies) in zip(state.tunings, assignments, results, strict=True):
                own.count(given.schedule[:taken], tallies)
            if len(walks[0].trace):
                state.traces.append([w.trace[..., : policy.TRACED_WALKERS].copy() for w in walks])
        return taken, walks

    def _proposals(self, tuning: Tuning, assignment: Assignment) -> list[Proposal]:
        """Ensembles and rungs differ in their tuned numbers, but never in their graphs."""
        return [
            proposal(name, tuning.rungs[0][name], tuned, self._dimensions)
            for name, tuned in zip(tuning.shares, assignment.tuned[0], strict=True)
        ]

    def adapt(self, state: EnsembleState, ensembles: Sequence[Ensemble], disturbed: bool) -> None:
        window = state.window
        assert window is not None
        self._stepper.end_window(ensembles)
        traces = [np.concatenate(strides) for strides in zip(*state.traces, strict=True)]
        settled, memories = not disturbed, []
        if not disturbed and len(traces[0]) > 1:
            for ensemble, tuning, trace in zip(ensembles, state.tunings, traces, strict=True):
                memory, drifts = windows.memory_and_drift(windows.watched(ensemble, trace))
                settled &= memory < policy.SETTLED_MEMORY and not drifts
                memories.append(memory)
                tuning.adapt(ensemble, trace[len(trace) // 2 :] if drifts else trace)
        fitting = [own.acceptance("fitted", 0, self._options.walkers) or 0 for own in state.tunings]
        state.mixing = Mixing(
            float(np.median(memories or [0])) * (window.end - window.start),
            settled,
            state.long_tailed or bool(np.median(fitting) < policy.GAUSSIAN_ACCEPTANCE),
        )
        if self._is_over(state, ensembles, window.end):
            for tuning, trace in zip(state.tunings, traces, strict=True):
                tuning.shares = self._options.shares or tuning.earned_shares(trace)
            state.window = None
        else:
            state.window = windows.following(window.end, self._options.warmup, ensembles[0])
        state.traces = []
        for tuning in state.tunings:
            tuning.steps_taken, tuning.tallies = {}, {}

    def _is_over(self, state: EnsembleState, ensembles: Sequence[Ensemble], steps: int) -> bool:
        if self._options.warmup is not None:
            return steps >= self._options.warmup
        tempered = ensembles[0].rungs > 1
        if steps < (policy.LEAST_TEMPERED_WARMUP if tempered else policy.LEAST_WARMUP):
            return False
        per_second = PER_SECOND / self.step_work(state, ensembles)
        exploring = min(policy.EXPLORING_STEPS, int(policy.EXPLORING_SECONDS * per_second))
        # The next window would double the steps.
        affordable = int(policy.WARMUP_SECONDS * per_second / 2)
        return (
            (state.mixing.settled and steps >= state.mixing.far_from_gaussian * exploring)
            or steps >= np.clip(affordable, policy.ASSURED_WARMUP, policy.MOST_WARMUP)
            or bool(free_coordinates(self._posterior.model, ensembles))
        )

    def refit(self, state: EnsembleState, modes: list[Ellipsoid]) -> None:
        for tuning in state.tunings:
            tuning.rungs = [self._first_moves(modes) for _ in tuning.rungs]

    def fit(self, state: EnsembleState) -> list[Ellipsoid]:
        return state.tunings[0].fitted.components

    def add_arms(self, state: EnsembleState, arms: list[Ellipsoid], weights: Array) -> None:
        for tuning in state.tunings:
            tuning.fitted.add_arms(arms, weights)
