"""Checking a model without running it."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, Field
from tilewalk_engine.common.faults import Fault, Notice, Refusal
from tilewalk_engine.model.model import Quantity
from tilewalk_engine.run.given_points import evaluate_points
from tilewalk_jobs.accounts import Caller
from tilewalk_jobs.catalogue import Catalogue
from tilewalk_jobs.spec import ModelSpec

from tilewalk_api.access import CallerDependency
from tilewalk_api.posted import Posted, PostedDependency, body_of
from tilewalk_api.service import ServiceDependency

router = APIRouter(prefix="/v1/models", tags=["models"])


class CheckRequest(ModelSpec):
    """A model and its data, and any points at which to compute its log density."""

    points: dict[str, Any] | None = Field(None, description="`{name: [a value for each point]}`.")
    gradient: bool = Field(False, description="Give the gradient at `points` too.")
    prior_only: bool = Field(False, description="Check it for a job that needs no observations.")

    def is_prior_only(self) -> bool:
        return self.prior_only


class QuantityView(BaseModel):
    name: str
    shape: list[int]


class ModelView(BaseModel):
    parameters: list[QuantityView]
    derived: list[QuantityView]
    dimensions: int
    warnings: list[Notice]
    log_prob: list[float | None] = Field([], description="At `points`; null where not finite.")
    gradient: dict[str, list[Any]] = Field(
        {}, description="Of `log_prob`, on the user's scale: `{name: [a value for each point]}`."
    )


def _views(quantities: Iterable[Quantity]) -> list[QuantityView]:
    return [QuantityView(name=q.name, shape=list(q.shape)) for q in quantities]


def _check(posted: Posted, caller: Caller, catalogue: Catalogue) -> ModelView:
    spec = posted.parse(CheckRequest)
    if spec.gradient and spec.points is None:
        message = (
            "A gradient is taken at `points`. Give them as `{name: [a value for each point]}`."
        )
        raise Refusal(Fault("points", message, ("points",)))
    catalogue.datasets.attach(spec, caller)
    model = spec.compile(catalogue.settings)
    view = ModelView(
        parameters=_views(model.parameters),
        derived=_views(model.derived),
        dimensions=model.dimensions,
        warnings=[*model.warnings, *spec.unread_files(model)],
    )
    if spec.points is not None:
        found = evaluate_points(model, spec.points, catalogue.settings, gradient=spec.gradient)
        view.log_prob = found.log_prob
        if spec.gradient:
            view.gradient = found.gradient
    return view


@router.post("/check", openapi_extra=body_of(CheckRequest), response_model_exclude_unset=True)
async def check_model(
    posted: PostedDependency, service: ServiceDependency, caller: CallerDependency
) -> ModelView:
    """Get a model's parameters and their shapes, or its faults. No job is made."""
    return await service.run_by_size(posted.is_large, partial(_check, posted, caller))
