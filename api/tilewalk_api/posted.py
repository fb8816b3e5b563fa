"""JSON bodies that may be huge: kept on disk, and read where they stall no other request."""

import codecs
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError
from tilewalk_jobs.spec import WithData

from tilewalk_api.bodies import JSON, bounded_chunks, parse_json, require_json
from tilewalk_api.scratch import scratch_file
from tilewalk_api.service import Service, ServiceDependency

# Past these, reading or compiling takes tens of milliseconds.
_LARGE_BYTES = 2**22  # less is read in tens of milliseconds, and a process takes seconds to start
_LARGE_MODEL_CHARACTERS = 4000
_LARGE_DATASET_BYTES = 2**25

Shape = TypeVar("Shape", bound=BaseModel)

documented: dict[str, type[BaseModel]] = {}  # the shapes that the OpenAPI document must define


@dataclass(frozen=True)
class Posted:
    source: bytes | Path
    is_large: bool

    def read(self) -> bytes:
        body = self.source.read_bytes() if isinstance(self.source, Path) else self.source
        return body.removeprefix(codecs.BOM_UTF8)

    @cached_property
    def value(self) -> Any:
        """An empty body reads as `{}`."""
        return parse_json(self.read() or b"{}")

    def parse(self, shape: type[Shape]) -> Shape:
        try:
            return shape.model_validate(self.value)
        except ValidationError as error:
            found = error.errors(include_url=False, include_input=False)
            located = [each | {"loc": ("body", *each["loc"])} for each in found]
            raise RequestValidationError(located, body=shape) from None


async def _names_large_input(posted: Posted, service: Service) -> bool:
    try:
        spec = posted.value
        if len(spec.get("model", "")) > _LARGE_MODEL_CHARACTERS:
            return True
        references = WithData(datasets=spec.get("datasets", [])).references()
    except Exception:  # the route reports what is wrong with it
        return False
    ids, size_of = [reference.id for reference in references], service.catalogue.datasets.size
    return bool(ids) and await run_in_threadpool(size_of, ids) > _LARGE_DATASET_BYTES


async def _receive(request: Request, service: ServiceDependency) -> AsyncIterator[Posted]:
    chunks, start = bounded_chunks(request, service.settings.max_body_bytes), bytearray()
    async for chunk in chunks:
        start += chunk
        if len(start) > _LARGE_BYTES:
            break
    if start:
        require_json(request)
    if len(start) <= _LARGE_BYTES:
        small = Posted(bytes(start), False)
        yield Posted(small.source, True) if await _names_large_input(small, service) else small
        return
    with scratch_file(service.settings) as file:
        file.write(start)
        async for chunk in chunks:
            await run_in_threadpool(file.write, chunk)
        file.flush()
        yield Posted(Path(file.name), True)


PostedDependency = Annotated[Posted, Depends(_receive)]


def body_of(shape: type[BaseModel], required: bool = True) -> dict[str, Any]:
    """The `openapi_extra` of a route that takes a `PostedDependency`."""
    documented[shape.__name__] = shape
    schema = {"$ref": f"#/components/schemas/{shape.__name__}"}
    return {"requestBody": {"required": required, "content": {JSON: {"schema": schema}}}}
