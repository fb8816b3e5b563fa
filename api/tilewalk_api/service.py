"""What the routes work with."""

from collections.abc import Callable
from typing import Annotated, TypeVar

from anyio import CapacityLimiter, to_thread
from fastapi import Depends, Request
from tilewalk_jobs.broker import Dispatcher
from tilewalk_jobs.catalogue import Catalogue
from tilewalk_jobs.database import Database
from tilewalk_jobs.settings import Settings

from tilewalk_api.waiting import Waiters

_HEAVY_REQUESTS = 4

Result = TypeVar("Result")


class Service:
    def __init__(self, settings: Settings, database: Database) -> None:
        self.settings = settings
        self.database = database
        self.catalogue = Catalogue(settings, database)
        self.dispatcher = Dispatcher(settings, database)
        self.waiters = Waiters(self.catalogue)
        self.worker_is_ready: Callable[[], bool] = lambda: True  # set if this process has one
        self._heavy = CapacityLimiter(_HEAVY_REQUESTS)

    async def run_heavy(self, work: Callable[[], Result]) -> Result:
        """Compile or compute, a few at a time: memory stays bounded, and pollers keep threads."""
        return await to_thread.run_sync(work, limiter=self._heavy)


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


ServiceDependency = Annotated[Service, Depends(_service)]
