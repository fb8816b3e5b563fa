"""Who may use a data folder: one server with no broker, or any number of processes with one."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from sqlalchemy import delete, update

from tilewalk_jobs.database import Database
from tilewalk_jobs.errors import SetupError
from tilewalk_jobs.settings import Settings
from tilewalk_jobs.tables import Device, Job, ShardRow

_LOCKED_BYTES = 2**31 - 1


@contextmanager
def using_data_dir(settings: Settings, database: Database) -> Iterator[None]:
    is_alone = not settings.broker_url
    with (settings.data_dir / "server.lock").open("a+") as lock:
        try:
            _lock(lock, is_alone)
        except (BlockingIOError, PermissionError):
            raise SetupError(
                f"Another Tilewalk is using {settings.data_dir}. Stop it, choose another "
                "--data-dir, or give both the same TILEWALK_BROKER_URL."
            ) from None
        # Other machines may use a PostgreSQL database, and this lock says nothing of them.
        if is_alone and database.url.get_backend_name() == "sqlite":
            _forget_dead_workers(database)
        yield


def _lock(file: IO[str], is_alone: bool) -> None:
    """Until the file is closed, or the process dies."""
    if sys.platform == "win32":
        import msvcrt

        # Its locks cannot be shared. So each sharer takes one byte, and a lone server all of them.
        file.seek(0 if is_alone else os.getpid() % _LOCKED_BYTES)
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, _LOCKED_BYTES if is_alone else 1)
    else:
        import fcntl

        fcntl.flock(file, (fcntl.LOCK_EX if is_alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)


def _forget_dead_workers(database: Database) -> None:
    """No other process is alive, so its jobs need not wait for their leases to run out."""
    with database.writing() as session:
        session.execute(delete(Device))
        for table in (Job, ShardRow):
            free = {"lease_token": None, "lease_holder": None, "lease_ends_at": None}
            session.execute(update(table).where(table.lease_ends_at.is_not(None)).values(free))
