"""What each user has used, and may use. Call these inside the transaction that they guard."""

from dataclasses import dataclass, fields
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from tilewalk_jobs.accounts import first_admin
from tilewalk_jobs.database import now
from tilewalk_jobs.errors import OverQuota
from tilewalk_jobs.settings import Settings
from tilewalk_jobs.tables import NOBODY, DeviceDay, Job, Ledger, Owned, User

_DAY_SECONDS = 86_400
_ASK = "or ask an admin to raise it with `tilewalk users quota`."


@dataclass(frozen=True)
class Quotas:
    """None is no limit."""

    queued_jobs: int | None = None
    stored_bytes: int | None = None
    device_hours: float | None = None
    requests_per_second: float | None = None


@dataclass(frozen=True)
class Usage:
    user: str | None
    device_seconds: float  # in the last `days` days
    days: int
    stored_bytes: int
    queued_jobs: int  # running ones too, since they queue for each slice
    quotas: Quotas


def with_defaults(settings: Settings, own: dict[str, Any]) -> Quotas:
    defaults = {field.name: getattr(settings, f"user_{field.name}") for field in fields(Quotas)}
    return Quotas(**defaults | own)


def _quotas(session: Session, settings: Settings, owner: str) -> Quotas:
    key = ("quotas", owner)
    if key not in session.info:  # one transaction may check several
        user = None if owner == NOBODY else session.get(User, owner)
        session.info[key] = with_defaults(settings, user.quotas) if user else Quotas()
    quotas: Quotas = session.info[key]
    return quotas


def _stored_bytes(session: Session, owner: str) -> int:
    ledger = session.get(Ledger, owner)
    return ledger.stored_bytes if ledger else 0


def _queued_jobs(session: Session, owner: str) -> int:
    query = select(func.count()).where(Job.owner == owner, Job.turn.is_not(None))
    return session.scalar(query) or 0


def today(session: Session) -> int:
    return int(now(session) // _DAY_SECONDS)


def _device_seconds(session: Session, settings: Settings, owner: str) -> float:
    is_recent = DeviceDay.day > today(session) - settings.quota_days
    query = select(func.sum(DeviceDay.seconds)).where(DeviceDay.owner == owner, is_recent)
    return session.scalar(query) or 0.0


def usage_of(session: Session, settings: Settings, owner: str) -> Usage:
    return Usage(
        user=owner or None,
        device_seconds=_device_seconds(session, settings, owner),
        days=settings.quota_days,
        stored_bytes=_stored_bytes(session, owner),
        queued_jobs=_queued_jobs(session, owner),
        quotas=_quotas(session, settings, owner),
    )


def _amount(size: int) -> str:
    """As the dashboard writes it, and so too a duration."""
    power = min(4, (len(str(size)) - 1) // 3)
    return f"{float(f'{size / 1000**power:.3g}'):g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.2g} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:,.1f} h"


def _check_bytes(session: Session, quotas: Quotas, owner: str, size: int) -> None:
    if quotas.stored_bytes is not None:
        stored = _stored_bytes(session, owner)
        if stored + size > quotas.stored_bytes:
            need = f", and this needs {_amount(size)} more" if size else ""
            raise OverQuota(
                "stored_bytes",
                f"You store {_amount(stored)}{need}. Your quota is {_amount(quotas.stored_bytes)}. "
                f"Delete jobs or data sets, {_ASK}",
            )


def check_room(session: Session, settings: Settings, owner: str, size: int) -> None:
    """Raise `OverQuota` unless the owner may store `size` more bytes. Nothing is counted."""
    _check_bytes(session, _quotas(session, settings, owner), owner, size)


def check_may_run(session: Session, settings: Settings, owner: str, size: int = 0) -> None:
    """Raise `OverQuota` unless the owner has device time left, and room for `size` bytes."""
    quotas = _quotas(session, settings, owner)
    _check_bytes(session, quotas, owner, size)
    if quotas.device_hours is not None:
        used, allowed = _device_seconds(session, settings, owner), 3600 * quotas.device_hours
        if used >= allowed:
            raise OverQuota(
                "device_hours",
                f"You have used {_duration(used)} of device time in the last {settings.quota_days} "
                f"days. Your quota is {_duration(allowed)}. Wait for older use to lapse, {_ASK}",
            )


def check_may_queue(session: Session, settings: Settings, owner: str) -> None:
    limit = _quotas(session, settings, owner).queued_jobs
    if limit is not None and (queued := _queued_jobs(session, owner)) >= limit:
        raise OverQuota(
            "queued_jobs",
            f"You have {queued:,} jobs queued or running. Your quota is {limit:,}. "
            f"Wait for some to end, or cancel some, {_ASK}",
            retry_seconds=1 if limit else None,
        )


def count_bytes(session: Session, row: Owned, change: int) -> None:
    """Record that a row's files have grown or shrunk."""
    if not (ledger := session.get(Ledger, row.owner)):
        session.add(ledger := Ledger(owner=row.owner, stored_bytes=0))
    ledger.stored_bytes += change
    row.stored_bytes = (row.stored_bytes or 0) + change


def count_device_time(session: Session, owner: str, seconds: float) -> None:
    if not (day := session.get(DeviceDay, (owner, today(session)))):
        session.add(day := DeviceDay(owner=owner, day=today(session), seconds=0.0))
    day.seconds += seconds


def add_owned(session: Session, settings: Settings, row: Owned, owner: str, size: int) -> None:
    """Add a row whose files take `size` bytes, or raise `OverQuota`."""
    row.owner = owner or first_admin(session)  # who may have been added during the request
    check_room(session, settings, row.owner, size)
    count_bytes(session, row, size)
    session.add(row)


def delete_owned(session: Session, row: Owned) -> None:
    """Delete a row and give its bytes back. Remove its folder after the commit."""
    count_bytes(session, row, -row.stored_bytes)
    session.delete(row)
