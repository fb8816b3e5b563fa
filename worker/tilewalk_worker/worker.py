"""A Celery worker that holds one device, on threads of the calling process."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from redis import RedisError
from tilewalk_jobs.broker import WAKE_TASK, Dispatcher, make_celery, queue_name
from tilewalk_jobs.database import OUTAGES, Database, cause
from tilewalk_jobs.devices import Heartbeat, forget_device, record_heartbeat
from tilewalk_jobs.errors import SetupError
from tilewalk_jobs.installation import check_store, installation_id, version_problem
from tilewalk_jobs.leases import Leases
from tilewalk_jobs.redis_access import open_redis
from tilewalk_jobs.settings import Settings

from tilewalk_worker.device_process import DeviceProcess
from tilewalk_worker.slice_loop import SliceLoop
from tilewalk_worker.spare import Spare

_LOOK_SECONDS = 0.2  # so that a change of the device's state is told at once
_PING_SECONDS = 2.0  # for Redis to answer

logger = logging.getLogger(__name__)


class Worker:
    """Works for the length of a `with` block. `on_change` is called when a job may have ended."""

    def __init__(
        self,
        settings: Settings,
        database: Database,
        device: DeviceProcess,
        on_change: Callable[[], None] = lambda: None,
    ) -> None:
        self.name = f"{device.name}@{socket.gethostname()}:{os.getpid()}"
        self._settings = settings
        self._database = database
        self._device = device
        self._dispatcher = Dispatcher(settings, database, sweeps=False)  # to call others to a job
        self._leases = Leases(
            settings, database, device.kind, self.name, self._dispatcher.wake, on_change
        )
        self._loop = SliceLoop(settings, self._leases, device, on_change)
        self._spare = Spare(settings, self._leases, self._loop, on_change)
        self._redis = open_redis(url, _PING_SECONDS) if (url := settings.broker_url) else None
        self._broker_problem: str | None = None
        self._stopped = threading.Event()
        # Celery takes seconds to stop and holds nothing of value, so it ends with the process.
        self._consumer = threading.Thread(target=self._consume, name="celery", daemon=True)
        self._heart = threading.Thread(target=self._keep_beating, name="heartbeat", daemon=True)
        # Apart from the heart, since a device may take longer than a lease to start.
        self._tender = threading.Thread(target=self._keep_tending, name="tender", daemon=True)

    def __enter__(self) -> "Worker":
        self._beat()
        self._dispatcher.start()
        for thread in (self._consumer, self._heart, self._tender):
            thread.start()
        if self._device.kind == "cpu":  # an accelerator serves one process at a time
            threading.Thread(target=self._spare.run, name="spare", daemon=True).start()
        return self

    def __exit__(self, *_exception: object) -> None:
        self._loop.stopping = True  # so that both slices end at once
        self._spare.stop()
        self._loop.stop()
        self._dispatcher.stop()
        self._stopped.set()
        self._heart.join()
        with suppress(*OUTAGES):  # it then shows as offline
            forget_device(self._database, self.name)

    def is_ready(self) -> bool:
        return self._device.ready and self._consumer.is_alive()

    def wait(self) -> None:
        """Return only if Celery gives up."""
        self._consumer.join()

    def _consume(self) -> None:
        app = make_celery(self._settings)
        app.set_current()

        def wake() -> None:
            self._loop.run()

        app.task(wake, name=WAKE_TASK, shared=False)
        app.WorkController(
            hostname=self.name,
            queues=[queue_name(self.name)],
            pool="solo",
            concurrency=1,
            without_gossip=True,
            without_heartbeat=True,
            without_mingle=True,
        ).start()

    def _heartbeat(self) -> Heartbeat:
        device, loop = self._device, self._loop
        problem = loop.problem or loop.fault
        return Heartbeat(
            self.name, device.kind, device.ready, loop.stopping, problem, self._broker_problem
        )

    def _find_problem(self) -> str | None:
        with self._database.reading() as session:
            if problem := version_problem(session):
                return problem
            identity = installation_id(session)
        try:
            check_store(self._settings, identity)
        except (OSError, SetupError) as error:
            return str(error)
        return None

    def _beat(self) -> Heartbeat:
        problem = self._find_problem()
        if problem and not self._loop.problem:
            logger.error("This worker takes no work: %s", problem)
        self._loop.problem = problem
        beat = self._heartbeat()
        record_heartbeat(self._database, beat, self._settings.lease_seconds)
        return beat

    def _keep_beating(self) -> None:
        told, due = None, 0.0
        while not self._stopped.wait(_LOOK_SECONDS):
            if told == self._heartbeat() and time.monotonic() < due:
                continue
            due = time.monotonic() + self._settings.lease_seconds / 3
            try:
                told = self._beat()
            except OUTAGES as error:
                told = self._heartbeat()
                self._leases.note_outage()
                logger.warning("Could not record a heartbeat: %s", cause(error))

    def _keep_tending(self) -> None:
        while not self._stopped.is_set():
            self._loop.tend_device()
            self._broker_problem = self._find_broker_problem()
            if self._broker_problem or self._spare.is_busy:  # then nothing wakes it
                try:
                    self._loop.run()
                except Exception:  # as Celery would, the thread goes on
                    logger.exception("The worker met a bug")
            self._stopped.wait(1)

    def _find_broker_problem(self) -> str | None:
        try:
            if self._redis:
                self._redis.ping()
        except RedisError as error:
            # Any user may read this, and the error's own words name the address.
            if not self._broker_problem:
                logger.warning("Redis does not answer: %s", error)
            return (
                "Its worker cannot reach Redis, and so looks for jobs only once a second. "
                "See its log, and check its TILEWALK_BROKER_URL."
            )
        return None
