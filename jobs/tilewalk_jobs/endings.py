"""How a job ends, and what it is told when its device was stopped before it could say."""

import logging
from dataclasses import asdict

from sqlalchemy.orm import Session
from tilewalk_engine.common.faults import Notice

from tilewalk_jobs import divisions
from tilewalk_jobs.database import now
from tilewalk_jobs.extensions import shown_progress, withdraw
from tilewalk_jobs.tables import Job, Status

_PHASES = {"warmup": "a step of its warm-up", "sampling": "a step or a check"}
_SHRINK = "Use fewer walkers, fewer rows of data or a simpler model"

logger = logging.getLogger(__name__)


def end(session: Session, job: Job, status: Status, error: Notice | None = None) -> None:
    divisions.drop(session, job)  # housekeeping removes its files
    job.error = asdict(error) if error else None
    job.end(status, now(session))
    details = {"job": job.id, "user": job.owner, "status": status, "error": job.error}
    logger.info("The job has ended", extra=details)


def _work_in_hand(job: Job) -> str:
    return _PHASES.get(job.progress["phase"], "compiling, its search for a start or its first step")


def too_slow(job: Job, seconds: float) -> Notice:
    return Notice(
        "too_slow",
        f"The job spent over {seconds:g} s (TILEWALK_STALL_SECONDS) on {_work_in_hand(job)}, "
        f"with no chance to save its state. {_SHRINK}. The draws so far are kept.",
    )


def cut_off(session: Session, job: Job, status: Status) -> None:
    """End a job as its last slice left it: cancelled, or else out of time."""
    is_cancel = status == Status.CANCELLED
    if is_cancel:
        withdraw(job)
    if job.converged is None:
        cause = "was cancelled" if is_cancel else "reached `max_seconds`"
        job.warnings = [*job.warnings, asdict(_unfinished(job, cause))]
        job.converged = False
    if not is_cancel:
        job.progress = shown_progress(job) | {"phase": "done", "fraction": 1.0, "eta_seconds": 0.0}
    end(session, job, status)


def _unfinished(job: Job, cause: str) -> Notice:
    if job.progress["steps"] < (job.sampler["thin"] or 1):
        return Notice(
            "no_draws",
            f"The job {cause} before it stored a draw, in the middle of {_work_in_hand(job)}. "
            f"Run it with more time. {_SHRINK}, to make it faster.",
        )
    return Notice(
        "unchecked",
        f"The job {cause} before its final checks were done, so it is not known to have converged, "
        "and its quantiles and R-hat are rough. Extend it (`tilewalk extend`) to have them made.",
    )
