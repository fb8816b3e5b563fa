"""The route by which an outside job's evaluators take points, and bring back their values."""

import asyncio
import time
from typing import Annotated, Any, Literal

import numpy as np
import orjson
from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel, ConfigDict, Field
from tilewalk_jobs.batches import Handout, Wish, exchange
from tilewalk_jobs.spec import Label
from tilewalk_jobs.tables import ACTIVE, Status

from tilewalk_api.access import CallerDependency, JobDependency
from tilewalk_api.bodies import JSON, bounded_chunks, require_json
from tilewalk_api.errors import http_error
from tilewalk_api.posted import Posted, body_of
from tilewalk_api.service import ServiceDependency

_MOST_POINTS = 16_384
_MOST_BODY_BYTES = 128 * _MOST_POINTS
_LOOK_SECONDS = 0.05  # while other evaluators hold all that is left of a batch

router = APIRouter(prefix="/v1/jobs", tags=["outside likelihoods"])


class PointsQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    count: int = Field(16, ge=0, le=_MOST_POINTS, description="Points to take, at most.")
    wait: float = Field(0, ge=0, le=86_400, description="Seconds to wait for points or the end.")
    hold: float = Field(
        60, gt=0, le=1e7, description="Seconds after which they are handed out again."
    )
    evaluator: Label | None = Field(
        None, description="Any name of its own. What that name still holds is given back."
    )
    probes: bool = Field(False, description="Take a few points of known value, as a check.")
    format: Literal["json", "text"] = Field(
        "json", description="`text` has a line for each point, both ways: its id, then numbers."
    )


class Values(BaseModel):
    """Log likelihoods. Null is NaN, and `"-inf"` rules a point out."""

    model_config = ConfigDict(extra="forbid")

    ids: list[Annotated[int, Field(gt=-(2**62), lt=2**62)]] = Field([], max_length=2 * _MOST_POINTS)
    values: list[float | None] = Field([], max_length=2 * _MOST_POINTS)


class Points(BaseModel):
    status: Status
    parameters: dict[str, list[int]] = Field(description="Their shapes, in a point's order.")
    ids: list[int]
    points: list[list[float]] = Field(description="Each has all parameters, row by row.")
    calls: int
    progress: dict[str, Any]


def _from_text(body: bytes) -> bytes:
    """The JSON that these lines stand for."""
    rows = [line.split() for line in body.decode(errors="replace").splitlines() if line.strip()]
    if odd := next((row for row in rows if len(row) != 2), None):
        message = f"A line must hold an id and a value, and one is `{' '.join(odd)[:60]}`."
        raise http_error(422, "values", message, "body")
    return orjson.dumps({"ids": [row[0] for row in rows], "values": [row[1] for row in rows]})


def _read(body: bytes, is_text: bool) -> Values:
    given = Posted(_from_text(body) if is_text else body, False).parse(Values)
    if len(given.ids) != len(given.values):
        message = f"There are {len(given.ids):,} ids, and {len(given.values):,} values."
        raise http_error(422, "values", message, "body", "values")
    return given


def _reply(handout: Handout, is_text: bool) -> Response:
    job = handout.job
    if is_text:
        rows = zip(handout.ids, handout.points.tolist(), strict=True)
        lines = "".join(" ".join(map(repr, [number, *point])) + "\n" for number, point in rows)
        return PlainTextResponse(lines, 200 if job.status in ACTIVE else 410)
    reply = {
        "status": job.status,
        "parameters": dict(handout.parameters),
        "ids": handout.ids,
        "points": handout.points,
        "calls": job.stats.get("evaluations", 0),
        "progress": job.progress,
    }
    return Response(orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY), media_type=JSON)


@router.post(
    "/{job_id}/points",
    response_model=Points,
    responses={410: {"description": "In `text` format: the job has ended."}},
    openapi_extra=body_of(Values, required=False),
)
async def exchange_points(
    job: JobDependency,
    query: Annotated[PointsQuery, Query()],
    request: Request,
    service: ServiceDependency,
    caller: CallerDependency,
) -> Response:
    """Bring an outside job its likelihood's values, and take more points. For its owner alone."""
    if caller.name != job.owner:
        message = "Only a job's owner may evaluate its likelihood."
        raise http_error(403, "owner", message, "header", "authorization")
    is_text, deadline = query.format == "text", time.monotonic() + query.wait
    limit = min(_MOST_BODY_BYTES, service.settings.max_body_bytes)
    body = b"".join([chunk async for chunk in bounded_chunks(request, limit)])
    if body and not is_text:
        require_json(request)
    given, wish = _read(body, is_text), Wish(query.evaluator, query.count, query.hold, query.probes)
    while True:
        values = np.array(given.values, float)
        handout = await run_in_threadpool(
            exchange, service.database, job.id, given.ids, values, wish
        )
        job, left = handout.job, deadline - time.monotonic()
        if given.ids and not job.waiting:
            service.dispatcher.wake()
        is_over = job.status not in ACTIVE or left <= 0 or service.waiters.is_closed
        if handout.ids or is_over or wish.probes or not wish.count:
            return _reply(handout, is_text)
        if job.waiting:
            await asyncio.sleep(_LOOK_SECONDS)
        else:
            await service.waiters.until_ended(job.id, left, or_waiting=True)
        if await request.is_disconnected():  # points would be held for nobody
            return _reply(handout, is_text)
        given = Values()
