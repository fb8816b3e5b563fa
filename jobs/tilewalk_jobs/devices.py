"""The devices that workers hold, as their heartbeats tell it."""

from dataclasses import dataclass
from typing import Literal

from sqlalchemy import delete, select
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
        forgotten = Device.alive_until < now(session) - _FORGET_AFTER_SECONDS
        session.execute(delete(Device).where(forgotten, Device.name != beat.name))
        until = now(session) + valid_seconds
        session.merge(Device(**vars(beat), version=VERSION, alive_until=until))


def forget_device(database: Database, name: str) -> None:
    with database.writing() as session:
        session.execute(delete(Device).where(Device.name == name))


def set_drained(database: Database, name: str, drained: bool) -> DeviceStatus:
    with database.writing() as session:
        if not (name.isprintable() and (device := session.get(Device, name))):
            raise NotFound("device")
        device.drained = drained
        return next(status for status in list_devices(session) if status.name == name)


def _state(device: Device, is_busy: bool, moment: float) -> tuple[State, str | None]:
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
    jobs = select(Job.lease_holder, Job.id, Job.owner).where(Job.lease_ends_at >= now(session))
    shards = select(ShardRow.lease_holder, Job.id, Job.owner).join_from(ShardRow, Job)
    leases = jobs.union_all(shards.where(ShardRow.lease_ends_at >= now(session)))
    held = {row.lease_holder: row for row in session.execute(leases)}

    def status(device: Device) -> DeviceStatus:
        job = held.get(device.name)
        state, reason = _state(device, job is not None, now(session))
        shown = job.id if job and caller.sees(job.owner) else None
        return DeviceStatus(device.kind, device.name, state, shown, reason, device.version)

    return [status(device) for device in session.scalars(select(Device).order_by(Device.name))]


def offered_kinds(session: Session) -> set[str]:
    """The kinds of device that take work now."""
    devices = list_devices(session)
    return {device.kind for device in devices if device.state in _TAKING_WORK}
