"""`tilewalk run`: from a model file to its posterior."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from tilewalk import display, files
from tilewalk.commands.batch import TABLE_FORMATS, Batch
from tilewalk.commands.common import FAILED, Input, ModelFile, exit_status, json_option, reporting
from tilewalk.commands.data_files import (
    DataFile,
    data_files,
    reading_flags,
    reading_options,
    uploaded,
)
from tilewalk.commands.likelihood import Evaluation, evaluation_flags
from tilewalk.commands.outputs import Outputs, output_flags
from tilewalk.commands.sampler_flags import sampler_fields, sampler_flags
from tilewalk.connection import ACTIVE, Connection, job_path
from tilewalk.errors import Error, Json, Refused, refusal
from tilewalk.models import read_model
from tilewalk.progress import REFRESH_SECONDS, progress_bar


@click.command()
@click.argument("model_path", metavar="MODEL", type=Input)
@click.argument("each_paths", metavar="[--each FILE...]", nargs=-1, type=click.Path(path_type=Path))
@click.option(
    "--data",
    metavar="FILE",
    multiple=True,
    help="A table, .xlsx, .json, .npy or .npz. Options of its own follow as in cov.txt:array=C.",
)
@reading_flags
@click.option("--drop-missing", is_flag=True, help="Drop rows in which a used column is missing.")
@click.option("--each", is_flag=True, help="Fit each FILE alone, and make one table for --out.")
@click.option("--wide", is_flag=True, help="With --each, give each file one row in --out.")
@click.option("--restart", is_flag=True, help="With --each, fit again what an earlier run did.")
@click.option("--likelihood", metavar="FILE.py:NAME", help="A log likelihood to compute here.")
@evaluation_flags
@output_flags
@json_option
@click.option("--server", envvar="TILEWALK_SERVER", metavar="URL", help="[default: a private one]")
@click.option("--name", help="The job's name.  [default: the model file's]")
@click.option("--group", help="A label that a batch of jobs shares.")
@click.option("--device", default="auto", show_default=True, help="The kind of device.")
@sampler_flags
def run(
    model_path: Path,
    each_paths: tuple[Path, ...],
    data: tuple[str, ...],
    each: bool,
    restart: bool,
    wide: bool,
    as_json: bool,
    server: str | None,
    **flags: Any,
) -> None:
    """Fit a .tw model or a .stan program, and print its posterior.

    The exit status is 0 on success, 1 on failure, 2 for refused input, and 3 when a job without
    --steps ends unconverged.
    """
    outputs, options = Outputs.taken_from(flags), reading_options(flags)
    with reporting(as_json) as model:
        own = read_model(model_path)
        model.path, model.text = model_path, own["model"]
        spec = {field: flags.pop(field) for field in ("name", "group", "device", "drop_missing")}
        if evaluation := Evaluation.taken_from(flags):
            if each:
                raise refusal("--each takes no --likelihood, which would not know the file.")
            spec["likelihood"] = "outside"
        spec |= own | {"sampler": sampler_fields(flags)}
        if each != bool(each_paths) or ((restart or wide) and not each):
            raise refusal("Write --data FILE for one job, or --each FILE... for a job of each.")
        given = data_files(data, {} if each else options)
        inputs = [model_path, *each_paths, *(file.path for file in given)]
        if each:
            _check_batch(outputs, spec, inputs)
        else:
            outputs.check(inputs)
        with closing(Connection(server, device=spec["device"])) as connection:
            if each:
                batch = Batch(connection, model, spec, given, options, restart)
                status = batch.run(list(dict.fromkeys(each_paths)), outputs.out, as_json, wide)
            else:
                status = _run_one(connection, model, spec, given, outputs, as_json, evaluation)
    sys.exit(status)


def _check_batch(outputs: Outputs, spec: Json, inputs: list[Path]) -> None:
    if outputs.plots or outputs.groups or spec["name"]:
        raise refusal("--each makes one table, and takes no --plots, --log-likelihood or --name.")
    if outputs.out:
        files.check_destination(outputs.out, TABLE_FORMATS, inputs)


def _run_one(
    connection: Connection,
    model: ModelFile,
    spec: Json,
    given: list[DataFile],
    outputs: Outputs,
    as_json: bool,
    evaluation: Evaluation | None,
) -> int:
    name = spec["name"] or files.shown_name(Path((model.path or Path()).stem))[:200]
    job: Json = {}
    try:
        with uploaded(connection, given) as (datasets, _):
            job = connection.json("POST", "v1/jobs", spec | {"name": name, "datasets": datasets})
    except KeyboardInterrupt:
        if not job:
            made = (
                ""
                if connection.private
                else " If it had the job already, `tilewalk jobs` lists it."
            )
            display.say(f"Stopped before the server had answered.{made}")
            return FAILED
        job = _cancel(connection, job)
    return see_through(connection, job, outputs, as_json, evaluation)


def see_through(
    connection: Connection,
    job: Json,
    outputs: Outputs,
    as_json: bool,
    evaluation: Evaluation | None = None,
) -> int:
    """Wait for the job, show and save what it found, and return the exit status."""
    job = _follow(connection, job, evaluation)
    try:
        display.show_job(job, connection.json("GET", job_path(job["id"], "summary")), as_json)
    finally:  # a closed pipe, as after `| head`, must not cost the chain
        if job["progress"]["steps"] >= (job["sampler"]["thin"] or 1):
            outputs.save(connection, job["id"])
        elif outputs.out or outputs.plots:
            display.say("The job has no draws, so no file is written.")
    if not connection.private and not as_json:
        click.echo(f"It is job {job['id']} on the server.")
    if connection.private and any("`tilewalk extend" in w["message"] for w in job["warnings"]):
        display.say(
            "This job goes with its private server. To have one that can be extended, start "
            "`tilewalk serve` and run it with --server."
        )
    return exit_status(job)


def _follow(connection: Connection, job: Json, evaluation: Evaluation | None) -> Json:
    """Return the job once it has ended. Ctrl-C cancels it and keeps its draws."""
    is_cancelled = False
    try:
        try:
            if evaluation:
                evaluation.run(connection, job["id"])
        except KeyboardInterrupt:
            is_cancelled, job = True, _cancel(connection, job)
        with progress_bar() as bar:
            while job["status"] in ACTIVE:
                try:
                    bar.show_job(job)
                    job = connection.json("GET", job_path(job["id"]), wait=REFRESH_SECONDS)
                except KeyboardInterrupt:
                    if is_cancelled:
                        raise
                    is_cancelled, job = True, _cancel(connection, job)
    except Refused:
        raise
    except (KeyboardInterrupt, Error) as error:
        fate = (
            "The job and its draws are gone with the private server."
            if connection.private
            else f"Job {job['id']} is still on the server: see `tilewalk show {job['id']}`."
        )
        raise Error(f"{str(error).rstrip('.') or 'Stopped waiting'}. {fate}") from None
    return job


def _cancel(connection: Connection, job: Json) -> Json:
    display.say(f"Cancelling job {job['id']}. Its draws so far are kept.")
    cancelled: Json = connection.json("POST", job_path(job["id"], "cancel"))
    return cancelled
