"""`tilewalk run`: from a model file to its posterior."""

import json
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from tilewalk import display, files
from tilewalk.commands.common import Input, Outputs, exit_status, reporting
from tilewalk.commands.sampler_flags import sampler_fields, sampler_flags
from tilewalk.connection import ACTIVE, Connection, job_path
from tilewalk.errors import Json, refusal
from tilewalk.progress import REFRESH_SECONDS, progress_bar


@click.command()
@click.argument("model_path", metavar="MODEL.tw", type=Input)
@click.option("--data", "data_paths", type=Input, multiple=True, help="A JSON file of variables.")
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
    with reporting(as_json) as model:
        model.path, model.text = model_path, files.read_text(model_path)
        spec = {
            "name": name or click.format_filename(model_path.stem)[:200],
            "group": group,
            "model": model.text,
            "data": _read_data(data_paths),
            "drop_missing": drop_missing,
            "device": device,
            "sampler": sampler_fields(flags),
        }
        outputs = Outputs(out, None, "png", False)
        outputs.check([model_path, *data_paths])
        with closing(Connection(server, device=device)) as connection:
            job = _follow(connection, spec)
            try:
                summary = connection.json("GET", job_path(job["id"], "summary"))
                display.show_job(job, summary, as_json)
            finally:  # a closed pipe, as after `| head`, must not cost the chain
                if job["progress"]["steps"]:
                    outputs.save(connection, job["id"])
    sys.exit(exit_status(job))


def _read_data(paths: tuple[Path, ...]) -> Json:
    data: Json = {}
    for path in paths:
        try:
            values = dict(json.loads(files.read_text(path)))
        except (ValueError, TypeError):
            raise refusal(f"This version reads data as JSON, which {path} is not.") from None
        if twice := data.keys() & values.keys():
            raise refusal(f"`{min(twice)}` is in both {path} and an earlier file. Rename one.")
        data |= values
    return data


def _follow(connection: Connection, spec: Json) -> Json:
    """Submit a job, and return it once it has ended. Ctrl-C cancels it and keeps its draws."""
    with progress_bar() as bar:
        job: Json = connection.json("POST", "v1/jobs", spec)
        while job["status"] in ACTIVE:
            try:
                bar.show_job(job)
                job = connection.json("GET", job_path(job["id"]), wait=REFRESH_SECONDS)
            except KeyboardInterrupt:
                job = connection.json("POST", job_path(job["id"], "cancel"))
    return job
