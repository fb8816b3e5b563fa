"""The phases of a run. Each call takes a short stride, whose length the clock cannot change."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from tilewalk_engine.backends.ensemble import Ensemble, Walk
from tilewalk_engine.backends.state_rows import LOG_LIKELIHOOD
from tilewalk_engine.common import policy, streams
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.common.chain import Chain
from tilewalk_engine.common.stopwatch import Stopwatch
from tilewalk_engine.diagnostics.crossings import Crossings
from tilewalk_engine.diagnostics.evidence import Evidence
from tilewalk_engine.diagnostics.record import Record
from tilewalk_engine.graph.work import PER_SECOND
from tilewalk_engine.model.bad_density import infinite_density
from tilewalk_engine.run import ladder, start
from tilewalk_engine.run.choice import suits_hmc
from tilewalk_engine.run.exploration import Exploration, Explorer, add_arms
from tilewalk_engine.run.plan import Plan
from tilewalk_engine.run.rescue import strays
from tilewalk_engine.run.state import Sampling, State, WarmingUp
from tilewalk_engine.samplers.posterior import Posterior
from tilewalk_engine.samplers.sampler import FitsModes, Sampler, TakesArms
from tilewalk_engine.samplers.table import SAMPLERS
from tilewalk_engine.search.arms import has_long_tail
from tilewalk_engine.search.tails import probe_tails

# A stride's records should stay in the cache, but a native call is not worth fewer than a few.
_STRIDE_NUMBERS, _FEW_RECORDS, _MOST_NUMBERS = 2**19, 8, 2**21


def _cheapest_thin(tau: float, step_work: float, values: int) -> int:
    """Keeping every n-th step leaves about tanh(n / tau) effective samples in each stored one."""
    options = np.maximum(1, np.round(tau * np.linspace(*policy.THIN_RANGE, 8)))
    storing = (values + 1) * policy.STORING_WORK
    costs = (options * step_work + storing) / np.tanh(options / max(tau, 1))
    return int(options[costs.argmin()])


class Phases:
    def __init__(
        self,
        posterior: Posterior,
        sampler: Sampler[Any],
        plan: Plan,
        state: State,
        chain: Chain,
        watch: Stopwatch,
    ) -> None:
        self.posterior, self._sampler = posterior, sampler
        self._plan, self._state, self.chain, self._watch = plan, state, chain, watch
        self._fitter = sampler if isinstance(sampler, FitsModes) else None

    @cached_property
    def _given(self) -> Array:
        return start.given_points(self.posterior, self._plan)

    def search(self) -> None:
        plan, search = self._plan, self._state.search
        if search.finished:
            self._state.phase = self._begin_warmup()
        else:
            rough = not self._fitter and self.posterior.model.dimensions > policy.ROUGH_DIMENSIONS
            search.next_round(self.posterior, plan.seed, self._given, rough=rough)

    def _begin_warmup(self) -> WarmingUp:
        plan, modes = self._plan, self._state.search.modes
        first = ladder.first_ladder(self.posterior, plan, modes.found[0])
        long_tailed = bool(self._fitter) and has_long_tail(self.posterior, modes.found[0])
        ensembles = [self._ensemble(number, first) for number in range(plan.ensembles)]
        sampler = self._sampler.init(ensembles, [mode.extent for mode in modes.real], long_tailed)
        exploration = Exploration(strays(ensembles, modes)) if self._fitter else None
        return WarmingUp(ensembles, sampler, exploration)

    def _ensemble(self, number: int, inverse_temperatures: Array) -> Ensemble:
        plan, modes = self._plan, self._state.search.modes.real
        points = start.place_walkers(self.posterior, plan, self._given, modes, number)
        rung = np.concatenate([points.T, self.posterior.parts(points)])
        # Rolled, so that a first swap does not exchange a walker for its own copy.
        rungs = np.array([np.roll(rung, n, axis=1) for n in range(len(inverse_temperatures))])
        if inverse_temperatures[-1] == 0:
            rungs[-1] = ladder.prior_rung(self.posterior, plan, number, rungs[-1])
        return Ensemble(number, rungs, inverse_temperatures.copy())

    def warm_up(self, phase: WarmingUp) -> None:
        window, explorer = phase.sampler.window, self._explorer(phase)
        if window is None:
            self._add_late_arms(phase)
            record = self._empty_record(phase)
            self._state.phase = Sampling(phase.ensembles, phase.sampler, record, phase.steps)
        elif explorer and explorer.needs_arms(phase.steps):
            explorer.add_arms()
        elif phase.steps == window.end:
            moved, modes_changed = explorer.rescue(phase.steps) if explorer else (0, False)
            self._state.moved_walkers += moved
            self._sampler.adapt(phase.sampler, phase.ensembles, moved > 0 or modes_changed)
            if self._hmc_is_cheaper(phase):
                self._switch_to_hmc(phase)
        else:
            most = self._recordable(phase, range(phase.steps, window.end), window.gap)
            steps, walks = self._sampler.step(
                phase.sampler, phase.ensembles, streams.Purpose.WARMUP, most, window.gap
            )
            self._count(walks)
            phase.steps += steps

    def _add_late_arms(self, phase: WarmingUp) -> None:
        """Trajectories miss thin arms too, so a model that ensembles suit keeps that search."""
        sampler, posterior, search = self._sampler, self.posterior, self._state.search
        if isinstance(sampler, TakesArms) and not (self._fitter or suits_hmc(posterior.model)):
            add_arms(posterior, self._plan.seed, search, phase.ensembles, sampler, phase.sampler)

    def _hmc_is_cheaper(self, phase: WarmingUp) -> bool:
        """By the work to converge: measured for the moves, and typical for gradients."""
        plan, mixing = self._plan, phase.sampler.mixing
        is_open = plan.may_switch and self._fitter and len(self._state.search.modes.real) == 1
        if not is_open or phase.steps < policy.LEAST_WARMUP or not mixing.far_from_gaussian:
            return False
        target = plan.settings.target_ess
        taus = max(target / (plan.ensembles * plan.walkers), policy.SAFE_TAUS)
        own = taus * mixing.tau * self._sampler.step_work(phase.sampler, phase.ensembles)
        saved = own - target * policy.GRADIENTS_PER_DRAW * self.posterior.gradient_work
        return saved > policy.SWITCH_SECONDS * PER_SECOND

    def _switch_to_hmc(self, phase: WarmingUp) -> None:
        with self._watch.timing("compile"):
            sampler = SAMPLERS["hmc"](self.posterior, self._plan.options)
            sampler.prepare()
        state = sampler.init(phase.ensembles, [self._state.search.modes.found[0].extent], False)
        self._state.phase = WarmingUp(phase.ensembles, state, None)
        self._sampler, self._fitter = sampler, None

    def _explorer(self, phase: WarmingUp) -> Explorer | None:
        if not (phase.exploration and self._fitter):
            return None
        return Explorer(
            phase.exploration,
            self.posterior,
            self._plan.seed,
            self._state.search,
            phase.ensembles,
            self._fitter,
            phase.sampler,
        )

    def _empty_record(self, phase: WarmingUp) -> Record:
        plan, ensembles, mixing = self._plan, phase.ensembles, phase.sampler.mixing
        modes, evidence = len(self._state.search.modes.real), None
        ladders = np.array([ensemble.inverse_temperatures for ensemble in ensembles])
        if ladders[0, -1] == 0:
            likelihoods = np.array([ensemble.state[:, LOG_LIKELIHOOD] for ensemble in ensembles])
            evidence = Evidence.begin(ladders, likelihoods)
        step_work = self._sampler.step_work(phase.sampler, ensembles)
        walker_work = step_work / (plan.ensembles * plan.walkers)
        spare_work = int(policy.SPARE_SECONDS * PER_SECOND) if mixing.far_from_gaussian else 0
        values = self.posterior.model.values.size
        return Record(
            thin=plan.thin or _cheapest_thin(mixing.tau, walker_work, values),
            tails=probe_tails(
                self.posterior,
                ensembles[0].points,
                mixing.far_from_gaussian and phase.steps > 0,
            ),
            crossings=Crossings.none(plan.ensembles, plan.walkers, modes) if modes > 1 else None,
            evidence=evidence,
            spare_steps=spare_work // step_work,
            independent=mixing.independent_walkers,
            has_arms=mixing.independent_walkers and mixing.far_from_gaussian,
            overthinned=bool(plan.thin) or not mixing.independent_walkers,
        )

    @property
    def sampler(self) -> Sampler[Any]:
        return self._sampler

    def upcoming(self, phase: Sampling, left: range) -> tuple[range, int]:
        """The most of these steps that one stride may take, and the gap between its records."""
        record, ensembles = replace(phase.record, steps=left.start), self._plan.ensembles
        if (gap := record.gap(ensembles)) < record.thin:
            left = left[: record.unthinned_steps(ensembles) - left.start]
        return self._recordable(phase, left, gap), gap

    def sample(self, phase: Sampling, until: int) -> None:
        most, gap = self.upcoming(phase, range(phase.record.steps, until))
        purpose = streams.Purpose.SAMPLING
        self.add(phase, *self._sampler.step(phase.sampler, phase.ensembles, purpose, most, gap))

    def add(self, phase: Sampling, steps: int, walks: list[Walk]) -> None:
        self._count(walks)
        modes, seed = self._state.search.modes.real, self._plan.seed
        phase.record.add(self.posterior, self._watch, modes, steps, walks, self.chain, seed)

    def _recordable(self, phase: WarmingUp | Sampling, left: range, gap: int) -> range:
        ensembles = phase.ensembles
        numbers = len(ensembles) * ensembles[0].state.size + self._plan.storage.draw_bytes // 8
        records = max(_STRIDE_NUMBERS // numbers, min(_FEW_RECORDS, _MOST_NUMBERS // numbers), 1)
        return left[: gap * records]

    def _count(self, walks: list[Walk]) -> None:
        state = self._state
        for walk in walks:
            if walk.infinite_point is not None:
                raise infinite_density(self.posterior.model, walk.infinite_point)
            state.evaluations += walk.evaluations
            state.gradients += walk.gradients
            state.nan_proposals += walk.nan_proposals
            if state.nan_point is None:
                state.nan_point = walk.nan_point
