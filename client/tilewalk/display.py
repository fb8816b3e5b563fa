"""What the commands show. Users' text is never read as markup or as terminal codes."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.text import Text

from tilewalk.connection import ACTIVE
from tilewalk.errors import Json, excerpt, field_of, place_in_model, printable
from tilewalk.summary import Summary, aligned

_FLAGS = {
    "columns": "--columns",
    "skip_rows": "--skip-rows",
    "name": "--array",
    "decimal": "--decimal",
    "sheet": "--sheet",
    "prefix": "--data FILE:prefix=NAME",
    "drop_missing": "--drop-missing",
}


def say(message: str, label: str = "", style: str = "") -> None:
    """Write a line to standard error, which keeps standard output for the result."""
    line = Text.assemble((f"{label}: " if label else "", style), printable(message))
    Console(stderr=True).print(line, soft_wrap=True)


def say_error(message: str) -> None:
    say(message, "error", "bold red")


def say_warning(message: str) -> None:
    say(message, "warning", "bold yellow")


def show_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))


def show_table(headings: Sequence[str], rows: Iterable[Sequence[str]], left: int = 100) -> None:
    """Columns after the first `left` are set right."""
    click.echo(aligned([headings, *rows], left))


def describe(problem: Json, model_path: Path | None) -> str:
    if place := place_in_model(problem):
        return f"{model_path}:{place[0]}:{place[1]}: {problem['msg']}"
    field = field_of(problem)
    return f"--{field.replace('_', '-')}: {problem['msg']}" if field else str(problem["msg"])


def say_flags(problems: list[Json]) -> None:
    """The server's messages name the options as its routes do."""
    text = " ".join(problem["msg"] for problem in problems)
    if flags := [
        f"`{option}` is {flag}" for option, flag in _FLAGS.items() if f"`{option}`" in text
    ]:
        say(f"On the command line, {', '.join(flags)}.")


def show_problems(problems: list[Json], model_path: Path | None, model: str) -> None:
    for problem in problems:
        say_error(describe(problem, model_path))
        if place := place_in_model(problem):
            for line in excerpt(model, *place):
                say(line)
    say_flags(problems)


def verdict(job: Json) -> str:
    if job["status"] != "succeeded":
        return str(job["status"])
    return "converged" if job["converged"] else "not converged"


def show_job(job: Json, summary: Json, as_json: bool) -> None:
    if as_json:
        show_json({"job": job, "summary": summary})
    else:
        if summary["parameters"]:
            click.echo(Summary(summary).text("--json gives them all.") + "\n")
        sampler, seconds = job["sampler"], job["timings"]["total"]
        colour = "green" if job["converged"] else "yellow"
        click.echo(
            f"{click.style(verdict(job).capitalize(), colour, bold=True)} "
            f"{'at' if job['status'] in ACTIVE else 'after'} {job['progress']['steps']:,} steps "
            f"of {sampler['ensembles']} x {sampler['walkers']} walkers, in {seconds:.2f} s. "
            f"Seed {sampler['seed']}."
        )
        if gradients := job["stats"].get("gradients"):
            click.echo(f"Gradients: {gradients:,}. Divergences: {job['stats']['divergences']:,}.")
    for warning in job["warnings"]:
        say_warning(warning["message"])
    if job["error"]:
        say_error(job["error"]["message"])
