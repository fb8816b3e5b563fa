"""What workers do with jobs: claim one under a lease, and commit a slice of it exactly once."""

import math
import secrets
import time
from collections.abc import Callable, Collection
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from sqlalchemy import Row, Select, bindparam, select, update
from sqlalchemy.orm import Session
from tilewalk_engine.common.faults import Notice
from tilewalk_engine.run.division import Offer

from tilewalk_jobs import batches, divisions, job_files, lease_queries, quotas, shares
from tilewalk_jobs.database import Database, now
from tilewalk_jobs.devices import list_devices
from tilewalk_jobs.endings import cut_off, end, too_slow
from tilewalk_jobs.errors import OverQuota
from tilewalk_jobs.installation import VERSION
from tilewalk_jobs.settings import Settings
from tilewalk_jobs.slices import Lease, Overrun, Piece, Segment, Shard, Slice
from tilewalk_jobs.tables import Job, Leased, ShardRow, Status, SummaryRow

# A lost worker is seldom the job's doing, so a job may lose more of them than device processes.
_WORKERS_PER_CRASH = 4

_NEW_SUMMARY = update(SummaryRow).where(SummaryRow.job_id == bindparam("job"))


class LeaseLost(Exception):
    """The job was ended, deleted or given to another worker."""


class Look(NamedTuple):
    """What a device must know while it runs a slice."""

    is_cancelling: bool
    cancellation_waits: bool  # another job needs a device for a moment, to write its last summary


def _held(session: Session, lease: Lease) -> tuple[Row[Any], Leased]:
    """The job with the rows that its slice changes, and the one that the lease is on."""
    query = lease_queries.HELD_SHARD if lease.shard else lease_queries.HELD_JOB
    values = {"job": lease.job_id, "token": lease.token, "day": quotas.today(session)}
    if not (rows := session.execute(query, values).first()):
        raise LeaseLost
    return rows, rows.ShardRow if lease.shard else rows.Job


def _set_summary(session: Session, job: Job, text: str) -> None:
    if not session.connection().execute(_NEW_SUMMARY, {"job": job.id, "text": text}).rowcount:
        session.add(SummaryRow(job_id=job.id, text=text))


def _note_upgrade(job: Job) -> None:
    if job.checkpoint:
        message = (
            f"This job began under Tilewalk {job.version} and went on under {VERSION}. "
            "Its spec and seed may not give the same bytes again."
        )
        job.service_warnings = [*job.service_warnings, asdict(Notice("upgraded", message))]
    job.version = VERSION


class Leases:
    """One device's hold on the queue."""

    def __init__(
        self,
        settings: Settings,
        database: Database,
        kind: str,
        holder: str,
        on_division: Callable[[], None] = lambda: None,
        on_failure: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_failure` is called when a claim has failed a job that could not go on."""
        self._on_division, self._on_failure = on_division, on_failure
        self._settings = settings
        self._database = database
        self._kind = kind
        self._holder = holder
        self._lenient_until = 0.0
        self._clock_lead = 0.0  # of the database's clock over `time.monotonic`, at the last claim
        self._renewed: dict[str, float] = {}  # by token; one that is missing is renewed at once

    def note_outage(self) -> None:
        """Nobody could renew a lease, so others get one more period to do it."""
        self._lenient_until = time.monotonic() + self._settings.lease_seconds

    def _terms(self, moment: float) -> dict[str, Any]:
        """The parameters of `lease_queries`."""
        if time.monotonic() < self._lenient_until:
            moment = 0.0
        return {"kind": self._kind, "holder": self._holder, "moment": moment}

    def claim(self) -> Lease | None:
        return self._claim(lease_queries.NEXT)

    def claim_again(self, lease: Lease) -> Lease | None:
        return self._claim(lease_queries.NEXT_OF_JOB, job=lease.job_id)

    def claim_for_spare(self, beside: Lease) -> Lease | None:
        """The overdue slice is not yet charged to its owner, who therefore comes last."""
        return self._claim(lease_queries.NEXT_FOR_SPARE, last_owner=beside.owner)

    def spare_has_work(self) -> bool:
        return self._hint(lease_queries.ANY_WORK_FOR_SPARE)

    def small_job_waits(self, except_owners: Collection[str]) -> bool:
        """Any job may be small until a slice of it has had to make way."""
        return self._hint(lease_queries.ANY_SMALL_JOB, owners=list(except_owners))

    def _hint(self, query: Select[Any], **values: Any) -> bool:
        """It may be wrong, so it needs no transaction to read the clock."""
        terms = self._terms(time.monotonic() + self._clock_lead) | values
        return bool(self._database.query(query, **terms)[0][0])

    def _claim(self, query: Select[Any], **values: str) -> Lease | None:
        while True:
            # If a crash undoes the claim, its token is gone too, and the slice is not committed.
            with self._database.writing(durable=False) as session:
                self._clock_lead = now(session) - time.monotonic()
                if not (rows := session.execute(query, self._terms(now(session)) | values).first()):
                    return None
                if not (error := self._obstacle(session, rows.Job)):
                    return self._take(session, rows)
                end(session, rows.Job, Status.FAILED, error)
            self._on_failure()

    def _obstacle(self, session: Session, job: Job) -> Notice | None:
        most = self._settings.max_attempts
        if job.crashes >= most or job.attempts >= most * _WORKERS_PER_CRASH:
            message = (
                f"The process that ran this job died {job.attempts} times in a row. It may "
                "have run out of memory: see the worker's log. The draws so far are kept."
            )
            return Notice("device_crashed", message)
        try:
            if not job.cancelling:
                quotas.check_may_run(session, self._settings, job.owner)
        except OverQuota as over:
            return Notice("quota", f"{over} Then extend the job to go on from its draws so far.")
        return None

    def _take(self, session: Session, rows: Row[Any]) -> Lease:
        job, shard, moment = rows.Job, rows.ShardRow, now(session)
        shares.start_turn(session, job, self._settings.slice_seconds, rows.leading_tag or 0.0)
        if job.status == Status.QUEUED:
            job.status, job.started_at = Status.RUNNING, job.started_at or moment
            job.progress = job.progress | {"phase": "start"}
            job.add_time(queue=moment - job.timed_until)
        if job.version != VERSION:
            _note_upgrade(job)
        row: Leased = shard or job
        row.attempts += 1
        row.lease_token, row.lease_holder = secrets.token_hex(8), self._holder
        row.lease_ends_at = moment + self._settings.lease_seconds
        self._note_renewal(row.lease_token, time.monotonic())
        limit, division = job.sampler["max_seconds"], divisions.division_of(job)
        lease = Lease(
            token=row.lease_token,
            job_id=job.id,
            amendments=job.amendments,
            extension=job.extension,
            checkpoint=job.checkpoint,
            attempt=row.attempts,
            cancelling=job.cancelling,
            walkers=job.walkers,
            owner=job.owner,
            seconds_left=limit and limit - job.used_seconds,
            values=rows.BatchRow and batches.values_of(session, job),
            division=division,
        )
        if not (shard and division):
            return replace(lease, pieces=divisions.pieces_of(session, job)) if division else lease
        if shard.attempts >= self._settings.max_attempts:  # then the job's own slices will tell
            divisions.close(session, job)
        taken = Shard(shard.number, shard.first, shard.count, shard.piece)
        return replace(lease, checkpoint=division.checkpoint, shard=taken)

    def segments(self, lease: Lease) -> list[Segment]:
        if lease.checkpoint is None or lease.shard:
            return []
        rows = self._database.query(job_files.SEGMENTS, job=lease.job_id)
        return [Segment(**row._mapping) for row in rows]

    def named_files(self, lease: Lease) -> set[str] | None:
        with self._database.reading() as session:
            return job_files.named_files(session, lease.job_id)

    def keep(self, lease: Lease) -> Look:
        """Renew the lease if that is due."""
        query = lease_queries.LOOK_AT_SHARD if lease.shard else lease_queries.LOOK_AT_JOB
        if not (rows := self._database.query(query, job=lease.job_id, token=lease.token)):
            raise LeaseLost
        period, asked_at = self._settings.lease_seconds, time.monotonic()
        if asked_at > self._renewed.get(lease.token, -math.inf) + period / 3:
            with self._database.writing(durable=False) as session:
                _held(session, lease)[1].lease_ends_at = now(session) + period
            self._note_renewal(lease.token, asked_at)
        return Look._make(rows[0])

    def _note_renewal(self, token: str, moment: float) -> None:
        recent = moment - self._settings.lease_seconds
        self._renewed = {k: at for k, at in self._renewed.items() if at > recent} | {token: moment}

    def _settle(self, session: Session, lease: Lease, seconds: float) -> Row[Any]:
        """Charge the turn, and let go of the job. Return the rows of `_held`."""
        rows, row = _held(session, lease)
        job = rows.Job
        shares.end_turn(session, job, self._settings.slice_seconds, seconds)
        quotas.count_device_time(session, job.owner, seconds)
        job.used_seconds += seconds
        row.release()
        return rows

    def commit(self, lease: Lease, done: Slice, seconds: float) -> list[str]:
        """Return the names of the files that no longer count."""
        report = done.report
        with self._database.writing() as session, session.no_autoflush:  # one UPDATE of the job
            rows = self._settle(session, lease, seconds)
            job: Job = rows.Job
            has_advanced = report.progress["steps"] > job.progress["steps"]
            replaced = job_files.add_segments(session, job.id, done.segments)
            growth = sum(new.size for new in done.segments) - sum(old.size for old in replaced)
            quotas.count_bytes(session, job, growth + done.checkpoint_bytes - job.checkpoint_bytes)
            if done.summary is not None:
                _set_summary(session, job, done.summary)
            job.checkpoint, job.checkpoint_bytes = done.checkpoint, done.checkpoint_bytes
            job.attempts = job.crashes = 0
            job.overruns &= seconds > 2 * self._settings.slice_seconds
            job.progress, job.stats = report.progress, report.stats
            job.warnings = [asdict(warning) for warning in report.warnings]
            job.run_timings = report.timings
            job.add_time(**done.timings)
            if rows.BatchRow:
                batches.commit(session, job, done.points)
            # A report from before an extension says nothing of the new goal.
            is_current = job.extension == lease.extension
            if is_current:
                job.sampler, job.converged = report.sampler, report.converged
            spent = {lease.checkpoint, *(row.name for row in replaced)}
            if division := lease.division:
                is_stuck = bool(lease.pieces) and not has_advanced  # they do not fit its goal
                is_over = report.finished or done.closing or is_stuck
                spent = spent - {division.checkpoint} | self._after_merge(session, job, is_over)
            may_divide = has_advanced and is_current and not (job.division or job.cancelling)
            is_divided = may_divide and done.offer and self._divide(session, job, done.offer)
            if done.cancelled:
                end(session, job, Status.CANCELLED)
            elif report.finished and is_current:
                end(session, job, Status.SUCCEEDED)
            else:
                job.count_time(now(session))
                if done.next_device:
                    job.device = done.next_device
                    shares.move(session, job)
        if is_divided:
            self._on_division()
        return list(filter(None, spent))

    def _after_merge(self, session: Session, job: Job, is_over: bool) -> set[str]:
        session.flush()
        spent = divisions.after_merge(session, job, is_over)
        if seconds := job.progress["eta_seconds"]:  # of one device
            devices = 1 + len(divisions.tokens(session, job.id))
            job.progress = job.progress | {"eta_seconds": seconds / devices}
        return set(spent)

    def _divide(self, session: Session, job: Job, offer: Offer) -> bool:
        """Only if a device has nothing else to do. One between two slices looks idle as well."""
        if session.scalar(lease_queries.ANY_WORK, self._terms(now(session))):
            return False
        devices = list_devices(session)
        others = [d.state for d in devices if d.kind == self._kind and d.name != self._holder]
        if idle := others.count("idle"):
            count = 1 + idle + others.count("busy")
            divisions.divide(session, job, offer, count, self._settings.slice_seconds)
        return bool(idle)

    def settle_shard(
        self, lease: Lease, piece: Piece | None, seconds: float, is_unfit: bool
    ) -> None:
        """A job `is_unfit` for shards if this one met what its own slices must judge and report."""
        with self._database.writing() as session:
            rows = self._settle(session, lease, seconds)
            job = rows.Job
            if piece:
                job.add_time(load=piece.load_seconds)
                divisions.add_piece(session, job, rows.ShardRow, piece)
            if is_unfit or job.used_seconds >= (job.sampler["max_seconds"] or math.inf):
                divisions.close(session, job)

    def charge_lost(self, lease: Lease, seconds: float) -> None:
        """Charge a slice whose job was deleted or cancelled under it, or whose division ended."""
        period = self._settings.lease_seconds
        # A worker that froze must not be paid for that.
        is_kept = time.monotonic() < self._renewed.get(lease.token, -math.inf) + period
        seconds = seconds if is_kept else min(seconds, period)
        with self._database.writing() as session:
            if lease.shard:
                is_gone = not session.get(ShardRow, lease.shard.number)
            elif job := session.scalar(select(Job).filter_by(id=lease.job_id)):
                # A commit whose reply was lost has been charged.
                is_gone = job.status == Status.CANCELLED and job.checkpoint == lease.checkpoint
            else:
                is_gone = True
            if is_gone:
                quotas.count_device_time(session, lease.owner, seconds)
                shares.charge(
                    session, lease.owner, self._kind, seconds - self._settings.slice_seconds
                )

    def fail(self, lease: Lease, error: Notice, seconds: float) -> None:
        with self._database.writing() as session:
            end(session, self._settle(session, lease, seconds).Job, Status.FAILED, error)

    def overrun(self, lease: Lease, why: Overrun, seconds: float) -> None:
        """The slice has been killed. Trying it again would end the same way, unless it made way."""
        with self._database.writing() as session:
            job = self._settle(session, lease, seconds).Job
            job.attempts -= 1
            if job.cancelling:
                cut_off(session, job, Status.CANCELLED)
            elif why == "time" and job.extension == lease.extension:
                cut_off(session, job, Status.SUCCEEDED)
            elif why == "stall":
                end(session, job, Status.FAILED, too_slow(job, self._settings.stall_seconds))
            else:
                job.overruns = True
                if why == "yield":  # or it might use up its `max_seconds` in making way
                    job.used_seconds -= seconds

    def give_up(self, lease: Lease, seconds: float) -> None:
        """Hand the job back after its device died. The attempt stays counted."""
        with self._database.writing() as session:
            # The device is also lost for as long as it takes to start again.
            job = self._settle(session, lease, seconds + self._settings.slice_seconds).Job
            job.crashes += 1
            if job.cancelling:
                cut_off(session, job, Status.CANCELLED)

    def hand_back(self, lease: Lease, reason: Notice) -> None:
        """Hand back a job that was not at fault. It shows the reason until its next slice."""
        with self._database.writing() as session:
            job = self._settle(session, lease, 0.0).Job
            job.attempts -= 1
            others = [warning for warning in job.warnings if warning["code"] != reason.code]
            job.warnings = [*others, asdict(reason)]
            if job.cancelling:
                cut_off(session, job, Status.CANCELLED)
