"""`tilewalk run --each`: a job for each file, and one table."""

import csv
import io
import json
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from tilewalk import __version__, display, files
from tilewalk.catalogue import widened
from tilewalk.commands.common import FAILED, REFUSED, UNCONVERGED, ModelFile
from tilewalk.commands.data_files import DataFile, uploaded
from tilewalk.commands.journal import Journal, fingerprint
from tilewalk.connection import ACTIVE, Connection, job_path
from tilewalk.digits import MISSING
from tilewalk.errors import AtQuota, Error, Json, Refused, field_of
from tilewalk.progress import Bar, progress_bar
from tilewalk.summary import HEADINGS, cells_of

TABLE_FORMATS = (".csv", ".json")

_IN_FLIGHT = 64  # enough for a lab's workers, and little to leave behind on Ctrl-C
_LOOK_EVERY = 16
_SHOWN_FAILURES = 10
_AGAIN = "Run the same command again to go on."


class Batch:
    """A journal entry has a file's `job` once it is submitted, and its `rows` once it succeeds."""

    def __init__(
        self,
        connection: Connection,
        model: ModelFile,
        spec: Json,
        shared: list[DataFile],
        options: Json,
        restart: bool,
    ) -> None:
        self._connection, self._model, self._spec = connection, model, spec
        self._shared, self._options = shared, options
        sources = [(fingerprint(file.path), file.options, file.prefix) for file in shared]
        server = None if connection.private else connection.url
        self._journal = Journal([__version__, server, spec, sources, options], restart)
        self._rows: dict[Path, list[Json]] = {}
        self._pending: dict[str, tuple[Path, str]] = {}  # by job, with the journal's key
        self._refusals: list[Json] = []  # the first file's, to show under the model's line

    def run(self, paths: list[Path], out: Path | None, as_json: bool, wide: bool) -> int:
        with self._journal as journal:
            stem = files.shown_name(Path((self._model.path or Path()).stem))[:100]
            self._group = self._spec["group"] or f"{stem}-{journal.tag}"
            try:
                with progress_bar() as bar:
                    self._fit_all(paths, bar)
                columns = self._summaries(["-"])["columns"]
            except Refused:
                raise
            except (KeyboardInterrupt, Error) as error:
                raise Error(self._stopped(error, len(paths))) from None
        rows = [dict.fromkeys(columns) | row for path in paths for row in self._rows[path]]
        _write({"columns": columns, "rows": rows}, out, as_json, wide)
        return self._report([self._rows[path][0] for path in paths])

    def _fit_all(self, paths: list[Path], bar: Bar) -> None:
        def show() -> None:
            bar.show(
                "fitting",
                len(self._rows) / len(paths),
                f"{len(self._rows):,} of {len(paths):,} files",
            )

        new = [item for path in paths if (item := self._resume(path))]
        if earlier := len(self._pending) + sum("job" in rows[0] for rows in self._rows.values()):
            display.say(f"{earlier:,} files are from an earlier run. --restart fits them again.")
        with uploaded(self._connection, self._shared) as (shared, _):
            for path, key in new:
                # A private server's jobs are lost on Ctrl-C, so record them soon after they end.
                if self._pending and not len(self._pending) % _LOOK_EVERY:
                    self._collect(wait=False)
                while len(self._pending) >= _IN_FLIGHT:
                    self._collect()
                    show()
                self._submit(path, key, shared)
                show()
        while self._pending:
            self._collect()
            show()

    def _resume(self, path: Path) -> tuple[Path, str] | None:
        """Return the file with its key, if it still needs a job."""
        try:
            key = fingerprint(path)
        except OSError as error:
            self._refuse(path, f"{path}: {error.strerror}.")
            return None
        entry = self._journal.entries.get(key, {})
        if "rows" in entry:
            self._rows[path] = entry["rows"]
            return None
        if "job" in entry:
            rows = self._summaries([entry["job"]])["rows"]
            if rows and rows[0]["status"] in (*ACTIVE, "succeeded"):
                self._pending[entry["job"]] = path, key
                return None
        return path, key

    def _submit(self, path: Path, key: str, shared: list[Json]) -> None:
        spec = self._spec | {"name": _name(path), "group": self._group}
        while True:
            try:
                with uploaded(self._connection, [DataFile(path, self._options)]) as (own, warnings):
                    job = self._connection.json(
                        "POST", "v1/jobs", spec | {"datasets": shared + own}
                    )
                    codes = [warning["code"] for warning in warnings]
                    self._journal.record(key, {"job": job["id"], "warnings": codes})
                    self._pending[job["id"]] = path, key
                    return
            except AtQuota as error:
                display.say(f"Waiting. {error}")
            except Refused as refused:
                if any(map(_is_every_files, refused.problems)):
                    raise
                self._refusals = self._refusals or refused.problems
                self._refuse(path, display.describe(refused.problems[0], self._model.path))
                return

    def _refuse(self, path: Path, message: str) -> None:
        self._rows[path] = [{"name": _name(path), "status": "refused", "error": message}]

    def _summaries(self, job_ids: list[str]) -> Json:
        table: Json = self._connection.json("GET", "v1/summaries", group=self._group, job=job_ids)
        return table

    def _collect(self, wait: bool = True) -> None:
        """Wait a little for the jobs in flight, and record those that have ended."""
        job_ids = list(self._pending)[:_IN_FLIGHT]
        found = defaultdict(list)
        for row in self._summaries(job_ids)["rows"]:
            found[row["job"]].append(row)
        active = [job for job in job_ids if found[job] and found[job][0]["status"] in ACTIVE]
        for job_id in job_ids:
            if job_id not in active:
                self._finish(*self._pending.pop(job_id), found[job_id])
        if wait and len(active) > 0.75 * len(job_ids):
            self._connection.json("GET", job_path(active[len(active) // 4]), wait=1)

    def _finish(self, path: Path, key: str, rows: list[Json]) -> None:
        if not rows:
            self._rows[path] = [
                {"name": _name(path), "status": "failed", "error": "It was deleted."}
            ]
            return
        codes = self._journal.entries[key]["warnings"]
        for row in rows:
            row["warnings"] = " ".join([*codes, *(row["warnings"] or "").split()]) or None
        self._rows[path] = rows
        if rows[0]["status"] == "succeeded":
            self._journal.record(key, {"rows": rows})
        if self._connection.private:  # nobody can fetch its chain, which would only fill the disk
            self._connection.json("DELETE", job_path(rows[0]["job"]))

    def _stopped(self, cause: BaseException, total: int) -> str:
        done = f"{len(self._rows):,} of {total:,} files are done"
        if self._pending and not self._connection.private:
            done += (
                f", and {len(self._pending)} jobs of the group {self._group} go on on the server"
            )
        return f"{str(cause) or 'Stopped.'} {done}. {_AGAIN}"

    def _report(self, firsts: list[Json]) -> int:
        failures = [row for row in firsts if row["status"] != "succeeded"]
        if any("ctx" in problem for problem in self._refusals):
            display.show_problems(self._refusals, self._model.path, self._model.text)
        for row in failures[:_SHOWN_FAILURES]:
            cause = (row["error"] or row["status"]).removeprefix(f"{row['name']}: ")
            display.say_error(f"{row['name']}: {cause}")
        if not any("ctx" in problem for problem in self._refusals):
            display.say_flags(self._refusals)
        verdicts = Counter(display.verdict(row) for row in firsts)
        if len(failures) > _SHOWN_FAILURES:
            more = len(failures) - _SHOWN_FAILURES
            display.say(f"--out and --json give the causes of the other {more:,} too.")
        counts = ", ".join(f"{count:,} {verdict}" for verdict, count in verdicts.most_common())
        place = "" if self._connection.private else f" The jobs are in the group {self._group}."
        display.say(f"{len(firsts):,} files: {counts}.{place}")
        warned = Counter(code for row in firsts for code in (row.get("warnings") or "").split())
        for code, count in warned.items():
            display.say_warning(
                f"{count:,} files have the warning `{code}`. Run one alone to read it."
            )
        if failures:
            return REFUSED if all(row["status"] == "refused" for row in failures) else FAILED
        is_open_ended = "steps" not in self._spec["sampler"]
        return UNCONVERGED if is_open_ended and verdicts["not converged"] else 0


def _name(path: Path) -> str:
    return files.shown_name(path)[-200:]


def _is_every_files(problem: Json) -> bool:
    """A fault that no file's data could have caused, or could mend."""
    depends_on_data = field_of(problem) in (None, "init", "init_scale", "init_walkers", "walkers")
    return problem["type"] == "syntax" or not (depends_on_data or problem["type"] == "limit")


def _write(table: Json, out: Path | None, as_json: bool, wide: bool) -> None:
    saved = widened(table) if wide else table
    if out:
        with files.writing_whole(out) as file:
            text = _as_csv(saved) if out.suffix.lower() == ".csv" else json.dumps(saved, indent=1)
            file.write(text.encode(errors="replace"))
        display.say(f"The table is in {out}.")
    if as_json:
        display.show_json(saved)
    elif not out:
        rows = [[row["name"], display.verdict(row), *_cells(row)] for row in table["rows"]]
        display.show_table(["file", "verdict", *HEADINGS], rows, left=3)


def _cells(row: Json) -> list[str]:
    return cells_of(row["parameter"], row) if row["parameter"] else [MISSING] * len(HEADINGS)


def _as_csv(table: Json) -> str:
    """As `/v1/summaries` writes it, but with the files that were refused, and so have no job."""

    def inert(cell: Any) -> Any:
        is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{cell}" if is_formula else cell

    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(table["columns"])
    writer.writerows([inert(row[column]) for column in table["columns"]] for row in table["rows"])
    return text.getvalue()
