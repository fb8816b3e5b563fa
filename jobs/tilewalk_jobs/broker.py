"""Celery's part. The database holds the truth, and a message only wakes a worker."""

import logging
import threading
from typing import Any

from celery import Celery

from tilewalk_jobs import memory_transport
from tilewalk_jobs.database import Database, cause, now
from tilewalk_jobs.devices import list_devices
from tilewalk_jobs.lease_queries import ANY_WORK
from tilewalk_jobs.redis_access import verified_url
from tilewalk_jobs.settings import Settings

WAKE_TASK = "tilewalk.wake"
_SWEEP_SECONDS = 1.0

logger = logging.getLogger(__name__)


def queue_name(device_name: str) -> str:
    """A queue for each device, so that one that takes no work cannot eat another's wake-up."""
    return f"tilewalk.{device_name}"


def make_celery(settings: Settings) -> Any:
    """Each user needs an app of its own, since the choice of queues belongs to the app.

    Celery lets `CELERY_*` variables overrule all of this, so Tilewalk's commands drop them.
    """
    redis_options = {
        "ack_emulation": False,  # with it, an ack that fails leaves the worker deaf
        "socket_timeout": 5,
        "socket_connect_timeout": 2,
        "socket_keepalive": True,
    }
    # kombu warns of a URL with no host.
    url = verified_url(settings.broker_url) if settings.broker_url else "memory://localhost"
    app = Celery("tilewalk", broker=url, set_as_current=False, fixups=[])  # not Django's
    app.conf.update(
        broker_transport=None if settings.broker_url else f"{memory_transport.__name__}:Transport",
        broker_transport_options=redis_options if settings.broker_url else {},
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        task_acks_late=True,
        task_ignore_result=True,
        task_publish_retry=False,
        worker_enable_remote_control=False,
        worker_prefetch_multiplier=1,
    )
    return app


class Dispatcher:
    """Wakes idle devices that have work waiting: when told to, and every second regardless.

    The regular sweep makes up for lost messages and expired leases. A busy device needs no
    message, since it claims jobs until there are none. A worker's own has no need of `sweeps`.
    """

    def __init__(self, settings: Settings, database: Database, sweeps: bool = True) -> None:
        self._sweep_seconds = _SWEEP_SECONDS if sweeps else None
        self._celery = make_celery(settings)
        self._database = database
        self._due = threading.Event()
        self._stopping = False

    def start(self) -> None:
        threading.Thread(target=self._run, name="dispatcher", daemon=True).start()

    def stop(self) -> None:
        self._stopping = True
        self._due.set()

    def wake(self) -> None:
        """Returns at once, so that a slow broker holds up no request."""
        self._due.set()

    def check_broker(self) -> None:
        with self._celery.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)

    def _run(self) -> None:
        while not self._stopping:
            self._due.clear()
            try:
                for name in self._devices_to_wake():
                    self._celery.send_task(WAKE_TASK, queue=queue_name(name))
            except Exception as error:  # the thread must outlive any outage
                logger.warning("Could not wake the workers, and will try again: %s", cause(error))
            self._due.wait(self._sweep_seconds)

    def _devices_to_wake(self) -> list[str]:
        with self._database.reading() as session:

            def has_work(kind: str) -> bool:
                return bool(session.scalar(ANY_WORK, {"kind": kind, "moment": now(session)}))

            free = [each for each in list_devices(session) if each.state in ("idle", "starting")]
            wanted = set(filter(has_work, {device.kind for device in free}))
            return [device.name for device in free if device.kind in wanted]
