"""The state of a run, in the words of the job and summary routes."""

from dataclasses import dataclass
from typing import Any

from tilewalk_engine.common.faults import Notice


@dataclass(frozen=True)
class Report:
    """Plain JSON values throughout, with None in place of NaN and infinity."""

    finished: bool
    progress: dict[str, Any]  # phase, steps, fraction, eta_seconds
    converged: bool | None
    warnings: list[Notice]
    sampler: dict[str, Any]  # as resolved so far
    stats: dict[str, Any]  # acceptance, evaluations, gradients, divergences, folded and others
    timings: dict[str, float]  # compile, load, start, warmup, sampling, diagnose: totals so far
    summary: dict[str, Any] | None  # None until there is a draw
