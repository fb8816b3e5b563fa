"""What the routes work with."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Annotated

from anyio import CapacityLimiter, Semaphore, to_thread
from fastapi import Depends, Request
from tilewalk_engine.common.allowance import Costly, allowing
from tilewalk_jobs.broker import Dispatcher
from tilewalk_jobs.catalogue import Catalogue
from tilewalk_jobs.database import Database
from tilewalk_jobs.errors import NotFound
from tilewalk_jobs.installation import installation_id
from tilewalk_jobs.settings import Settings
from tilewalk_jobs.tables import NOBODY

from tilewalk_api.apart import Result, Work, run_apart
from tilewalk_api.rates import Rates
from tilewalk_api.waiting import Waiters

# At once, for everyone and for one user, who thus cannot take every place.
_THREADS, _THREADS_EACH = 6, 2
_PROCESSES, _PROCESSES_EACH = 3, 1
# Less is not worth a process, which takes a second or two to start.
_CHEAP_ELEMENTS, _CHEAP_SECONDS = 2**24, 1.0

current_user: ContextVar[str] = ContextVar("current_user", default=NOBODY)
_current_request: ContextVar[Request | None] = ContextVar("current_request", default=None)


class Service:
    def __init__(self, settings: Settings, database: Database, listens_on_loopback: bool) -> None:
        self.settings = settings
        self.database = database
        self.listens_on_loopback = listens_on_loopback
        self.catalogue = Catalogue(settings, database)
        self.dispatcher = Dispatcher(settings, database)
        self.waiters = Waiters(self.catalogue)
        with database.reading() as session:
            self.rates = Rates(settings.broker_url, installation_id(session))
        self.worker_is_ready: Callable[[], bool] = lambda: True  # set if this process has one
        self._threads, self._processes = CapacityLimiter(_THREADS), CapacityLimiter(_PROCESSES)
        self._own_threads = defaultdict[str, Semaphore](lambda: Semaphore(_THREADS_EACH))
        self._own_processes = defaultdict[str, Semaphore](lambda: Semaphore(_PROCESSES_EACH))

    async def has_job(self, job_id: str) -> bool:
        try:
            await to_thread.run_sync(self.catalogue.get, job_id)
        except NotFound:
            return False
        return True

    async def run_heavy(self, work: Callable[[], Result]) -> Result:
        """Compile or compute, a few at a time: memory stays bounded, and pollers keep threads."""
        async with self._own_threads[current_user.get()]:
            return await to_thread.run_sync(work, limiter=self._threads)

    async def run_by_size(self, is_large: bool, work: Work[Result]) -> Result:
        """Run `work(catalogue)`, in another process if its input is large or it proves costly.

        So `work` must be a module's function or a `partial` of one, with a result that pickles.
        It may be broken off while it compiles or evaluates a model, and run again.
        The request's body must have been read.
        """

        def if_cheap() -> list[Result]:
            with suppress(Costly), allowing(_CHEAP_ELEMENTS, _CHEAP_SECONDS):
                return [work(self.catalogue)]
            return []

        if not is_large and (done := await self.run_heavy(if_cheap)):
            return done[0]
        return await self._run_apart(work, _current_request.get())

    async def prepare_process(self, work: Work[None]) -> None:
        """Run `work` in another process while the request's body is still arriving."""
        await self._run_apart(work, None)

    async def _run_apart(self, work: Work[Result], request: Request | None) -> Result:
        async with self._own_processes[current_user.get()], self._processes:
            return await run_apart(self.settings, work, request)


async def _service(request: Request) -> Service:
    _current_request.set(request)
    service: Service = request.app.state.service
    return service


ServiceDependency = Annotated[Service, Depends(_service)]
