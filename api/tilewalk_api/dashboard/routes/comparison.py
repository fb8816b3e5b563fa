"""Several jobs' marginals, evidence and LOO."""

from collections import Counter
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query, Response
from tilewalk_engine.model.names import foremost
from tilewalk_jobs.accounts import find
from tilewalk_jobs.errors import NotFound
from tilewalk_jobs.spec import Label
from tilewalk_jobs.tables import Job

from tilewalk_api.access import CallerDependency
from tilewalk_api.bodies import json_response
from tilewalk_api.dashboard.outline import outline_of
from tilewalk_api.dashboard.reduction.densities import marginal
from tilewalk_api.dashboard.routes.results import Names
from tilewalk_api.dashboard.stored import PLOTTED_AT_FIRST, Stored
from tilewalk_api.errors import describe
from tilewalk_api.exports.selection import worth_plotting
from tilewalk_api.routes.comparison import compared
from tilewalk_api.service import ServiceDependency
from tilewalk_api.views import view

_MOST_JOBS = 8
_OFFERED = 40

router = APIRouter(prefix="/ui/comparison")


def _asked_jobs(
    job: Annotated[list[Label], Query(max_length=_MOST_JOBS)],
    service: ServiceDependency,
    caller: CallerDependency,
) -> dict[str, Job | None]:
    """A job that is gone, or is someone else's, does not spoil the comparison of the rest."""
    found: dict[str, Job | None] = dict.fromkeys(job)
    with service.database.reading() as session:
        for job_id in found:
            with suppress(NotFound):
                found[job_id] = find(session, Job, job_id, caller)
    return found


AskedJobs = Annotated[dict[str, Job | None], Depends(_asked_jobs)]


def _most_shared_first(names_of_jobs: list[list[str]]) -> list[str]:
    counts = Counter(name for names in names_of_jobs for name in names)
    return [name for name, _ in counts.most_common()]


def _foremost(known: list[str], jobs: list[Stored]) -> list[str]:
    shared = set(known).intersection(*(stored.names for stored in jobs))
    names = known[: max(len(shared), PLOTTED_AT_FIRST)]
    worthwhile = worth_plotting(names, jobs[0].summary.get("parameters", {}) if jobs else {})
    names = [name for name in names if name in worthwhile]
    return [names[place] for place in foremost(names, PLOTTED_AT_FIRST)]


def _results(stored: Stored, names: list[str]) -> dict[str, Any]:
    columns = [stored.names.index(name) for name in names if name in stored.names]
    return {
        "values": stored.titled(columns, map(marginal, stored.sample(columns))),
        "log_evidence": stored.summary.get("log_evidence"),
    }


@router.get("")
async def compare(jobs: AskedJobs, service: ServiceDependency, names: Names) -> Response:
    outlines = [(job, await outline_of(service, job)) for job in jobs.values() if job]

    def reduce() -> Response:
        every = {job.id: Stored(service.catalogue, job, outline) for job, outline in outlines}
        drawn = {job_id: stored for job_id, stored in every.items() if len(stored.draws)}
        known = _most_shared_first([stored.names for stored in drawn.values()])
        chosen = [name for name in dict.fromkeys(names) if name in known]
        chosen = chosen or _foremost(known, list(drawn.values()))
        entries: list[dict[str, Any]] = [
            {
                "id": job_id,
                "job": job and view(job).model_dump(),
                "values": [],
                "log_evidence": None,
            }
            | (_results(drawn[job_id], chosen) if job_id in drawn else {})
            for job_id, job in jobs.items()
        ]
        return json_response({"jobs": entries, "names": chosen})

    return await service.run_heavy(reduce)


@router.get("/loo")
async def compare_predictions(jobs: AskedJobs, service: ServiceDependency) -> dict[str, Any]:
    """Jobs that cannot be compared in this way are no error here: the page says why."""
    if len(known := [job.id for job in jobs.values() if job]) < 2:
        return {"jobs": [], "warnings": []}
    try:
        return await service.run_by_size(True, partial(compared, known, []))
    except HTTPException as error:
        status, problems = describe(error)
        if status not in (409, 422):
            raise
        return {"jobs": [], "warnings": [], "refused": problems[0]["msg"]}


@router.get("/values")
def find_values(jobs: AskedJobs, service: ServiceDependency, search: Label = "") -> dict[str, Any]:
    names = _most_shared_first([service.catalogue.draws(job.id)[0] for job in jobs.values() if job])
    found = [name for name in names if search.casefold() in name.casefold()]
    return {"values": [{"name": name} for name in found[:_OFFERED]], "matches": len(found)}
