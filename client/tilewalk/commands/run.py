"""`tilewalk run`: from a model file to its posterior."""

import json
import sys
from pathlib import Path
from typing import Any

import click

from tilewalk import display, files
from tilewalk.commands.sampler_flags import sampler_fields, sampler_flags
from tilewalk.connection import Connection, Json, Refused, ServerError, connect

FAILED, REFUSED, UNCONVERGED = 1, 2, 3
_REFRESH_SECONDS = 0.25  # of the progress bar; the job's end is heard at once

_Input = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.argument("model_path", metavar="MODEL.tw", type=_Input)
@click.option("--data", "data_paths", type=_Input, multiple=True, help="A JSON file of variables.")
@click.option("--drop-missing", is_flag=True, help="Drop rows in which a used column is missing.")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Save the chain as .npz, .csv or .json.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the job and its summary as JSON.")
@click.option("--server", envvar="TILEWALK_SERVER", metavar="URL", help="[default: a private one]")
@click.option("--name", help="The job's name.  [default: the model file's]")
@click.option("--group", help="A label that a batch of jobs shares.")
@click.option("--device", default="auto", show_default=True, help="The kind of device.")
@sampler_flags
def run(
    model_path: Path,
    data_paths: tuple[Path, ...],
    drop_missing: bool,
    out: Path | None,
    as_json: bool,
    server: str | None,
    name: str | None,
    group: str | None,
    device: str,
    **flags: Any,
) -> None:
    """Fit a model, and print its posterior.

    The exit status is 0 on success, 1 on failure, 2 for refused input, and 3 when a job without
    --steps ends unconverged.
    """
    model = ""
    try:
        model = files.read_text(model_path)
        spec = {
            "name": name or click.format_filename(model_path.stem)[:200],
            "group": group,
            "model": model,
            "data": files.read_data(data_paths, model),
            "drop_missing": drop_missing,
            "device": device,
            "sampler": sampler_fields(flags),
        }
        if out:
            files.check_destination(out, [model_path, *data_paths])
        with connect(server) as connection:
            job = _follow(connection, spec)
            try:
                _show(job, connection.summary(job["id"]), as_json)
            finally:  # a closed pipe, as after `| head`, must not cost the chain
                if out and job["progress"]["steps"]:
                    files.write_whole(out, connection.chain(job["id"], files.chain_format(out)))
                    display.say(f"The chain is in {out}.")
    except Refused as refusal:
        if as_json:
            click.echo(json.dumps({"detail": refusal.problems}, indent=2))
        display.show_problems(refusal.problems, model_path, model)
        sys.exit(REFUSED)
    except (ServerError, OSError) as error:
        display.say_error(str(error))
        sys.exit(FAILED)
    if job["status"] != "succeeded":
        sys.exit(FAILED)
    if flags["steps"] is None and not job["converged"]:
        sys.exit(UNCONVERGED)


def _follow(connection: Connection, spec: Json) -> Json:
    """Submit a job, and return it once it has ended. Ctrl-C cancels it and keeps its draws."""
    with display.progress_bar() as show:
        job = connection.submit(spec)
        while job["status"] in ("queued", "running"):
            try:
                show(job)
                job = connection.job(job["id"], _REFRESH_SECONDS)
            except KeyboardInterrupt:
                job = connection.cancel(job["id"])
    return job


def _show(job: Json, summary: Json, as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps({"job": job, "summary": summary}, indent=2))
    else:
        display.show_summary(job, summary)
    for warning in job["warnings"]:
        display.say(warning["message"], "warning", "bold yellow")
    if job["error"]:
        display.say_error(job["error"]["message"])
