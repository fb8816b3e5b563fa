"""`tilewalk backup` and `tilewalk restore`, run with the server's settings."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from tilewalk.commands.hosting import data_dir_option, reporting_set_up

if TYPE_CHECKING:
    from tilewalk_jobs.backup import Copied


def _report(copied: "Copied") -> None:
    counts = ", ".join(f"{table}: {count:,}" for table, count in copied.counts.items())
    click.echo(f"Copied {counts}.", err=True)
    if copied.damaged:
        raise click.ClickException(
            f"Left out, since files are missing: {', '.join(copied.damaged)}"
        )


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@data_dir_option
def backup(folder: Path, data_dir: Path | None) -> None:
    """Copy users, jobs and files to a new folder. Tilewalk may go on running."""
    from tilewalk_jobs.backup import back_up
    from tilewalk_jobs.settings import load_settings

    with reporting_set_up():
        _report(back_up(load_settings(data_dir), folder))


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@data_dir_option
def restore(folder: Path, data_dir: Path | None) -> None:
    """Copy a backup into an empty database and store, of any kind."""
    from tilewalk_jobs import backup as backups
    from tilewalk_jobs.settings import load_settings

    with reporting_set_up():
        _report(backups.restore(load_settings(data_dir), folder))
