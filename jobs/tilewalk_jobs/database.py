"""Connections, transactions and migrations."""

import sqlite3
from contextlib import AbstractContextManager
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from filelock import FileLock
from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session, sessionmaker

from tilewalk_jobs.errors import SetupError
from tilewalk_jobs.settings import Settings


def _configure(connection: sqlite3.Connection, _record: object) -> None:
    connection.isolation_level = None  # `_begin` starts transactions, not the driver
    for pragma in ("busy_timeout=30000", "journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin(connection: Connection) -> None:
    # SQLite fails a reader that turns writer after another's commit, so writers lock up front.
    writes = connection.get_execution_options().get("writes")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")


class Database:
    """Opening it brings its tables up to date."""

    def __init__(self, settings: Settings) -> None:
        default = URL.create("sqlite", database=str(settings.data_dir / "tilewalk.sqlite"))
        engine = create_engine(settings.database_url or default, max_overflow=-1)
        event.listen(engine, "connect", _configure)
        event.listen(engine, "begin", _begin)
        self._readers = sessionmaker(engine, expire_on_commit=False)
        self._writers = sessionmaker(engine.execution_options(writes=True), expire_on_commit=False)
        try:
            settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(settings.data_dir / "migration.lock"):
                self._migrate()
        except CommandError as error:
            raise SetupError(f"The database is from a later Tilewalk ({error}). Upgrade.") from None
        except DBAPIError as error:
            raise SetupError(f"Cannot open {engine.url.database}: {error.orig}.") from None

    def reading(self) -> AbstractContextManager[Session]:
        return self._readers.begin()

    def writing(self) -> AbstractContextManager[Session]:
        """A transaction that no other writer overlaps."""
        return self._writers.begin()

    def _migrate(self) -> None:
        config = Config()
        folder = str(Path(__file__).with_name("migrations"))
        config.set_main_option("script_location", folder.replace("%", "%%"))
        with self.writing() as session:
            config.attributes["connection"] = session.connection()
            command.upgrade(config, "head")
