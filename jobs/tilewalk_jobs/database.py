"""Connections, transactions and migrations, for SQLite and PostgreSQL.

Building a statement costs more than running it. So those that every slice needs are built once,
with `bindparam`, beside the code that runs them.
"""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import jiter
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from filelock import FileLock
from pydantic_core import to_json
from sqlalchemy import (
    URL,
    Connection,
    Engine,
    Executable,
    Integer,
    Row,
    create_engine,
    event,
    exc,
    inspect,
    literal_column,
    make_url,
    text,
)
from sqlalchemy.orm import Session, sessionmaker

from tilewalk_jobs.errors import SetupError
from tilewalk_jobs.settings import Settings

# What a database that is down, full or overloaded raises. Trying again later may work.
OUTAGES = (exc.OperationalError, exc.InternalError, exc.InterfaceError, exc.TimeoutError)
# For `limit`. Were it a parameter, PostgreSQL would plan a prepared statement anew for each use.
ONE = literal_column("1", Integer)

# Where a table has no statistics yet, PostgreSQL would spend 0.15 s on compiling a claim of 1 ms.
_OPENING = "SELECT date_part('epoch', clock_timestamp()), set_config('jit', 'off', true)"
_NOW = text(_OPENING)
# The timeout takes the lock from a process that froze while it held it. The key spells "tilewalk".
_LOCK = text(
    f"{_OPENING}, set_config('idle_in_transaction_session_timeout', :patience, true), "
    "CASE WHEN :hasty THEN set_config('synchronous_commit', 'off', true) END "
    "FROM pg_advisory_xact_lock(8388354994069990507)"
)
_POSTGRESQL_OPTIONS = {
    "connect_timeout": "3",
    # With these, a server whose machine has vanished is noticed in seconds.
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "tcp_user_timeout": "10000",
}
_ENGINE_OPTIONS: dict[str, Any] = {
    "hide_parameters": True,
    "pool_use_lifo": True,  # the last one used has its statements prepared, and its pages cached
    "json_serializer": lambda value: to_json(value, inf_nan_mode="null").decode(),
    "json_deserializer": lambda text: jiter.from_json(
        text.encode() if isinstance(text, str) else bytes(text)
    ),
}

Result = TypeVar("Result")


def now(session: Session) -> float:
    """The transaction's time by the database's clock, so that machines need not agree on theirs."""
    return float(session.info["now"])


def cause(error: Exception) -> str:
    """The driver's own words, without the statement and its values."""
    return str(getattr(error, "orig", error)).strip().partition("\n")[0]


def _configure(connection: sqlite3.Connection, _record: object) -> None:
    connection.isolation_level = None  # `Database._begin` starts transactions, not the driver
    for pragma in ("busy_timeout=30000", "journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")


def _reconnecting(attempt: Callable[[], Result]) -> Result:
    """A pooled connection may have died. Finding that out by its first use saves a ping."""
    try:
        return attempt()
    except exc.DBAPIError as error:
        if not error.connection_invalidated:
            raise
    return attempt()


def _engines(url: URL) -> tuple[Engine, Engine, Engine]:
    """For readers, writers and lone queries, with the same connections."""
    if url.get_backend_name() == "sqlite":
        engine = create_engine(url, max_overflow=-1, **_ENGINE_OPTIONS)
        event.listen(engine, "connect", _configure)
        return engine, engine, engine
    engine = create_engine(
        url.set(drivername="postgresql+psycopg", query=_POSTGRESQL_OPTIONS | dict(url.query)),
        isolation_level="REPEATABLE READ",
        pool_size=10,
        max_overflow=0,
        **_ENGINE_OPTIONS,
    )
    # A writer must see what was committed while it waited for the lock.
    for_writers = engine.execution_options(isolation_level="READ COMMITTED")
    return engine, for_writers, engine.execution_options(isolation_level="AUTOCOMMIT")


def require_database(settings: Settings) -> None:
    """For commands that would otherwise make an empty one in a mistyped folder, and use that."""
    if not settings.database_url and not settings.default_database.exists():
        raise SetupError(
            f"There is no database in {settings.data_dir}. Give the server's settings."
        )


class Database:
    """Opening it makes its tables if it has none, and with `upgrade` brings them up to date."""

    def __init__(self, settings: Settings, *, upgrade: bool = True) -> None:
        default = URL.create("sqlite", database=str(settings.default_database))
        try:
            self.url = make_url(settings.database_url or default)
        except (ValueError, exc.ArgumentError):  # their words may quote the password
            raise SetupError(
                "TILEWALK_DATABASE_URL must look like postgresql://USER@HOST:PORT/NAME. "
                "Put the password in PGPASSWORD."
            ) from None
        if self.url.get_backend_name() == "sqlite" and self.url.database in (None, "", ":memory:"):
            raise SetupError("TILEWALK_DATABASE_URL must name a file, as in sqlite:////srv/lab.db.")
        self._engine, for_writers, self._for_queries = _engines(self.url)
        self._readers = sessionmaker(self._engine, expire_on_commit=False)
        self._writers = sessionmaker(for_writers, expire_on_commit=False)
        self._patience = f"{round(1000 * min(max(settings.lease_seconds, 2), 30))}ms"
        self._writer_lock = threading.Lock()  # waiting here takes no connection and no polling
        try:
            settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(settings.data_dir / "migration.lock"):  # SQLite's first pragma needs it
                self._migrate(upgrade)
        except CommandError as error:
            raise SetupError(f"The database is from a later Tilewalk ({error}). Upgrade.") from None
        except exc.DBAPIError as error:
            raise SetupError(f"Cannot open {self.url.database}: {cause(error)}") from None

    def reading(self) -> AbstractContextManager[Session]:
        """A transaction that sees the database at one moment."""
        return self._transaction(self._readers, writes=False)

    def query(self, statement: Executable, **values: Any) -> Sequence[Row[Any]]:
        """Run one query without a session, for those that are asked many times a second."""

        def attempt() -> Sequence[Row[Any]]:
            with self._for_queries.connect() as connection:
                return connection.execute(statement, values).all()

        return _reconnecting(attempt)

    @contextmanager
    def writing(self, *, durable: bool = True) -> Iterator[Session]:
        """A transaction that no other writer overlaps. Do nothing slow in it.

        One that is not `durable` does not wait for the disk, and a crash may undo it.
        """
        with self._writer_lock, self._transaction(self._writers, True, durable) as session:
            yield session

    @contextmanager
    def _transaction(
        self, sessions: sessionmaker[Session], writes: bool, durable: bool = False
    ) -> Iterator[Session]:
        def attempt() -> float:
            session.rollback()  # of an attempt that failed
            return self._begin(session.connection(), writes, durable)

        with sessions() as session:
            session.info["now"] = _reconnecting(attempt)
            yield session
            session.commit()

    def _begin(self, connection: Connection, writes: bool, durable: bool) -> float:
        """Return the time."""
        if connection.dialect.name == "postgresql":
            terms = {"patience": self._patience, "hasty": not durable}
            return float(connection.execute(_LOCK if writes else _NOW, terms).scalar_one())
        if writes:
            connection.exec_driver_sql(f"PRAGMA synchronous={'FULL' if durable else 'NORMAL'}")
        # SQLite fails a reader that turns writer after another's commit, so writers lock up front.
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
        return time.time()

    def close(self) -> None:
        self._engine.dispose()

    def _migrate(self, upgrade: bool) -> None:
        config = Config()
        folder = str(Path(__file__).with_name("migrations"))
        config.set_main_option("script_location", folder.replace("%", "%%"))
        with self.writing() as session:
            config.attributes["connection"] = connection = session.connection()
            if upgrade or not inspect(connection).has_table("alembic_version"):
                command.upgrade(config, "head")
