"""One job's results, cut down to what its page shows."""

from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from tilewalk_jobs.spec import Label
from tilewalk_jobs.tables import Job

from tilewalk_api.access import JobDependency
from tilewalk_api.bodies import json_response
from tilewalk_api.dashboard.outline import outline_of
from tilewalk_api.dashboard.reduction import densities
from tilewalk_api.dashboard.reduction.fit import fit_of
from tilewalk_api.dashboard.reduction.traces import traces
from tilewalk_api.dashboard.stored import MOST_PLOTTED, PLOTTED_AT_FIRST, Stored
from tilewalk_api.service import ServiceDependency

router = APIRouter(prefix="/ui/jobs/{job_id}")

_IN_ORDER = 40  # values, in the model's own order

Names = Annotated[list[str], Query(default_factory=list, max_length=MOST_PLOTTED)]


@router.get("/model")
async def get_model(job: JobDependency, service: ServiceDependency) -> dict[str, str]:
    return {"model": (await outline_of(service, job)).text}


@router.get("/summary")
def get_summary_page(
    job: JobDependency,
    service: ServiceDependency,
    search: Label = "",
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int, Query(ge=1, le=200)] = 20,
) -> Response:
    """The whole summary of a large model is megabytes, which is too much to poll."""
    summary = service.catalogue.summary(job)
    rows = summary["parameters"]
    found = list(rows)
    if text := search.casefold():
        found = [
            name for name in rows if text in f"{name} {rows[name].get('label', '')}".casefold()
        ]
    elif len(found) > _IN_ORDER:  # or the single numbers that follow a long array would be lost
        found.sort(key=lambda name: name.endswith("]"))
    return json_response(
        {
            "values": [{"name": name} | rows[name] for name in found[offset : offset + limit]],
            "matches": len(found),
            "total": len(rows),
            "log_evidence": summary["log_evidence"],
        }
    )


def _traces(job: Job, stored: Stored, columns: list[int]) -> dict[str, Any]:
    thin, stride = job.sampler["thin"] or 1, stored.draws.covering(columns).stride
    return traces(stored.chain(columns), stored.all_walkers, columns, thin, stride)


def _corner(_job: Job, stored: Stored, columns: list[int]) -> dict[str, Any]:
    draws, all_draws = stored.sample(columns), len(stored.draws.chain) * stored.all_walkers
    marginals, pairs = densities.corner(draws)
    return {"values": marginals, "pairs": pairs, "sampled": draws.shape[1], "draws": all_draws}


_PLOTS = {"traces": _traces, "corner": _corner}


@router.get("/fit")
async def get_fit(job: JobDependency, service: ServiceDependency) -> Response:
    return json_response(await service.run_by_size(job.is_large, partial(fit_of, job.id)))


@router.get("/{kind}")
async def get_plot_of_values(
    kind: Literal["traces", "corner"],
    job: JobDependency,
    service: ServiceDependency,
    names: Names,
    first: Annotated[int, Query(ge=1, le=MOST_PLOTTED)] = PLOTTED_AT_FIRST,
) -> Response:
    outline = await outline_of(service, job)

    def reduce() -> Response:
        stored = Stored(service.catalogue, job, outline)
        columns = stored.columns(names, first)
        reply = _PLOTS[kind](job, stored, columns)
        values = stored.titled(columns, reply["values"])
        return json_response(reply | {"values": values, "all_values": len(stored.names)})

    return await service.run_heavy(reduce)
