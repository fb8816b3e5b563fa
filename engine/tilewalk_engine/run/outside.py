"""A run whose likelihood is computed on the user's side.

It goes on until it needs values, and then shows a `batch`. It can be checkpointed there, and goes
on once it is given the values. Which points it asks for depends on earlier values alone.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tilewalk_engine.backends.ensemble import Ensemble
from tilewalk_engine.backends.state_rows import LOG_LIKELIHOOD, LOG_PRIOR
from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.common.estimate import Estimate
from tilewalk_engine.common.faults import Notice, RunFailure
from tilewalk_engine.diagnostics.crossings import Crossings
from tilewalk_engine.diagnostics.record import Record
from tilewalk_engine.diagnostics.tails import Tails
from tilewalk_engine.graph.folding.rewrite import fold
from tilewalk_engine.model.bad_density import describe_point, infinite_density, nan_warning
from tilewalk_engine.run.evidence import weighed_evidence
from tilewalk_engine.run.outside_state import Asked, Outside
from tilewalk_engine.run.outside_warmup import OutsideWarmup
from tilewalk_engine.run.report import Report
from tilewalk_engine.run.run import Run
from tilewalk_engine.run.state import Sampling
from tilewalk_engine.samplers.posterior import Posterior
from tilewalk_engine.samplers.sampler import Mixing
from tilewalk_engine.samplers.screened.sampler import ScreenedState
from tilewalk_engine.search.tails import far_points, tails_from


@dataclass(frozen=True)
class Batch:
    first: int  # points are numbered through the whole run, from 1
    values: Array  # a row for each point: the parameters, on the user's scale


def _wanted(parts: Array) -> AnyArray:
    """Nobody is asked about a point that the model rules out."""
    return np.asarray(np.isfinite(parts).all(axis=0))


class OutsideRun(Run):
    _answer: Array | None = None

    @cached_property
    def _outside(self) -> Outside:
        self._state.outside = self._state.outside or Outside()
        return self._state.outside

    @cached_property
    def _posterior(self) -> Posterior:
        """Of the model alone."""
        model, plan = self._model.cut_at(self._state.search.cut), self._plan
        with self._watch.timing("compile"):
            density = fold(model.density, plan.limits) if plan.settings.fold else model.density
            self._state.folded = density is not model.density
            posterior = Posterior(model, density, self._backend(), plan.limits, lambda _: None)
            if self._state.compile_cache_hit is None:
                self._state.compile_cache_hit = posterior.was_cached
        return posterior

    @property
    def batch(self) -> Batch | None:
        """What it waits for. A run that was stopped keeps its batch, for an extension."""
        if not (asked := self._outside.asked):
            return None
        values = self._posterior.values(asked.points[_wanted(asked.parts)])
        return Batch(asked.first, values[:, : self._model.parameter_values])

    def supply(self, first: int, log_likelihoods: Array) -> None:
        """The values of a batch. Those of an earlier one are ignored."""
        if (asked := self._outside.asked) and asked.first == first:
            self._answer = log_likelihoods

    @property
    def is_waiting(self) -> bool:
        return self._outside.asked is not None and self._answer is None

    def _stride(self) -> None:
        outside = self._outside
        with self._watch.timing(self._stage_name):
            if outside.asked:
                assert self._answer is not None
                points, parts = outside.asked.points, self._completed(outside.asked, self._answer)
                outside.asked = self._answer = None
                self._tell(points, parts)
            elif isinstance(phase := self._state.phase, Sampling):
                self._sample(phase)
            elif outside.stage == "tails":
                self._freeze()
            else:
                self._hand_out(self._warmup.ask())

    @property
    def _stage_name(self) -> str:
        return "warmup" if self._outside.stage == "tails" else self._outside.stage

    @property
    def _warmup(self) -> OutsideWarmup:
        return OutsideWarmup(self._posterior.model, self._plan, self._outside)

    def _hand_out(self, points: Array, parts: Array | None = None) -> None:
        if parts is None:
            parts = self._posterior.parts(points) if len(points) else np.empty((3, 0))
        self._outside.asked = Asked(points, parts, self._state.evaluations + 1)
        self._answer = None if _wanted(parts).any() else np.empty(0)

    def _completed(self, asked: Asked, answer: Array) -> Array:
        """The parts with the values added, and -inf wherever they are not a number."""
        state, parts = self._state, asked.parts.copy()
        parts[LOG_LIKELIHOOD, _wanted(parts)] += answer
        state.evaluations += len(answer)
        totals = parts.sum(axis=0)
        if self._outside.stage == "tails":
            totals[~np.isfinite(totals)] = -np.inf
        if (infinite := totals == np.inf).any():
            point = asked.points[infinite.argmax()]
            if not _wanted(asked.parts)[infinite.argmax()]:
                raise infinite_density(self._model, point)
            message = (
                f"The likelihood is +inf at {describe_point(self._model, point)}, so there is no "
                "posterior. Return -inf for a point that is impossible."
            )
            raise RunFailure("infinite_density", message)
        if (nans := np.isnan(totals)).any():
            state.nan_proposals += int(nans.sum())
            if state.nan_point is None:
                state.nan_point = asked.points[nans.argmax()].copy()
        parts[:, ~np.isfinite(totals)] = -np.inf
        return parts

    def _tell(self, points: Array, parts: Array) -> None:
        outside, phase, totals = self._outside, self._state.phase, parts.sum(axis=0)
        match outside.stage:
            case "start":
                if self._warmup.climb(points, totals):
                    self._cut_angles()
                    self._warmup.take_peaks()
            case "warmup":
                self._warmup.learn(points, totals)
            case "tails":
                assert isinstance(phase, Sampling)
                far = points.reshape(2, len(policy.TAIL_REACHES), -1, points.shape[-1])
                log_densities = totals.reshape(1, *far.shape[:-1])
                phase.record.tails = tails_from(self._posterior, far, log_densities)
                outside.stage = "sampling"
            case "sampling":
                self._sampler.tell(parts)

    def _cut_angles(self) -> None:
        search, angles = self._state.search, self._model.angles
        if len(angles) and search.cut is None:
            peaks = self._outside.search.peaks(self._model)
            search.cut = angles.widest_gap(np.array([peak.extent.centre for peak in peaks]))
            del self._posterior

    def _freeze(self) -> None:
        """Nothing adapts after this. The walkers start at a resample of the points paid for."""
        state, plan, outside = self._state, self._plan, self._outside
        learning = outside.learning
        if not (learning and learning.candidate):
            message = (
                "The log density is finite at the peak, but hardly anywhere round it. Declare the "
                "likelihood's constraints as the parameters' bounds."
            )
            raise RunFailure("bad_start", message)
        walkers, weights = plan.ensembles * plan.walkers, learning.weights
        chosen = self._warmup.generator().choice(len(weights), walkers, p=weights)
        parts = self._posterior.parts(learning.points[chosen])
        parts[LOG_LIKELIHOOD] += learning.log_densities[chosen] - parts.sum(axis=0)
        rungs = np.hsplit(np.vstack([learning.points[chosen].T, parts]), plan.ensembles)
        ensembles = [Ensemble(n, rung[None].copy(), np.ones(1)) for n, rung in enumerate(rungs)]
        modes = state.search.modes = learning.modes()
        tau = 2 / np.clip([1, *learning.efficiencies][-1], 1e-3, 1) - 1
        mixing = Mixing(float(tau), learning.is_settled, independent_walkers=True)
        sampler = ScreenedState.begin(learning.candidate.proposal, mixing, ensembles)
        real = len(modes.real)
        record = Record(
            thin=plan.thin or 1,
            tails=Tails(*np.zeros((2, self._model.parameter_values), bool)),
            crossings=Crossings.none(plan.ensembles, plan.walkers, real) if real > 1 else None,
            evidence=None,
            spare_steps=0,
            independent=True,
            overthinned=False,
            kurtoses=learning.kurtoses(self._unwrapped_values(learning.points)),
        )
        state.phase = Sampling(ensembles, sampler, record, math.ceil(learning.calls / walkers))
        outside.learning = outside.trail = None
        outside.calls_before_sampling = state.evaluations
        self._probe_tails(ensembles[0].points)

    def _unwrapped_values(self, points: Array) -> Array:
        values, angles = self._posterior.values(points), self._model.angles
        values[:, angles.columns] = points[:, angles.rows]
        return values[:, : self._model.parameter_values]

    def _probe_tails(self, points: Array) -> None:
        """Only where the prior leaves room for a heavy tail, since such points are absurd.

        With no search, the user's code is kept near where it was started.
        """
        far = far_points(self._posterior.model, points)
        parts = self._posterior.parts(far)
        own = self._posterior.parts(points[:1])[LOG_PRIOR]
        values = np.abs(self._posterior.values(far)[..., : self._model.parameter_values]).max(-1)
        is_open = (parts[LOG_PRIOR, :, 1] > own - policy.PROBED_FALL) & (
            values[:, 1] > 100 * values[:, 0]
        )
        is_open &= self._plan.settings.search
        parts = np.where(is_open[:, None], parts, -np.inf)
        self._hand_out(far.reshape(-1, far.shape[-1]), parts.reshape(len(parts), -1))

    @property
    def _sampler(self) -> ScreenedState:
        phase = self._state.phase
        assert isinstance(phase, Sampling)
        assert isinstance(phase.sampler, ScreenedState)
        return phase.sampler

    def _take_steps(self, phase: Sampling, until: int) -> None:
        record, sampler, plan = phase.record, self._sampler, self._plan
        if not sampler.paid_steps:
            most = max(1, policy.SAMPLING_BATCH // (plan.ensembles * plan.walkers))
            self._hand_out(sampler.ask(plan.seed, min(until - record.steps, most)))
            return
        steps = range(record.steps, until)[: sampler.paid_steps]
        walks, modes = sampler.step(phase.ensembles, steps, record.thin), self._state.search.modes
        record.weights_ess = sampler.weights.effective_size
        record.add(
            self._posterior, self._watch, modes.real, len(steps), walks, self._chain, plan.seed
        )

    @property
    def _search_is_incomplete(self) -> bool:
        return self._outside.is_incomplete

    def _solving(self) -> None:
        return None

    def _nan_warning(self) -> Notice | None:
        if (point := self._state.nan_point) is None:
            return None
        if np.isnan(self._posterior.parts(point[None]).sum()):
            return nan_warning(self._model, self._state.nan_proposals, point, None)
        return Notice(
            "nan_density",
            f"The likelihood was NaN at {self._state.nan_proposals:,} points, which were rejected: "
            f"for example, at {describe_point(self._model, point)}. If such values are impossible, "
            "give the parameters bounds; if not, correct the function.",
        )

    def _evidence(self) -> Estimate | Notice | None:
        if not self._plan.settings.wants_evidence:
            return None
        return weighed_evidence(self._model, self._sampler.weights.log_integral(), self._plan.seed)

    def report(self) -> Report:
        report = super().report()
        if report.finished:
            return report
        expected = self._expected_calls()
        progress: dict[str, Any] = {
            "phase": self._stage_name,
            "fraction": self._state.evaluations / expected,
            "eta_seconds": None,  # only an evaluator knows how long a call takes
            "expected_calls": expected,
        }
        return replace(report, progress=report.progress | progress)

    def _expected_calls(self) -> int:
        """In all. Before sampling it is what a typical posterior of this size takes."""
        state, plan, outside = self._state, self._plan, self._outside
        walkers, tau = plan.ensembles * plan.walkers, policy.USUAL_SCREENED_TAU
        asked = state.evaluations + (len(outside.asked.points) if outside.asked else 1)
        before = max(asked, policy.USUAL_WARMUP_CALLS * (self._model.dimensions + 1))
        if isinstance(state.phase, Sampling):
            before, tau = outside.calls_before_sampling, self._sampler.mixing.tau
        draws = state.stopping.draws_needed or tau * plan.settings.target_ess / walkers
        steps = plan.settings.steps or max(draws, policy.LEAST_DRAWS) * (plan.thin or 1)
        return max(asked, before + math.ceil(min(steps, 2**48)) * walkers)
