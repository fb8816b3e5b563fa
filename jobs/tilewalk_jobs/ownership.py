"""Who may use a data folder: one server with no broker, or any number of processes with one."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import delete, select

from tilewalk_jobs.database import Database
from tilewalk_jobs.errors import SetupError
from tilewalk_jobs.settings import Settings
from tilewalk_jobs.tables import Device, Job


@contextmanager
def using_data_dir(settings: Settings, database: Database) -> Iterator[None]:
    mode = fcntl.LOCK_SH if settings.broker_url else fcntl.LOCK_EX
    with (settings.data_dir / "server.lock").open("a+") as lock:
        try:
            fcntl.flock(lock, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SetupError(
                f"Another Tilewalk is using {settings.data_dir}. Stop it, choose another "
                "--data-dir, or give both the same TILEWALK_BROKER_URL."
            ) from None
        # Other machines may use a PostgreSQL database, and this lock says nothing of them.
        if mode == fcntl.LOCK_EX and database.url.get_backend_name() == "sqlite":
            _forget_dead_workers(database)
        yield


def _forget_dead_workers(database: Database) -> None:
    """No other process is alive, so its jobs need not wait for their leases to run out."""
    with database.writing() as session:
        session.execute(delete(Device))
        for job in session.scalars(select(Job).where(Job.lease_ends_at.is_not(None))):
            job.release()
