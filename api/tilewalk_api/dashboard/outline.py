"""What the plots need to know of a job's model, kept so that polling does not read its data."""

import asyncio
import hashlib
from dataclasses import dataclass
from functools import partial

import numpy as np
from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.model.angles import Angles
from tilewalk_engine.model.catalogue import ANGLE_WORDS
from tilewalk_engine.model.model import Model
from tilewalk_jobs.catalogue import Catalogue
from tilewalk_jobs.spec import JobSpec
from tilewalk_jobs.tables import Job

from tilewalk_api.service import Service

_KEPT = 64


@dataclass(frozen=True)
class Observed:
    """Digests of what a job's evidence is the probability of."""

    values: str | None  # those observed, in any order; none if some of the likelihood has none
    variables: dict[str, str]  # all the data that the model reads
    is_outside: bool  # some of the likelihood, and its data, are on the user's side


@dataclass(frozen=True)
class Outline:
    text: str
    angles: Angles | None = None
    observed: Observed | None = None  # only of a job that may have an evidence


# A job's model never changes, and its id is never used again.
_kept: dict[str, asyncio.Task[Outline]] = {}


def _digest(arrays: list[AnyArray]) -> str:
    numbers = np.sort(np.concatenate([np.zeros(0), *map(np.ravel, arrays)]))
    return hashlib.sha256(numbers[~np.isnan(numbers)] + 0.0).hexdigest()  # -0 becomes 0


def _observed(spec: JobSpec, model: Model) -> Observed:
    lefts = [term.left for term in model.terms if not term.is_prior and not term.rejects]
    known = [
        np.asarray(left.value) for left in lefts if left is not None and left.value is not None
    ]
    variables = {name: _digest([model.data[name].values]) for name in spec.variables_read(model)}
    is_whole = len(known) == len(lefts) and not model.program.is_outside
    return Observed(_digest(known) if is_whole else None, variables, model.program.is_outside)


def _read(job_id: str, catalogue: Catalogue) -> Outline:
    spec = catalogue.spec(job_id)
    has_evidence = spec.sampler.wants_evidence
    if not has_evidence and not any(word in spec.model for word in ANGLE_WORDS):
        return Outline(spec.model)  # since compiling large data takes seconds
    model = spec.compile(catalogue.settings)
    return Outline(spec.model, model.angles, _observed(spec, model) if has_evidence else None)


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
