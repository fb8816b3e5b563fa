"""A job's run, from the search for a start to its verdict, in slices that can be checkpointed."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from tilewalk_engine.backends.accelerator.link import Link
from tilewalk_engine.backends.accelerator.trouble import Unsuitable
from tilewalk_engine.backends.accelerator.walker import DeviceWalker, leave_device
from tilewalk_engine.backends.cpu.backend import CpuBackend
from tilewalk_engine.backends.cpu.target import Target, host
from tilewalk_engine.backends.cpu.walker import Walker
from tilewalk_engine.common.chain import Chain
from tilewalk_engine.common.linear_algebra import use_one_thread
from tilewalk_engine.common.stopwatch import Stopwatch
from tilewalk_engine.graph.folding.rewrite import fold
from tilewalk_engine.model.model import Model
from tilewalk_engine.run.assessment import Assessment
from tilewalk_engine.run.phases import Phases
from tilewalk_engine.run.plan import Plan
from tilewalk_engine.run.report import Report
from tilewalk_engine.run.reporting import make_report
from tilewalk_engine.run.state import State, decode, encode
from tilewalk_engine.run.stopping import Stopping, next_check
from tilewalk_engine.samplers.moves import MOVES
from tilewalk_engine.samplers.posterior import Posterior

_SLICE_BYTES = 32 * 2**20


class _Abandoned(Exception):
    """Leaves a stride of the search, which has changed nothing yet and can be taken again."""


class Run:
    def __init__(
        self,
        model: Model,
        plan: Plan,
        chain: Chain,
        *,
        checkpoint: bytes | None = None,
        extension: int = 0,
        threads: int = 1,
        cache: Path | None = None,
        target: Target | None = None,
        link: Link | None = None,
    ) -> None:
        """`chain` holds the draws up to `checkpoint`. A higher `extension` reopens the run.

        With a `link`, its accelerators take the sampling steps.
        """
        use_one_thread()
        self._link = link
        self._model, self._plan, self._chain = model, plan, chain
        self._threads, self._cache, self._target = threads, cache, target or host()
        self._state = state = decode(checkpoint) if checkpoint else State()
        self._watch = Stopwatch(state.timings)
        self._interrupted: Callable[[], bool] = lambda: False
        self._assessment: Assessment | None = None
        if extension > state.extension:
            state.extension, state.ending = extension, None
            state.stopping = Stopping(self._watch.total(), len(chain))

    def advance(self, seconds: float, interrupted: Callable[[], bool] = lambda: False) -> None:
        """Run for about `seconds`. Work that is `interrupted` may be lost, and is done again."""
        deadline = time.monotonic() + seconds
        most_draws = len(self._chain) + max(1, _SLICE_BYTES // self._plan.draw_bytes)
        self._interrupted = interrupted
        with np.errstate(all="ignore"):  # NaN and infinity are handled where they matter
            while not self._state.ending:
                with suppress(_Abandoned):
                    self._stride()
                if not self._state.ending and self._out_of_time():
                    self._state.ending = "time"
                if time.monotonic() >= deadline or len(self._chain) >= most_draws or interrupted():
                    break

    @property
    def finished(self) -> bool:
        return self._state.ending is not None

    def stop(self) -> None:
        self._state.ending = self._state.ending or "cancel"

    def leave_device(self, why: Unsuitable) -> None:
        """Ready the checkpoint for the CPU, after `advance` has raised `why`."""
        leave_device(self._phases.posterior, self._state, why)

    def checkpoint(self) -> bytes:
        return encode(self._state)

    def report(self) -> Report:
        with np.errstate(all="ignore"), self._watch.timing("diagnose"):
            return make_report(self._model, self._plan, self._state, self._assess(), self._watch)

    @cached_property
    def _phases(self) -> Phases:
        model, plan = self._model.cut_at(self._state.search.cut), self._plan
        with self._watch.timing("compile"):
            plain = model.prior_density if plan.settings.prior_only else model.density
            density = fold(plain, plan.limits) if plan.settings.fold else plain
            self._state.folded = density is not plain
            lanes = self._target.lanes(plan.walkers // 2)
            cpu = CpuBackend(self._target, lanes, self._threads, self._cache)
            posterior = Posterior(model, density, cpu, self._before_work)
        with self._watch.timing("load"):
            if self._link:
                waiting = partial(self._before_work, 0)
                walker: Walker = DeviceWalker(
                    posterior, plan, self._state, self._watch, self._link, waiting
                )
            else:
                walker = Walker(posterior, plan.walkers, plan.seed, self._watch)
        with self._watch.timing("compile"):
            if not self._state.ensembles:  # while LLVM has the density; most jobs find one mode
                walker.move_kernels(MOVES, components=1)
            posterior.density_kernel.wait()
        return Phases(walker, plan, self._state, self._chain)

    def _before_work(self, evaluations: int) -> None:
        if self._interrupted() or self._out_of_time():
            raise _Abandoned
        self._state.evaluations += evaluations

    def _seconds_used(self) -> float:
        return self._watch.total() - self._state.stopping.seconds_before

    def _out_of_time(self) -> bool:
        return self._seconds_used() >= (self._plan.max_seconds or math.inf)

    def _stride(self) -> None:
        search = self._state.search
        if len(self._model.angles) and search.finished and search.cut is None:
            search.cut_angles(self._model.angles)
            vars(self).pop("_phases", None)
        phases, phase = self._phases, self._state.phase
        with self._watch.timing(phase):
            {"start": phases.start, "warmup": phases.warm_up, "sampling": self._sample}[phase]()
        if self._state.compile_cache_hit is None:
            with self._watch.timing("compile"):
                self._state.compile_cache_hit = phases.posterior.was_cached

    def _sample(self) -> None:
        state, plan, record = self._state, self._plan, self._state.record
        assert record is not None
        goal = plan.settings.steps or next_check(record.draws) * record.thin
        room = plan.limits.max_stored_bytes // plan.draw_bytes * record.thin
        if record.steps < min(goal, room):
            self._phases.sample(min(goal, room))
        if record.steps >= goal and plan.settings.steps:
            state.ending = "steps"
        elif record.steps >= goal:
            with self._watch.timing("diagnose"):
                self._check()
        if record.steps >= room:
            state.ending = state.ending or "storage"

    def _assess(self) -> Assessment | None:
        record = self._state.record
        if (
            record
            and record.draws
            and (not self._assessment or self._assessment.draws != record.draws)
        ):
            self._assessment = Assessment(
                self._model, self._plan, self._state, self._chain, self._threads
            )
        return self._assessment

    def _check(self) -> None:
        state, plan, now = self._state, self._plan, self._assess()
        assert now is not None
        state.stopping.draws_needed = now.draws * now.factor
        if now.converged:
            state.ending = "converged"
        elif (
            now.free_coordinates
            or now.factor <= 1  # what is left, more steps cannot mend
            or state.stopping.is_hopeless(
                now.draws,
                plan.settings.target_ess / (plan.ensembles * plan.walkers),
                state.timings["sampling"] / now.draws,
                self._seconds_used(),
                plan.max_seconds or math.inf,
            )
        ):
            state.ending = "hopeless"
