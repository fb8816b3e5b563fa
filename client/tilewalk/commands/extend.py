"""`tilewalk extend`: goes on with a job from where it ended."""

import sys
from typing import Any

import click

from tilewalk import display
from tilewalk.commands.common import connected, json_option, server_option
from tilewalk.commands.outputs import Outputs, output_flags
from tilewalk.commands.run import see_through
from tilewalk.connection import ACTIVE, job_path
from tilewalk.errors import Json, refusal


@click.command()
@click.argument("job_id", metavar="JOB")
@click.option("--steps", type=int, metavar="N", help="The new total, for each walker.")
@click.option("--target-ess", type=float, metavar="N", help="Go on until it converges at this.")
@click.option("--no-wait", is_flag=True, help="Return once the job is queued.")
@output_flags
@json_option
@server_option
def extend(
    job_id: str,
    steps: int | None,
    target_ess: float | None,
    no_wait: bool,
    as_json: bool,
    server: str,
    **flags: Any,
) -> None:
    """Go on with a job, to a new goal or else to its own, and print its posterior.

    Ctrl-C and the exit status are as for `run`.
    """
    outputs = Outputs.taken_from(flags)
    with connected(server, as_json) as connection:
        if steps is not None and target_ess is not None:
            raise refusal("Give --steps or --target-ess, and not both.")
        if no_wait and (outputs.out or outputs.plots):
            raise refusal("With --no-wait there is nothing to save yet. Use `tilewalk download`.")
        outputs.check([])
        before = connection.json("GET", job_path(job_id))
        goal: Json = {"steps": steps, "target_ess": target_ess}
        if steps is None and target_ess is None:
            field = "steps" if before["sampler"]["steps"] else "target_ess"
            goal[field] = before["sampler"][field]
        goal["after_steps"] = before["progress"]["steps"]
        job = connection.json("POST", job_path(job_id, "extend"), goal)
        if job["status"] not in ACTIVE and job["finished_at"] == before["finished_at"]:
            display.say_warning(
                "The job has been run to that goal already. Give a higher --steps or --target-ess."
            )
        if not no_wait:
            sys.exit(see_through(connection, job, outputs, as_json))
        if as_json:
            display.show_json({"job": job})
        else:
            click.echo(f"Job {job_id} is {display.verdict(job)}. See `tilewalk show {job_id}`.")
