"""What workers do with jobs: claim one under a lease, and commit a slice of it exactly once."""

import math
import re
import secrets
import time
from collections.abc import Callable, Collection
from dataclasses import asdict, fields, replace

from sqlalchemy import ColumnElement, and_, bindparam, delete, or_, select, true
from sqlalchemy.orm import Session
from tilewalk_engine.common.faults import Notice
from tilewalk_engine.run.division import Offer

from tilewalk_jobs import batches, divisions, quotas, shares
from tilewalk_jobs.database import Database, now
from tilewalk_jobs.devices import list_devices
from tilewalk_jobs.endings import cut_off, end, too_slow
from tilewalk_jobs.errors import OverQuota
from tilewalk_jobs.installation import VERSION, version_problem
from tilewalk_jobs.settings import Settings
from tilewalk_jobs.slices import Lease, Overrun, Piece, Segment, Shard, Slice
from tilewalk_jobs.tables import Device, Job, Leased, SegmentRow, ShardRow, Status, SummaryRow

# A lost worker is seldom the job's doing, so a job may lose more of them than device processes.
_WORKERS_PER_CRASH = 4
_FAILURES_PER_CLAIM = 20  # so that failing a long queue does not hold up other writers

# Each busy worker asks these ten times a second.
_CANCELLING = select(Job.cancelling).where(Job.id == bindparam("job"))
_IS_CANCELLING = _CANCELLING.where(Job.lease_token == bindparam("token"))
_SHARD_IS_CANCELLING = _CANCELLING.join(ShardRow).where(ShardRow.lease_token == bindparam("token"))
_CANCELLATION_WAITS = (
    select(Job.id)
    .where(Job.cancelling, Job.device == bindparam("kind"), Job.lease_token.is_(None))
    .limit(1)
)


class LeaseLost(Exception):
    """The job was ended, deleted or given to another worker."""


def _needs_a_slice(moment: float) -> ColumnElement[bool]:
    """The job itself, and not one of its shards."""
    return and_(Job.is_unheld(moment), or_(~Job.waiting & ~Job.awaits_shards, Job.cancelling))


def claimable(kind: str, moment: float, with_shards: bool = True) -> ColumnElement[bool]:
    has_work = _needs_a_slice(moment)
    if with_shards:
        has_work |= ~Job.cancelling & Job.id.in_(divisions.jobs_with_free_shards(moment))
    return and_(Job.turn.is_not(None), Job.device == kind, has_work)


def committed_segments(session: Session, job_id: str) -> list[Segment]:
    columns = select(*(getattr(SegmentRow, field.name) for field in fields(Segment)))
    query = columns.where(SegmentRow.job_id == job_id).order_by(SegmentRow.number)
    return [Segment(*row) for row in session.execute(query)]


def is_slice_file(name: str) -> bool:
    """A slice's files are named by its lease's token. A job's others come with its row."""
    return re.match(r"[0-9a-f]{16}\.", name) is not None


def named_files(session: Session, job_id: str) -> set[str] | None:
    """The checkpoints, segments and pieces that count, or None if there is no such job."""
    job = session.scalar(select(Job).where(Job.id == job_id))
    if job is None:
        return None
    names = {segment.name for segment in committed_segments(session, job_id)}
    names |= divisions.named_files(session, job)
    return names | {job.checkpoint} if job.checkpoint else names


def _held(session: Session, lease: Lease) -> tuple[Job, Leased]:
    """The job, and the row that the lease is on."""
    if lease.shard:
        own = ShardRow.number == lease.shard.number, ShardRow.lease_token == lease.token
        if both := session.execute(select(Job, ShardRow).join(ShardRow).where(*own)).first():
            return both[0], both[1]
    elif job := session.scalar(select(Job).filter_by(id=lease.job_id, lease_token=lease.token)):
        return job, job
    raise LeaseLost


def _add_segments(session: Session, job_id: str, segments: list[Segment]) -> list[SegmentRow]:
    """Return those that they replace."""
    replaced: list[SegmentRow] = []
    if stride := max((segment.stride for segment in segments), default=0):
        denser = SegmentRow.stride.between(1, stride - 1)
        replaced += session.scalars(select(SegmentRow).where(SegmentRow.job_id == job_id, denser))
    for row in replaced:
        session.delete(row)
    session.add_all(SegmentRow(job_id=job_id, **asdict(segment)) for segment in segments)
    return replaced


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
    ) -> None:
        self._on_division = on_division
        self._settings = settings
        self._database = database
        self._kind = kind
        self._holder = holder
        self._lenient_until = 0.0
        self._renewed: dict[str, float] = {}  # by token; one that is missing is renewed at once

    def note_outage(self) -> None:
        """Nobody could renew a lease, so others get one more period to do it."""
        self._lenient_until = time.monotonic() + self._settings.lease_seconds

    def _moment(self, session: Session) -> float:
        """Leases that end before it have run out."""
        return 0.0 if time.monotonic() < self._lenient_until else now(session)

    def _eligible(self, session: Session, with_shards: bool = False) -> ColumnElement[bool]:
        return claimable(self._kind, self._moment(session), with_shards)

    def claim(self) -> Lease | None:
        return self._claim(true(), with_shards=True)

    def claim_again(self, lease: Lease) -> Lease | None:
        return self._claim(Job.id == lease.job_id)

    def claim_for_spare(self, beside: Lease) -> Lease | None:
        """The overdue slice is not yet charged to its owner, who therefore comes last."""
        return self._claim(~Job.overruns & (Job.owner != beside.owner), ~Job.overruns)

    def spare_has_work(self, except_owners: Collection[str] = ()) -> bool:
        with self._database.reading() as session:
            wanted = ~Job.overruns, Job.owner.not_in(except_owners), self._eligible(session)
            return session.scalar(select(Job.id).where(*wanted).limit(1)) is not None

    def _claim(self, *preferences: ColumnElement[bool], with_shards: bool = False) -> Lease | None:
        """By fair share, among the jobs that meet the first of these conditions that any does."""
        while True:
            # If a crash undoes the claim, its token is gone too, and the slice is not committed.
            with self._database.writing(durable=False) as session:
                device = session.get(Device, self._holder)
                if (device and device.drained) or version_problem(session):
                    return None
                choices = [self._eligible(session, with_shards) & each for each in preferences]
                for _ in range(_FAILURES_PER_CLAIM):
                    urgent = session.scalar(select(Job).where(Job.cancelling, choices[-1]).limit(1))
                    fair = (shares.next_job(session, eligible) for eligible in choices)
                    if not (job := urgent or next(filter(None, fair), None)):
                        return None
                    if not (error := self._obstacle(session, job)):
                        return self._take(session, job)
                    end(session, job, Status.FAILED, error)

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

    def _take(self, session: Session, job: Job) -> Lease:
        moment = now(session)
        shares.start_turn(session, job, self._settings.slice_seconds)
        if job.status == Status.QUEUED:
            job.status, job.started_at = Status.RUNNING, job.started_at or moment
            job.progress = job.progress | {"phase": "start"}
            job.add_time(queue=moment - job.timed_until)
        if job.version != VERSION:
            _note_upgrade(job)
        shard = self._shard_to_take(session, job)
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
            values=batches.values_of(session, job),
            division=division,
        )
        if not (shard and division):
            return replace(lease, pieces=divisions.pieces_of(session, job)) if division else lease
        if shard.attempts >= self._settings.max_attempts:  # then the job's own slices will tell
            divisions.close(session, job)
        taken = Shard(shard.number, shard.first, shard.count, shard.piece)
        return replace(lease, checkpoint=division.checkpoint, shard=taken)

    def _shard_to_take(self, session: Session, job: Job) -> ShardRow | None:
        """None, if the job itself needs a slice."""
        moment = self._moment(session)
        own = select(Job.id).where(Job.id == job.id, _needs_a_slice(moment))
        is_own = not job.division or session.scalar(own)
        return None if is_own else divisions.next_shard(session, job, moment)

    def segments(self, lease: Lease) -> list[Segment]:
        if lease.checkpoint is None or lease.shard:
            return []
        with self._database.reading() as session:
            return committed_segments(session, lease.job_id)

    def named_files(self, lease: Lease) -> set[str] | None:
        with self._database.reading() as session:
            return named_files(session, lease.job_id)

    def keep(self, lease: Lease) -> bool:
        """Renew the lease if that is due, and return whether the job is to be cancelled."""
        query = _SHARD_IS_CANCELLING if lease.shard else _IS_CANCELLING
        if not (rows := self._database.query(query, job=lease.job_id, token=lease.token)):
            raise LeaseLost
        period, asked_at = self._settings.lease_seconds, time.monotonic()
        if asked_at > self._renewed.get(lease.token, -math.inf) + period / 3:
            with self._database.writing(durable=False) as session:
                _held(session, lease)[1].lease_ends_at = now(session) + period
            self._note_renewal(lease.token, asked_at)
        return bool(rows[0].cancelling)

    def _note_renewal(self, token: str, moment: float) -> None:
        recent = moment - self._settings.lease_seconds
        self._renewed = {k: at for k, at in self._renewed.items() if at > recent} | {token: moment}

    def cancellation_waits(self) -> bool:
        """Whether a cancelled job needs a device for a moment, to write its last summary."""
        return bool(self._database.query(_CANCELLATION_WAITS, kind=self._kind))

    def _settle(self, session: Session, lease: Lease, seconds: float) -> Job:
        """Charge the turn, and let go of the job."""
        job, row = _held(session, lease)
        shares.end_turn(session, job, self._settings.slice_seconds, seconds)
        quotas.count_device_time(session, job.owner, seconds)
        job.used_seconds += seconds
        row.release()
        return job

    def commit(self, lease: Lease, done: Slice, seconds: float) -> list[str]:
        """Return the names of the files that no longer count."""
        report = done.report
        with self._database.writing() as session, session.no_autoflush:  # one UPDATE of the job
            job = self._settle(session, lease, seconds)
            has_advanced = report.progress["steps"] > job.progress["steps"]
            replaced = _add_segments(session, job.id, done.segments)
            growth = sum(new.size for new in done.segments) - sum(old.size for old in replaced)
            quotas.count_bytes(session, job, growth + done.checkpoint_bytes - job.checkpoint_bytes)
            if done.summary is not None:
                if lease.checkpoint:
                    session.execute(delete(SummaryRow).where(SummaryRow.job_id == job.id))
                session.add(SummaryRow(job_id=job.id, text=done.summary))
            job.checkpoint, job.checkpoint_bytes = done.checkpoint, done.checkpoint_bytes
            job.attempts = job.crashes = 0
            job.overruns &= seconds > 2 * self._settings.slice_seconds
            job.progress, job.stats = report.progress, report.stats
            job.warnings = [asdict(warning) for warning in report.warnings]
            job.run_timings = report.timings
            job.add_time(**done.timings)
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
        """Only if a device has nothing else to do."""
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
        assert lease.shard is not None
        with self._database.writing() as session:
            if shard := session.get(ShardRow, lease.shard.number):
                job = self._settle(session, lease, seconds)
                if piece:
                    divisions.add_piece(session, job, shard, piece)
                    job.add_time(load=piece.load_seconds)
                if is_unfit or job.used_seconds >= (job.sampler["max_seconds"] or math.inf):
                    divisions.close(session, job)
                return
            # The division has ended under it. A worker that froze must not be paid for that.
            quotas.count_device_time(
                session, lease.owner, min(seconds, self._settings.lease_seconds)
            )
        raise LeaseLost

    def fail(self, lease: Lease, error: Notice, seconds: float) -> None:
        with self._database.writing() as session:
            end(session, self._settle(session, lease, seconds), Status.FAILED, error)

    def overrun(self, lease: Lease, why: Overrun, seconds: float) -> None:
        """The slice has been killed. Trying it again would end the same way, unless it made way."""
        with self._database.writing() as session:
            job = self._settle(session, lease, seconds)
            job.attempts -= 1
            if job.cancelling:
                cut_off(session, job, Status.CANCELLED)
            elif why == "time" and job.extension == lease.extension:
                cut_off(session, job, Status.SUCCEEDED)
            elif why == "stall":
                end(session, job, Status.FAILED, too_slow(job, self._settings.stall_seconds))
            else:
                job.overruns = True

    def give_up(self, lease: Lease, seconds: float) -> None:
        """Hand the job back after its device died. The attempt stays counted."""
        with self._database.writing() as session:
            # The device is also lost for as long as it takes to start again.
            job = self._settle(session, lease, seconds + self._settings.slice_seconds)
            job.crashes += 1
            if job.cancelling:
                cut_off(session, job, Status.CANCELLED)

    def hand_back(self, lease: Lease, reason: Notice) -> None:
        """Hand back a job that was not at fault. It shows the reason until its next slice."""
        with self._database.writing() as session:
            job = self._settle(session, lease, 0.0)
            job.attempts -= 1
            others = [warning for warning in job.warnings if warning["code"] != reason.code]
            job.warnings = [*others, asdict(reason)]
            if job.cancelling:
                cut_off(session, job, Status.CANCELLED)
