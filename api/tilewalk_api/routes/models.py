"""Checking a model without running it."""

from collections.abc import Iterable

from fastapi import APIRouter
from pydantic import BaseModel
from tilewalk_engine.faults import Notice
from tilewalk_engine.model import Quantity
from tilewalk_jobs.spec import ModelSpec

from tilewalk_api.bodies import JsonRoute
from tilewalk_api.service import ServiceDependency

router = APIRouter(prefix="/v1/models", tags=["models"], route_class=JsonRoute)


class QuantityView(BaseModel):
    name: str
    shape: list[int]


class ModelView(BaseModel):
    parameters: list[QuantityView]
    derived: list[QuantityView]
    dimensions: int
    warnings: list[Notice]


def _views(quantities: Iterable[Quantity]) -> list[QuantityView]:
    return [QuantityView(name=q.name, shape=list(q.shape)) for q in quantities]


@router.post("/check")
async def check_model(spec: ModelSpec, service: ServiceDependency) -> ModelView:
    """Get a model's parameters and their shapes, or its faults. No job is made."""
    model = await service.run_heavy(lambda: spec.compile(service.settings))
    return ModelView(
        parameters=_views(model.parameters),
        derived=_views(model.derived),
        dimensions=model.dimensions,
        warnings=model.warnings,
    )
