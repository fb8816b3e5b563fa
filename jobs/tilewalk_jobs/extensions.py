"""What a request to extend a job changes in its spec."""

import math
from typing import Any

from tilewalk_engine.common.faults import Fault, Refusal

from tilewalk_jobs.errors import Conflict
from tilewalk_jobs.spec import Extension
from tilewalk_jobs.tables import ACTIVE, Job, Status


def amendments_for(job: Job, extension: Extension) -> dict[str, Any] | None:
    """Return the job's new amendments, or None if the request asks for nothing more."""
    goal = {"steps": None} | extension.model_dump(exclude_none=True)
    same_goal = all(job.sampler[field] == value for field, value in goal.items())
    if job.cancelling:
        raise Conflict("This job is being cancelled. Ask again once it has ended.")
    if job.status in ACTIVE:
        if same_goal:
            return None
        _require_higher_goal(job, extension)
    elif job.status == Status.SUCCEEDED and same_goal and job.extension:
        # A first run that `max_seconds` cut short may go on to its old goal, but a repeated
        # request must not buy more time.
        return None
    elif job.converged and (extension.target_ess or math.inf) <= job.sampler["target_ess"]:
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


def _require_higher_goal(job: Job, extension: Extension) -> None:
    field = "steps" if job.sampler["steps"] else "target_ess"
    if (getattr(extension, field) or 0) < job.sampler[field]:
        raise Conflict(
            f"This job is still on its way to `{field}` of {job.sampler[field]:,}. "
            "Ask for more than that, or wait for its end, or cancel it first."
        )
