"""`tilewalk compare`: which of a server's jobs predicts best."""

import click

from tilewalk import display
from tilewalk.commands.common import connected, json_option, server_option
from tilewalk.comparison import Loo, fetch_comparison
from tilewalk.connection import job_path


@click.command()
@click.argument("job_ids", metavar="JOB...", nargs=-1, required=True)
@click.option("--names", metavar="A,B", help="The observations to leave out. [default: all]")
@json_option
@server_option
def compare(job_ids: tuple[str, ...], names: str | None, as_json: bool, server: str) -> None:
    """Compare jobs by leave-one-out cross-validation. With one job, print its own figures."""
    with connected(server, as_json) as connection:
        reply: object
        if len(job_ids) == 1:
            reply = loo = Loo(connection.json("GET", job_path(job_ids[0], "loo"), names=names))
            messages = [warning["message"] for warning in loo["warnings"]]
        else:
            reply = comparison = fetch_comparison(connection, job_ids, names)
            messages = comparison.messages()
        if as_json:
            display.show_json(reply)
        else:
            click.echo(repr(reply))
        for message in messages:
            display.say_warning(message)
