"""Submitting, following and ending jobs."""

import time
from functools import partial
from typing import Annotated

import orjson
from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, ConfigDict, Field
from tilewalk_jobs.accounts import Caller
from tilewalk_jobs.catalogue import Catalogue
from tilewalk_jobs.spec import Extension, JobSpec, Label
from tilewalk_jobs.tables import ACTIVE, Job, Status

from tilewalk_api.access import CallerDependency, JobDependency
from tilewalk_api.bodies import JSON, exact_json
from tilewalk_api.posted import Posted, PostedDependency, body_of
from tilewalk_api.service import Service, ServiceDependency
from tilewalk_api.views import JobPage, JobView, view, views

_HEARING_SECONDS = 0.35  # for a worker to hear of a cancel, and to record that its grace ran out

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])

Wait = Annotated[
    float, Query(ge=0, le=86_400, description="Hold the reply until the job ends, so long at most.")
]


class ListQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    status: Status | None = None
    group: Label | None = None
    owner: Label | None = None
    converged: bool | None = None
    search: Label = Field(
        "",
        description="Words, each in the name, group or owner, or the id's first 4 or more digits.",
    )
    limit: int = Field(50, ge=1, le=1000)
    cursor: int | None = Field(None, ge=0, lt=2**63, description="The last page's `next`.")


async def _after_waiting(service: Service, job: Job, seconds: float) -> JobView:
    if seconds and job.status in ACTIVE:
        await service.waiters.until_ended(job.id, seconds)
        job = await run_in_threadpool(service.catalogue.get, job.id)
    is_held = (job.lease_ends_at or 0) > time.time()
    if job.status not in ACTIVE or is_held:
        return view(job)
    return (await run_in_threadpool(views, service.catalogue, [job]))[0]


def _submit(posted: Posted, key: str | None, caller: Caller, catalogue: Catalogue) -> Job:
    return catalogue.submit(posted.parse(JobSpec), posted.read(), key, caller, posted.is_large)


@router.post("", status_code=202, openapi_extra=body_of(JobSpec))
async def submit_job(
    posted: PostedDependency,
    request: Request,
    response: Response,
    service: ServiceDependency,
    caller: CallerDependency,
    wait: Wait = 0,
    idempotency_key: Annotated[str | None, Header(max_length=255)] = None,
) -> JobView:
    """Check a job and queue it. Sent again with the same `Idempotency-Key`, it is the same job."""
    job = await service.run_by_size(
        posted.is_large, partial(_submit, posted, idempotency_key, caller)
    )
    service.dispatcher.wake()
    request.scope["job"] = job.id  # for the log
    response.headers["Location"] = f"{router.prefix}/{job.id}"
    return await _after_waiting(service, job, wait)


@router.get("")
def list_jobs(
    query: Annotated[ListQuery, Query()], service: ServiceDependency, caller: CallerDependency
) -> JobPage:
    """List your jobs, newest first. An admin sees everyone's."""
    equal = query.model_dump(include={"status", "group", "owner", "converged"}, exclude_none=True)
    found = service.catalogue.page(caller, equal, query.cursor, query.limit + 1, query.search)
    jobs = found[: query.limit]
    cursor = str(jobs[-1].number) if len(found) > len(jobs) else None
    return JobPage(jobs=views(service.catalogue, jobs), next=cursor)


@router.get("/{job_id}", response_model=JobView, responses={304: {"description": "Unchanged"}})
async def get_job(
    job: JobDependency,
    service: ServiceDependency,
    wait: Wait = 0,
) -> Response:
    """Get a job's status, progress, warnings and timings. Honours `If-None-Match`."""
    body = (await _after_waiting(service, job, wait)).model_dump_json().encode()
    return Response(body, media_type=JSON)


def _spec_json(job_id: str, catalogue: Catalogue) -> bytes:
    spec = catalogue.spec(job_id)
    return orjson.dumps(exact_json(spec.as_posted_alone() | {"sampler": dict(spec.sampler)}))


@router.get("/{job_id}/spec", response_model=JobSpec)
async def get_spec(job: JobDependency, service: ServiceDependency) -> Response:
    """Get the spec with its data and seed. Posted again, it gives the same chain."""
    body = await service.run_by_size(job.is_large, partial(_spec_json, job.id))
    return Response(body, media_type=JSON)


@router.post("/{job_id}/cancel")
async def cancel_job(job: JobDependency, service: ServiceDependency) -> JobView:
    """Stop a job, and keep its draws so far."""
    job = await run_in_threadpool(service.catalogue.cancel, job.id)
    service.dispatcher.wake()
    service.waiters.notify()
    if job.status in ACTIVE:
        await service.waiters.until_ended(job.id, service.settings.grace_seconds + _HEARING_SECONDS)
        job = await run_in_threadpool(service.catalogue.enforce_cancel, job.id)
        service.waiters.notify()
    return await _after_waiting(service, job, 0)


def _extend(job_id: str, posted: Posted, catalogue: Catalogue) -> Job:
    return catalogue.extend(job_id, posted.parse(Extension))


@router.post("/{job_id}/extend", status_code=202, openapi_extra=body_of(Extension))
async def extend_job(
    job: JobDependency, posted: PostedDependency, service: ServiceDependency, wait: Wait = 0
) -> JobView:
    """Go on from the checkpoint to a new goal. Sent twice, it does nothing more."""
    is_large = job.is_large or posted.is_large
    job = await service.run_by_size(is_large, partial(_extend, job.id, posted))
    service.dispatcher.wake()
    return await _after_waiting(service, job, wait)


@router.delete("/{job_id}", status_code=204)
def delete_job(job_id: str, service: ServiceDependency) -> None:
    """Remove a job and its files."""
    service.catalogue.delete(job_id)
    service.waiters.notify()
