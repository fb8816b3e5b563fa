"""The queries of a claim, a look and a commit. Each fetches all that its step needs at once.

Their parameters are a `kind` of device, the `moment` before which leases have run out, and those
that each names.
"""

from typing import Any

from sqlalchemy import ColumnElement, Select, and_, bindparam, exists, func, or_, select
from sqlalchemy.orm import aliased

from tilewalk_jobs import divisions, shares
from tilewalk_jobs.database import ONE
from tilewalk_jobs.installation import VERSION
from tilewalk_jobs.tables import (
    BatchRow,
    Device,
    DeviceDay,
    Installation,
    Job,
    Ledger,
    ShardRow,
    Share,
    User,
)

# The job itself, and not one of its shards.
_NEEDS_A_SLICE = and_(Job.is_unheld(), or_(~Job.waiting & ~Job.awaits_shards, Job.cancelling))
_HAS_A_FREE_SHARD = ~Job.cancelling & divisions.NEXT_SHARD.is_not(None)
_IS_IN_LINE = and_(Job.turn.is_not(None), Job.device == bindparam("kind"))
_HAS_WORK = _IS_IN_LINE & (_NEEDS_A_SLICE | _HAS_A_FREE_SHARD)
_HAS_OWN_WORK = _IS_IN_LINE & _NEEDS_A_SLICE
_MAY_BE_SMALL = _HAS_OWN_WORK & ~Job.overruns
_IS_ANOTHERS = Job.owner != bindparam("last_owner")
_MAY_CLAIM = and_(
    exists().where(Installation.version == VERSION),
    ~exists().where(Device.name == bindparam("holder"), Device.drained),
)

# While a result is held, `Session.get` finds its rows without asking again.
_JOB = (
    select(Job, Share, Ledger, BatchRow)
    .select_from(Job)
    .outerjoin(Share, and_(Share.owner == Job.owner, Share.kind == Job.device))
    .outerjoin(Ledger, Ledger.owner == Job.owner)
    .outerjoin(BatchRow, BatchRow.job_id == Job.id)
)


def _next(*choices: ColumnElement[bool]) -> Select[Any]:
    """A cancelled job, or else by fair share among those that meet the first condition any does."""
    urgent = select(Job.number).where(Job.cancelling, choices[-1]).limit(ONE).correlate(None)
    number = func.coalesce(urgent.scalar_subquery(), *map(shares.next_job, choices))
    return (
        _JOB.add_columns(ShardRow, User, shares.LEADING_TAG.label("leading_tag"))
        .outerjoin(ShardRow, and_(~_NEEDS_A_SLICE, ShardRow.number == divisions.NEXT_SHARD))
        .outerjoin(User, User.name == Job.owner)
        .where(Job.number == number, _MAY_CLAIM)
    )


NEXT = _next(_HAS_WORK)
NEXT_OF_JOB = _next(_HAS_OWN_WORK & (Job.id == bindparam("job")))
NEXT_FOR_SPARE = _next(
    _MAY_BE_SMALL & _IS_ANOTHERS, _MAY_BE_SMALL, _HAS_OWN_WORK & _IS_ANOTHERS, _HAS_OWN_WORK
)

ANY_WORK = select(exists().where(_HAS_WORK))
ANY_WORK_FOR_SPARE = select(exists().where(_HAS_OWN_WORK))
ANY_SMALL_JOB = select(exists().where(_MAY_BE_SMALL, Job.owner.not_in(bindparam("owners"))))


def _under_lease(query: Select[Any], on_shard: bool) -> Select[Any]:
    query = query.where(Job.id == bindparam("job"))
    if on_shard:
        query = query.join(ShardRow, ShardRow.job_id == Job.id)
    return query.where((ShardRow if on_shard else Job).lease_token == bindparam("token"))


_other = aliased(Job)
_LOOK = select(Job.cancelling).add_columns(
    exists().where(_other.cancelling, _other.device == Job.device, _other.lease_token.is_(None)),
)
_ACCOUNTS = _JOB.add_columns(DeviceDay).outerjoin(
    DeviceDay, and_(DeviceDay.owner == Job.owner, DeviceDay.day == bindparam("day"))
)
LOOK_AT_JOB, LOOK_AT_SHARD = _under_lease(_LOOK, False), _under_lease(_LOOK, True)
HELD_JOB = _under_lease(_ACCOUNTS, False)
HELD_SHARD = _under_lease(_ACCOUNTS, True).add_columns(ShardRow)
