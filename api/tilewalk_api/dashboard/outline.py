"""What the plots need to know of a job's model, kept so that polling does not read its data."""

from dataclasses import dataclass
from functools import partial

from tilewalk_engine.angles import Angles
from tilewalk_jobs.catalogue import Catalogue
from tilewalk_jobs.tables import Job

from tilewalk_api.service import Service

_KEPT = 64


@dataclass(frozen=True)
class Outline:
    text: str
    angles: Angles | None


_kept: dict[str, Outline] = {}  # a job's model never changes, and its id is never used again


def _read(job_id: str, catalogue: Catalogue) -> Outline:
    spec = catalogue.spec(job_id)
    may_have_angles = "circle" in spec.model  # compiling large data takes seconds
    return Outline(spec.model, spec.compile(catalogue.settings).angles if may_have_angles else None)


async def outline_of(service: Service, job: Job) -> Outline:
    outline = _kept.pop(job.id, None) or await service.run_by_size(
        job.is_large, partial(_read, job.id)
    )
    _kept[job.id] = outline
    if len(_kept) > _KEPT:
        del _kept[next(iter(_kept))]
    return outline
