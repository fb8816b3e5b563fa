"""Warm-up: windows of doubling length, each with its tuning frozen, until the walkers settle.

Every decision falls at a fixed step, so the clock cannot change a chain.
"""

from dataclasses import dataclass, field

import numpy as np

from tilewalk_engine.backends.cpu.walker import Walk, Walker
from tilewalk_engine.backends.state_rows import LOG_LIKELIHOOD, POSITION
from tilewalk_engine.common import streams
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.graph.work import PER_SECOND
from tilewalk_engine.run.flatness import free_coordinates
from tilewalk_engine.run.plan import Plan
from tilewalk_engine.run.rescue import rescue, strays
from tilewalk_engine.samplers import tune
from tilewalk_engine.samplers.ensemble import Ensemble
from tilewalk_engine.search.arms import find_arms
from tilewalk_engine.search.rounds import Search

_FIRST_WINDOW = 16
_LEAST_STEPS, _LEAST_TEMPERED_STEPS = 48, 240
_ASSURED_STEPS, _MOST_STEPS = 1_008, 65_520  # between these, the work decides when to go on
_MOST_WORK = 8 * PER_SECOND
# Walkers can look settled round the peak of a bent ridge long before any has found its far arm.
_EXPLORING_STEPS, _EXPLORING_WORK = 4_080, PER_SECOND // 4
_ARMS_STEP = 496
_RECORDS = (16, 128)
_TRACE_NUMBERS = 2**19
_TRACED_WALKERS = 256
_SETTLED_MEMORY = 0.2  # the window is then about five autocorrelation times long


@dataclass
class Warmup:
    steps: int = 0
    window_start: int = 0
    window_end: int = 0
    traces: list[list[Array]] = field(default_factory=list)  # for each chunk and ensemble
    strays: AnyArray | None = None  # at the end of the window before
    moved_walkers: int = 0
    tau: float = 0.0
    long_tailed: bool = False  # as the density shows, wherever walkers have been
    far_from_gaussian: bool = True  # until it is measured
    sought_arms: bool = False
    settled: bool = False  # in the last window
    finished: bool = False

    def open_window(self, plan: Plan) -> None:
        length = self.steps + _FIRST_WINDOW
        asked = plan.settings.warmup
        if asked is not None and self.steps + 3 * length > asked:  # no room for a longer one
            length = asked - self.steps
        self.window_start, self.window_end, self.traces = self.steps, self.steps + length, []
        self.finished = not length

    def gap(self, ensembles: list[Ensemble]) -> int:
        numbers = ensembles[0].state[..., :_TRACED_WALKERS].size
        records = int(np.clip(_TRACE_NUMBERS // numbers, *_RECORDS))
        return max(1, (self.window_end - self.window_start) // records)

    def record(self, steps: int, walks: list[Walk]) -> None:
        self.steps += steps
        if len(walks[0].trace):
            self.traces.append([walk.trace[..., :_TRACED_WALKERS].copy() for walk in walks])

    def close_window(
        self, walker: Walker, plan: Plan, ensembles: list[Ensemble], search: Search
    ) -> None:
        changed = self._rescue(walker, plan, ensembles, search)
        traces = [np.concatenate(chunks) for chunks in zip(*self.traces, strict=True)]
        settled, memories = not changed, [0.0]
        if not changed and len(traces[0]) > 1:
            memories = []
            for ensemble, trace in zip(ensembles, traces, strict=True):
                # With no prior to hold them, hot rungs may never settle.
                rungs = slice(None if ensemble.heats[-1] == 0 else 1)
                watched = np.concatenate(
                    [trace[:, 0, POSITION], trace[:, rungs, LOG_LIKELIHOOD]], axis=1
                )
                memory, drifts = tune.memory_and_drift(watched)
                settled &= memory < _SETTLED_MEMORY and not drifts
                memories.append(memory)
                tune.tune(ensemble, trace[len(trace) // 2 :] if drifts else trace)
        self.far_from_gaussian = self.long_tailed or tune.is_far_from_gaussian(ensembles)
        self.settled = bool(settled)
        self.tau = float(np.median(memories)) * (self.steps - self.window_start)
        if self._is_over(walker, plan, ensembles):
            for ensemble, trace in zip(ensembles, traces, strict=True):
                ensemble.shares = plan.shares or tune.chosen_shares(ensemble, trace)
            self.finished, self.traces, self.strays = True, [], None
        else:
            self.open_window(plan)
        for ensemble in ensembles:
            ensemble.forget()

    @property
    def needs_arms(self) -> bool:
        return (
            self.far_from_gaussian
            and self.steps == self.window_start >= _ARMS_STEP
            and not self.sought_arms
        )

    def add_arms(
        self, walker: Walker, plan: Plan, ensembles: list[Ensemble], search: Search
    ) -> None:
        if len(ensembles[0].heats) == 1:  # hot rungs enter the arms by themselves
            points = np.concatenate([ensemble.points for ensemble in ensembles])
            fitted, log_mass = ensembles[0].tunings[0].components, search.modes.found[0].log_mass
            generator = streams.generator(plan.seed, streams.Purpose.ARMS)
            arms, weights = find_arms(walker.posterior, points, fitted, log_mass, generator)
            for ensemble in ensembles if arms else []:
                ensemble.tunings[0].add_arms(arms, weights)
        self.sought_arms = True

    def _is_over(self, walker: Walker, plan: Plan, ensembles: list[Ensemble]) -> bool:
        if plan.settings.warmup is not None:
            return self.steps >= plan.settings.warmup
        if self.steps < (_LEAST_STEPS if len(ensembles[0].heats) == 1 else _LEAST_TEMPERED_STEPS):
            return False
        step_work = walker.step_work(ensembles)
        exploring = self.far_from_gaussian * min(_EXPLORING_STEPS, _EXPLORING_WORK // step_work)
        affordable = _MOST_WORK // (2 * step_work)
        return (
            (self.settled and self.steps >= exploring)
            or self.steps >= np.clip(affordable, _ASSURED_STEPS, _MOST_STEPS)
            or bool(free_coordinates(walker.posterior.model, ensembles))
        )

    def _rescue(
        self, walker: Walker, plan: Plan, ensembles: list[Ensemble], search: Search
    ) -> bool:
        """Look into walkers that have strayed for a whole window. Return whether that told."""
        now, changed = strays(ensembles, search.modes), False
        if self.strays is not None and (suspects := now & self.strays).any():
            generator = streams.generator(
                plan.seed, streams.Purpose.RESCUE, self.steps.bit_length()
            )
            modes = search.modes.copy()
            moved = rescue(walker.posterior, ensembles, modes, suspects, generator)
            before = {id(mode.extent) for mode in search.modes.real}
            if changed := before != {id(mode.extent) for mode in modes.real}:
                for ensemble in ensembles:
                    scale = plan.settings.stretch_scale
                    ensemble.tunings = [
                        tune.first_tuning(modes.real, scale) for _ in ensemble.heats
                    ]
                self.sought_arms = False  # they went with the old tunings
            search.modes, changed = modes, changed or bool(moved.any())
            self.moved_walkers += int(moved.sum())
            now &= ~moved
        self.strays = now
        return changed
