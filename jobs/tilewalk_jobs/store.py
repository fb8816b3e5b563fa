"""Each job's folder of immutable files: its spec, its checkpoint and its chain's segments."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import urlsplit
from urllib.request import url2pathname

import jiter

from tilewalk_jobs.errors import Conflict
from tilewalk_jobs.settings import Settings
from tilewalk_jobs.spec import JobSpec

SPEC_FORMAT = 1


def require_format(what: str, found: int, known: int) -> None:
    if found != known:
        raise Conflict(f"This job's {what} has format {found}, from a later Tilewalk. Upgrade.")


def _sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class JobFolder:
    """A file counts only once a committed row names it, so a half-written one is never read."""

    def __init__(self, settings: Settings, job_id: str) -> None:
        url = settings.store_url
        root = Path(url2pathname(urlsplit(url).path)) if url else settings.data_dir / "jobs"
        self.path = root / job_id

    @contextmanager
    def writing(self, name: str) -> Iterator[BinaryIO]:
        """Open a new file, which is safely on disk when the block ends."""
        with (self.path / name).open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        _sync_folder(self.path)

    def create(self, posted_spec: bytes) -> None:
        self.path.mkdir(parents=True)
        with self.writing("spec.json") as file:
            file.writelines([b'{"format": %d, "spec": ' % SPEC_FORMAT, posted_spec, b"}"])
        _sync_folder(self.path.parent)

    def read_spec(self, amendments: dict[str, Any]) -> JobSpec:
        stored = jiter.from_json((self.path / "spec.json").read_bytes())
        require_format("spec", stored["format"], SPEC_FORMAT)
        return JobSpec.model_validate(stored["spec"]).amended(amendments)

    def remove_files(self, *names: str | None) -> None:
        for name in filter(None, names):
            (self.path / name).unlink(missing_ok=True)

    def remove(self) -> None:
        # The API and a worker may both be at it.
        shutil.rmtree(self.path, ignore_errors=True)
