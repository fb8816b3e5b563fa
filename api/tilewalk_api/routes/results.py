"""What a job has found: its summary, its chain and its predictions."""

import secrets
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict, Field
from tilewalk_engine.data import read_data
from tilewalk_engine.faults import listing
from tilewalk_engine.predictive import predict
from tilewalk_engine.settings import MAX_STEPS
from tilewalk_jobs.errors import Conflict
from tilewalk_jobs.spec import WithData

from tilewalk_api.bodies import JsonRoute, json_response
from tilewalk_api.errors import http_error
from tilewalk_api.exports import FORMATS
from tilewalk_api.exports.selection import Selection, choose_values
from tilewalk_api.service import ServiceDependency

router = APIRouter(prefix="/v1/jobs/{job_id}", tags=["results"], route_class=JsonRoute)


class ChainQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: str = Field("json", description=f"One of {listing(FORMATS)}.")
    names: list[str] = Field([], description="Whole values or elements, such as `m,b[0]`.")
    discard: int = Field(0, ge=0, le=MAX_STEPS, description="Stored draws to leave out first.")
    thin: int = Field(1, ge=1, le=MAX_STEPS, description="Keep every n-th stored draw.")
    log_likelihood: bool = Field(False, description="Not available in this version.")


class PredictiveRequest(WithData):
    """With `data`, the predictions are at those values in place of the job's own."""

    draws: int = Field(200, ge=1, le=MAX_STEPS)
    seed: int | None = Field(None, ge=0, lt=2**53)
    names: list[str] | None = Field(None, description="The model's named values to return.")


@router.get("/summary", response_model=dict[str, Any])
def get_summary(job_id: str, service: ServiceDependency) -> Response:
    """Get each value's mean, width, quantiles and diagnostics, from the draws so far."""
    empty: dict[str, Any] = {"parameters": {}, "best": {}, "log_evidence": None}
    return json_response(service.catalogue.summary(job_id) or empty)


@router.get("/chain", responses={200: {"content": {f.media_type: {} for f in FORMATS.values()}}})
def get_chain(
    job_id: str, query: Annotated[ChainQuery, Query()], service: ServiceDependency
) -> StreamingResponse:
    """Download the draws so far."""
    names, chain = service.catalogue.chain(job_id)
    if query.format not in FORMATS:
        message = f"This version has no format `{query.format[:40]}`. It has {listing(FORMATS)}."
        raise http_error(422, "unavailable", message, "query", "format")
    if query.log_likelihood:
        message = "`log_likelihood` is not available in this version."
        raise http_error(422, "unavailable", message, "query", "log_likelihood")
    values = choose_values(names, query.names)
    rows = range(query.discard + query.thin - 1, len(chain), query.thin)  # as emcee counts
    export = FORMATS[query.format]
    return StreamingResponse(
        export.write(Selection(chain, rows, values, [names[value] for value in values])),
        media_type=export.media_type,
        headers={"Content-Disposition": f'attachment; filename="{job_id}.{query.format}"'},
    )


@router.post("/predictive", response_model=dict[str, Any])
async def draw_predictions(
    job_id: str, service: ServiceDependency, request: PredictiveRequest | None = None
) -> Response:
    """Replicate the observations, and compute named values, for draws of the posterior."""
    asked = request or PredictiveRequest()
    limits = service.settings

    def compute() -> Response:
        _, chain = service.catalogue.chain(job_id)
        asked.refuse_datasets()
        if not len(chain):
            raise Conflict("This job has no draws to predict from. Wait until it has some.")
        predictions = predict(
            service.catalogue.spec(job_id).compile(limits),
            chain,
            draws=asked.draws,
            seed=secrets.randbits(53) if asked.seed is None else asked.seed,
            names=asked.names,
            new_data=read_data(asked.data, limits) if asked.data else None,
            limits=limits,
        )
        return json_response(predictions)

    return await service.run_heavy(compute)
