"""One table for a group of jobs, streamed a few jobs at a time."""

import csv
import io
from collections.abc import Iterator
from itertools import chain, islice
from typing import Annotated, Any, Literal

import orjson
from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import select
from tilewalk_jobs.accounts import Caller
from tilewalk_jobs.catalogue import Catalogue
from tilewalk_jobs.spec import Label
from tilewalk_jobs.tables import Job

from tilewalk_api.access import CallerDependency
from tilewalk_api.bodies import JSON
from tilewalk_api.service import ServiceDependency

_STATISTICS = ("mean", "sd", "mcse", "q05", "q16", "q50", "q84", "q95", "ess", "rhat", "tau")
_COLUMNS = (
    *("job", "name", "status", "converged", "parameter", "label", *_STATISTICS),
    *("best", "log_evidence", "log_evidence_error", "warnings", "error"),
)
_PAGE_JOBS, _PAGE_ROWS = 50, 2000

Row = dict[str, Any]

router = APIRouter(tags=["results"])


class SummariesQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    group: Label
    format: Literal["json", "csv"] = "json"
    job: list[Label] = Field([], max_length=200, description="Only these jobs of the group.")


def _rows_of(job: Job, summary: dict[str, Any]) -> Iterator[Row]:
    """A job with no draws has one row, so that no job is missing from the table."""
    evidence = summary.get("log_evidence") or {}
    shared = dict.fromkeys(_COLUMNS) | {
        "job": job.id,
        "name": job.name,
        "status": job.status,
        "converged": job.converged,
        "log_evidence": evidence.get("value"),
        "log_evidence_error": evidence.get("error"),
        "warnings": " ".join(dict.fromkeys(warning["code"] for warning in job.warnings)) or None,
        "error": job.error and job.error["message"],
    }
    if not summary["parameters"]:
        yield shared
    for name, found in summary["parameters"].items():
        yield {**shared, **found, "parameter": name, "best": summary["best"].get(name)}


def _pages(catalogue: Catalogue, caller: Caller, asked: SummariesQuery) -> Iterator[list[Row]]:
    query = select(Job).where(Job.group == asked.group, caller.visible(Job))
    query = query.where(Job.id.in_(asked.job)) if asked.job else query
    query = query.order_by(Job.number).limit(_PAGE_JOBS)
    after = -1
    while True:
        with catalogue.database.reading() as session:
            jobs = list(session.scalars(query.where(Job.number > after)))
        for job in jobs:
            rows = _rows_of(job, orjson.loads(catalogue.summary_json(job.id)))
            while page := list(islice(rows, _PAGE_ROWS)):
                yield page
        if len(jobs) < _PAGE_JOBS:
            return
        after = jobs[-1].number


def _as_json(pages: Iterator[list[Row]]) -> Iterator[bytes]:
    yield b'{"columns":%b,"rows":[' % orjson.dumps(_COLUMNS)
    for index, rows in enumerate(pages):
        yield b"," * bool(index) + orjson.dumps(rows)[1:-1]
    yield b"]}"


def _as_csv(pages: Iterator[list[Row]]) -> Iterator[bytes]:
    for rows in chain([[dict(zip(_COLUMNS, _COLUMNS, strict=True))]], pages):
        text = io.StringIO()
        # All text is quoted, so that a spreadsheet that splits at semicolons finds no new cell.
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        writer.writerows(map(_inert, row.values()) for row in rows)
        yield text.getvalue().encode()


def _inert(cell: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets the apostrophe that marks text."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


@router.get("/v1/summaries", responses={200: {"content": {JSON: {}, "text/csv": {}}}})
def get_summaries(
    query: Annotated[SummariesQuery, Query()], service: ServiceDependency, caller: CallerDependency
) -> StreamingResponse:
    """Get a row for each job and parameter of a group, oldest job first, failed ones too."""
    pages = _pages(service.catalogue, caller, query)
    if query.format == "json":
        return StreamingResponse(_as_json(pages), media_type=JSON)
    headers = {"Content-Disposition": 'attachment; filename="summaries.csv"'}
    return StreamingResponse(_as_csv(pages), media_type="text/csv", headers=headers)
