"""The database's tables. A change here needs a migration in `migrations/versions`."""

from enum import StrEnum
from typing import Any, ClassVar

from sqlalchemy import JSON, BigInteger, Double, ForeignKey, Index
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


ACTIVE = (Status.QUEUED, Status.RUNNING)


class Base(DeclarativeBase):
    type_annotation_map: ClassVar = {
        dict[str, Any]: JSON(none_as_null=True),
        list[Any]: JSON(none_as_null=True),
        float: Double,
    }


class Job(Base):
    """Times are seconds since the Unix epoch."""

    __tablename__ = "jobs"
    __table_args__ = (
        Index("jobs_by_status", "status", "number"),
        Index("jobs_by_group", "group", "number"),
        Index("jobs_by_turn", "turn"),
        {"sqlite_autoincrement": True},  # so that a list's cursor survives deletions
    )

    number: Mapped[int] = mapped_column(primary_key=True)
    id: Mapped[str] = mapped_column(unique=True)
    name: Mapped[str | None]
    group: Mapped[str | None]
    owner: Mapped[str | None]
    version: Mapped[str]
    device: Mapped[str]
    idempotency_key: Mapped[str | None] = mapped_column(unique=True)
    spec_digest: Mapped[str | None]

    status: Mapped[str]
    created_at: Mapped[float]
    timed_until: Mapped[float]  # the moment up to which the total time is counted
    started_at: Mapped[float | None]
    finished_at: Mapped[float | None]
    cancelling: Mapped[bool] = mapped_column(default=False)
    extension: Mapped[int] = mapped_column(default=0)
    amendments: Mapped[dict[str, Any]]  # sampler fields that replace the posted ones

    turn: Mapped[float | None]  # the lowest is claimed first; none once the job has ended
    attempts: Mapped[int] = mapped_column(default=0)
    lease_token: Mapped[str | None]
    lease_holder: Mapped[str | None]
    lease_ends_at: Mapped[float | None] = mapped_column(index=True)
    checkpoint: Mapped[str | None]

    ensembles: Mapped[int]
    walkers: Mapped[int]
    converged: Mapped[bool | None]
    error: Mapped[dict[str, Any] | None]
    progress: Mapped[dict[str, Any]]
    warnings: Mapped[list[Any]]
    sampler: Mapped[dict[str, Any]]
    stats: Mapped[dict[str, Any]]
    run_timings: Mapped[dict[str, Any]]  # the engine's totals
    service_timings: Mapped[dict[str, Any]]  # what the service adds to them
    value_names: Mapped[list[Any]] = mapped_column(deferred=True)
    summary: Mapped[dict[str, Any] | None] = mapped_column(deferred=True)

    def add_time(self, **seconds: float) -> None:
        earlier = self.service_timings
        self.service_timings = earlier | {k: earlier.get(k, 0) + s for k, s in seconds.items()}

    def count_time(self, now: float) -> None:
        self.add_time(total=now - self.timed_until)
        self.timed_until = now

    def release(self) -> None:
        self.lease_token = self.lease_holder = self.lease_ends_at = None

    def end(self, status: Status, now: float) -> None:
        self.release()
        self.status, self.finished_at, self.turn, self.cancelling = status, now, None, False
        if status != Status.SUCCEEDED:
            self.progress = self.progress | {"eta_seconds": None}
        self.count_time(now)


class SegmentRow(Base):
    __tablename__ = "segments"

    number: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), index=True)
    name: Mapped[str]
    draws: Mapped[int] = mapped_column(BigInteger)
    format: Mapped[int]


class Device(Base):
    __tablename__ = "devices"

    name: Mapped[str] = mapped_column(primary_key=True)
    kind: Mapped[str]
    alive_until: Mapped[float]
