"""What a job has found: its summary, its chain, its predictions and its plots."""

import secrets
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import IO, Annotated, Any, Literal

import orjson
from fastapi import APIRouter, Query, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict, Field
from tilewalk_engine.common.faults import Fault, Refusal, listing
from tilewalk_engine.model.prediction.reply import predict
from tilewalk_engine.run.settings import MAX_STEPS
from tilewalk_jobs.accounts import Caller
from tilewalk_jobs.catalogue import Catalogue
from tilewalk_jobs.errors import Conflict
from tilewalk_jobs.spec import Label, WithData
from tilewalk_jobs.tables import Job

from tilewalk_api.access import CallerDependency, JobDependency
from tilewalk_api.bodies import JSON
from tilewalk_api.errors import http_error
from tilewalk_api.exports import FORMATS
from tilewalk_api.exports.groups import Groups
from tilewalk_api.exports.selection import Selection, select
from tilewalk_api.posted import Posted, PostedDependency, body_of
from tilewalk_api.scratch import scratch_file
from tilewalk_api.service import Service, ServiceDependency

_CHUNK_BYTES = 2**20
_PLOT_TYPES = {"png": "image/png", "pdf": "application/pdf", "svg": "image/svg+xml"}

router = APIRouter(prefix="/v1/jobs/{job_id}", tags=["results"])


class ChainQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: str = Field("json", description=f"One of {listing(FORMATS)}.")
    names: list[str] = Field([], description="Whole values or elements, such as `m,b[0]`.")
    discard: int = Field(0, ge=0, le=MAX_STEPS, description="Stored draws to leave out first.")
    thin: int = Field(1, ge=1, le=MAX_STEPS, description="Keep every n-th stored draw.")
    chains: Literal["walkers", "ensembles"] | None = Field(
        None, description="What makes a chain: a walker, or an ensemble's walkers end to end."
    )
    log_likelihood: Literal["joint"] | bool = Field(
        False, description="Add the pointwise group to `netcdf`; `joint` as one variable."
    )
    log_prior: bool = Field(False, description="Add that group to `netcdf`.")
    posterior_predictive: bool = Field(False, description="Add that group to `netcdf`.")

    @property
    def groups(self) -> Groups:
        return Groups(self.log_likelihood, self.log_prior, self.posterior_predictive)


class PlotQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    names: list[str] = Field([], description="The values to show; for `fit`, the observations.")
    x: Label | None = Field(None, description="For `fit`, the data on the horizontal axis.")
    by: Label | None = Field(None, description="For `fit`, the data whose groups get a curve each.")
    label: list[str] = Field([], max_length=200, description="`NAME=TEXT`, with TeX between `$`.")
    unit: list[str] = Field([], max_length=200, description="`NAME=TEXT`, likewise.")


class PredictiveRequest(WithData):
    """With `data` or `datasets`, the predictions are at those values in place of the job's own."""

    draws: int = Field(200, ge=1, le=MAX_STEPS)
    seed: int | None = Field(None, ge=0, lt=2**53)
    names: list[str] | None = Field(None, description="The model's named values to return.")


@router.get("/summary", response_model=dict[str, Any])
def get_summary(job_id: str, service: ServiceDependency) -> Response:
    """Get each value's mean, width, quantiles and diagnostics, from the draws so far."""
    return Response(service.catalogue.summary_json(job_id), media_type=JSON)


def _selection(job_id: str, query: ChainQuery, catalogue: Catalogue) -> Selection:
    selection = select(*catalogue.draws(job_id), query.names, query.discard, query.thin)
    return replace(selection, by_ensemble=query.chains == "ensembles")


def _build(module: str, path: Path, job_id: str, query: ChainQuery, catalogue: Catalogue) -> None:
    selection, job = _selection(job_id, query, catalogue), catalogue.get(job_id)
    import_module(module).build(path, selection, job, catalogue, query.groups)


async def _built(module: str, job: Job, query: ChainQuery, service: Service) -> IO[bytes]:
    """The file has no name by the time it is returned, so nothing can leave it behind."""
    with scratch_file(service.settings) as file:
        is_large = job.is_large or any(query.groups)
        await service.run_by_size(is_large, partial(_build, module, Path(file.name), job.id, query))
        return Path(file.name).open("rb")


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from iter(partial(file.read, _CHUNK_BYTES), b"")


@router.get("/chain", responses={200: {"content": {f.media_type: {} for f in FORMATS.values()}}})
async def get_chain(
    job: JobDependency, query: Annotated[ChainQuery, Query()], service: ServiceDependency
) -> StreamingResponse:
    """Download the draws so far."""
    if not (export := FORMATS.get(query.format)):
        message = f"There is no format `{query.format[:40]}`. The formats are {listing(FORMATS)}."
        raise http_error(422, "unknown_format", message, "query", "format")
    if any(query.groups) and query.format != "netcdf":
        group = query.groups.names[0]
        message = f"Only the format `netcdf` can hold the {group.replace('_', ' ')}."
        raise http_error(422, "unknown_format", message, "query", group)
    if query.chains and query.chains not in export.chains:
        message = f"The chains of `{query.format}` are always {export.chains[0]}."
        raise http_error(422, "unknown_format", message, "query", "chains")
    headers = {"Content-Disposition": f'attachment; filename="{job.id}.{export.ending}"'}
    if isinstance(export.write, str):
        file = await _built(export.write, job, query, service)
        headers["Content-Length"] = str(file.seek(0, 2))
        chunks = _chunks(file)
    else:
        chunks = export.write(await run_in_threadpool(_selection, job.id, query, service.catalogue))
    return StreamingResponse(chunks, media_type=export.media_type, headers=headers)


def _predict(job_id: str, posted: Posted, caller: Caller, catalogue: Catalogue) -> bytes:
    asked, limits = posted.parse(PredictiveRequest), catalogue.settings
    catalogue.datasets.attach(asked, caller)
    chain = catalogue.draws(job_id)[1].sample
    if not len(chain):
        raise Conflict("This job has no draws to predict from. Wait until it has some.")
    model, new = catalogue.spec(job_id).compile(limits), asked.contents(limits)
    for name in new.clashes.keys() & model.data.keys():
        raise Refusal(Fault("clashing_name", new.clashes[name], ("datasets",)))
    predictions = predict(
        model,
        chain,
        draws=asked.draws,
        seed=secrets.randbits(53) if asked.seed is None else asked.seed,
        names=asked.names,
        new_data=new.variables or None,
        limits=limits,
    )
    return orjson.dumps(predictions)


@router.post(
    "/predictive",
    response_model=dict[str, Any],
    openapi_extra=body_of(PredictiveRequest, required=False),
)
async def draw_predictions(
    job: JobDependency,
    posted: PostedDependency,
    service: ServiceDependency,
    caller: CallerDependency,
) -> Response:
    """Replicate the observations, and compute named values, for draws of the posterior."""
    work = partial(_predict, job.id, posted, caller)
    return Response(
        await service.run_by_size(job.is_large or posted.is_large, work), media_type=JSON
    )


def _render(job_id: str, kind: str, ending: str, query: PlotQuery, catalogue: Catalogue) -> bytes:
    from tilewalk_api.plots.figures import render  # only the process that draws loads Matplotlib

    return render(job_id, kind, ending, catalogue, **query.model_dump())


@router.get(
    "/plots/{kind}.{ending}",
    response_class=Response,
    responses={200: {"content": {media_type: {} for media_type in _PLOT_TYPES.values()}}},
)
async def get_plot(
    job: JobDependency,
    kind: Literal["corner", "trace", "fit", "forest"],
    ending: Literal["png", "pdf", "svg"],
    query: Annotated[PlotQuery, Query()],
    service: ServiceDependency,
) -> Response:
    """Get a figure of the draws so far."""
    if job.progress["steps"] < (job.sampler["thin"] or 1):
        raise Conflict("This job has no draws to plot.")
    for field in ("x", "by"):
        if getattr(query, field) is not None and kind != "fit":
            message = f"Only the fit plot takes `{field}`."
            raise http_error(422, "unknown_name", message, "query", field)
    figure = await service.run_by_size(True, partial(_render, job.id, kind, ending, query))
    headers = {"Content-Disposition": f'inline; filename="{job.id}-{kind}.{ending}"'}
    return Response(figure, media_type=_PLOT_TYPES[ending], headers=headers)
