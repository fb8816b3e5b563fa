"""`tilewalk evaluate`: compute an outside job's likelihood here."""

import sys
from typing import Any

import click

from tilewalk.commands.common import connected, json_option, server_option
from tilewalk.commands.likelihood import Evaluation, evaluation_flags
from tilewalk.commands.outputs import Outputs, output_flags
from tilewalk.commands.run import see_through
from tilewalk.connection import job_path


@click.command()
@click.argument("job_id", metavar="JOB")
@click.argument("likelihood", metavar="FILE.py:NAME")
@evaluation_flags
@output_flags
@json_option
@server_option
def evaluate(job_id: str, as_json: bool, server: str, **flags: Any) -> None:
    """Compute a job's likelihood until the job ends, and print its posterior.

    Others may do so at the same time. Ctrl-C leaves the job to them.
    """
    outputs = Outputs.taken_from(flags)
    with connected(server, as_json) as connection:
        outputs.check([])
        if evaluation := Evaluation.taken_from(flags):
            evaluation.run(connection, job_id)
        status = see_through(connection, connection.json("GET", job_path(job_id)), outputs, as_json)
    sys.exit(status)
