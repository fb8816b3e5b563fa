"""The devices that workers hold, as their heartbeats tell it."""

import time
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from tilewalk_jobs.database import Database
from tilewalk_jobs.tables import Device, Job

_FORGET_AFTER_SECONDS = 3600

State = Literal["idle", "busy", "offline"]


@dataclass(frozen=True)
class DeviceStatus:
    kind: str
    name: str
    state: State
    job: str | None


def record_heartbeat(database: Database, name: str, kind: str, valid_seconds: float) -> None:
    now = time.time()
    with database.writing() as session:
        session.execute(delete(Device).where(Device.alive_until < now - _FORGET_AFTER_SECONDS))
        session.merge(Device(name=name, kind=kind, alive_until=now + valid_seconds))


def forget_device(database: Database, name: str) -> None:
    with database.writing() as session:
        session.execute(delete(Device).where(Device.name == name))


def list_devices(session: Session) -> list[DeviceStatus]:
    now = time.time()
    held = session.execute(select(Job.lease_holder, Job.id).where(Job.lease_ends_at >= now))
    jobs = {row.lease_holder: row.id for row in held}

    def state(device: Device) -> State:
        if device.alive_until < now:
            return "offline"
        return "busy" if device.name in jobs else "idle"

    return [
        DeviceStatus(device.kind, device.name, state(device), jobs.get(device.name))
        for device in session.scalars(select(Device).order_by(Device.name))
    ]
