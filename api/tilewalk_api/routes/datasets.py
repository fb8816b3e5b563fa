"""Uploading a file once, for many jobs."""

import asyncio
import hashlib
from dataclasses import asdict
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import IO, Annotated, Literal

import orjson
from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, ConfigDict, Field
from tilewalk_engine.common.faults import Fault, Notice
from tilewalk_jobs.accounts import Caller
from tilewalk_jobs.catalogue import Catalogue
from tilewalk_jobs.datasets.archive import as_cells
from tilewalk_jobs.library import key_digest
from tilewalk_jobs.tables import Dataset

from tilewalk_api.access import CallerDependency, rows_in_path
from tilewalk_api.bodies import JSON, bounded_chunks
from tilewalk_api.errors import http_error
from tilewalk_api.readers import is_slow, load_reader, read_file
from tilewalk_api.readers.reading import ReadOptions
from tilewalk_api.scratch import scratch_file
from tilewalk_api.service import ServiceDependency

_WRITE_BYTES = 2**22
_LARGE_VALUES_BYTES = 2**21
_FILE = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}

router = APIRouter(prefix="/v1/datasets", tags=["datasets"])


class VariableView(BaseModel):
    heading: str = Field(description="Its name in the file.")
    type: Literal["number", "boolean", "text"]
    shape: list[int]
    missing: int
    labels: list[str] | None = Field(description="The first 20 of a text variable, in order.")


class DatasetView(BaseModel):
    id: str
    filename: str
    owner: str | None
    created_at: datetime
    stored_bytes: int
    variables: dict[str, VariableView]
    warnings: list[Notice]


class DatasetPage(BaseModel):
    datasets: list[DatasetView]
    next: str | None


class PageQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    limit: int = Field(50, ge=1, le=1000)
    cursor: int | None = Field(None, ge=0, lt=2**63, description="The last page's `next`.")


def dataset_view(row: Dataset) -> DatasetView:
    fields = {name: getattr(row, name) for name in DatasetView.model_fields}
    return DatasetView.model_validate(fields | {"owner": row.owner or None})


async def _dataset(
    dataset_id: str, rows: Annotated[dict[str, Dataset], Depends(rows_in_path)]
) -> Dataset:
    return rows[Dataset.noun]


DatasetDependency = Annotated[Dataset, Depends(_dataset)]


def _add(
    path: Path, options: ReadOptions, key: str | None, caller: Caller, catalogue: Catalogue
) -> DatasetView:
    with path.open("rb") as file:
        # Enough to catch a key that is used again by mistake, without hashing gigabytes.
        identity = f"{options.model_dump_json()} {path.stat().st_size}".encode() + file.read(2**20)
        file.seek(0)
        try:
            reading = read_file(file, options, catalogue.settings)
        except Fault as fault:
            status = 413 if fault.code == "limit" else 422
            raise http_error(status, fault.code, fault.message, "body") from None
    row = Dataset(
        filename=options.filename,
        variables=reading.described(),
        warnings=[asdict(warning) for warning in reading.warnings],
        key_digest=key_digest(caller, key),
        upload_digest=hashlib.sha256(identity).hexdigest(),
    )
    return dataset_view(catalogue.datasets.add(row, reading.contents, caller))


async def _receive(request: Request, file: IO[bytes], limit: int) -> None:
    waiting = bytearray()
    async for chunk in bounded_chunks(request, limit, "UPLOAD"):
        waiting += chunk
        if len(waiting) > _WRITE_BYTES:
            await run_in_threadpool(file.write, waiting)
            waiting.clear()
    file.write(waiting)
    file.flush()


def _get_ready(filename: str, _catalogue: Catalogue) -> None:
    load_reader(filename)


@router.post("", status_code=201, openapi_extra={"requestBody": {"content": _FILE}})
async def upload_dataset(
    options: Annotated[ReadOptions, Query()],
    request: Request,
    response: Response,
    service: ServiceDependency,
    caller: CallerDependency,
    idempotency_key: Annotated[str | None, Header(max_length=255)] = None,
) -> DatasetView:
    """Read a table, workbook, JSON, `.npy` or `.npz` file. The body is the file itself."""
    if request.headers.get("content-type", "").startswith("multipart/"):
        message = "Send the file itself as the body, as `curl --data-binary @FILE` does: no form."
        raise http_error(422, "content_type", message, "header", "content-type")
    with scratch_file(service.settings) as file:
        steps = [_receive(request, file, service.settings.max_upload_bytes)]
        size = int(request.headers.get("content-length", 0))
        if is_slow(options.filename, size) and size <= service.settings.max_upload_bytes:
            # The process that will read the file starts while the file arrives.
            steps.append(service.prepare_process(partial(_get_ready, options.filename)))
        await asyncio.gather(*steps)
        work = partial(_add, Path(file.name), options, idempotency_key, caller)
        dataset = await service.run_by_size(is_slow(options.filename, file.tell()), work)
    response.headers["Location"] = f"{router.prefix}/{dataset.id}"
    return dataset


@router.get("")
def list_datasets(
    query: Annotated[PageQuery, Query()], service: ServiceDependency, caller: CallerDependency
) -> DatasetPage:
    """List your data sets, newest first. An admin sees everyone's."""
    found = service.catalogue.datasets.page(caller, query.cursor, query.limit + 1)
    rows = found[: query.limit]
    cursor = str(rows[-1].number) if len(found) > len(rows) else None
    return DatasetPage(datasets=[dataset_view(row) for row in rows], next=cursor)


@router.get("/{dataset_id}")
async def get_dataset(dataset: DatasetDependency) -> DatasetView:
    """Get a data set's variables, and the warnings from reading it."""
    return dataset_view(dataset)


def _values_json(dataset_id: str, catalogue: Catalogue) -> bytes:
    variables = catalogue.datasets.read(dataset_id, lambda _name: True).variables
    # One variable at a time, since as a Python list it takes four times the memory.
    cells = {name: orjson.Fragment(orjson.dumps(as_cells(v))) for name, v in variables.items()}
    return orjson.dumps(cells)


@router.get("/{dataset_id}/values", response_model=dict[str, object])
async def get_values(dataset: DatasetDependency, service: ServiceDependency) -> Response:
    """Get `{name: values}`, as read. Missing and infinite cells are null."""
    is_large = dataset.stored_bytes > _LARGE_VALUES_BYTES
    body = await service.run_by_size(is_large, partial(_values_json, dataset.id))
    return Response(body, media_type=JSON)


@router.delete("/{dataset_id}", status_code=204)
def delete_dataset(dataset: DatasetDependency, service: ServiceDependency) -> None:
    """Remove a data set. Each job that used it keeps its own copy."""
    service.catalogue.datasets.delete(dataset.id)
