"""`tilewalk.Client`: the way in to a server."""

import os
import re
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, Self

from tilewalk.catalogue import widened
from tilewalk.connection import Connection, job_path
from tilewalk.data import Datasets, sent, upload_any
from tilewalk.errors import Json, Refused, refusal
from tilewalk.evaluation.function import Likelihood
from tilewalk.installed import optional
from tilewalk.job import Job
from tilewalk.models import read_model
from tilewalk.result import Result
from tilewalk.tracing.traced import Traced


class Client:
    """A connection to a Tilewalk server.

    With no `url` it uses TILEWALK_SERVER, or else starts a private server, whose jobs last as long
    as the client, its jobs or its results do. The `token` defaults to TILEWALK_TOKEN.
    """

    def __init__(self, url: str | None = None, *, token: str | None = None) -> None:
        self._connection = Connection(url or os.environ.get("TILEWALK_SERVER"), token)
        self._results: weakref.WeakSet[Result] = weakref.WeakSet()

    @property
    def url(self) -> str:
        """The server's address, where its dashboard is too."""
        return self._connection.url

    def submit(
        self,
        model: str | os.PathLike[str] | Traced,
        data: Any = None,
        *,
        likelihood: Likelihood | Literal["outside"] | None = None,
        datasets: Datasets = (),
        language: str | None = None,
        drop_missing: bool = False,
        name: str | None = None,
        group: str | None = None,
        device: str = "auto",
        **sampler: Any,
    ) -> Job:
        """Check and queue a job, or raise `Refused`.

        `model` is its text, the path of a `.tw` or `.stan` file, or what `tilewalk.trace` gave.
        Stan's text needs `language="stan"`. `data` is a dict of arrays, a data frame, a file's
        path, or a list of those. Other keywords are the spec's
        `sampler` fields, such as `seed`, `target_ess` and `keep`.

        A `likelihood` is a function of the model's parameters, by name, whose value adds to the log
        likelihood. It runs here, in `Job.wait`. With "outside", it is left to other evaluators.
        """
        if not (likelihood is None or callable(likelihood) or likelihood == "outside"):
            raise refusal('`likelihood` must be a function of the parameters, or "outside".')
        traced = None
        if isinstance(model, Traced):
            sampler = model._sampler(sampler)
            self.check(model, data, datasets=datasets, drop_missing=drop_missing)
            traced, data, model = model, model.data, model.model
        spec = {
            "name": name,
            "group": group,
            "device": device,
            "drop_missing": drop_missing,
            "sampler": {field: value for field, value in sampler.items() if value is not None},
        }
        spec |= {} if likelihood is None else {"likelihood": "outside"}
        info = self._post("v1/jobs", model, data, datasets, spec, language)
        return Job(
            self._connection,
            info,
            self._results,
            traced if likelihood is None else None,  # or its draws would differ from the function
            likelihood if callable(likelihood) else None,
        )

    def check(
        self,
        model: str | os.PathLike[str] | Traced,
        data: Any = None,
        *,
        datasets: Datasets = (),
        language: str | None = None,
        drop_missing: bool = False,
    ) -> dict[str, Any]:
        """Return a model's parameters and their shapes, or raise `Refused`. No job is made."""
        if isinstance(model, Traced):
            if data is not None or datasets or drop_missing:
                raise refusal("A traced model brings its own data. For other data, trace it again.")
            points = {"points": model._points()}
            reply = self._post("v1/models/check", model.model, model.data, (), points)
            model._check_server(reply.pop("log_prob"))
            return reply
        fields = {"drop_missing": drop_missing}
        return self._post("v1/models/check", model, data, datasets, fields, language)

    def upload(
        self,
        data: Any,
        *,
        columns: Sequence[str] | None = None,
        name: str | None = None,
        skip_rows: int | None = None,
        decimal: str | None = None,
        sheet: str | None = None,
    ) -> dict[str, Any]:
        """Keep a file or a table on the server. Its `id` serves in the `datasets` of many jobs."""
        joined = columns if columns is None or isinstance(columns, str) else ",".join(columns)
        options = {"name": name, "skip_rows": skip_rows, "decimal": decimal, "sheet": sheet}
        return upload_any(self._connection, data, columns=joined, **options)

    def delete_dataset(self, dataset_id: str) -> None:
        """Remove a data set. The jobs that used it keep their own copies."""
        self._connection.json("DELETE", f"v1/datasets/{dataset_id}")

    def job(self, job_id: str) -> Job:
        """Find a job again, as from another session."""
        return self._job(self._connection.json("GET", job_path(job_id)))

    def jobs(self, *, status: str | None = None, group: str | None = None) -> Iterator[Job]:
        """Yield the jobs, newest first."""
        return map(self._job, self._connection.jobs(status=status, group=group))

    def catalogue(self, group: str) -> Any:
        """Return a pandas data frame with a row for each job of a group, and columns as `m_q50`."""
        pandas = optional("pandas", "`catalogue`")
        table = widened(self._connection.json("GET", "v1/summaries", group=group))
        return pandas.DataFrame(table["rows"], columns=table["columns"])

    def close(self) -> None:
        """Disconnect, and stop a private server, whose living results first fetch their draws."""
        try:
            for result in list(self._results) if self._connection.private else ():
                result._fetch_chain()
        finally:
            self._results.clear()
            self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind:
            self._results.clear()
        self.close()

    def __repr__(self) -> str:
        return f"<tilewalk.Client of {self.url}>"

    def _job(self, info: Json) -> Job:
        return Job(self._connection, info, self._results)

    def _post(
        self,
        path: str,
        model: str | os.PathLike[str],
        data: Any,
        datasets: Datasets,
        rest: Json,
        language: str | None = None,
    ) -> Json:
        is_path = isinstance(model, os.PathLike) or re.fullmatch(r"[^\n#=]*\.(tw|stan)", model)
        if is_path:
            own = read_model(Path(model).expanduser(), language)
        else:
            own = {"model": str(model)} | ({"language": language} if language else {})
        with sent(self._connection, data, datasets) as fields:
            try:
                reply: Json = self._connection.json("POST", path, own | fields | rest)
            except Refused as refused:
                raise Refused(refused.problems, own["model"]) from None
        return reply
