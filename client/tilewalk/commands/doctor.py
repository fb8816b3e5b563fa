"""`tilewalk doctor`: checks the installation and a device, in a report that can be sent on."""

import sys
from pathlib import Path

import click

from tilewalk.commands.hosting import DEVICE_HELP, data_dir_option, hosting


@click.command()
@click.option("--device", default="cpu", show_default=True, help=DEVICE_HELP)
@data_dir_option
def doctor(device: str, data_dir: Path | None) -> None:
    """Check the installation, and run a job whose answer is known.

    The exit status is 0 if every check passes, and 1 if not.
    """
    from tilewalk_jobs.settings import load_settings
    from tilewalk_worker.device_name import DeviceName
    from tilewalk_worker.doctor import examine

    healthy = False  # until the last check, since Ctrl-C leaves the block quietly
    with hosting():
        name, settings = DeviceName.read(device), load_settings(data_dir)
        click.echo(f"tilewalk doctor --device {name}")
        failures = 0
        for finding in examine(name, settings):
            failures += not finding.passed
            click.echo(f"{'ok' if finding.passed else 'FAIL':<5}{finding.check:<13}{finding.text}")
        healthy = not failures
        click.echo("Every check passed." if healthy else f"Checks that failed: {failures}.")
    sys.exit(0 if healthy else 1)
