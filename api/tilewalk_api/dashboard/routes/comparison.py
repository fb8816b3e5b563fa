"""Several jobs' marginals, evidence and LOO."""

from collections import defaultdict
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, NamedTuple

from fastapi import APIRouter, Depends, HTTPException, Query, Response
from tilewalk_engine.model.names import foremost
from tilewalk_jobs.accounts import find
from tilewalk_jobs.catalogue import Catalogue
from tilewalk_jobs.errors import NotFound
from tilewalk_jobs.spec import Label
from tilewalk_jobs.tables import Job

from tilewalk_api.access import CallerDependency
from tilewalk_api.bodies import json_response
from tilewalk_api.dashboard.matching import (
    matched_names,
    most_shared_first,
    on_one_turn,
    own_lines,
    sameness,
)
from tilewalk_api.dashboard.outline import Observed, Outline, outline_of
from tilewalk_api.dashboard.reduction.densities import marginal
from tilewalk_api.dashboard.routes.results import Names
from tilewalk_api.dashboard.stored import PLOTTED_AT_FIRST, Stored
from tilewalk_api.errors import describe
from tilewalk_api.exports.selection import worth_plotting
from tilewalk_api.routes.comparison import compared
from tilewalk_api.service import ServiceDependency
from tilewalk_api.views import views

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


class _Drawn(NamedTuple):
    stored: Stored
    columns: dict[str, int]  # by the names that match those of the other jobs


def _foremost(known: list[str], jobs: list[_Drawn]) -> list[str]:
    shared = set(known).intersection(*(job.columns for job in jobs))
    names = known[: max(len(shared), PLOTTED_AT_FIRST)]
    if jobs:
        stored, columns = jobs[0]
        rows = stored.summary.get("parameters", {})
        summary = {
            name: rows.get(stored.names[columns[name]], {}) for name in names if name in columns
        }
        worthwhile = worth_plotting(names, summary)
        names = [name for name in names if name in worthwhile]
    return [names[place] for place in foremost(names, PLOTTED_AT_FIRST)]


def _marginals(jobs: dict[str, _Drawn], names: list[str]) -> dict[str, list[dict[str, Any]]]:
    found = defaultdict(list)
    for name in names:
        holders = {
            i: (job.stored, job.columns[name]) for i, job in jobs.items() if name in job.columns
        }
        draws = [stored.sample([column])[0] for stored, column in holders.values()]
        periods = [stored.period(column) for stored, column in holders.values()]
        for job_id, own in zip(holders, on_one_turn(draws, periods), strict=True):
            found[job_id].append({"name": name} | marginal(own))
    return found


def _evidences(jobs: dict[str, _Drawn], outlines: dict[str, Outline]) -> dict[str, dict[str, Any]]:
    """Each has the `data` of the first job whose data it shares, and whether that is certain."""
    evidences: dict[str, dict[str, Any]] = {}
    kinds: list[Observed] = []
    for job_id, job in jobs.items():
        evidence, observed = job.stored.summary.get("log_evidence"), outlines[job_id].observed
        if not evidence or not observed:
            continue
        answers = [sameness(kind, observed) for kind in kinds]
        answer = "same" if "same" in answers or "unknown" not in answers else "unknown"
        if answer not in answers:
            kinds.append(observed)
        place = answers.index(answer) if answer in answers else len(answers)
        evidences[job_id] = evidence | {"data": place, "is_certain": answer == "same"}
    return evidences


def _comparison(
    asked: list[str],
    jobs: list[Job],
    outlines: dict[str, Outline],
    names: list[str],
    catalogue: Catalogue,
) -> Response:
    every = [Stored(catalogue, job, outlines[job.id]) for job in jobs]
    drawn = {
        job.id: _Drawn(stored, {name: column for column, name in enumerate(own)})
        for job, stored, own in zip(
            jobs, every, matched_names([s.names for s in every]), strict=True
        )
        if len(stored.draws)
    }
    known = most_shared_first(list(job.columns) for job in drawn.values())
    chosen = [name for name in dict.fromkeys(names) if name in known]
    chosen = chosen or _foremost(known, list(drawn.values()))
    values, evidences = _marginals(drawn, chosen), _evidences(drawn, outlines)
    shown = {view.id: view.model_dump() for view in views(catalogue, jobs)}
    lines = dict(zip(outlines, own_lines([o.text for o in outlines.values()]), strict=True))
    entries = [
        {
            "id": job_id,
            "job": shown.get(job_id),
            "own_line": lines.get(job_id),
            "values": values.get(job_id, []),
            "log_evidence": evidences.get(job_id),
        }
        for job_id in asked
    ]
    return json_response({"jobs": entries, "names": chosen})


@router.get("")
async def compare(jobs: AskedJobs, service: ServiceDependency, names: Names) -> Response:
    found = [job for job in jobs.values() if job]
    outlines = {job.id: await outline_of(service, job) for job in found}
    return await service.run_heavy(
        partial(_comparison, list(jobs), found, outlines, names, service.catalogue)
    )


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
    own = [service.catalogue.draws(job.id)[0] for job in jobs.values() if job]
    names = most_shared_first(matched_names(own))
    found = [name for name in names if search.casefold() in name.casefold()]
    return {"values": [{"name": name} for name in found[:_OFFERED]], "matches": len(found)}
