"""A Celery worker that holds one device, on threads of the calling process."""

import logging
import os
import socket
import threading
from collections.abc import Callable

from sqlalchemy.exc import OperationalError
from tilewalk_jobs.broker import WAKE_TASK, make_celery, queue_name
from tilewalk_jobs.database import Database
from tilewalk_jobs.devices import forget_device, record_heartbeat
from tilewalk_jobs.leases import Leases
from tilewalk_jobs.settings import Settings

from tilewalk_worker.device_process import DeviceProcess
from tilewalk_worker.slice_loop import SliceLoop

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
        self.name = f"{device.kind}@{socket.gethostname()}:{os.getpid()}"
        self._settings = settings
        self._database = database
        self._device = device
        leases = Leases(settings, database, device.kind, self.name)
        self._loop = SliceLoop(settings, leases, device, on_change)
        self._stopped = threading.Event()
        # Celery takes seconds to stop and holds nothing of value, so it ends with the process.
        self._consumer = threading.Thread(target=self._consume, name="celery", daemon=True)
        self._heart = threading.Thread(target=self._keep_beating, name="heartbeat", daemon=True)

    def __enter__(self) -> "Worker":
        self._beat()
        self._consumer.start()
        self._heart.start()
        return self

    def __exit__(self, *_exception: object) -> None:
        self._loop.stop()
        self._stopped.set()
        self._heart.join()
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
            queues=[queue_name(self._device.kind)],
            pool="solo",
            concurrency=1,
            without_gossip=True,
            without_heartbeat=True,
            without_mingle=True,
        ).start()

    def _beat(self) -> None:
        record_heartbeat(self._database, self.name, self._device.kind, self._settings.lease_seconds)

    def _keep_beating(self) -> None:
        while True:
            self._loop.tend_device()
            try:
                self._beat()
            except OperationalError as error:
                logger.warning("Could not record a heartbeat: %s", error.orig)
            if self._stopped.wait(self._settings.lease_seconds / 3):
                return
