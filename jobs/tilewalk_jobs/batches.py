"""An outside job's points on their way to its evaluators, and their values on the way back.

A job has one batch at a time, and no worker claims it until every point has a value. The batch
stays until the slice that used it is committed. Points are numbered from 1, and a probe, which asks
again for a known value, has minus its point's number.
"""

import math
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlalchemy.orm import Session
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.common.faults import Fault, Refusal
from tilewalk_engine.model.model import Model

from tilewalk_jobs import quotas
from tilewalk_jobs.accounts import find
from tilewalk_jobs.database import Database, now
from tilewalk_jobs.errors import Conflict
from tilewalk_jobs.slices import Numbers
from tilewalk_jobs.tables import BatchRow, Job

# A point is held by an evaluator until a time, which is infinite once its value is committed.
SLOT = np.dtype([("value", "<f8"), ("held_until", "<f8"), ("holder", "<u4")])
_PROBES = 3
# In log likelihood: far too little to move a posterior, and more than another machine's rounding.
_ABSOLUTE_TOLERANCE, _RELATIVE_TOLERANCE = 1e-4, 1e-10


@dataclass(frozen=True)
class Wish:
    """What an evaluator asks for."""

    evaluator: str | None
    count: int
    hold_seconds: float
    probes: bool = False


@dataclass(frozen=True)
class Handout:
    job: Job
    parameters: list[Any]
    ids: list[int]
    points: Array


def _slots(row: BatchRow) -> AnyArray:
    return np.frombuffer(row.slots, SLOT).copy()


def _width(row: BatchRow) -> int:
    return sum(math.prod(shape) for _, shape in row.parameters)


def _points(row: BatchRow) -> Array:
    return np.frombuffer(row.points, "<f8").reshape(-1, _width(row))


def _is_complete(slots: AnyArray) -> bool:
    return bool(np.isinf(slots["held_until"]).all())


def begin(session: Session, job: Job, model: Model) -> None:
    session.flush()  # the job's row comes first
    parameters = [[parameter.name, parameter.shape] for parameter in model.parameters]
    empty = {"first": 1, "points": b"", "slots": b"", "probes": [], "probe_calls": 0}
    session.add(BatchRow(job_id=job.id, parameters=parameters, **empty))


def values_of(session: Session, job: Job) -> Numbers | None:
    row = session.get(BatchRow, job.id) if job.checkpoint else None
    if row and row.slots and _is_complete(slots := _slots(row)):
        return Numbers.of(row.first, slots["value"])
    return None


def commit(session: Session, job: Job, points: Numbers | None) -> None:
    """With a slice. A batch that it did not use, as at a cancel, keeps the values that it has."""
    if not (row := session.get(BatchRow, job.id)):
        return
    if not (points and row.slots and points.first == row.first):
        before = len(row.points) + len(row.slots)
        row.first += len(row.slots) // SLOT.itemsize
        row.points = points.flat.tobytes() if points else b""
        row.slots = np.zeros(len(_points(row)), SLOT).tobytes()
        quotas.count_bytes(session, job, len(row.points) + len(row.slots) - before)
    job.waiting = not _is_complete(_slots(row))
    _count_calls(job, row)


def _count_calls(job: Job, row: BatchRow) -> None:
    answered = int(np.isinf(_slots(row)["held_until"]).sum())
    calls = row.first - 1 + answered + row.probe_calls
    job.stats = job.stats | {"evaluations": calls}
    if expected := job.progress.get("expected_calls"):
        expected = max(expected, calls)
        job.progress = job.progress | {"expected_calls": expected, "fraction": calls / expected}


def exchange(database: Database, job_id: str, ids: list[int], values: Array, wish: Wish) -> Handout:
    """Commit values, and hand out more points. If one value is refused, all are."""
    # A hold that a crash undoes costs nothing.
    with database.writing(durable=bool(ids)) as session:
        job = find(session, Job, job_id)
        if not (row := session.get(BatchRow, job_id)):
            raise Conflict(
                'This job has no points, since its spec lacks `"likelihood": "outside"`.'
            )
        slots = _slots(row)
        if ids:
            _accept(row, slots, np.array(ids), values)
        if wish.evaluator:  # what it still holds was lost on the way, or given up
            own = (slots["holder"] == _holder(wish)) & np.isfinite(slots["held_until"])
            slots["held_until"][own] = 0
        places = np.flatnonzero(slots["held_until"] < now(session))
        places = places[: wish.count if job.waiting and not wish.probes else 0]
        slots["held_until"][places] = now(session) + wish.hold_seconds
        slots["holder"][places] = _holder(wish)
        row.slots = slots.tobytes()
        if ids:
            job.waiting &= not _is_complete(slots)
            _count_calls(job, row)
        if wish.probes:
            probes = row.probes[-_PROBES:]
            points = np.array([point for _, _, point in probes]).reshape(-1, _width(row))
            return Handout(job, row.parameters, [-probe[0] for probe in probes], points)
        return Handout(job, row.parameters, (row.first + places).tolist(), _points(row)[places])


def _holder(wish: Wish) -> int:
    return zlib.crc32(wish.evaluator.encode(errors="replace")) if wish.evaluator else 0


def _accept(row: BatchRow, slots: AnyArray, ids: AnyArray, values: Array) -> None:
    """A point's first value counts. Later ones must agree with it, as far as it is remembered."""
    places = np.abs(ids) - row.first
    if (unknown := (places >= len(slots)) | (ids == 0)).any():
        message = f"The job has handed out no point {ids[unknown][0]}."
        raise Refusal(Fault("unknown_point", message, ("ids",)))
    current = places >= 0
    fresh = np.flatnonzero(current & (ids > 0))
    fresh = fresh[np.unique(places[fresh], return_index=True)[1]]
    fresh = fresh[np.isfinite(slots["held_until"][places[fresh]])]
    slots["value"][places[fresh]], slots["held_until"][places[fresh]] = values[fresh], np.inf
    current[current] = np.isinf(slots["held_until"][places[current]])
    known = values.copy()
    known[current] = slots["value"][places[current]]
    for number, value, _ in row.probes:
        known[np.abs(ids) == number] = value
    agree = np.isclose(values, known, _RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE, equal_nan=True)
    if not agree.all():
        place = int(agree.argmin())
        raise Refusal(
            Fault(
                "different_likelihood",
                f"At point {abs(ids[place])} the likelihood is {values[place]:.12g}, and before it "
                f"was {known[place]:.12g}. It is noisy, or it is another function, so these values "
                "are not used. Fix its random seed. A job that has values from another function "
                "cannot go on with this one: make a new job.",
                ("values",),
            )
        )
    row.probe_calls += int(np.sum(ids < 0))
    if len(finite := fresh[np.isfinite(values[fresh])]):
        best = finite[values[finite].argmax()]
        _remember(row, [int(ids[best]), float(values[best]), _points(row)[places[best]].tolist()])


def _remember(row: BatchRow, probe: list[Any]) -> None:
    """None is forgotten, since a slow evaluator may bring it back late. So they thin out."""
    if not row.probes or probe[0] >= 2 * row.probes[-1][0]:
        row.probes = [*row.probes, probe]
