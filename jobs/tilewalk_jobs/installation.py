"""The ties between a database, its store and a version of Tilewalk."""

import secrets
from importlib.metadata import version

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from tilewalk_jobs.database import Database
from tilewalk_jobs.disk import MARKER
from tilewalk_jobs.errors import SetupError
from tilewalk_jobs.settings import Settings
from tilewalk_jobs.store import open_store
from tilewalk_jobs.tables import Installation

VERSION = version("tilewalk")
_ID, _VERSION = select(Installation.id), select(Installation.version)


def join(settings: Settings, database: Database, *, as_server: bool) -> None:
    """See that the store is this database's. A server also makes its version the database's."""
    with database.writing() as session:
        if not (row := session.scalar(select(Installation))):
            row = Installation(id=secrets.token_hex(16), version=VERSION, store_marked=False)
            session.add(row)
    if not row.store_marked:
        with database.writing() as session:  # as a lock, for two that start at once
            if _read_marker(settings) is None:
                with open_store(settings).writing(MARKER) as file:
                    file.write(row.id.encode())
            check_store(settings, row.id)
            session.execute(update(Installation).values(store_marked=True))
    check_store(settings, row.id)
    if as_server and row.version != VERSION:
        with database.writing() as session:
            session.execute(update(Installation).values(version=VERSION))


def _read_marker(settings: Settings) -> str | None:
    try:
        return open_store(settings).read(MARKER).decode(errors="replace") or None
    except FileNotFoundError:
        return None


def installation_id(session: Session) -> str:
    return session.scalars(_ID).one()


def check_store(settings: Settings, expected: str) -> None:
    """With the wrong store, draws would go astray, and another's files would look like orphans."""
    found, where = _read_marker(settings), settings.store_url or settings.data_dir
    if found is None:
        raise SetupError(
            f"The store at {where} lacks this database's file `{MARKER}`. Mount the shared "
            "folder, or give every process the same TILEWALK_STORE_URL."
        )
    if found != expected:
        raise SetupError(
            f"The store at {where} belongs to another database. Check TILEWALK_DATABASE_URL and "
            "TILEWALK_STORE_URL, or give a new database an empty store."
        )


def version_problem(session: Session) -> str | None:
    current = session.scalar(_VERSION)
    if current == VERSION:
        return None
    return (
        f"This process is Tilewalk {VERSION}, and the database is at {current}, as the last "
        "server to start left it. Run the same version everywhere."
    )
