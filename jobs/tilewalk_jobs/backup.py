"""Backup and restore, as a copy from one database and store to another.

A backup is a data folder: SQLite and plain files, whatever it was taken from. The source may be
running, so each job is copied as it stood after one of its slices.
"""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, cast

from sqlalchemy import ColumnElement, Table, delete, func, insert, select
from sqlalchemy.orm import Session

from tilewalk_jobs.accounts import has_users
from tilewalk_jobs.database import OUTAGES, Database, cause, require_database
from tilewalk_jobs.errors import SetupError
from tilewalk_jobs.installation import VERSION, join
from tilewalk_jobs.job_files import is_slice_file
from tilewalk_jobs.settings import Settings
from tilewalk_jobs.store import open_store
from tilewalk_jobs.tables import (
    Base,
    BatchRow,
    DeviceDay,
    Job,
    Ledger,
    Owned,
    SegmentRow,
    Share,
    SummaryRow,
    Token,
    User,
    owned_tables,
)

_FORMAT = 1
_MANIFEST = "backup.json"  # written last, so a backup that was cut short has none
_BATCH = 200
_ACCOUNTS = (User, Token, DeviceDay, Share)
_JOB_PARTS = (SegmentRow, SummaryRow, BatchRow)
_NO_LEASE = dict.fromkeys(("lease_token", "lease_holder", "lease_ends_at"))
_UNDIVIDED = {"division": None, "awaits_shards": False}

Row = dict[str, Any]
Parts = dict[type[Base], list[Row]]  # the rows of other tables that belong to a job


@dataclass
class Copied:
    counts: dict[str, int] = field(default_factory=dict)  # by table
    damaged: list[str] = field(default_factory=list)  # folders left out for lack of a file


def _rows(session: Session, model: type[Base], *conditions: ColumnElement[bool]) -> list[Row]:
    """In order, and without serial numbers, which the target gives anew."""
    table = cast(Table, model.__table__)
    columns = [column for column in table.columns if column is not table.autoincrement_column]
    query = select(*columns).where(*conditions).order_by(*table.primary_key)
    return [dict(row) for row in session.execute(query).mappings()]


def _insert(session: Session, model: type[Base], rows: list[Row]) -> None:
    if rows:
        session.execute(insert(cast(Table, model.__table__)), rows)


class _Copier:
    def __init__(self, source: Settings, reader: Database, target: Settings, writer: Database):
        self._source, self._target = open_store(source), open_store(target)
        self._reader, self._writer = reader, writer
        self._result = Copied()

    def run(self) -> Copied:
        # A copy that was cut short must not hold jobs and no users: anyone could read them.
        self._copy_accounts()
        for table in owned_tables():
            self._result.counts[table.__tablename__] = 0
            whole = self._copy_folders(table)
            while batch := list(islice(whole, _BATCH)):
                with self._writer.writing() as session:
                    _insert(session, table, [row for row, _ in batch])
                    for part in _JOB_PARTS:
                        rows = [row for _, parts in batch for row in parts.get(part, [])]
                        _insert(session, part, rows)
                self._result.counts[table.__tablename__] += len(batch)
        self._copy_accounts()  # again, so that every job's owner is there
        return self._result

    def _copy_accounts(self) -> None:
        with self._reader.reading() as session:
            accounts = {model: _rows(session, model) for model in _ACCOUNTS}
        with self._writer.writing() as session:
            for model in (Ledger, *reversed(_ACCOUNTS)):
                session.execute(delete(model))
            for model, rows in accounts.items():
                _insert(session, model, rows)
            _recount_bytes(session)
        self._result.counts["users"] = len(accounts[User])

    def _copy_folders(self, table: type[Owned]) -> Iterator[tuple[Row, Parts]]:
        with self._reader.reading() as session:
            ids = list(session.scalars(select(table.id).order_by(*table.__table__.primary_key)))
        for row_id in ids:
            if found := self._copy_folder(table, row_id):
                yield found

    def _read(self, table: type[Owned], row_id: str) -> tuple[Row, Parts] | None:
        with self._reader.reading() as session:
            if not (rows := _rows(session, table, table.id == row_id)):
                return None
            if table is not Job:
                return rows[0], {}
            return rows[0] | _NO_LEASE | _UNDIVIDED, {
                part: _rows(session, part, part.job_id == row_id) for part in _JOB_PARTS
            }

    def _copy_folder(self, table: type[Owned], row_id: str) -> tuple[Row, Parts] | None:
        prefix = f"{table.__tablename__}/{row_id}"
        keys = [key for key, _ in self._source.walk(prefix)]
        fixed = [key for key in keys if not is_slice_file(key.rpartition("/")[2])]
        found, failed = self._read(table, row_id), None
        while found and found != failed:
            row, segments = found[0], found[1].get(SegmentRow, [])
            # The checkpoint comes first, since the job's next slice removes it.
            names = filter(None, [row.get("checkpoint"), *(each["name"] for each in segments)])
            try:
                for key in [*(f"{prefix}/{name}" for name in names), *fixed]:
                    with self._source.open(key) as old, self._target.writing(key) as new:
                        shutil.copyfileobj(old, new)
                if fixed:
                    return found
            except FileNotFoundError:
                pass
            self._target.remove_folder(prefix)
            found, failed = self._read(table, row_id), found
        if found:
            self._result.damaged.append(prefix)
        return None


def _recount_bytes(session: Session) -> None:
    totals: dict[str, int] = {}
    for table in owned_tables():
        query = select(table.owner, func.sum(table.stored_bytes)).group_by(table.owner)
        for owner, size in session.execute(query):
            totals[owner] = totals.get(owner, 0) + int(size)
    session.add_all(Ledger(owner=owner, stored_bytes=size) for owner, size in totals.items())


def _in_folder(settings: Settings, folder: Path) -> Settings:
    places = {"data_dir": folder.absolute(), "database_url": None, "store_url": None}
    return settings.model_copy(update=places)


def _copy(source: Settings, target: Settings, upgrade_source: bool) -> Copied:
    with (
        closing(Database(source, upgrade=upgrade_source)) as reader,
        closing(Database(target)) as writer,
    ):
        if has_users(writer) or any(writer.query(select(t.id).limit(1)) for t in owned_tables()):
            raise SetupError(
                f"{writer.url.database} holds users or jobs, and is left as it is. "
                "Restore into an empty database and store."
            )
        join(source, reader, as_server=False)
        join(target, writer, as_server=True)
        try:
            return _Copier(source, reader, target, writer).run()
        except (OSError, *OUTAGES) as error:
            raise SetupError(
                f"The copy was cut short: {cause(error)}. What {writer.url.database} holds is "
                "not whole. Mend the cause, and start again with an empty target."
            ) from None


def back_up(settings: Settings, folder: Path) -> Copied:
    require_database(settings)
    if folder.exists() and any(folder.iterdir()):
        raise SetupError(f"{folder} is not empty. Name a new folder for each backup.")
    copied = _copy(settings, _in_folder(settings, folder), upgrade_source=False)
    (folder / _MANIFEST).write_text(json.dumps({"format": _FORMAT, "version": VERSION}))
    return copied


def restore(settings: Settings, folder: Path) -> Copied:
    try:
        found = json.loads((folder / _MANIFEST).read_bytes())["format"]
    except (FileNotFoundError, ValueError):
        raise SetupError(f"{folder} is not a backup, or its backup did not finish.") from None
    if found != _FORMAT:
        raise SetupError(f"This backup has format {found}, from a later Tilewalk. Upgrade.")
    # Opening a database writes to it, and a backup may be read-only, and must stay as it is.
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=settings.data_dir) as scratch:
        source = _in_folder(settings, Path(scratch))
        name = source.default_database.name
        for path in (folder / name, *folder.glob(f"{name}-wal")):
            shutil.copyfile(path, source.data_dir / path.name)
        source = source.model_copy(update={"store_url": folder.absolute().as_uri()})
        return _copy(source, settings, upgrade_source=True)
