"""Submitting, following and ending jobs."""

import hashlib
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, ConfigDict, Field
from tilewalk_jobs.spec import Extension, JobSpec, Label
from tilewalk_jobs.tables import Status

from tilewalk_api.bodies import JSON, JsonRoute, exact_json, json_response
from tilewalk_api.service import Service, ServiceDependency
from tilewalk_api.views import JobPage, JobView, view

_CANCEL_WAIT_SECONDS = 2.0

router = APIRouter(prefix="/v1/jobs", tags=["jobs"], route_class=JsonRoute)

Wait = Annotated[
    float, Query(ge=0, le=86_400, description="Hold the reply until the job ends, so long at most.")
]


class ListQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    status: Status | None = None
    group: Label | None = None
    owner: Label | None = None
    limit: int = Field(50, ge=1, le=1000)
    cursor: int | None = Field(None, ge=0, lt=2**63, description="The last page's `next`.")


async def _after_waiting(service: Service, job_id: str, seconds: float) -> JobView:
    await service.waiters.until_ended(job_id, seconds)
    return view(await run_in_threadpool(service.catalogue.get, job_id))


@router.post("", status_code=202)
async def submit_job(
    spec: JobSpec,
    request: Request,
    response: Response,
    service: ServiceDependency,
    wait: Wait = 0,
    idempotency_key: Annotated[str | None, Header(max_length=255)] = None,
) -> JobView:
    """Check a job and queue it. Sent again with the same `Idempotency-Key`, it is the same job."""
    posted = await request.body()
    job = await service.run_heavy(lambda: service.catalogue.submit(spec, posted, idempotency_key))
    service.dispatcher.wake()
    response.headers["Location"] = f"{router.prefix}/{job.id}"
    return await _after_waiting(service, job.id, wait) if wait else view(job)


@router.get("")
def list_jobs(query: Annotated[ListQuery, Query()], service: ServiceDependency) -> JobPage:
    """List jobs, newest first."""
    equal = query.model_dump(include={"status", "group", "owner"}, exclude_none=True)
    found = service.catalogue.page(equal, query.cursor, query.limit + 1)
    jobs = found[: query.limit]
    cursor = str(jobs[-1].number) if len(found) > len(jobs) else None
    return JobPage(jobs=[view(job) for job in jobs], next=cursor)


@router.get("/{job_id}", response_model=JobView, responses={304: {"description": "Unchanged"}})
async def get_job(
    job_id: str,
    service: ServiceDependency,
    wait: Wait = 0,
    if_none_match: Annotated[str, Header()] = "",
) -> Response:
    """Get a job's status, progress, warnings and timings."""
    body = (await _after_waiting(service, job_id, wait)).model_dump_json().encode()
    tag = f'"{hashlib.blake2b(body, digest_size=12).hexdigest()}"'
    headers = {"ETag": tag, "Cache-Control": "no-cache"}
    if tag in if_none_match or if_none_match == "*":
        return Response(status_code=304, headers=headers)
    return Response(body, media_type=JSON, headers=headers)


@router.get("/{job_id}/spec", response_model=JobSpec)
async def get_spec(job_id: str, service: ServiceDependency) -> Response:
    """Get the spec with its data and seed. Posted again, it gives the same chain."""

    def read() -> Response:
        spec = service.catalogue.spec(job_id)
        return json_response(exact_json(dict(spec) | {"sampler": dict(spec.sampler)}))

    return await service.run_heavy(read)


@router.post("/{job_id}/cancel")
async def cancel_job(job_id: str, service: ServiceDependency) -> JobView:
    """Stop a job, and keep its draws so far."""
    await run_in_threadpool(service.catalogue.cancel, job_id)
    service.dispatcher.wake()
    return await _after_waiting(service, job_id, _CANCEL_WAIT_SECONDS)


@router.post("/{job_id}/extend", status_code=202)
async def extend_job(
    job_id: str, extension: Extension, service: ServiceDependency, wait: Wait = 0
) -> JobView:
    """Go on from the checkpoint to a new goal. Sent twice, it does nothing more."""
    job = await service.run_heavy(lambda: service.catalogue.extend(job_id, extension))
    service.dispatcher.wake()
    return await _after_waiting(service, job_id, wait) if wait else view(job)


@router.delete("/{job_id}", status_code=204)
def delete_job(job_id: str, service: ServiceDependency) -> None:
    """Remove a job and its files."""
    service.catalogue.delete(job_id)
    service.waiters.notify()
