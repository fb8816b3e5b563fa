"""What `tilewalk run` shows. Users' text is never read as markup or as terminal codes."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from tilewalk.connection import Json
from tilewalk.digits import MISSING, rounded

_ROUNDED_COLUMNS = {"mean": "mean", "sd": "sd", "q05": "5%", "q50": "50%", "q95": "95%"}
_EXCERPT_CHARACTERS = 70  # on each side of a fault
_UNWRAPPED = 10_000


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in text)


def say(message: str, label: str = "", style: str = "") -> None:
    """Write a line to standard error, which keeps standard output for the result."""
    line = Text.assemble((f"{label}: " if label else "", style), _printable(message))
    Console(stderr=True).print(line, soft_wrap=True)


def say_error(message: str) -> None:
    say(message, "error", "bold red")


def show_problems(problems: list[Json], path: Path, model: str) -> None:
    for problem in problems:
        if place := problem.get("ctx"):
            line, column = place["line"], place["column"]
            say_error(f"{path}:{line}:{column}: {problem['msg']}")
            _show_excerpt(model, line, column)
            continue
        match problem["loc"]:
            case ["body", "sampler", field, *_]:
                say_error(f"--{field.replace('_', '-')}: {problem['msg']}")
            case ["body", ("name" | "group" | "device") as field]:
                say_error(f"--{field}: {problem['msg']}")
            case _:
                say_error(problem["msg"])


def _show_excerpt(model: str, line: int, column: int) -> None:
    text = _printable("".join(re.split(r"\r\n?|\n", model)[line - 1 : line]))
    start = max(0, column - 1 - _EXCERPT_CHARACTERS)
    say(f"{line:5} | {text[start : column + _EXCERPT_CHARACTERS]}")
    say(f"{'':5} | {' ' * cell_len(text[start : column - 1])}^")


@contextmanager
def progress_bar() -> Iterator[Callable[[Json], None]]:
    """Yield a function that shows a job's progress. Only a terminal gets the bar."""
    console = Console(stderr=True)
    with Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        TimeElapsedColumn(),
        TextColumn("{task.fields[detail]}", markup=False),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task("starting", total=None, detail="")

        def show(job: Json) -> None:
            progress = job["progress"]
            detail = f"{progress['steps']:,} steps" if progress["steps"] else ""
            if progress["eta_seconds"]:
                detail += f", about {progress['eta_seconds']:,.0f} s left"
            bar.update(task, description=_printable(progress["phase"]), detail=detail)
            if progress["fraction"]:
                bar.update(task, total=1, completed=progress["fraction"])

        yield show


def show_summary(job: Json, summary: Json) -> None:
    # A narrow terminal may wrap a row, but must not cut digits from it.
    console = Console(width=_UNWRAPPED, markup=False, highlight=False, emoji=False)
    if summary["parameters"]:
        console.print(_table(summary["parameters"]))
        console.print()
    if evidence := summary["log_evidence"]:
        value, error = rounded([evidence["value"], evidence["error"]], evidence["error"])
        console.print(f"Log evidence: {value} +/- {error}")
    sampler, seconds = job["sampler"], job["timings"]["total"]
    verdict = "Converged" if job["converged"] else "Not converged"
    if job["status"] != "succeeded":
        verdict = job["status"].capitalize()
    console.print(
        Text(verdict, "bold green" if job["converged"] else "bold yellow"),
        f"after {job['progress']['steps']:,} steps of {sampler['ensembles']} x "
        f"{sampler['walkers']} walkers, in {seconds:.2f} s. Seed {sampler['seed']}.",
    )


def _table(parameters: Json) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("name")
    for heading in (*_ROUNDED_COLUMNS.values(), "ess", "rhat"):
        table.add_column(heading, justify="right")
    for name, row in parameters.items():
        table.add_row(
            Text(_printable(f"{name} ({row['label']})" if row.get("label") else name)),
            *rounded([row[column] for column in _ROUNDED_COLUMNS], row["sd"]),
            MISSING if row["ess"] is None else f"{row['ess']:.0f}",
            MISSING if row["rhat"] is None else f"{row['rhat']:.3f}",
        )
    return table
