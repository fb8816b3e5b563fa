"""The devices that workers hold, as their heartbeats tell it."""

from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import Row, bindparam, delete, select, update
from sqlalchemy.orm import Session

from tilewalk_jobs.accounts import ANYONE, Caller
from tilewalk_jobs.database import Database, now
from tilewalk_jobs.errors import NotFound
from tilewalk_jobs.installation import VERSION
from tilewalk_jobs.tables import Device, Job, ShardRow

_FORGET_AFTER_SECONDS = 3600
DRAINED = "An admin has drained it."

State = Literal[
    "starting", "idle", "busy", "disconnected", "draining", "drained", "out_of_service", "offline"
]
_TAKING_WORK = ("starting", "idle", "busy", "disconnected")

_LEASES = (
    select(Job.lease_holder, Job.id, Job.owner)
    .where(Job.lease_ends_at >= bindparam("now"))
    .union_all(
        select(ShardRow.lease_holder, Job.id, Job.owner)
        .join_from(ShardRow, Job)
        .where(ShardRow.lease_ends_at >= bindparam("now"))
    )
    .subquery()
)
_WITH_JOBS = (
    select(Device.__table__, _LEASES.c.id.label("job"), _LEASES.c.owner)
    .outerjoin(_LEASES, _LEASES.c.lease_holder == Device.name)
    .order_by(Device.name)
)
_FORGET = delete(Device).where(Device.alive_until < bindparam("before"))
_BEAT = update(Device).where(Device.name == bindparam("device"))


@dataclass(frozen=True)
class DeviceStatus:
    kind: str
    name: str
    state: State
    job: str | None
    reason: str | None  # why it takes no work, or is slow to
    version: str


@dataclass(frozen=True)
class Heartbeat:
    name: str
    kind: str
    ready: bool = True
    stopping: bool = False
    problem: str | None = None
    broker_problem: str | None = None


def record_heartbeat(database: Database, beat: Heartbeat, valid_seconds: float) -> None:
    with database.writing(durable=False) as session:
        connection = session.connection()
        values = vars(beat) | {"version": VERSION, "alive_until": now(session) + valid_seconds}
        if not connection.execute(_BEAT, values | {"device": beat.name}).rowcount:
            session.add(Device(**values))
        connection.execute(_FORGET, {"before": now(session) - _FORGET_AFTER_SECONDS})


def forget_device(database: Database, name: str) -> None:
    with database.writing() as session:
        session.execute(delete(Device).where(Device.name == name))


def set_drained(database: Database, name: str, drained: bool) -> DeviceStatus:
    with database.writing() as session:
        if not (name.isprintable() and (device := session.get(Device, name))):
            raise NotFound("device")
        device.drained = drained
        return next(status for status in list_devices(session) if status.name == name)


def _state(device: Row[Any], moment: float) -> tuple[State, str | None]:
    is_busy = device.job is not None
    if device.alive_until < moment:
        return "offline", "Its worker has stopped sending heartbeats."
    if device.stopping:
        return "draining", "Its worker was told to stop."
    if device.drained:
        return "draining" if is_busy else "drained", DRAINED
    if is_busy:
        return "busy", None
    if device.problem:
        return "out_of_service", device.problem
    if device.broker_problem:
        return "disconnected", device.broker_problem
    return "idle" if device.ready else "starting", None


def list_devices(session: Session, caller: Caller = ANYONE) -> list[DeviceStatus]:
    moment = now(session)

    def status(device: Row[Any]) -> DeviceStatus:
        state, reason = _state(device, moment)
        shown = device.job if caller.sees(device.owner) else None
        return DeviceStatus(device.kind, device.name, state, shown, reason, device.version)

    # A device with a spare may hold two jobs.
    devices = {row.name: row for row in session.execute(_WITH_JOBS, {"now": moment})}
    return list(map(status, devices.values()))


def offered_kinds(session: Session) -> set[str]:
    """The kinds of device that take work now."""
    devices = list_devices(session)
    return {device.kind for device in devices if device.state in _TAKING_WORK}
