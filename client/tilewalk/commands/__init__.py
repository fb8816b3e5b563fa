"""The `tilewalk` command, with one module for each subcommand."""

import click

from tilewalk.commands.doctor import doctor
from tilewalk.commands.run import run
from tilewalk.commands.serve import serve
from tilewalk.commands.users import users
from tilewalk.commands.worker import worker


@click.group(commands=[doctor, run, serve, users, worker])
@click.version_option(package_name="tilewalk")
def main() -> None:
    """Fit Bayesian models with compiled ensemble samplers."""
