"""Judges the draws so far, and summarises them."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from tilewalk_engine.common.chain import Chain
from tilewalk_engine.common.faults import Notice
from tilewalk_engine.diagnostics import advice, checks, ranks
from tilewalk_engine.diagnostics.causes import likely_cause
from tilewalk_engine.diagnostics.circular import CentredChain
from tilewalk_engine.diagnostics.labels import label_switching
from tilewalk_engine.model.model import Model
from tilewalk_engine.model.prior import improper_parameters
from tilewalk_engine.run.plan import Plan
from tilewalk_engine.run.state import Sampling, State
from tilewalk_engine.samplers.flatness import free_coordinates

_RANKED_SAMPLES = 2**15
_GLIMPSED_SAMPLES = 2**13  # for the summary of a job that is still running
_LAST_ULPS, _NEAR_UNDERFLOW = 16, 1e-290
_RESOLVED_TAU = 3  # in stored draws
_TAUS_TO_MEASURE_ONE = 20


def number(value: Any) -> float | None:
    return float(value) if math.isfinite(value) else None


class Assessment:
    """Of one moment in a run. Each part is computed when it is first wanted."""

    def __init__(self, model: Model, plan: Plan, state: State, chain: Chain, threads: int) -> None:
        assert isinstance(state.phase, Sampling)
        self._phase = phase = state.phase
        assert phase.record.stored is not None
        self._model, self._plan, self._state, self._chain = model, plan, state, chain
        self._threads = threads
        self._record, self._modes = phase.record, state.search.modes
        self._shape = (plan.ensembles, model.values.size + 1, plan.walkers)
        self._walkers = plan.ensembles * plan.walkers
        self._tempered = phase.ensembles[0].rungs > 1
        self.draws = phase.record.draws
        self._moments = phase.record.stored.moments()
        if len(model.angles):
            self._chain = centred = CentredChain(chain, self._shape, model.angles)
            self._moments = centred.corrected(self._moments)

    def _rank(self, samples: int) -> ranks.Ranks:
        return ranks.rank_statistics(
            self._chain, self._shape, self._model.values.size, samples, self._threads
        )

    @cached_property
    def _ranks(self) -> ranks.Ranks:
        samples = _RANKED_SAMPLES
        if self._record.tails.heavy.any():  # then ranks give the ESS, which must reach its target
            samples = max(samples, min(2**22, int(8 * self._plan.settings.target_ess)))
        return self._rank(samples)

    def _shortfall(self, ranked: ranks.Ranks | None) -> checks.Shortfall:
        return checks.shortfall(
            self._record.tails.heavy,
            self._moments,
            ranked,
            target_ess=self._plan.settings.target_ess,
            draws=self.draws,
            thin=self._record.thin,
            spare_steps=self._record.spare_steps,
            walkers=self._walkers,
        )

    @cached_property
    def shortfall(self) -> checks.Shortfall:
        cheap = self._shortfall(None)
        return cheap if cheap.factor > 1 else self._shortfall(self._ranks)

    @cached_property
    def free_coordinates(self) -> list[int]:
        return free_coordinates(self._model, self._phase.ensembles)

    @cached_property
    def _on_a_bound(self) -> list[int]:
        """The parameters with a notable share of their draws in a fixed bound's last digits."""
        found = []
        for p in self._model.parameters:
            for bound, extreme in zip((p.low, p.high), self._ranks.extremes, strict=True):
                if bound.value is not None and not p.transform.periodic:
                    edge = np.broadcast_to(bound.value, p.shape).ravel()
                    near = np.maximum(_LAST_ULPS * np.abs(np.spacing(edge)), _NEAR_UNDERFLOW)
                    on_it = np.abs(extreme[p.columns] - edge) < near
                    found += (p.columns.start + np.flatnonzero(on_it)).tolist()
        return sorted(set(found))

    @property
    def crossing_factor(self) -> float:
        """As `Shortfall.factor`. Every ensemble must enter every real mode."""
        if not (crossings := self._record.crossings):
            return 0
        entries = crossings.entries
        overall = checks.LEAST_ENTRIES / max(entries.sum(axis=0).min(), 1e-3)
        return float(overall if entries.all() else max(overall, 2))

    @property
    def modes_unfound(self) -> bool:
        return self._state.search.incomplete and not self._tempered

    @property
    def factor(self) -> float:
        """About how many times longer the chain must be to pass what more steps can pass."""
        return max(self.shortfall.factor, self.crossing_factor)

    @property
    def converged(self) -> bool:
        return self.factor <= 1 and not (
            self.free_coordinates or self.modes_unfound or self._on_a_bound
        )

    def warnings(self, ending: str) -> list[Notice]:
        model, record = self._model, self._record
        if self.free_coordinates:
            return [advice.free_direction(model, self.free_coordinates)]
        found = label_switching(model, self._modes.real)
        if endless := np.flatnonzero(record.tails.endless).tolist():
            found.insert(0, advice.endless_tail(model, endless))
        if self._on_a_bound:
            found.append(advice.lost_mass(model, self._on_a_bound))
        elif record.crossings and self.crossing_factor > 1:
            missed = int(record.crossings.entries.min(axis=0).argmin())
            found.append(advice.separate_modes(model, self._modes, missed, self._tempered))
        elif self.modes_unfound:
            found.append(advice.unfound_modes(self._modes))
        elif self.shortfall.factor > 1:
            found.append(advice.not_converged(model, ending, self.shortfall, record.steps))
            if ending in ("hopeless", "time", "storage") and 3 < self.shortfall.factor < math.inf:
                settled = self._phase.sampler.mixing.settled or self._plan.settings.warmup is None
                found.append(likely_cause(model, self._chain, self._shape, self.shortfall, settled))
        else:
            if record.crossings and any(mode.isolated for mode in self._modes.real):
                found.append(advice.several_modes(self._modes))
            if not self._tempered:
                found += advice.far_side_mode(
                    model, self._modes, self._moments, len(record.tails.heavy)
                )
            found += [advice.ONE_ENSEMBLE] * (self._plan.ensembles == 1)
        if (heavy := checks.by_quantiles(record.tails.heavy, self._moments, self._ranks)).any():
            found.append(advice.no_variance(model, np.flatnonzero(heavy).tolist()))
        if undefined := np.flatnonzero(~np.isfinite(self._moments.mean)).tolist():
            found.append(advice.undefined_values(model, undefined))
        if self._tempered and not self._evidence:
            names = improper_parameters(model)
            found.append(advice.improper_prior(names) if names else advice.THIN_LADDER)
        return found

    @cached_property
    def _evidence(self) -> dict[str, float] | None:
        estimate = self._record.evidence and self._record.evidence.estimate()
        return {"value": estimate[0], "error": estimate[1]} if estimate else None

    def summary(self, final: bool) -> dict[str, Any]:
        model, record, moments = self._model, self._record, self._moments
        ranked = self._ranks if final else self._rank(_GLIMPSED_SAMPLES)
        quantiles = ranked.quantiles
        if final and self.draws * self._walkers > _RANKED_SAMPLES:
            quantiles = ranks.exact_quantiles(
                self._chain, self._shape, model.values.size, self._threads
            )
        ess = moments.ess.copy()
        heavy = np.flatnonzero(checks.by_quantiles(record.tails.heavy, moments, ranked))
        ess[heavy] = ranked.bulk_ess[heavy]
        tau = record.thin * self.draws * self._walkers / ess
        if record.unthinned:
            steps = record.unthinned.count
            fine = steps * self._walkers / record.unthinned.moments().ess
            sound = (fine * _TAUS_TO_MEASURE_ONE < steps) | (steps == record.steps)
            tau = np.where(sound & (tau < _RESOLVED_TAU * record.thin), np.minimum(tau, fine), tau)
        columns = {
            "mean": moments.mean,
            "sd": moments.sd,
            "mcse": moments.mcse,
            **dict(zip(ranks.QUANTILES, quantiles, strict=True)),
            "ess": ess,
            "rhat": ranked.rhat,
            "tau": tau,
        }
        assert record.best is not None
        return {
            "parameters": {
                name: {key: number(column[place]) for key, column in columns.items()}
                | ({} if (label := model.value_labels[place]) is None else {"label": label})
                for place, name in enumerate(model.value_names)
            },
            "best": dict(zip(model.value_names, map(number, record.best), strict=False)),
            "log_evidence": self._evidence,
        }
