"""What the plots need to know of a job's model, kept so that polling does not read its data."""

import asyncio
from dataclasses import dataclass
from functools import partial

from tilewalk_engine.model.angles import Angles
from tilewalk_engine.model.catalogue import ANGLE_WORDS
from tilewalk_jobs.catalogue import Catalogue
from tilewalk_jobs.tables import Job

from tilewalk_api.service import Service

_KEPT = 64


@dataclass(frozen=True)
class Outline:
    text: str
    angles: Angles | None


# A job's model never changes, and its id is never used again.
_kept: dict[str, asyncio.Task[Outline]] = {}


def _read(job_id: str, catalogue: Catalogue) -> Outline:
    spec = catalogue.spec(job_id)
    # Compiling large data takes seconds.
    may_have_angles = any(word in spec.model for word in ANGLE_WORDS)
    return Outline(spec.model, spec.compile(catalogue.settings).angles if may_have_angles else None)


async def outline_of(service: Service, job: Job) -> Outline:
    # The page asks for several plots at once, and they share one reading.
    reading = _kept.pop(job.id, None) or asyncio.create_task(
        service.run_by_size(job.is_large, partial(_read, job.id))
    )
    _kept[job.id] = reading
    if len(_kept) > _KEPT:
        del _kept[next(iter(_kept))]
    try:
        return await asyncio.shield(reading)
    except Exception:
        _kept.pop(job.id, None)
        raise
