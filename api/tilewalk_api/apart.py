"""Work on large inputs, in another process.

Parsing and compiling hold Python's global lock, so on a thread they would stall every request.
"""

import signal
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

from anyio import BrokenWorkerProcess, CapacityLimiter, to_process
from fastapi import HTTPException
from tilewalk_engine.common.processes import lower_priority
from tilewalk_jobs.catalogue import Catalogue
from tilewalk_jobs.database import Database
from tilewalk_jobs.settings import Settings

from tilewalk_api.errors import EXPECTED, Problem, describe, headers_for, http_error

Result = TypeVar("Result")
Work = Callable[[Catalogue], Result]


@dataclass
class _Failure:
    """An error as its reply, since not every exception survives the way back."""

    status: int
    problems: list[Problem]
    headers: dict[str, str]


@cache
def _catalogue(settings_json: str) -> Catalogue:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the server, which ends this one
    lower_priority()
    settings = Settings.model_validate_json(settings_json)
    return Catalogue(settings, Database(settings, upgrade=False))


def _run(settings_json: str, work: Work[Result]) -> Result | _Failure:
    try:
        return work(_catalogue(settings_json))
    except EXPECTED as error:
        return _Failure(*describe(error), headers_for(error))


async def run_apart(settings: Settings, work: Work[Result], limiter: CapacityLimiter) -> Result:
    try:
        result = await to_process.run_sync(
            _run, settings.model_dump_json(), work, cancellable=True, limiter=limiter
        )
    except BrokenWorkerProcess:
        message = "The process that read this request died, perhaps for want of memory. Send less."
        raise http_error(503, "out_of_memory", message, "body") from None
    if isinstance(result, _Failure):
        raise HTTPException(result.status, result.problems, result.headers)
    return result
