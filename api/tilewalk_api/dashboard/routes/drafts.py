"""What a new job starts from, and the check of its model as it is typed."""

from contextlib import suppress
from functools import partial
from typing import Any

import orjson
from fastapi import APIRouter, HTTPException, Response
from tilewalk_engine.common.faults import Refusal
from tilewalk_engine.model.data import read_data
from tilewalk_jobs.accounts import Caller, find
from tilewalk_jobs.catalogue import Catalogue
from tilewalk_jobs.datasets.archive import as_cells
from tilewalk_jobs.datasets.joining import prefixed
from tilewalk_jobs.errors import NotFound
from tilewalk_jobs.settings import Settings
from tilewalk_jobs.spec import JobSpec
from tilewalk_jobs.store import JobFolder
from tilewalk_jobs.tables import Dataset

from tilewalk_api.access import CallerDependency, JobDependency
from tilewalk_api.bodies import JSON, exact_json, json_response
from tilewalk_api.dashboard.examples import Example, examples
from tilewalk_api.errors import describe, http_error
from tilewalk_api.posted import PostedDependency
from tilewalk_api.readers import read_file
from tilewalk_api.readers.reading import Reading, ReadOptions
from tilewalk_api.routes.datasets import dataset_view
from tilewalk_api.routes.models import check_model
from tilewalk_api.service import ServiceDependency

router = APIRouter(prefix="/ui")


def _inline(cells: dict[str, Any], variables: dict[str, Any]) -> dict[str, Any]:
    """The data as JSON text, which the page sends back untouched, and as a data set shows it."""
    return {"data": orjson.dumps(exact_json(cells)).decode(), "variables": variables}


@router.get("/examples")
def list_examples() -> dict[str, Any]:
    fields = ("id", "title", "description")
    return {"examples": [{f: getattr(one, f) for f in fields} for one in examples().values()]}


def _example_draft(example: Example, settings: Settings) -> dict[str, Any]:
    with example.data_file.open("rb") as file:
        reading = read_file(file, ReadOptions(filename=example.data_file.name), settings)
    model = example.path.read_text(encoding="utf-8")
    draft = {"name": example.title, "model": model, "sampler": example.sampler}
    cells = {name: as_cells(variable) for name, variable in reading.contents.variables.items()}
    return draft | _inline(cells, reading.described())


@router.get("/examples/{name}")
def get_example(name: str, service: ServiceDependency) -> Response:
    if name not in examples():
        raise http_error(404, "not_found", "There is no such example.", "path", "name")
    return json_response(_example_draft(examples()[name], service.settings))


def _files_still_stored(
    spec: JobSpec, caller: Caller, catalogue: Catalogue
) -> list[dict[str, Any]]:
    files = []
    with catalogue.database.reading() as session:
        for reference in spec.references():
            with suppress(NotFound):
                dataset = dataset_view(find(session, Dataset, reference.id, caller))
                files.append(dataset.model_dump() | {"prefix": reference.prefix})
    return files


def _job_draft(job_id: str, caller: Caller, catalogue: Catalogue) -> bytes:
    """The job as its user posted it. Its own copy of the data stands in for deleted files."""
    spec = JobFolder(catalogue.settings, job_id).read_spec(amendments={})
    files = _files_still_stored(spec, caller, catalogue)
    draft = {
        "name": spec.name or "",
        "group": spec.group or "",
        "sampler": spec.sampler.model_dump(exclude_defaults=True),
        "datasets": files,
    }
    draft |= spec.model_dump(include={"model", "device", "drop_missing", "likelihood"})
    in_files = {prefixed(file["prefix"], name) for file in files for name in file["variables"]}
    data = spec.as_posted_alone()["data"]
    cells = {name: data[name] for name in data if name in spec.data or name not in in_files}
    reading = Reading(ReadOptions(filename=""), catalogue.settings)
    for name, variable in read_data(cells, catalogue.settings).items():
        reading.add(name, variable)
    if cells:
        reading.finish()
    return orjson.dumps(draft | _inline(cells, reading.described()))


@router.get("/jobs/{job_id}/draft")
async def get_job_draft(
    job: JobDependency, service: ServiceDependency, caller: CallerDependency
) -> Response:
    body = await service.run_by_size(job.is_large, partial(_job_draft, job.id, caller))
    return Response(body, media_type=JSON)


@router.post("/check")
async def check_draft(
    posted: PostedDependency, service: ServiceDependency, caller: CallerDependency
) -> dict[str, Any]:
    """As `/v1/models/check`, but half-typed text is no failure, nor logged as one by browsers."""
    try:
        return {"faults": [], "model": await check_model(posted, service, caller)}
    except (Refusal, HTTPException) as error:
        status, faults = describe(error)
        if status != 422:
            raise
        return {"faults": faults, "model": None}
