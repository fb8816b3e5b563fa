"""`tilewalk worker`: one Celery worker, apart from the API."""

import gc
from contextlib import closing
from pathlib import Path

import click

from tilewalk.commands.hosting import DEVICE_HELP, data_dir_option, hosting


@click.command()
@click.option("--device", "name", default="cpu", show_default=True, help=DEVICE_HELP)
@data_dir_option
def worker(name: str, data_dir: Path | None) -> None:
    """Run jobs on one device, for a server that has the same broker, database and store."""
    from tilewalk_jobs.logs import configure_logging
    from tilewalk_jobs.settings import load_settings
    from tilewalk_worker.device_process import DeviceProcess

    with hosting() as stack:
        settings = load_settings(data_dir)
        if not settings.broker_url:
            raise click.UsageError(
                "A separate worker needs TILEWALK_BROKER_URL, such as redis://127.0.0.1:6379/0. "
                "`tilewalk serve` has a worker of its own, and needs no broker."
            )
        configure_logging(settings)
        device = stack.enter_context(closing(DeviceProcess(name, settings)))

        from tilewalk_jobs.database import Database
        from tilewalk_jobs.installation import join
        from tilewalk_jobs.ownership import using_data_dir
        from tilewalk_worker.worker import Worker

        database = Database(settings, upgrade=False)
        stack.enter_context(using_data_dir(settings, database))
        join(settings, database, as_server=False)
        device.require_accelerators()
        running = stack.enter_context(Worker(settings, database, device))
        click.echo(f"Worker {running.name} takes jobs from {database.url.database}")
        gc.freeze()  # what is loaded lives on, and searching it would slow every claim
        running.wait()
        raise click.ClickException("Celery has stopped. The log above has the cause.")
