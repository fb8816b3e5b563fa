"""Prometheus metrics, and a log line for each request that changes something or fails."""

import logging
import time
from collections import Counter
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import func, select
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from tilewalk_jobs.database import Database, now
from tilewalk_jobs.devices import list_devices
from tilewalk_jobs.installation import VERSION
from tilewalk_jobs.tables import DeviceDay, Job, Ledger, Status

_METHODS = ("GET", "HEAD", "POST", "DELETE")

logger = logging.getLogger(__name__)


class _StateCollector(Collector):
    """Read from the database, so every API process gives the same."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterator[Metric]:
        with self._database.reading() as session:
            by_status = session.execute(select(Job.status, func.count()).group_by(Job.status))
            counts = dict.fromkeys(map(str, Status), 0) | {row[0]: row[1] for row in by_status}
            oldest = select(func.min(Job.timed_until)).where(Job.status == Status.QUEUED)
            waited = now(session) - (session.scalar(oldest) or now(session))
            devices = Counter((device.kind, device.state) for device in list_devices(session))
            stored = session.execute(select(Ledger.owner, Ledger.stored_bytes)).all()
            totals = select(DeviceDay.owner, func.sum(DeviceDay.seconds)).group_by(DeviceDay.owner)
            used = session.execute(totals).all()
        gauge, counter = GaugeMetricFamily, CounterMetricFamily
        by_device = [(*key, count) for key, count in devices.items()]
        for kind, name, words, labels, rows in (
            (gauge, "info", "The version of this process", ["version"], [(VERSION, 1)]),
            (gauge, "jobs", "Stored jobs", ["status"], list(counts.items())),
            (gauge, "longest_wait_seconds", "Of the jobs still queued", [], [(waited,)]),
            (gauge, "devices", "Devices", ["kind", "state"], by_device),
            (gauge, "stored_bytes", "Bytes in the store", ["user"], stored),
            (counter, "device_seconds", "Device time", ["user"], used),
        ):
            family = kind(f"tilewalk_{name}", words, labels=labels)
            for *values, amount in rows:
                family.add_metric(values, amount)
            yield family


def make_registry(database: Database) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_StateCollector(database))
    ProcessCollector(registry=registry)
    return registry


class Observe:
    """Records a route's pattern and never its URL or headers, which may hold a token."""

    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        self._seconds = Histogram(
            "tilewalk_request_seconds",
            "Time to the start of the reply, with any `wait`",
            ["method", "route", "status"],
            registry=registry,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        begun, has_replied = time.perf_counter(), False

        async def observed(message: Message) -> None:
            nonlocal has_replied
            if message["type"] == "http.response.start":
                has_replied = True
                self._record(scope, message["status"], time.perf_counter() - begun)
            await send(message)

        try:
            await self._app(scope, receive, observed)
        except Exception:
            if scope["type"] != "http":
                raise
            if not has_replied:
                self._record(scope, 500, time.perf_counter() - begun)
            elif "job" in scope and not await scope["app"].state.service.has_job(scope["job"]):
                # The server closes the connection, so the client knows its download is not whole.
                logger.info("The job was deleted during a download", extra={"job": scope["job"]})
                return
            raise

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        method = scope["method"] if scope["method"] in _METHODS else "other"
        route = getattr(scope.get("route"), "path", "none")
        self._seconds.labels(method, route, status).observe(seconds)
        is_routine = (method == "GET" and status < 400) or status == 429  # these come in floods
        details = {
            "method": method,
            "route": route,
            "status": status,
            "seconds": round(seconds, 4),
            "user": getattr(scope.get("caller"), "name", None),
            "job": scope.get("job"),
        }
        logger.log(logging.DEBUG if is_routine else logging.INFO, "Request", extra=details)
