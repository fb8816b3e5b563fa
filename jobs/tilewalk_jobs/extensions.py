"""What a request to extend a job changes in its spec, and in what is said of it."""

import math
from typing import Any

from tilewalk_engine.common.faults import Fault, Refusal

from tilewalk_jobs.errors import Conflict
from tilewalk_jobs.spec import Extension
from tilewalk_jobs.tables import ACTIVE, Job, Status

# Under this key, `progress` holds how a job had ended, until a slice of its extension replaces it.
_EARLIER_END = "earlier_end"
_OF_THE_END = ("amendments", "sampler", "converged", "warnings", "progress")
_WARNINGS_OF_THE_END = ("not_converged", "cut_short", "no_draws", "unchecked")


def amendments_for(job: Job, extension: Extension) -> dict[str, Any] | None:
    """Return the job's new amendments, or None if the request asks for nothing more."""
    goal = {"steps": None} | extension.model_dump(exclude_none=True, exclude={"after_steps"})
    same_goal = all(job.sampler[field] == value for field, value in goal.items())
    # A job that `max_seconds` cut short may go on to its old goal, but a repeated request must
    # not buy more time. One that names the job's present steps is no repeat.
    is_repeated = same_goal and job.extension and extension.after_steps != job.progress["steps"]
    is_met = job.converged and (extension.target_ess or math.inf) <= job.sampler["target_ess"]
    if job.cancelling:
        raise Conflict("This job is being cancelled. Ask again once it has ended.")
    if job.status in ACTIVE:
        if same_goal:
            return None
        _require_higher_goal(job, extension)
    elif is_met or (job.status == Status.SUCCEEDED and is_repeated):
        return None
    if extension.steps:
        taken = job.progress["steps"]
        if extension.steps == taken:
            return None
        if extension.steps < taken:
            message = f"`steps` is the total, and this job has taken {taken:,}. Ask for more."
            raise Refusal(Fault("steps", message, ("steps",)))
    # These are chosen by whether there is `steps`, and the spec must still give the same chain.
    pinned = {field: job.sampler[field] for field in ("ensembles", "thin") if job.sampler[field]}
    return job.amendments | pinned | goal


def shown_progress(job: Job) -> dict[str, Any]:
    return {key: value for key, value in job.progress.items() if key != _EARLIER_END}


def reopen(job: Job) -> None:
    """Take back what was said of a job's end, since it is to go on."""
    job.progress = shown_progress(job)
    earlier = {field: getattr(job, field) for field in _OF_THE_END}
    waiting = {"phase": "queued", "fraction": None, "eta_seconds": None}
    job.progress = job.progress | waiting | {_EARLIER_END: earlier}
    job.warnings = [each for each in job.warnings if each["code"] not in _WARNINGS_OF_THE_END]
    job.attempts = job.crashes = 0
    job.finished_at = job.error = job.converged = None


def withdraw(job: Job) -> None:
    """An extension that has added no draw leaves the job's goal and verdict as they were."""
    for field, value in job.progress.get(_EARLIER_END, {}).items():
        setattr(job, field, value)


def _require_higher_goal(job: Job, extension: Extension) -> None:
    field = "steps" if job.sampler["steps"] else "target_ess"
    if (getattr(extension, field) or 0) < job.sampler[field]:
        raise Conflict(
            f"This job is still on its way to `{field}` of {job.sampler[field]:,}. "
            "Ask for more than that, or wait for its end, or cancel it first."
        )
