"""The rows that say which of a job's files count."""

import re
from dataclasses import asdict, fields

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from tilewalk_jobs import divisions
from tilewalk_jobs.slices import Segment
from tilewalk_jobs.tables import Job, SegmentRow

SEGMENTS = (
    select(*(getattr(SegmentRow, field.name) for field in fields(Segment)))
    .where(SegmentRow.job_id == bindparam("job"))
    .order_by(SegmentRow.number)
)


def committed_segments(session: Session, job_id: str) -> list[Segment]:
    return [Segment(*row) for row in session.execute(SEGMENTS, {"job": job_id})]


def add_segments(session: Session, job_id: str, segments: list[Segment]) -> list[SegmentRow]:
    """Return those that they replace."""
    replaced: list[SegmentRow] = []
    if stride := max((segment.stride for segment in segments), default=0):
        denser = SegmentRow.stride.between(1, stride - 1)
        replaced += session.scalars(select(SegmentRow).where(SegmentRow.job_id == job_id, denser))
    for row in replaced:
        session.delete(row)
    session.add_all(SegmentRow(job_id=job_id, **asdict(segment)) for segment in segments)
    return replaced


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
