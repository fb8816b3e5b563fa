"""What users do with data sets: add, find, read and delete them."""

import hashlib
import secrets
from collections.abc import Callable, Collection

from sqlalchemy import func, select
from sqlalchemy.orm import Session
from tilewalk_engine.common.faults import Fault, Refusal

from tilewalk_jobs import quotas
from tilewalk_jobs.accounts import Caller, find
from tilewalk_jobs.database import Database, now
from tilewalk_jobs.datasets.archive import ARCHIVE_NAME, Contents, read_archive, write_archive
from tilewalk_jobs.datasets.joining import joined, prefixed
from tilewalk_jobs.errors import NotFound
from tilewalk_jobs.housekeeping import removed_on_failure
from tilewalk_jobs.settings import Settings
from tilewalk_jobs.spec import WithData
from tilewalk_jobs.store import Folder
from tilewalk_jobs.tables import Dataset


def key_digest(caller: Caller, key: str | None) -> str | None:
    return hashlib.sha256(f"{caller.name}\n{key}".encode()).hexdigest() if key else None


def _added_before(session: Session, row: Dataset) -> Dataset | None:
    query = select(Dataset).where(Dataset.key_digest == row.key_digest)
    earlier = session.scalar(query) if row.key_digest else None
    if earlier and earlier.upload_digest != row.upload_digest:
        message = (
            f"This Idempotency-Key made data set {earlier.id}, of another file. Send a new key."
        )
        raise Refusal(Fault("idempotency_key", message, ()))
    return earlier


class Library:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings, self._database = settings, database

    def _folder(self, dataset_id: str) -> Folder:
        return Folder(self._settings, Dataset.__tablename__, dataset_id)

    def add(self, row: Dataset, contents: Contents, caller: Caller) -> Dataset:
        """Store it, or return the data set that the same request made before."""
        size = sum(variable.values.nbytes for variable in contents.variables.values())
        with self._database.reading() as session:
            if earlier := _added_before(session, row):
                return earlier
            quotas.check_room(session, self._settings, caller.name, size)
        row.id = secrets.token_hex(10)
        folder = self._folder(row.id)
        with removed_on_failure(folder):
            with folder.writing(ARCHIVE_NAME) as file:
                write_archive(file, contents)
                size = file.tell()
            with self._database.writing() as session:
                if not (earlier := _added_before(session, row)):
                    row.created_at = now(session)
                    quotas.add_owned(session, self._settings, row, caller.name, size)
        if earlier:
            folder.remove()
        return earlier or row

    def page(self, caller: Caller, before: int | None, limit: int) -> list[Dataset]:
        query = select(Dataset).where(caller.visible(Dataset)).order_by(Dataset.number.desc())
        if before is not None:
            query = query.where(Dataset.number < before)
        with self._database.reading() as session:
            return list(session.scalars(query.limit(limit)))

    def size(self, dataset_ids: Collection[str]) -> int:
        query = select(func.sum(Dataset.stored_bytes)).where(Dataset.id.in_(dataset_ids))
        with self._database.reading() as session:
            return int(session.scalar(query) or 0)

    def read(self, dataset_id: str, is_wanted: Callable[[str], bool]) -> Contents:
        try:
            with self._folder(dataset_id).open(ARCHIVE_NAME) as file:
                return read_archive(file, is_wanted)
        except FileNotFoundError:  # deleted a moment ago
            raise NotFound(Dataset.noun) from None

    def attach(self, request: WithData, caller: Caller) -> None:
        """Give a request the variables that it may use of its data sets."""
        if not (references := request.references()):
            return
        with self._database.reading() as session:
            rows = [find(session, Dataset, reference.id, caller) for reference in references]
        is_wanted, sources, size = request.may_use(), [], 0
        for row, reference in zip(rows, references, strict=True):

            def rename(name: str, prefix: str | None = reference.prefix) -> str:
                return prefixed(prefix, name)

            contents = self.read(row.id, lambda name: is_wanted(rename(name)))
            size += sum(variable.values.nbytes for variable in contents.variables.values())
            try:
                self._settings.check(
                    "max_dataset_bytes", size, "Bytes", "Use fewer.", ("datasets",)
                )
            except Fault as fault:
                raise Refusal(fault) from None
            variables = {rename(name): variable for name, variable in contents.variables.items()}
            clashes = {rename(name): cause for name, cause in contents.clashes.items()}
            sources.append((row.filename, Contents(variables, clashes)))
        request.attach(joined(sources), sources)

    def delete(self, dataset_id: str) -> None:
        with self._database.writing() as session:
            quotas.delete_owned(session, find(session, Dataset, dataset_id))
        self._folder(dataset_id).remove()
