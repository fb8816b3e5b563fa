"""Immutable files, in a folder or in S3. Each job and data set has a `Folder` of them."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, Protocol
from urllib.parse import urlsplit
from urllib.request import url2pathname

import jiter

from tilewalk_jobs.datasets.archive import ARCHIVE_NAME, Contents, read_archive, write_archive
from tilewalk_jobs.disk import DiskStore, SharedFolder
from tilewalk_jobs.errors import Conflict
from tilewalk_jobs.settings import Settings
from tilewalk_jobs.spec import JobSpec

SPEC_FORMAT = 1
SPEC_NAME = "spec.json"


def require_format(what: str, found: int, known: int) -> None:
    if found != known:
        raise Conflict(f"This job's {what} has format {found}, from a later Tilewalk. Upgrade.")


class Store(Protocol):
    """Keys are paths with slashes. A failure is an OSError; a ConnectionError may pass."""

    def writing(self, key: str) -> AbstractContextManager[BinaryIO]:
        """Open a new, seekable file, which is safely stored when the block ends."""

    def open(self, key: str) -> BinaryIO:
        """A local file to read or map. It is no path, since a copy may be evicted at any moment."""

    def read(self, key: str) -> bytes:
        """Read the stored file itself, never a copy."""

    def walk(self, prefix: str) -> Iterator[tuple[str, float]]:
        """The keys under a folder, each with the time of its writing."""

    def is_full(self) -> bool:
        """Whether the disk that new files go to, or pass through, has no room."""

    def remove(self, key: str) -> None: ...

    def remove_folder(self, prefix: str) -> None: ...


@cache
def _open_store(url: str | None, data_dir: Path, cache_bytes: int) -> Store:
    if url and url.startswith("s3://"):
        from tilewalk_jobs.s3 import S3Store

        return S3Store(url, data_dir / "cache" / "store", cache_bytes)
    return SharedFolder(Path(url2pathname(urlsplit(url).path))) if url else DiskStore(data_dir)


def open_store(settings: Settings) -> Store:
    return _open_store(settings.store_url, settings.data_dir, settings.store_cache_bytes)


class Folder:
    """The files of one row of an `Owned` table, named by that table and the row's id.

    A file counts only once a committed row names it, so a half-written one is never read.
    """

    def __init__(self, settings: Settings, table: str, row_id: str) -> None:
        self._store = open_store(settings)
        self._prefix = f"{table}/{row_id}"

    def writing(self, name: str) -> AbstractContextManager[BinaryIO]:
        return self._store.writing(f"{self._prefix}/{name}")

    def write(self, name: str, content: bytes) -> None:
        with self.writing(name) as file:
            file.write(content)

    def open(self, name: str) -> BinaryIO:
        return self._store.open(f"{self._prefix}/{name}")

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read()

    def size(self, name: str) -> int:
        with self.open(name) as file:
            return file.seek(0, os.SEEK_END)

    def remove_files(self, *names: str | None) -> None:
        for name in filter(None, names):
            with suppress(OSError):  # what stays is an orphan, which housekeeping removes
                self._store.remove(f"{self._prefix}/{name}")

    def names_from(self, start: str) -> set[str]:
        """Of the files whose names begin so. None, if the store is down."""
        try:
            names = (key.rpartition("/")[2] for key, _ in self._store.walk(self._prefix))
            return {name for name in names if name.startswith(start)}
        except OSError:
            return set()

    def remove(self) -> None:
        with suppress(OSError):
            self._store.remove_folder(self._prefix)


class JobFolder(Folder):
    """A job's spec, its checkpoint and its chain's segments."""

    def __init__(self, settings: Settings, job_id: str) -> None:
        super().__init__(settings, "jobs", job_id)

    def create(self, posted_spec: bytes, copied: Contents | None = None) -> int:
        """Store the spec and what it uses of its data sets, and return the bytes that they take."""
        with self.writing(SPEC_NAME) as file:
            file.writelines([b'{"format": %d, "spec": ' % SPEC_FORMAT, posted_spec, b"}"])
            size = file.tell()
        if copied is not None:
            with self.writing(ARCHIVE_NAME) as file:
                write_archive(file, copied)
                size += file.tell()
        return size

    def read_spec(self, amendments: dict[str, Any]) -> JobSpec:
        stored = jiter.from_json(self.read(SPEC_NAME))
        require_format("spec", stored["format"], SPEC_FORMAT)
        spec = JobSpec.model_validate(stored["spec"]).amended(amendments)
        if spec.datasets:
            with self.open(ARCHIVE_NAME) as file:
                spec.attach(read_archive(file))
        return spec
