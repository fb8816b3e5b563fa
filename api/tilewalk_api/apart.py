"""Work on large inputs, in another process.

Parsing and compiling hold Python's global lock, so on a thread they would stall every request.
"""

import asyncio
import signal
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

from anyio import BrokenWorkerProcess, CapacityLimiter, to_process
from fastapi import HTTPException, Request
from tilewalk_engine.common.processes import lower_priority
from tilewalk_jobs.catalogue import Catalogue
from tilewalk_jobs.database import Database
from tilewalk_jobs.settings import Settings

from tilewalk_api.errors import EXPECTED, Problem, describe, headers_for, http_error

Result = TypeVar("Result")
Work = Callable[[Catalogue], Result]

_LOOK_SECONDS = 2.0  # for the client. Shorter work may finish, since a new process takes as long.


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


async def _raise_if_gone(request: Request | None) -> None:
    if request and await request.is_disconnected():
        raise http_error(400, "request", "The client left before the reply.")


async def run_apart(settings: Settings, work: Work[Result], request: Request | None) -> Result:
    """The process is killed after `stall_seconds`, or once the client of `request` has left.

    Looking for the client discards what is unread of the request's body.
    """
    await _raise_if_gone(request)
    own = CapacityLimiter(1)  # the caller limits the processes, so that waiting is not timed
    running = asyncio.create_task(
        to_process.run_sync(_run, settings.model_dump_json(), work, cancellable=True, limiter=own)
    )
    try:
        async with asyncio.timeout(settings.stall_seconds):
            while not (await asyncio.wait([running], timeout=_LOOK_SECONDS))[0]:
                await _raise_if_gone(request)
        result = running.result()
    except TimeoutError:
        message = (
            f"This request was stopped after {settings.stall_seconds:g} s of work "
            "(TILEWALK_STALL_SECONDS). Send less data or ask for fewer draws. If the model "
            "computes large arrays from constants, compute them yourself and send them as data."
        )
        raise http_error(422, "too_slow", message, "body") from None
    except BrokenWorkerProcess:
        message = "The process that read this request died, perhaps for want of memory. Send less."
        raise http_error(503, "out_of_memory", message, "body") from None
    finally:
        if running.cancel():  # which kills the process
            await asyncio.wait([running])
    if isinstance(result, _Failure):
        raise HTTPException(result.status, result.problems, result.headers)
    return result
