"""The `tilewalk` command, with one module for each subcommand."""

import click

from tilewalk import __version__
from tilewalk.commands.backup import backup, restore
from tilewalk.commands.compare import compare
from tilewalk.commands.devices import devices
from tilewalk.commands.doctor import doctor
from tilewalk.commands.evaluate import evaluate
from tilewalk.commands.extend import extend
from tilewalk.commands.jobs import cancel, download, jobs, show
from tilewalk.commands.run import run
from tilewalk.commands.serve import serve
from tilewalk.commands.usage import usage
from tilewalk.commands.users import users
from tilewalk.commands.worker import worker


@click.group(
    commands=[
        backup,
        cancel,
        compare,
        devices,
        doctor,
        download,
        evaluate,
        extend,
        jobs,
        restore,
        run,
        serve,
        show,
        usage,
        users,
        worker,
    ]
)
@click.version_option(__version__)
def main() -> None:
    """Fit Bayesian models with compiled ensemble samplers."""
