"""Every error has one shape: `{"detail": [{"loc", "msg", "type"}]}`."""

import logging
from collections.abc import Sequence
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect
from tilewalk_engine.common.faults import Fault, Refusal, suggestion
from tilewalk_engine.run.settings import SamplerSettings
from tilewalk_jobs.database import OUTAGES, cause
from tilewalk_jobs.errors import Conflict, NotFound, OverQuota
from tilewalk_jobs.spec import JobSpec

_MAX_PROBLEMS = 20

EXPECTED = (
    *(HTTPException, RequestValidationError, ClientDisconnect),
    *(Refusal, NotFound, Conflict, OverQuota, OSError, *OUTAGES),
)

logger = logging.getLogger(__name__)

Problem = dict[str, Any]


def _problem(code: str, message: str, location: Sequence[str | int]) -> Problem:
    return {"loc": list(location), "msg": message, "type": code}


def http_error(
    status: int, code: str, message: str, *location: str, headers: dict[str, str] | None = None
) -> HTTPException:
    return HTTPException(status, [_problem(code, message, location)], headers)


def _from_fault(fault: Fault) -> Problem:
    problem = _problem(fault.code, fault.message, ("body", *fault.location))
    if fault.line is not None:
        problem["ctx"] = {"line": fault.line, "column": fault.column}
    return problem


def _from_validation(error: dict[str, Any], is_job_spec: bool) -> Problem:
    """The input is left out, since it may be huge, or not fit for JSON."""
    message, location = error["msg"], error["loc"]
    if error["type"] == "extra_forbidden":
        name = location[-1]
        message = f"There is no field `{name[:100]}` here."
        if location[:-1] == ("body", "sampler"):
            message += suggestion(name, SamplerSettings.model_fields)
        elif is_job_spec and name in SamplerSettings.model_fields:
            message += " It belongs inside `sampler`."
        elif is_job_spec:
            message += suggestion(name, JobSpec.model_fields)
    return _problem(error["type"], message, location)


def describe(error: Exception) -> tuple[int, list[Problem]]:
    match error:
        case HTTPException(detail=list() as problems):
            return error.status_code, problems
        case HTTPException():
            return error.status_code, [_problem("request", error.detail, [])]
        case ClientDisconnect():
            return 400, [_problem("request", "The body was cut short.", ["body"])]
        case OverQuota():
            return 429, [_problem(error.quota, str(error), [])]
        case Refusal():
            return 422, [_from_fault(fault) for fault in error.faults]
        case RequestValidationError():
            is_job_spec = error.body is JobSpec
            return 422, [_from_validation(e, is_job_spec) for e in error.errors()[:_MAX_PROBLEMS]]
        case NotFound():
            return 404, [_problem("not_found", str(error), ["path", f"{error.noun}_id"])]
        case Conflict():
            return 409, [_problem("conflict", str(error), ["path", "job_id"])]
        case FileNotFoundError():
            return 404, [_problem("not_found", "This job's files are gone.", ["path", "job_id"])]
    logger.error("The database or the store failed: %s", cause(error))
    message = "The server cannot use its storage, which may be down or full. Its log has more."
    return 503, [_problem("storage", message, [])]


def headers_for(error: Exception) -> dict[str, str]:
    if isinstance(error, OverQuota) and error.retry_seconds:
        return {"Retry-After": str(error.retry_seconds)}
    return dict(error.headers or {}) if isinstance(error, HTTPException) else {}


async def reply_to(_request: Request, error: Exception) -> JSONResponse:
    status, problems = describe(error)
    return JSONResponse({"detail": problems}, status, headers_for(error))


def handle_errors(app: FastAPI) -> None:
    for kind in EXPECTED:
        app.add_exception_handler(kind, reply_to)
