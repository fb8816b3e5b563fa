"""A job's run, from the search for a start to its verdict, in slices that can be checkpointed."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from tilewalk_engine.backends.accelerator.attachment import Attachment
from tilewalk_engine.backends.accelerator.backend import AcceleratorBackend
from tilewalk_engine.backends.accelerator.link import Link
from tilewalk_engine.backends.accelerator.trouble import Unsuitable
from tilewalk_engine.backends.backend import Backend
from tilewalk_engine.backends.cpu.backend import CpuBackend
from tilewalk_engine.backends.cpu.machine import Machine
from tilewalk_engine.backends.cpu.scratch import Scratch
from tilewalk_engine.backends.cpu.target import Target, host
from tilewalk_engine.common import policy
from tilewalk_engine.common.chain import Chain
from tilewalk_engine.common.estimate import Estimate
from tilewalk_engine.common.faults import Notice
from tilewalk_engine.common.linear_algebra import use_one_thread
from tilewalk_engine.common.stopwatch import Stopwatch
from tilewalk_engine.diagnostics.observed import Observed
from tilewalk_engine.diagnostics.ranks import sorted_numbers
from tilewalk_engine.diagnostics.verdict import Verdict
from tilewalk_engine.graph.folding.rewrite import fold
from tilewalk_engine.graph.solvers.solve import solves_in
from tilewalk_engine.graph.work import PER_SECOND
from tilewalk_engine.model.bad_density import nan_warning
from tilewalk_engine.model.building.build import with_unshifted_bounds
from tilewalk_engine.model.model import Model
from tilewalk_engine.run.checkpoint import decode, encode
from tilewalk_engine.run.evidence import log_evidence
from tilewalk_engine.run.phases import Phases
from tilewalk_engine.run.plan import Plan
from tilewalk_engine.run.report import Report
from tilewalk_engine.run.reporting import make_report
from tilewalk_engine.run.state import Sampling, Searching, State, WarmingUp
from tilewalk_engine.run.stopping import Stopping, next_check
from tilewalk_engine.samplers.posterior import Posterior
from tilewalk_engine.samplers.table import SAMPLERS
from tilewalk_engine.search.rounds import Search

_SLICE_BYTES, _SLICE_DRAWS = 32 * 2**20, 256  # a slice ends once it holds both
_MOST_SLICE_BYTES = 256 * 2**20
# Of the memory that the walkers leave: for compiled code, a slice's draws, and the checks.
_SCRATCH_SHARE, DRAWS_SHARE, _CHECKS_SHARE = 0.5, 0.25, 0.25
_CHECKING_BYTES = 32 * 2**20  # for each thread that sorts draws


class Abandoned(Exception):
    """Leaves a stride, which has changed nothing yet and can be taken again."""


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

        With a `link`, its accelerators take the steps, from the first of warm-up.
        """
        use_one_thread()
        self._link = link
        self._model, self._plan, self._chain = model, plan, chain
        self._threads, self._cache, self._target = threads, cache, target or host()
        self._state = state = (
            decode(checkpoint)
            if checkpoint
            else State(search=Search(skipped=not plan.settings.search))
        )
        if state.unshifted_bounds:
            self._model = with_unshifted_bounds(model, plan.limits, plan.settings.prior_only)
        self._scratch = Scratch(_SCRATCH_SHARE * plan.spare_bytes, plan.limits)
        self._watch = Stopwatch(state.timings)
        self._interrupted: Callable[[], bool] = lambda: False
        self._saving_seconds = 0.0
        self._verdict: Verdict | None = None  # on the draws so far
        self._room = plan.storage.draws_within(plan.limits.max_stored_bytes)
        self._reopen(extension)

    def _reopen(self, extension: int) -> None:
        if extension > (state := self._state).extension:
            state.extension, state.ending = extension, None
            state.stopping = Stopping(self._watch.total(), self._draws)

    def advance(self, seconds: float, interrupted: Callable[[], bool] = lambda: False) -> None:
        """Run for about `seconds`. Work that is `interrupted` may be lost, and is done again."""
        deadline = time.monotonic() + seconds
        most_draws = self._draws + self._slice_draws
        self._interrupted = interrupted
        with np.errstate(all="ignore"):  # NaN and infinity are handled where they matter
            while not self._state.ending and not self.is_waiting:
                with suppress(Abandoned):
                    self._stride()
                self._end_if_late()
                if time.monotonic() >= deadline or self._draws >= most_draws or interrupted():
                    break

    def _end_if_late(self) -> None:
        if not self._state.ending and self._out_of_time(self._closing_reserve()):
            self._state.ending = "time"

    def limit_time(self, seconds_left: float, saving_seconds: float) -> None:
        """For a caller that spends some of `max_seconds` itself, as on saving each slice."""
        used = (self._plan.max_seconds or 0) - seconds_left
        self._state.stopping.seconds_before = self._watch.total() - used
        self._saving_seconds = saving_seconds

    @property
    def _draws(self) -> int:
        return phase.record.draws if isinstance(phase := self._state.phase, Sampling) else 0

    @property
    def _slice_draws(self) -> int:
        """Each slice ends with a summary and a checkpoint, which cost as much as several draws."""
        within = self._plan.storage.draws_within
        wanted = max(within(_SLICE_BYTES), min(_SLICE_DRAWS, within(_MOST_SLICE_BYTES)))
        return max(1, min(wanted, within(int(DRAWS_SHARE * self._plan.spare_bytes))))

    @property
    def finished(self) -> bool:
        return self._state.ending is not None

    @property
    def ran_out_of_time(self) -> bool:
        return self._state.ending == "time"

    @property
    def is_waiting(self) -> bool:
        """For values from the user's side."""
        return False

    def stop(self) -> None:
        self._state.ending = self._state.ending or "cancel"

    def close(self) -> None:
        """Free its largest arrays now, and not when the collector next looks."""
        self._scratch.clear()

    def leave_device(self, why: Unsuitable) -> None:
        """Ready the checkpoint for the CPU, after `advance` has raised `why`."""
        phase, device = self._state.phase, self._state.device
        if not isinstance(phase, Searching):
            device.take_back(phase.ensembles, self._phases.posterior.density_kernel)
        device.leave(why, phase.record.steps if isinstance(phase, Sampling) else 0)

    def checkpoint(self) -> bytes:
        return encode(self._state)

    def report(self) -> Report:
        with np.errstate(all="ignore"), self._watch.timing("diagnose"):
            verdict = self._judge()
            evidence = self._evidence() if verdict and self.finished else None
            state, nans = self._state, self._nan_warning()
            return make_report(self._model, self._plan, state, verdict, evidence, nans, self._watch)

    def interim_report(self) -> Report:
        """As if it had not ended, which spares the final checks."""
        ending, self._state.ending = self._state.ending, None
        try:
            return self.report()
        finally:
            self._state.ending = ending

    def _nan_warning(self) -> Notice | None:
        if (point := self._state.nan_point) is None:
            return None
        (failed,) = solving.failed_solves(point[None]) if (solving := self._solving()) else [None]
        return nan_warning(self._model, self._state.nan_proposals, point, failed)

    def _solving(self) -> Posterior | None:
        """The posterior, if it has a solver. No other is compiled just for a report."""
        return self._phases.posterior if solves_in([self._model.density]) else None

    def _evidence(self) -> Estimate | Notice | None:
        state, plan = self._state, self._plan
        if not plan.settings.wants_evidence or not isinstance(state.phase, Sampling):
            return None
        posterior = self._phases.posterior
        return log_evidence(posterior, state.phase, state.search.modes, self._chain, plan.seed)

    @cached_property
    def _phases(self) -> Phases:
        model, plan = self._model.cut_at(self._state.search.cut), self._plan
        with self._watch.timing("compile"):
            plain = model.prior_density if plan.settings.prior_only else model.density
            density = fold(plain, plan.limits) if plan.settings.fold else plain
            self._state.folded = density is not plain
            posterior = Posterior(model, density, self._backend(), plan.limits, self._before_work)
        phase = self._state.phase
        name = plan.sampler if isinstance(phase, Searching) else phase.sampler.name
        with self._watch.timing("load"):
            sampler = SAMPLERS[name](posterior, plan.options)
        with self._watch.timing("compile"):
            if isinstance(phase, Searching):  # while LLVM has the density
                sampler.prepare()
            posterior.density_kernel.wait()
        return Phases(posterior, sampler, plan, self._state, self._chain, self._watch)

    def _backend(self) -> Backend:
        lanes = self._target.lanes(self._plan.walkers // 2)
        machine = Machine(self._target, lanes, self._threads, self._cache)
        cpu = CpuBackend(machine, self._watch, self._scratch)
        if not self._link:
            return cpu
        waiting = partial(self._before_work, 0)
        plan = self._plan
        attachment = Attachment(
            self._link, self._state.device, plan.limits, plan.ensembles, waiting
        )
        return AcceleratorBackend(cpu, attachment)

    def _before_work(self, evaluations: int) -> None:
        if self.finished:  # the report's own work, which no checkpoint holds
            return
        if self._interrupted() or self._out_of_time():
            raise Abandoned
        self._state.evaluations += evaluations

    def _seconds_used(self) -> float:
        return self._watch.total() - self._state.stopping.seconds_before

    def _out_of_time(self, reserve: float = 0.0) -> bool:
        return self._seconds_used() + reserve >= (self._plan.max_seconds or math.inf)

    def _closing_reserve(self) -> float:
        if not (self._draws and self._plan.max_seconds):
            return 0.0
        numbers = sorted_numbers(self._chain, self._plan.storage.draw_shape)
        summary = self._saving_seconds + numbers * policy.STORING_WORK / PER_SECOND
        return self._state.stopping.closing_reserve(summary, self._plan.max_seconds)

    def _stride(self) -> None:
        search = self._state.search
        if len(self._model.angles) and search.finished and search.cut is None:
            search.cut_angles(self._model.angles)
            vars(self).pop("_phases", None)
        phases, phase = self._phases, self._state.phase
        with self._watch.timing(phase.name):
            match phase:
                case Searching():
                    phases.search()
                case WarmingUp():
                    phases.warm_up(phase)
                case Sampling():
                    self._sample(phase)
        if self._state.compile_cache_hit is None:
            with self._watch.timing("compile"):
                self._state.compile_cache_hit = phases.posterior.was_cached

    def _sample(self, phase: Sampling) -> None:
        state, plan, record = self._state, self._plan, phase.record
        goal, room = self._goal(phase), self._room * record.thin
        if record.steps < min(goal, room):
            self._verdict, before = None, self._watch.of("sampling")
            self._take_steps(phase, min(goal, room))
            state.stopping.stride_seconds = self._watch.of("sampling") - before
        if record.steps >= goal and plan.settings.steps:
            state.ending = "steps"
        elif record.steps >= goal:
            before = self._watch.total()
            with self._watch.timing("diagnose"):
                self._check(record.draws)
            state.stopping.check_seconds = self._watch.total() - before
        if record.steps >= room:
            state.ending = state.ending or "storage"

    def _take_steps(self, phase: Sampling, until: int) -> None:
        self._phases.sample(phase, until)

    def _goal(self, phase: Sampling) -> int:
        """The step at which the run ends, or is next checked."""
        return self._plan.settings.steps or self._next_check(phase) * phase.record.thin

    def _next_check(self, phase: Sampling) -> int:
        """Where ensembles may have missed an arm, each further look is a chance to pass wrongly."""
        draws = phase.record.draws
        if phase.sampler.mixing.far_from_gaussian and not phase.record.independent:
            return next_check(draws)
        return self._state.stopping.projected_check(draws)

    @property
    def _search_is_incomplete(self) -> bool:
        return self._state.search.incomplete

    def _judge(self) -> Verdict | None:
        phase, search, settings = self._state.phase, self._state.search, self._plan.settings
        if isinstance(phase, Sampling) and phase.record.draws and not self._verdict:
            self._scratch.trim()
            affordable = int(_CHECKS_SHARE * self._plan.spare_bytes / _CHECKING_BYTES)
            observed = Observed(
                self._model,
                self._chain,
                phase.record,
                phase.ensembles,
                search.modes,
                search_incomplete=self._search_is_incomplete,
                warmup_too_short=settings.warmup is not None and not phase.sampler.mixing.settled,
                target_ess=settings.target_ess,
                prior_only=settings.prior_only,
                folded=self._state.folded,
                threads=max(1, min(self._threads, affordable)),
                solving=self._solving(),
                moves_are_given=settings.moves != "auto",
            )
            self._verdict = Verdict(observed)
        return self._verdict

    def _check(self, draws: int) -> None:
        state, plan, verdict = self._state, self._plan, self._judge()
        assert verdict is not None
        state.stopping.draws_needed = draws * verdict.factor
        if verdict.converged:
            state.ending = "converged"
        elif not verdict.steps_can_help or state.stopping.is_hopeless(
            draws,
            plan.settings.target_ess / (plan.ensembles * plan.walkers),
            state.timings["sampling"] / draws,
            self._seconds_used(),
            plan.max_seconds or math.inf,
        ):
            state.ending = "hopeless"
