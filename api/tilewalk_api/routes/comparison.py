"""How well jobs predict: leave-one-out cross-validation, and comparisons by it."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Depends, Query, Response
from pydantic import BaseModel, ConfigDict, Field
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.loo import comparison
from tilewalk_engine.loo.estimate import Fit, by_unit, estimate
from tilewalk_engine.loo.units import units_of
from tilewalk_jobs.accounts import find
from tilewalk_jobs.catalogue import Catalogue
from tilewalk_jobs.errors import Conflict
from tilewalk_jobs.spec import Label
from tilewalk_jobs.tables import Job

from tilewalk_api.access import CallerDependency, JobDependency
from tilewalk_api.bodies import JSON
from tilewalk_api.errors import http_error
from tilewalk_api.service import ServiceDependency

_MOST_JOBS = 20

router = APIRouter(prefix="/v1", tags=["results"])


class Scoring(BaseModel):
    model_config = ConfigDict(extra="forbid")

    names: list[str] = Field([], description="The observations to leave out; by default all.")


class LooQuery(Scoring):
    pointwise: bool = Field(False, description="Add each unit's `elpd` and Pareto k.")


class ComparisonQuery(Scoring):
    job: list[Label] = Field(min_length=2, max_length=_MOST_JOBS, description="Repeated, for each.")


def _fit(catalogue: Catalogue, job: Job) -> Fit:
    if job.sampler.get("prior_only"):
        message = "The job has `prior_only`, so its draws owe nothing to the observations."
        raise Fault("prior_only", f"{message} Run it without that.")
    chain, rows = catalogue.draws(job.id)[1].sample, catalogue.summary(job)["parameters"]
    if not len(chain):
        raise Conflict(f"Job {job.id} has no draws yet. Wait until it has some.")
    model = catalogue.spec(job.id).compile(catalogue.settings)
    ess = [row["ess"] for row in list(rows.values())[: model.parameter_values]]
    return Fit(model, chain, ess, bool(job.converged))


def _refused(fault: Fault) -> Exception:
    """A fault that is not the query's own is the job's, and no flag can mend it."""
    place = ("query", *fault.location) if fault.location == ("names",) else ("path", "job_id")
    return http_error(422, fault.code, fault.message, *place)


def _loo(job_id: str, query: LooQuery, catalogue: Catalogue) -> bytes:
    try:
        fit = _fit(catalogue, catalogue.get(job_id))
        units = units_of(fit.model, query.names, catalogue.settings)
        found = estimate(fit, units)
    except Fault as fault:
        raise _refused(fault) from None
    return orjson.dumps(
        found.fields | ({"pointwise": by_unit(found, units)} if query.pointwise else {})
    )


def compared(job_ids: Sequence[str], names: Sequence[str], catalogue: Catalogue) -> dict[str, Any]:
    jobs = [catalogue.get(job_id) for job_id in job_ids]
    labels = [f"job {job.id}" + (f' ("{job.name[:60]}")' if job.name else "") for job in jobs]
    fits = {label: partial(_fit, catalogue, job) for label, job in zip(labels, jobs, strict=True)}
    try:
        rows, warnings = comparison.compare(fits, names, catalogue.settings)
    except Fault as fault:
        raise _refused(fault) from None
    entries = [
        {"id": job.id, "name": job.name, "converged": job.converged}
        | row
        | {"log_evidence": catalogue.summary(job)["log_evidence"]}
        for job, row in zip(jobs, rows, strict=True)
    ]
    return {"jobs": sorted(entries, key=lambda entry: -entry["elpd"]), "warnings": warnings}


@router.get("/jobs/{job_id}/loo", response_model=dict[str, Any])
async def get_loo(
    job: JobDependency, query: Annotated[LooQuery, Query()], service: ServiceDependency
) -> Response:
    """Estimate how well the model predicts each observation from the others, by PSIS."""
    return Response(await service.run_by_size(True, partial(_loo, job.id, query)), media_type=JSON)


def _own_jobs(
    query: Annotated[ComparisonQuery, Query()], service: ServiceDependency, caller: CallerDependency
) -> ComparisonQuery:
    with service.database.reading() as session:
        for job_id in query.job:
            find(session, Job, job_id, caller)
    if len(set(query.job)) < len(query.job):
        raise http_error(422, "repeated_job", "Name each job once.", "query", "job")
    return query


@router.get("/comparison")
async def compare_jobs(
    query: Annotated[ComparisonQuery, Depends(_own_jobs)], service: ServiceDependency
) -> dict[str, Any]:
    """Compare jobs on the same observations by LOO and by their evidence, the best first."""
    return await service.run_by_size(True, partial(compared, query.job, query.names))
