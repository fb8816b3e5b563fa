"""The database's tables. A change here needs a migration in `migrations/versions`."""

from enum import StrEnum
from typing import Any, ClassVar

from sqlalchemy import (
    JSON,
    BigInteger,
    ColumnElement,
    Double,
    ForeignKey,
    Index,
    Integer,
    Text,
    bindparam,
    false,
    or_,
    text,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


ACTIVE = (Status.QUEUED, Status.RUNNING)
NOBODY = ""  # the owner of what is made while there are no users

# SQLite numbers rows only in a column of exactly INTEGER, which there has 64 bits.
Serial = BigInteger().with_variant(Integer, "sqlite")


def _partial_index(name: str, condition: str, *columns: str) -> Index:
    return Index(name, *columns, sqlite_where=text(condition), postgresql_where=text(condition))


class Base(DeclarativeBase):
    type_annotation_map: ClassVar = {
        dict[str, Any]: JSON(none_as_null=True),
        list[Any]: JSON(none_as_null=True),
        float: Double,
    }


class Owned(Base):
    """A row that belongs to a user, with a `Folder` of files that counts against a quota.

    A table of these is private in every route whose path has `{NOUN_id}`, passes to the first
    admin, is backed up, and has its orphaned folders removed.
    """

    __abstract__ = True
    noun: ClassVar[str]

    id: Mapped[str] = mapped_column(unique=True)
    owner: Mapped[str]
    stored_bytes: Mapped[int] = mapped_column(BigInteger)


def owned_tables() -> list[type[Owned]]:
    return Owned.__subclasses__()


class Leased:
    """A row that one device at a time may hold."""

    attempts: Mapped[int] = mapped_column(default=0)  # claims since the last committed slice
    lease_token: Mapped[str | None]
    lease_holder: Mapped[str | None]
    lease_ends_at: Mapped[float | None] = mapped_column(index=True)

    @classmethod
    def is_unheld(cls) -> ColumnElement[bool]:
        """At the statement's `moment`."""
        return or_(cls.lease_ends_at.is_(None), cls.lease_ends_at < bindparam("moment"))

    def release(self) -> None:
        self.lease_token = self.lease_holder = self.lease_ends_at = None


class Job(Owned, Leased):
    """Times are seconds since the Unix epoch."""

    __tablename__ = "jobs"
    noun = "job"
    __table_args__ = (
        Index("jobs_by_status", "status", "number"),
        Index("jobs_by_group", "group", "number"),
        # These two hold all that a search reads, since a scan of the wide rows is slow.
        Index("jobs_by_owner", "owner", "number", "converged", "name", "group", "id"),
        Index("jobs_by_number", "number", "converged", "name", "group", "id"),
        Index("jobs_by_owner_and_status", "owner", "status", "number"),
        Index("jobs_by_key", "owner", "idempotency_key", unique=True),
        _partial_index("jobs_by_turn", "turn IS NOT NULL", "owner", "device", "turn", "number"),
        Index("jobs_by_cancelling", "cancelling"),
        {"sqlite_autoincrement": True},  # so that a list's cursor survives deletions
    )

    number: Mapped[int] = mapped_column(Serial, primary_key=True)
    name: Mapped[str | None]
    group: Mapped[str | None]
    version: Mapped[str]
    device: Mapped[str]
    idempotency_key: Mapped[str | None]
    spec_digest: Mapped[str | None]
    is_large: Mapped[bool] = mapped_column(default=False)  # its spec is slow to read or compile

    status: Mapped[str]
    created_at: Mapped[float]
    timed_until: Mapped[float]  # the moment up to which the total time is counted
    started_at: Mapped[float | None]
    finished_at: Mapped[float | None]
    cancelling: Mapped[bool] = mapped_column(default=False)
    waiting: Mapped[bool] = mapped_column(default=False, server_default=false())  # for values
    extension: Mapped[int] = mapped_column(default=0)
    amendments: Mapped[dict[str, Any]]  # sampler fields that replace the posted ones

    turn: Mapped[float | None]  # its tag in `shares`; none once the job has ended
    crashes: Mapped[int] = mapped_column(
        default=0
    )  # those of its attempts in which the device died
    # Of devices, since its start or its last extension.
    used_seconds: Mapped[float] = mapped_column(default=0.0, server_default="0")
    # A slice of it had to be killed to let others through, and none has been punctual since.
    overruns: Mapped[bool] = mapped_column(default=False, server_default=false())
    division: Mapped[dict[str, Any] | None]  # see `divisions`
    awaits_shards: Mapped[bool] = mapped_column(default=False, server_default=false())
    checkpoint: Mapped[str | None]
    checkpoint_bytes: Mapped[int] = mapped_column(BigInteger, default=0)

    ensembles: Mapped[int]
    walkers: Mapped[int]
    converged: Mapped[bool | None]
    error: Mapped[dict[str, Any] | None]
    progress: Mapped[dict[str, Any]]
    warnings: Mapped[list[Any]]  # the engine's, replaced at each slice
    service_warnings: Mapped[list[Any]] = mapped_column(default=list)
    sampler: Mapped[dict[str, Any]]
    stats: Mapped[dict[str, Any]]
    run_timings: Mapped[dict[str, Any]]  # the engine's totals
    service_timings: Mapped[dict[str, Any]]  # what the service adds to them
    # Each entry is a single number's or an element's name, or a whole array's [name, shape].
    value_names: Mapped[list[Any]] = mapped_column(deferred=True)

    def add_time(self, **seconds: float) -> None:
        earlier = self.service_timings
        self.service_timings = earlier | {k: earlier.get(k, 0) + s for k, s in seconds.items()}

    def count_time(self, now: float) -> None:
        self.add_time(total=now - self.timed_until)
        self.timed_until = now

    def end(self, status: Status, now: float) -> None:
        self.release()
        self.status, self.finished_at, self.turn, self.cancelling = status, now, None, False
        self.waiting = False
        if status != Status.SUCCEEDED:
            self.progress = self.progress | {"eta_seconds": None}
        self.count_time(now)


class Dataset(Owned):
    __tablename__ = "datasets"
    noun = "dataset"
    __table_args__ = (Index("datasets_by_owner", "owner", "number"), {"sqlite_autoincrement": True})

    number: Mapped[int] = mapped_column(Serial, primary_key=True)
    filename: Mapped[str]
    created_at: Mapped[float]
    variables: Mapped[dict[str, Any]]
    warnings: Mapped[list[Any]]
    key_digest: Mapped[str | None] = mapped_column(unique=True)  # of the user and Idempotency-Key
    upload_digest: Mapped[str]


class SegmentRow(Base):
    __tablename__ = "segments"

    number: Mapped[int] = mapped_column(Serial, primary_key=True)
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), index=True)
    name: Mapped[str]
    draws: Mapped[int] = mapped_column(BigInteger)
    format: Mapped[int]
    stride: Mapped[int] = mapped_column(BigInteger, server_default="0")
    size: Mapped[int] = mapped_column(BigInteger, server_default="0")


class ShardRow(Base, Leased):
    """Some of a divided job's ensembles."""

    __tablename__ = "shards"
    __table_args__ = ({"sqlite_autoincrement": True},)  # a later division's rows are others

    number: Mapped[int] = mapped_column(Serial, primary_key=True)
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), index=True)
    first: Mapped[int]  # ensemble
    count: Mapped[int]
    steps: Mapped[int] = mapped_column(BigInteger)
    piece: Mapped[str | None]  # its latest
    is_open: Mapped[bool] = mapped_column(default=True)  # it has steps to take


class PieceRow(Base):
    """The file that a shard's slice has left."""

    __tablename__ = "pieces"

    name: Mapped[str] = mapped_column(primary_key=True)
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), index=True)
    first: Mapped[int]  # its shard's
    steps: Mapped[int] = mapped_column(BigInteger)  # at its end


class SummaryRow(Base):
    """Apart from its job's row, which is rewritten at each claim, since it may take megabytes."""

    __tablename__ = "summaries"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    text: Mapped[str] = mapped_column(Text)  # JSON


class BatchRow(Base):
    """An outside job's latest batch of points, and the values that have come for it."""

    __tablename__ = "batches"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    parameters: Mapped[list[Any]]  # each one's name and shape
    first: Mapped[int] = mapped_column(BigInteger)  # the number of its first point
    points: Mapped[bytes]  # rows of float64
    slots: Mapped[bytes]  # for each point, as `batches.SLOT`
    probes: Mapped[list[Any]]  # a few earlier points: each one's number, value and coordinates
    probe_calls: Mapped[int] = mapped_column(BigInteger)


class Device(Base):
    __tablename__ = "devices"

    name: Mapped[str] = mapped_column(primary_key=True)
    kind: Mapped[str]
    version: Mapped[str]
    alive_until: Mapped[float]
    ready: Mapped[bool]
    stopping: Mapped[bool]
    problem: Mapped[str | None]
    broker_problem: Mapped[str | None]
    drained: Mapped[bool] = mapped_column(default=False)


class User(Base):
    __tablename__ = "users"

    name: Mapped[str] = mapped_column(primary_key=True)
    admin: Mapped[bool]
    created_at: Mapped[float]
    quotas: Mapped[dict[str, Any]]  # those that replace the defaults


class Token(Base):
    __tablename__ = "tokens"

    digest: Mapped[str] = mapped_column(primary_key=True)
    user: Mapped[str] = mapped_column(ForeignKey("users.name"))
    created_at: Mapped[float]


class Ledger(Base):
    """The sum of `stored_bytes` over an owner's rows."""

    __tablename__ = "ledgers"

    owner: Mapped[str] = mapped_column(primary_key=True)
    stored_bytes: Mapped[int] = mapped_column(BigInteger)


class DeviceDay(Base):
    """An owner's device time on one UTC day. Deleting a job does not give it back."""

    __tablename__ = "device_days"

    owner: Mapped[str] = mapped_column(primary_key=True)
    day: Mapped[int] = mapped_column(primary_key=True)
    seconds: Mapped[float]


class Share(Base):
    """An owner's standing on one kind of device. `shares` explains the tags."""

    __tablename__ = "shares"

    owner: Mapped[str] = mapped_column(primary_key=True)
    kind: Mapped[str] = mapped_column(primary_key=True)
    tag: Mapped[float]
    picked_tag: Mapped[float]  # as it was when its last turn began
    job_tag: Mapped[float]  # for its next new job


class Installation(Base):
    """One row."""

    __tablename__ = "installation"

    id: Mapped[str] = mapped_column(primary_key=True)
    version: Mapped[str]
    store_marked: Mapped[bool]
