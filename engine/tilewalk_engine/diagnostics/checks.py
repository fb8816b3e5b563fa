"""The checks that a job must pass to have converged. Each has its finding and its advice."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.common.faults import Notice
from tilewalk_engine.diagnostics import advice, rounding, trajectory_checks
from tilewalk_engine.diagnostics.causes import likely_cause
from tilewalk_engine.diagnostics.failed_solves import cut_by_solver, cut_warning
from tilewalk_engine.diagnostics.observed import Observed
from tilewalk_engine.diagnostics.precision import Shortfall, shortfall
from tilewalk_engine.diagnostics.projection import steps_needed
from tilewalk_engine.samplers.flatness import free_coordinates

Finding = TypeVar("Finding")


@dataclass(frozen=True)
class Check(Generic[Finding]):
    name: str
    find: Callable[[Observed], Finding | None]  # None if it passes
    advise: Callable[[Observed, Finding, str], list[Notice]]  # given how the job ended
    # Where more steps can mend it: about how many times longer the chain must be.
    factor: Callable[[Finding], float] | None = None
    fatal: bool = False  # it ends the job at once, and nothing else is worth saying
    caveat: Callable[[Observed], list[Notice]] | None = None  # given whenever its advice is not


def _on_a_bound(observed: Observed) -> list[int] | None:
    """The parameters with a notable share of their draws in a fixed bound's last digits."""
    found = []
    for p in observed.model.parameters:
        for bound, extreme in zip((p.low, p.high), observed.ranks.extremes, strict=True):
            if bound.value is not None and not p.transform.periodic:
                edge = np.broadcast_to(bound.value, p.shape).ravel()
                near = np.maximum(
                    policy.LAST_ULPS * np.abs(np.spacing(edge)), policy.NEAR_UNDERFLOW
                )
                on_it = np.abs(extreme[p.columns] - edge) < near
                found += (p.columns.start + np.flatnonzero(on_it)).tolist()
    return sorted(set(found)) or None


def _too_few_entries(observed: Observed) -> AnyArray | None:
    crossings = observed.record.crossings
    return crossings.entries if crossings and _entries_factor(crossings.entries) > 1 else None


def _entries_factor(entries: AnyArray) -> float:
    """Every ensemble must enter every real mode."""
    overall = policy.LEAST_ENTRIES / max(entries.sum(axis=0).min(), 1e-3)
    return float(overall if entries.all() else max(overall, 2))


def _separate_modes(observed: Observed, entries: AnyArray, ending: str) -> list[Notice]:
    missed = int(entries.min(axis=0).argmin())
    return [advice.separate_modes(observed.model, observed.modes, missed, observed.tempered)]


def _not_converged(observed: Observed, short: Shortfall, ending: str) -> list[Notice]:
    record = observed.record
    tau = record.thin * record.draws * observed.walkers / short.ess
    wasteful = policy.WASTEFUL_TAU * record.thin < tau < math.inf
    thin = math.ceil(float(f"{tau / 2:.1g}")) if wasteful else None
    needed = steps_needed(observed, short)
    found = [advice.not_converged(ending, short, record.steps, needed, thin)]
    # A job that was only given too few steps has no trouble to explain.
    steps_per_draw = needed * observed.walkers / max(observed.target_ess, policy.DEFAULT_TARGET_ESS)
    gave_up = ending in ("hopeless", "time", "storage")
    many_steps = steps_per_draw > policy.TROUBLED_STEPS
    is_troubled = gave_up or observed.warmup_too_short or many_steps
    if is_troubled and policy.FAR_FROM_CONVERGED < needed / record.steps < math.inf:
        found += filter(None, [likely_cause(observed, short, many_steps=many_steps)])
    return found


def _spoilt(observed: Observed, found: rounding.Spoilt, ending: str) -> list[Notice]:
    """A posterior that collapses to a point ends in rounding too, and then that is the cause."""
    short = shortfall(observed) if ending == "hopeless" else None
    collapse = _not_converged(observed, short, ending) if short and short.factor == math.inf else []
    return [*collapse, rounding.warning(observed.model, found)]


# Only the first that fails gives its advice, so a cause comes before its symptoms.
CHECKS: list[Check[Any]] = [
    Check(
        "free_direction",
        lambda observed: free_coordinates(observed.model, observed.ensembles) or None,
        lambda observed, coordinates, _: [advice.free_direction(observed.model, coordinates)],
        fatal=True,
    ),
    Check(
        "lost_mass",
        _on_a_bound,
        lambda observed, columns, _: [advice.lost_mass(observed.model, columns)],
    ),
    Check("cut_posterior", cut_by_solver, lambda observed, cut, _: [cut_warning(observed, cut)]),
    Check("rounding", rounding.spoilt_term, _spoilt),
    Check("separate_modes", _too_few_entries, _separate_modes, factor=_entries_factor),
    Check(
        "unfound_modes",
        lambda observed: (
            observed.modes if observed.search_incomplete and not observed.tempered else None
        ),
        lambda observed, modes, _: [advice.unfound_modes(modes)],
    ),
    Check(
        "divergences",
        trajectory_checks.too_many_divergences,
        lambda observed, *_: trajectory_checks.divergence_warning(observed),
        caveat=trajectory_checks.divergence_warning,
    ),
    Check(
        "energy",
        trajectory_checks.too_little_energy_mixing,
        lambda observed, *_: trajectory_checks.energy_warning(observed),
        caveat=trajectory_checks.energy_warning,
    ),
    Check("not_converged", shortfall, _not_converged, factor=lambda short: short.factor),
]
