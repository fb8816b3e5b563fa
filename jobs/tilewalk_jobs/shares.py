"""Fair share of a kind of device: between users, and then between a user's jobs.

This is start-time fair queuing, twice over. Each user and each job has a tag, which grows by the
device seconds that it uses, and the lowest tag goes next. One who comes back from a pause is lifted
to just behind the others. So only use under contention counts: no one saves up time by staying
away, and no one is shut out for having used a device that nobody else wanted.
"""

from collections import defaultdict
from collections.abc import Iterable

from sqlalchemy import ColumnElement, ScalarSelect, bindparam, func, select, tuple_
from sqlalchemy.orm import Session

from tilewalk_jobs.database import ONE, now
from tilewalk_jobs.tables import Job, Share, Status

# The furthest tag at which a turn has begun, on the statement's `kind` of device.
LEADING_TAG = (
    select(func.max(Share.picked_tag))
    .where(Share.kind == bindparam("kind"))
    .correlate(None)
    .scalar_subquery()
)


def _share(session: Session, job: Job) -> Share:
    if not (share := session.get(Share, (job.owner, job.device))):
        share = Share(owner=job.owner, kind=job.device, tag=0.0, picked_tag=0.0, job_tag=0.0)
        session.add(share)
    return share


def enqueue(session: Session, job: Job) -> None:
    """A new job goes behind its owner's other new jobs, and ahead of those that have run."""
    job.turn = _share(session, job).job_tag
    job.status, job.timed_until = Status.QUEUED, now(session)


def move(session: Session, job: Job) -> None:
    """Give a job its turn on the kind of device that it has just been moved to."""
    job.turn = _share(session, job).job_tag


def next_job(eligible: ColumnElement[bool]) -> ScalarSelect[int]:
    """Its number, as a subquery."""
    own = select(Job.number).where(Job.owner == Share.owner, Job.device == Share.kind, eligible)
    first = own.order_by(Job.turn, Job.number).limit(ONE).correlate(Share).scalar_subquery()
    waiting = select(first).select_from(Share).where(first.is_not(None))
    return waiting.order_by(Share.tag, Share.owner).limit(ONE).correlate(None).scalar_subquery()


def start_turn(session: Session, job: Job, slice_seconds: float, leading_tag: float) -> None:
    """Charge a whole slice at once, so that devices that claim together pick different users."""
    share = _share(session, job)
    # A slice behind the leader, a newcomer's small job can compile and finish in one go.
    share.picked_tag = max(share.tag, leading_tag - slice_seconds)
    share.tag = share.picked_tag + slice_seconds


def end_turn(session: Session, job: Job, slice_seconds: float, seconds: float) -> None:
    """Charge what the turn really took. Call it before the job ends."""
    share = _share(session, job)
    share.tag += seconds - slice_seconds
    started = max(job.turn or 0.0, share.job_tag - slice_seconds)
    if started > share.job_tag:
        share.job_tag = max(share.job_tag, started - slice_seconds / 2)
    else:  # new jobs' tags creep forward too, or a steady stream of them would starve the old
        creep = min(share.job_tag + seconds / 2, started + slice_seconds / 2)
        share.job_tag = max(share.job_tag, creep)
    job.turn = started + seconds


def charge(session: Session, owner: str, kind: str, seconds: float) -> None:
    """For a turn whose job has gone."""
    if share := session.get(Share, (owner, kind)):
        share.tag += seconds


def front(session: Session, visible: ColumnElement[bool], count: int) -> list[Job]:
    """The queued jobs that are next, in turn."""
    rank = func.row_number().over(
        partition_by=(Job.owner, Job.device), order_by=(Job.turn, Job.number)
    )
    ranked = (
        select(Job.number, rank.label("rank"))
        .where(visible, Job.status == Status.QUEUED)
        .subquery()
    )
    firsts = select(ranked.c.number).where(ranked.c.rank <= count)
    jobs = session.scalars(select(Job).where(Job.number.in_(firsts))).all()
    place = places(session, jobs)
    return sorted(jobs, key=lambda job: place[job.id])[:count]


def places(session: Session, jobs: Iterable[Job]) -> dict[str, int]:
    """Each queued job's place in line, from 1, if users' turns are equally long."""
    lines: dict[tuple[str, str], list[tuple[float, int]]] = defaultdict(list)
    for job in jobs:
        if job.status == Status.QUEUED and job.turn is not None:
            lines[job.owner, job.device].append((job.turn, job.number))
    result = {}
    order = tuple_(Job.turn, Job.number)
    for (owner, kind), keys in lines.items():
        waiting = (
            Job.device == kind,
            Job.turn.is_not(None),
            Job.lease_token.is_(None),
            ~Job.waiting,
        )
        own = (*waiting, Job.owner == owner)
        ahead = session.scalar(select(func.count()).where(*own, order < min(keys))) or 0
        span = select(Job.id).where(*own, order >= min(keys), order <= max(keys))
        shares = session.scalars(select(Share).where(Share.kind == kind))
        tags = {share.owner: (share.tag, share.owner) for share in shares}
        others = select(Job.owner, func.count()).where(*waiting, Job.owner != owner)
        rivals = [
            (count, tags[rival] < tags[owner])
            for rival, count in session.execute(others.group_by(Job.owner))
        ]
        for turns, job_id in enumerate(session.scalars(span.order_by(Job.turn, Job.number)), ahead):
            result[job_id] = 1 + turns + sum(min(count, turns + first) for count, first in rivals)
    return result
