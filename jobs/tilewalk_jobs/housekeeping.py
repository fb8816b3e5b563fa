"""Removes jobs past their retention, and files that no row names. Every API process runs it."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby

from sqlalchemy import select

from tilewalk_jobs import divisions
from tilewalk_jobs.database import OUTAGES, Database, cause, now
from tilewalk_jobs.disk import DiskStore
from tilewalk_jobs.installation import check_store, installation_id
from tilewalk_jobs.job_files import is_slice_file, named_files
from tilewalk_jobs.quotas import delete_owned
from tilewalk_jobs.settings import Settings
from tilewalk_jobs.store import Folder, JobFolder, open_store
from tilewalk_jobs.tables import Job, Owned, owned_tables

_BATCH = 50  # jobs deleted in one transaction
_REST_SECONDS = 0.002  # after each folder, so that a large store does not slow requests

logger = logging.getLogger(__name__)


@contextmanager
def removed_on_failure(folder: Folder) -> Iterator[None]:
    """For the writing of a new folder, and the commit of its row."""
    try:
        yield
    except OUTAGES:
        raise  # the commit may have gone through, so the folder stays for `Housekeeper` to judge
    except Exception:
        folder.remove()
        raise


class Housekeeper:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings = settings
        self._database = database
        self._stopped = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._run, name="housekeeper", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        while not self._stopped.is_set():
            try:
                self.tidy()
            except Exception as error:  # the thread must outlive any outage
                logger.warning("Could not tidy up, and will try again: %s", cause(error))
            self._stopped.wait(self._settings.orphan_seconds)

    def tidy(self) -> None:
        with self._database.reading() as session:
            identity = installation_id(session)
        check_store(self._settings, identity)
        while self._settings.retention_days and self._expire(self._settings.retention_days):
            pass
        # A younger file may be about to get its row.
        cutoff = time.time() - self._settings.orphan_seconds
        for table in owned_tables():
            files = open_store(self._settings).walk(table.__tablename__)
            for row_id, group in groupby(files, lambda file: file[0].split("/")[1]):
                times = {key.split("/", 2)[-1]: written for key, written in group}
                if old := {name for name, written in times.items() if written < cutoff}:
                    self._remove_orphans(table, row_id, old, len(old) == len(times))
                    time.sleep(_REST_SECONDS)
        scratch = DiskStore(self._settings.scratch)
        for key, written in scratch.walk(""):
            if written < min(cutoff, time.time() - 3600):  # an upload may be waiting its turn
                scratch.remove(key)

    def _expire(self, days: float) -> bool:
        with self._database.writing() as session:
            query = select(Job).where(Job.finished_at < now(session) - days * 86_400)
            jobs = list(session.scalars(query.limit(_BATCH)))
            for job in jobs:
                delete_owned(session, job)
        for job in jobs:
            JobFolder(self._settings, job.id).remove()
            logger.info("The job has passed its retention, and is deleted", extra={"job": job.id})
        return bool(jobs)

    def _remove_orphans(self, table: type[Owned], row_id: str, old: set[str], is_all: bool) -> None:
        folder = Folder(self._settings, table.__tablename__, row_id)
        with self._database.reading() as session:
            if session.scalar(select(table.id).where(table.id == row_id)) is None:
                if is_all:
                    folder.remove()
                    logger.info("An orphaned folder is removed", extra={table.noun: row_id})
                return
            if table is not Job:
                return
            # What a lease's holder wrote may yet be committed, however long it was frozen.
            token = session.scalar(select(Job.lease_token).where(Job.id == row_id))
            tokens = tuple(filter(None, [token, *divisions.tokens(session, row_id)]))
            unnamed = set(filter(is_slice_file, old)) - (named_files(session, row_id) or set())
        if orphans := [name for name in unnamed if not name.startswith(tokens)]:
            folder.remove_files(*orphans)
            logger.info("Orphaned files are removed", extra={"job": row_id, "files": len(orphans)})
