"""What workers do with jobs: claim one under a lease, and commit a slice of it exactly once."""

import secrets
import time
from dataclasses import asdict

from sqlalchemy import ColumnElement, and_, or_, select
from sqlalchemy.orm import Session
from tilewalk_engine.faults import Notice

from tilewalk_jobs.database import Database
from tilewalk_jobs.settings import Settings
from tilewalk_jobs.slices import Lease, Segment, Slice
from tilewalk_jobs.tables import Job, SegmentRow, Status

FIRST_TURN = 0.0


class LeaseLost(Exception):
    """The job was ended, deleted or given to another worker."""


def claimable(kind: str) -> ColumnElement[bool]:
    unheld = or_(Job.lease_ends_at.is_(None), Job.lease_ends_at < time.time())
    return and_(Job.turn >= FIRST_TURN, Job.device == kind, unheld)


def committed_segments(session: Session, job_id: str) -> list[Segment]:
    columns = select(SegmentRow.name, SegmentRow.draws, SegmentRow.format)
    query = columns.where(SegmentRow.job_id == job_id).order_by(SegmentRow.number)
    return [Segment(*row) for row in session.execute(query)]


def _held(session: Session, lease: Lease) -> Job:
    query = select(Job).where(Job.id == lease.job_id, Job.lease_token == lease.token)
    if job := session.scalar(query):
        return job
    raise LeaseLost


def _fail(job: Job, error: Notice) -> None:
    job.error = asdict(error)
    job.end(Status.FAILED, time.time())


class Leases:
    """One device's hold on the queue. Jobs take turns, a slice at a time."""

    def __init__(self, settings: Settings, database: Database, kind: str, holder: str) -> None:
        self._settings = settings
        self._database = database
        self._kind = kind
        self._holder = holder

    def claim(self) -> Lease | None:
        with self._database.writing() as session:
            query = select(Job).where(claimable(self._kind)).order_by(Job.turn).limit(1)
            while job := session.scalar(query):
                if job.attempts < self._settings.max_attempts:
                    return self._take(job)
                message = (
                    f"The process that ran this job died {job.attempts} times in a row. It may "
                    "have run out of memory: see the worker's log. The draws so far are kept."
                )
                _fail(job, Notice("device_crashed", message))
        return None

    def _take(self, job: Job) -> Lease:
        now = time.time()
        if job.status == Status.QUEUED:
            job.status, job.started_at = Status.RUNNING, job.started_at or now
            job.progress = job.progress | {"phase": "start"}
            job.add_time(queue=now - job.timed_until)
        job.attempts += 1
        job.turn = FIRST_TURN if job.cancelling else now
        job.lease_token, job.lease_holder = secrets.token_hex(8), self._holder
        job.lease_ends_at = now + self._settings.lease_seconds
        return Lease(
            token=job.lease_token,
            job_id=job.id,
            amendments=job.amendments,
            extension=job.extension,
            checkpoint=job.checkpoint,
            attempt=job.attempts,
            cancelling=job.cancelling,
        )

    def segments(self, lease: Lease) -> list[Segment]:
        with self._database.reading() as session:
            return committed_segments(session, lease.job_id)

    def keep(self, lease: Lease) -> bool:
        """Renew the lease if that is due, and return whether the job is to be cancelled."""
        with self._database.reading() as session:
            job = _held(session, lease)
        period = self._settings.lease_seconds
        if (job.lease_ends_at or 0) < time.time() + period * 2 / 3:
            with self._database.writing() as session:
                _held(session, lease).lease_ends_at = time.time() + period
        return job.cancelling

    def commit(self, lease: Lease, done: Slice) -> None:
        report = done.report
        with self._database.writing() as session:
            job = _held(session, lease)
            if done.segment:
                session.add(SegmentRow(job_id=job.id, **asdict(done.segment)))
            job.checkpoint, job.attempts = done.checkpoint, 0
            job.progress, job.stats, job.summary = report.progress, report.stats, report.summary
            job.warnings = [asdict(warning) for warning in report.warnings]
            job.run_timings = report.timings
            job.add_time(**done.timings)
            # A report from before an extension says nothing of the new goal.
            is_current = job.extension == lease.extension
            if is_current:
                job.sampler, job.converged = report.sampler, report.converged
            now = time.time()
            if done.cancelled:
                job.end(Status.CANCELLED, now)
            elif report.finished and is_current:
                job.end(Status.SUCCEEDED, now)
            else:
                job.release()
                job.count_time(now)
                job.turn = FIRST_TURN if job.cancelling else now

    def fail(self, lease: Lease, error: Notice) -> None:
        with self._database.writing() as session:
            _fail(_held(session, lease), error)

    def give_up(self, lease: Lease) -> None:
        """Hand the job back after its device died. The attempt stays counted."""
        with self._database.writing() as session:
            job = _held(session, lease)
            job.release()
            if job.cancelling:
                job.end(Status.CANCELLED, time.time())
