"""Holds replies until their jobs end, with one query for all who wait."""

import asyncio
import logging
from contextlib import suppress

from fastapi.concurrency import run_in_threadpool
from tilewalk_jobs.catalogue import Catalogue
from tilewalk_jobs.database import OUTAGES, cause

logger = logging.getLogger(__name__)

_Awaited = tuple[str, bool]  # a job, and whether its need of values will do too


class Waiters:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._waiting: dict[asyncio.Event, _Awaited] = {}
        self._changed = asyncio.Event()
        self._loop: asyncio.AbstractEventLoop | None = None
        self.is_closed = False
        # A worker in this process calls `notify`. One in another can only be looked for.
        self._look_seconds = 0.02 if catalogue.settings.broker_url else 1.0

    def notify(self) -> None:
        """Say, from any thread, that a job may have ended."""
        if self._loop and self._waiting:
            with suppress(RuntimeError):  # the loop has just closed
                self._loop.call_soon_threadsafe(self._changed.set)

    def close(self) -> None:
        """Let every reply go, so that the server can stop."""
        self.is_closed = True
        for ended in self._waiting:
            ended.set()

    async def until_ended(self, job_id: str, seconds: float, or_waiting: bool = False) -> None:
        if not seconds or self.is_closed:
            return
        ended = asyncio.Event()
        self._waiting[ended] = job_id, or_waiting
        self._changed.set()
        try:
            await _wait(ended, seconds)
        finally:
            del self._waiting[ended]

    async def watch(self) -> None:
        self._loop = asyncio.get_running_loop()
        while True:
            await _wait(self._changed, self._look_seconds if self._waiting else None)
            self._changed.clear()
            if waiting := dict(self._waiting):
                await self._release_ended(waiting)

    async def _release_ended(self, waiting: dict[asyncio.Event, _Awaited]) -> None:
        job_ids = {job_id for job_id, _ in waiting.values()}
        try:
            active = await run_in_threadpool(self._catalogue.still_active, job_ids)
        except OUTAGES as error:
            logger.warning("Could not look at the jobs that are awaited: %s", cause(error))
            await asyncio.sleep(1)
            return
        for ended, (job_id, or_waiting) in waiting.items():
            if job_id not in active or (or_waiting and active[job_id]):
                ended.set()


async def _wait(event: asyncio.Event, seconds: float | None) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
