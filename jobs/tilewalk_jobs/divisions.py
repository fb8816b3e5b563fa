"""One job over several devices: its ensembles in shards, each with a lease of its own.

A shard's slice leaves a piece: a file with its steps and its walkers' state. The job's own slices
then only merge pieces, so its checkpoint and segments stay the whole truth. A division can
therefore be dropped at any moment, as it is on any trouble, and nothing but time is lost.

Call these inside a transaction.
"""

import math
from dataclasses import replace
from itertools import pairwise

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, bindparam, delete, func, select, update
from sqlalchemy.orm import Session
from tilewalk_engine.run.division import Offer

from tilewalk_jobs.database import ONE
from tilewalk_jobs.slices import Division, Piece
from tilewalk_jobs.tables import Job, PieceRow, ShardRow

_SHARDS_FOR_A_DEVICE = 2  # so that a faster device can take more of the work
_LONGEST_SLICES = 60  # for each shard, after which the job is divided anew among today's devices

_DIVISION = TypeAdapter(Division)

# A job's free shard that is furthest behind, since nothing can be merged beyond it.
NEXT_SHARD = (
    select(ShardRow.number)
    .where(ShardRow.job_id == Job.id, ShardRow.is_open, ShardRow.is_unheld())
    .order_by(ShardRow.steps, ShardRow.first)
    .limit(ONE)
    .correlate(Job)
    .scalar_subquery()
)
# The step to which all shards have come.
_REACHED = select(func.min(ShardRow.steps)).where(ShardRow.job_id == bindparam("job"))
_READY = select(func.count()).where(
    PieceRow.job_id == bindparam("job"),
    PieceRow.steps > bindparam("merged"),
    PieceRow.steps <= _REACHED.correlate(None).scalar_subquery(),
)
_STANDING = _REACHED.add_columns(func.count(), _READY.scalar_subquery())


def division_of(job: Job) -> Division | None:
    return _DIVISION.validate_python(job.division) if job.division else None


def divide(session: Session, job: Job, offer: Offer, devices: int, slice_seconds: float) -> None:
    assert job.checkpoint is not None
    count, steps = min(offer.most_shards, _SHARDS_FOR_A_DEVICE * devices), job.progress["steps"]
    longest = math.ceil(_LONGEST_SLICES * slice_seconds * count / offer.step_seconds)
    division = Division(offer, job.checkpoint, steps + min(offer.steps, longest))
    job.division, job.awaits_shards = _DIVISION.dump_python(division), True
    batches = job.ensembles // offer.batch
    edges = pairwise(offer.batch * (batches * number // count) for number in range(count + 1))
    session.add_all(ShardRow(job_id=job.id, first=a, count=b - a, steps=steps) for a, b in edges)


def tokens(session: Session, job_id: str) -> list[str]:
    """Of the leases on its shards."""
    query = select(ShardRow.lease_token).where(ShardRow.job_id == job_id)
    return list(filter(None, session.scalars(query)))


def pieces_of(session: Session, job: Job) -> list[list[str]]:
    """For each shard in turn, its pieces that can be merged now. Empty, if there are none."""
    reached = session.scalar(_REACHED, {"job": job.id}) or 0
    if reached <= job.progress["steps"]:
        return []
    query = select(PieceRow).where(PieceRow.job_id == job.id)
    query = query.where(PieceRow.steps > job.progress["steps"])
    names: dict[int, list[str]] = {}
    whole = set()
    for piece in session.scalars(query.order_by(PieceRow.first, PieceRow.steps)):
        if piece.first not in whole:
            names.setdefault(piece.first, []).append(piece.name)
        if piece.steps >= reached:
            whole.add(piece.first)
    return list(names.values())


def add_piece(session: Session, job: Job, shard: ShardRow, piece: Piece) -> None:
    division = division_of(job)
    assert division is not None
    session.add(PieceRow(name=piece.name, job_id=job.id, first=shard.first, steps=piece.steps))
    shard.steps, shard.piece, shard.attempts = piece.steps, piece.name, 0
    shard.is_open = piece.steps < division.until
    _review(session, job, division)


def _review(session: Session, job: Job, division: Division) -> None:
    """A merge costs as much as a slice's closing, so it waits for about a piece from each shard."""
    values = {"job": job.id, "merged": job.progress["steps"]}
    reached, shards, ready = session.execute(_STANDING, values).one()
    job.awaits_shards = reached < division.until and ready < shards


def close(session: Session, job: Job) -> None:
    """No shard is taken again. The job's next slice merges what it can, and drops the rest."""
    if division := division_of(job):
        job.division, job.awaits_shards = _DIVISION.dump_python(replace(division, until=0)), False
        session.execute(update(ShardRow).where(ShardRow.job_id == job.id).values(is_open=False))


def after_merge(session: Session, job: Job, is_over: bool) -> list[str]:
    """Return the files that are no longer needed."""
    division = division_of(job)
    assert division is not None
    if is_over or job.progress["steps"] >= division.until:
        return drop(session, job)
    _review(session, job, division)
    # A shard goes on from its latest piece.
    latest = select(ShardRow.piece).where(ShardRow.job_id == job.id, ShardRow.piece.is_not(None))
    spent = PieceRow.steps <= job.progress["steps"], PieceRow.name.not_in(latest)
    return _delete_pieces(session, job, *spent)


def _delete_pieces(session: Session, job: Job, *conditions: ColumnElement[bool]) -> list[str]:
    statement = delete(PieceRow).where(PieceRow.job_id == job.id, *conditions)
    return list(session.scalars(statement.returning(PieceRow.name)))


def drop(session: Session, job: Job) -> list[str]:
    """Return the files that are no longer needed."""
    if not (division := division_of(job)):
        return []
    job.division, job.awaits_shards = None, False
    session.execute(delete(ShardRow).where(ShardRow.job_id == job.id))
    return _delete_pieces(session, job) + list({division.checkpoint} - {job.checkpoint})


def named_files(session: Session, job: Job) -> set[str]:
    if not (division := division_of(job)):
        return set()
    pieces = select(PieceRow.name).where(PieceRow.job_id == job.id)
    return {division.checkpoint, *session.scalars(pieces)}
