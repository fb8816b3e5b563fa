"""`tilewalk jobs`, `show`, `cancel` and `download`: for the jobs on a server."""

from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

import click

from tilewalk import display
from tilewalk.commands.common import connected, json_option, server_option
from tilewalk.commands.outputs import Outputs, output_flags
from tilewalk.connection import ACTIVE, job_path
from tilewalk.digits import MISSING
from tilewalk.errors import Json, refusal
from tilewalk.progress import REFRESH_SECONDS, progress_bar

_STATUSES = (*ACTIVE, "succeeded", "failed", "cancelled")
_PAGE_JOBS = 1000


@click.command()
@click.option("--status", type=click.Choice(_STATUSES))
@click.option("--group")
@click.option("--owner", help="For admins, who see everyone's jobs.")
@click.option("--limit", type=click.IntRange(1), default=30, show_default=True)
@json_option
@server_option
def jobs(limit: int, as_json: bool, server: str, **filters: str | None) -> None:
    """List jobs, newest first."""
    with connected(server, as_json) as connection:
        found = list(
            islice(connection.jobs(limit=min(limit + 1, _PAGE_JOBS), **filters), limit + 1)
        )
        if as_json:
            display.show_json({"jobs": found[:limit]})
        else:
            headings = ["id", "name", "group", "status", "created", "steps", "seconds"]
            display.show_table(headings, map(_cells, found[:limit]), left=5)
        if len(found) > limit:
            display.say("There are more. Raise --limit to see them.")


def _cells(job: Json) -> list[str]:
    return [
        job["id"],
        (job["name"] or MISSING)[-40:],
        (job["group"] or MISSING)[:30],
        display.verdict(job),
        datetime.fromisoformat(job["created_at"]).astimezone().strftime("%Y-%m-%d %H:%M"),
        f"{job['progress']['steps']:,}",
        f"{job['timings']['total']:.1f}",
    ]


@click.command()
@click.argument("job_id", metavar="JOB")
@click.option(
    "--wait", is_flag=True, help="Wait for the job's end first. Ctrl-C leaves it running."
)
@json_option
@server_option
def show(job_id: str, wait: bool, as_json: bool, server: str) -> None:
    """Print a job's summary and warnings, from its draws so far."""
    with connected(server, as_json) as connection:
        job = connection.json("GET", job_path(job_id))
        try:
            with progress_bar(wait) as bar:
                while wait and job["status"] in ACTIVE:
                    bar.show_job(job)
                    job = connection.json("GET", job_path(job_id), wait=REFRESH_SECONDS)
        except KeyboardInterrupt:
            display.say(f"Job {job_id} goes on. `tilewalk cancel {job_id}` stops it.")
        display.show_job(job, connection.json("GET", job_path(job_id, "summary")), as_json)


@click.command()
@click.argument("job_ids", metavar="[JOB]...", nargs=-1)
@click.option("--group", help="Cancel every job of this group that has not ended.")
@json_option
@server_option
def cancel(job_ids: tuple[str, ...], group: str | None, as_json: bool, server: str) -> None:
    """Stop jobs, and keep their draws so far."""
    with connected(server, as_json) as connection:
        if not job_ids and group is None:
            raise refusal("Name a job, or a --group.")
        grouped = [] if group is None else list(connection.jobs(group=group, limit=_PAGE_JOBS))
        wanted = [*job_ids, *(job["id"] for job in grouped if job["status"] in ACTIVE)]
        ended = [connection.json("POST", job_path(job_id, "cancel")) for job_id in wanted]
        if as_json:
            display.show_json({"jobs": ended})
            return
        fates = dict.fromkeys(ACTIVE, "is stopping") | {"cancelled": "is cancelled"}
        for job in ended:
            fate = fates.get(job["status"], f"had already {job['status']}")
            click.echo(f"Job {job['id']} {fate}, with {job['progress']['steps']:,} steps.")
        if not ended:
            click.echo("No job of that group is queued or running.")


@click.command()
@click.argument("job_id", metavar="JOB")
@output_flags
@click.option("--names", metavar="A,B", help="The values to save in the chain.")
@click.option("--discard", type=int, metavar="N", help="Stored draws to leave out first.")
@click.option("--thin", type=int, metavar="N", help="Keep every n-th stored draw.")
@json_option
@server_option
def download(job_id: str, as_json: bool, server: str, **flags: Any) -> None:
    """Save a job's chain, by default as JOB.npz, or its plots."""
    with connected(server, as_json) as connection:
        job = connection.json("GET", job_path(job_id))
        if not flags["out"] and not flags["plots"]:
            flags["out"] = Path(Path(f"{job_id}.npz").name)
        outputs = Outputs.taken_from(flags)
        outputs.check([])
        written = outputs.save(connection, job_id, **flags)
        if not job["converged"]:
            display.say_warning(
                f"Its status is: {display.verdict(job)}. See `tilewalk show {job_id}`."
            )
        if as_json:
            display.show_json({"job": job, "files": list(map(str, written))})
