"""Puts a run's state in the words of the job and summary routes."""

from dataclasses import asdict
from typing import Any

import numpy as np

from tilewalk_engine.common import policy
from tilewalk_engine.common.estimate import Estimate
from tilewalk_engine.common.faults import Notice
from tilewalk_engine.common.stopwatch import Stopwatch
from tilewalk_engine.diagnostics import advice
from tilewalk_engine.diagnostics.rounding import ill_conditioned_at
from tilewalk_engine.diagnostics.summary import number, summary
from tilewalk_engine.diagnostics.verdict import Verdict
from tilewalk_engine.model.model import Model
from tilewalk_engine.run.plan import Plan
from tilewalk_engine.run.report import Report
from tilewalk_engine.run.state import Sampling, Searching, State


def make_report(
    model: Model,
    plan: Plan,
    state: State,
    verdict: Verdict | None,
    evidence: Estimate | Notice | None,
    nans: Notice | None,
    watch: Stopwatch,
) -> Report:
    warnings, converged = list(model.warnings), None
    if state.ending:
        converged = verdict is not None and verdict.converged
        warnings += verdict.warnings(state.ending) if verdict else _why_no_draws(model, plan, state)
    if converged and state.ending in ("time", "storage"):
        warnings.append(advice.cut_short(state.ending, plan.settings.steps))
    if not converged:
        warnings += plan.warnings
    if not plan.settings.search:
        warnings.append(advice.NO_SEARCH)
    if nans:
        warnings.append(nans)
    if state.moved_walkers:
        warnings.append(advice.moved_walkers(state.moved_walkers))
    if state.device.left:
        warnings.append(state.device.left)
    table = summary(verdict.observed, final=bool(state.ending)) if verdict else None
    if table:
        table["log_evidence"] = asdict(evidence) if isinstance(evidence, Estimate) else None
    if isinstance(evidence, Notice):
        warnings.append(evidence)
    return Report(
        finished=bool(state.ending),
        progress=_progress(plan, state, watch.total()),
        converged=converged,
        warnings=warnings,
        sampler=plan.resolved() | _chosen(state),
        stats={
            "acceptance": _acceptance(plan, state),
            "evaluations": state.evaluations,
            "gradients": state.gradients,
            "device_gradients": state.device.gradients,
            "divergences": _divergences(state),
            "compile_cache_hit": state.compile_cache_hit and state.device.was_cached,
            "folded": state.folded,
            "nan_proposals": state.nan_proposals,
            "cycles": state.device.cycles,
            "density_error": state.device.density_error,
        },
        timings=dict(state.timings),
        summary=table,
    )


def _why_no_draws(model: Model, plan: Plan, state: State) -> list[Notice]:
    assert state.ending is not None
    found = [advice.no_draws(state.ending)]
    if isinstance(phase := state.phase, Searching):
        points = np.array([mode.extent.centre for mode in state.search.modes.real])
    else:
        points = phase.ensembles[0].points
    if len(few := points[: policy.JOSTLED_DRAWS[0]]):
        found += filter(None, [ill_conditioned_at(model, few, prior_only=plan.settings.prior_only)])
    return found


def _progress(plan: Plan, state: State, seconds: float) -> dict[str, Any]:
    record = state.phase.record if isinstance(state.phase, Sampling) else None
    stopping = state.stopping
    steps = record.steps if record else 0
    if state.ending and state.ending != "cancel":
        return {"phase": "done", "steps": steps, "fraction": 1.0, "eta_seconds": 0.0}
    if not record or not steps:
        return {"phase": state.phase.name, "steps": 0, "fraction": 0.0, "eta_seconds": None}
    needed = max(stopping.draws_needed or policy.LEAST_DRAWS, 1.1 * record.draws)
    total = plan.settings.steps or needed * record.thin
    fraction, left = steps / total, (total / steps - 1) * state.timings["sampling"]
    if plan.max_seconds:
        used = seconds - stopping.seconds_before
        fraction, left = max(fraction, used / plan.max_seconds), min(left, plan.max_seconds - used)
    eta = None if state.ending else number(max(left, 0))
    return {"phase": "sampling", "steps": steps, "fraction": min(fraction, 1.0), "eta_seconds": eta}


def _chosen(state: State) -> dict[str, Any]:
    if not isinstance(phase := state.phase, Sampling):
        return {}
    shares = {name: round(share, 3) for name, share in phase.sampler.moves.items()}
    return {
        "warmup": phase.warmup_steps,
        "thin": phase.record.thin,
        "temperatures": phase.ensembles[0].rungs,
        "moves": shares if len(shares) > 1 else next(iter(shares)),
    }


def _divergences(state: State) -> int:
    return state.phase.record.trajectories.divergences if isinstance(state.phase, Sampling) else 0


def _acceptance(plan: Plan, state: State) -> float | None:
    if not isinstance(phase := state.phase, Sampling) or not phase.record.steps:
        return None
    return phase.record.accepted / (phase.record.steps * plan.ensembles * plan.walkers)
