"""The phases of a run. Each call takes a short stride, whose length the clock cannot change."""

from functools import cached_property

import numpy as np

from tilewalk_engine.backends.cpu.walker import Walk, Walker
from tilewalk_engine.backends.state_rows import LOG_LIKELIHOOD
from tilewalk_engine.common import streams
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.common.chain import Chain
from tilewalk_engine.diagnostics.crossings import Crossings
from tilewalk_engine.diagnostics.evidence import Evidence
from tilewalk_engine.graph.work import PER_SECOND
from tilewalk_engine.model.bad_density import infinite_density
from tilewalk_engine.run import ladder, start
from tilewalk_engine.run.plan import Plan
from tilewalk_engine.run.record import Record
from tilewalk_engine.run.rescue import strays
from tilewalk_engine.run.state import State
from tilewalk_engine.samplers import tune
from tilewalk_engine.samplers.ensemble import Ensemble
from tilewalk_engine.samplers.posterior import Posterior
from tilewalk_engine.search.arms import has_long_tail
from tilewalk_engine.search.tails import probe_tails

_STRIDE_WORK = PER_SECOND // 10
_SPARE_WORK = 4 * PER_SECOND
# A stride's records should stay in the cache, but a native call is not worth fewer than a few.
_STRIDE_NUMBERS, _FEW_RECORDS, _MOST_NUMBERS = 2**19, 8, 2**21
_STORING_WORK = 1600  # to write one number, and read and sort it for the summary
_STRETCH_TAU = 10  # for each dimension, roughly


def _cheapest_thin(tau: float, step_work: float, values: int) -> int:
    """Keeping every n-th step leaves about tanh(n / tau) effective samples in each stored one."""
    options = np.maximum(1, np.round(tau * np.linspace(0.3, 1, 8)))
    costs = (options * step_work + (values + 1) * _STORING_WORK) / np.tanh(options / max(tau, 1))
    return int(options[costs.argmin()])


class Phases:
    def __init__(self, walker: Walker, plan: Plan, state: State, chain: Chain) -> None:
        self._walker, self._posterior = walker, walker.posterior
        self._plan, self._state, self._chain = plan, state, chain

    @property
    def posterior(self) -> Posterior:
        return self._posterior

    @cached_property
    def _given(self) -> Array:
        return start.given_points(self._posterior, self._plan)

    def start(self) -> None:
        plan, state, posterior = self._plan, self._state, self._posterior
        if not state.search.finished:
            state.search.next_round(posterior, plan.seed, self._given)
            return
        heats = ladder.first_ladder(posterior, plan, state.search.modes.found[0])
        state.warmup.long_tailed = has_long_tail(posterior, state.search.modes.found[0])
        state.ensembles = [self._ensemble(number, heats) for number in range(plan.ensembles)]
        state.warmup.strays = strays(state.ensembles, state.search.modes)
        state.warmup.open_window(plan)

    def _ensemble(self, number: int, heats: Array) -> Ensemble:
        plan, modes = self._plan, self._state.search.modes.real
        points = start.place_walkers(self._posterior, plan, self._given, modes, number)
        rung = np.concatenate([points.T, self._posterior.parts(points)])
        # Rolled, so that a first swap does not exchange a walker for its own copy.
        rungs = np.array([np.roll(rung, shift, axis=1) for shift in range(len(heats))])
        if heats[-1] == 0:
            rungs[-1] = ladder.prior_rung(self._posterior, plan, number, rungs[-1])
        return Ensemble(
            number=number,
            state=rungs,
            heats=heats.copy(),
            tunings=[tune.first_tuning(modes, plan.settings.stretch_scale) for _ in heats],
            shares=dict(
                plan.shares if plan.shares and plan.settings.warmup == 0 else tune.WARMUP_SHARES
            ),
            steps_taken={},
            tallies={},
        )

    def warm_up(self) -> None:
        state, warmup = self._state, self._state.warmup
        if warmup.finished:
            state.record = self._empty_record()
        elif warmup.needs_arms:
            warmup.add_arms(self._walker, self._plan, state.ensembles, state.search)
        elif warmup.steps == warmup.window_end:
            warmup.close_window(self._walker, self._plan, state.ensembles, state.search)
        else:
            gap = warmup.gap(state.ensembles)
            warmup.record(*self._walk(streams.Purpose.WARMUP, warmup.steps, warmup.window_end, gap))

    def _empty_record(self) -> Record:
        plan, state, model = self._plan, self._state, self._posterior.model
        tau = state.warmup.tau if state.warmup.steps else _STRETCH_TAU * model.dimensions
        modes, evidence = len(state.search.modes.real), None
        heats = np.array([ensemble.heats for ensemble in state.ensembles])
        if heats[0, -1] == 0:
            likelihoods = np.array(
                [ensemble.state[:, LOG_LIKELIHOOD] for ensemble in state.ensembles]
            )
            evidence = Evidence.begin(heats, likelihoods)
        step_work = self._walker.step_work(state.ensembles)
        walker_work = step_work / (plan.ensembles * plan.walkers)
        generator = streams.generator(plan.seed, streams.Purpose.TAILS)
        return Record(
            thin=plan.thin or _cheapest_thin(tau, walker_work, model.values.size),
            tails=probe_tails(
                self._posterior,
                state.ensembles[0].points,
                generator,
                state.warmup.far_from_gaussian and state.warmup.steps > 0,
            ),
            crossings=Crossings.none(plan.ensembles, plan.walkers, modes) if modes > 1 else None,
            evidence=evidence,
            spare_steps=state.warmup.far_from_gaussian * _SPARE_WORK // step_work,
        )

    def sample(self, until: int) -> None:
        record = self._state.record
        assert record is not None
        if (gap := record.gap(self._plan.ensembles)) < record.thin:
            until = min(until, record.unthinned_steps(self._plan.ensembles))
        steps, walks = self._walk(streams.Purpose.SAMPLING, record.steps, until, gap)
        record.add(self._walker, self._state.search.modes.real, steps, walks, self._chain)

    def _walk(
        self, purpose: streams.Purpose, first: int, until: int, gap: int
    ) -> tuple[int, list[Walk]]:
        state, ensembles = self._state, self._state.ensembles
        numbers = len(ensembles) * ensembles[0].state.size + self._plan.draw_bytes // 8
        affordable = self._walker.affordable_steps(ensembles, purpose, _STRIDE_WORK)
        records = max(_STRIDE_NUMBERS // numbers, min(_FEW_RECORDS, _MOST_NUMBERS // numbers), 1)
        steps = max(1, min(until - first, affordable, gap * records))
        walks = self._walker.walk(ensembles, purpose, range(first, first + steps), gap)
        state.evaluations += steps * len(ensembles) * ensembles[0].state[:, 0].size
        for walk in walks:
            if walk.infinite_point is not None:
                raise infinite_density(self._posterior.model, walk.infinite_point)
            state.nan_proposals += walk.nan_proposals
            if state.nan_point is None:
                state.nan_point = walk.nan_point
        return steps, walks
