"""A job as the routes show it."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field
from tilewalk_engine.common.faults import Notice
from tilewalk_jobs.catalogue import Catalogue
from tilewalk_jobs.extensions import shown_progress
from tilewalk_jobs.tables import ACTIVE, Job, Status

_TIMINGS = ("queue", "compile", "load", "start", "warmup", "sampling", "store", "diagnose", "total")
_STATS = (
    "acceptance",
    "evaluations",
    "gradients",
    "device_gradients",
    "divergences",
    "compile_cache_hit",
    "folded",
)


class JobView(BaseModel):
    id: str
    name: str | None
    group: str | None
    owner: str | None
    version: str
    status: Status
    queue_position: int | None = Field(description="While it is queued: 1 if it is next.")
    progress: dict[str, Any]
    converged: bool | None
    warnings: list[Notice]
    error: Notice | None
    sampler: dict[str, Any]
    device: str
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    stats: dict[str, Any]
    timings: dict[str, float]
    stored_bytes: int


class JobPage(BaseModel):
    jobs: list[JobView]
    next: str | None


def view(job: Job, place: int | None = None, halt: Notice | None = None) -> JobView:
    fields: dict[str, Any] = {name: getattr(job, name, None) for name in JobView.model_fields}
    fields["owner"], fields["queue_position"] = job.owner or None, place
    fields["warnings"] = job.warnings + job.service_warnings
    fields["progress"] = shown_progress(job)
    if halt and job.status in ACTIVE:
        fields["warnings"] = [*fields["warnings"], halt]
        fields["progress"]["eta_seconds"] = None
    if job.waiting:
        fields["progress"] |= {"phase": "waiting", "stage": job.progress["phase"]}
    fields["stats"] = dict.fromkeys(_STATS) | job.stats
    fields["timings"] = {
        name: job.run_timings.get(name, 0) + job.service_timings.get(name, 0) for name in _TIMINGS
    }
    return JobView.model_validate(fields)


def views(catalogue: Catalogue, jobs: list[Job]) -> list[JobView]:
    """With each job's place in the queue, and why it waits if no device can take it."""
    places, halts = catalogue.places(jobs), catalogue.halts(jobs)
    return [view(job, places.get(job.id), halts.get(job.device)) for job in jobs]
