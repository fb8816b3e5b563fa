"""The store in an S3 bucket, with a bounded cache of local copies.

Diagnostics read a chain many times, a value at a time, which by byte range would take a request for
each value of each segment. Files never change, so a copy is never stale.
"""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import BinaryIO, cast

import obstore.store
from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError

from tilewalk_jobs.disk import DiskStore
from tilewalk_jobs.errors import SetupError

_IN_USE_SECONDS = 10  # a copy used since then would probably be fetched again at once
_UNUSED_SECONDS = 3600
_TRIM_EVERY_SECONDS = 5


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except (PermissionDeniedError, UnauthenticatedError) as error:
        raise PermissionError(f"S3 refuses the keys: {_first_line(error)}") from None
    except BaseError as error:
        raise ConnectionError(f"S3 has failed: {_first_line(error)}") from None


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:400]


class S3Store:
    def __init__(self, url: str, cache: Path, cache_bytes: int) -> None:
        if not {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"} <= os.environ.keys():
            raise SetupError("An s3:// store needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")
        with _as_os_errors():
            self._bucket = obstore.store.S3Store.from_url(
                url,
                client_options={"allow_http": True, "timeout": timedelta(minutes=10)},
                retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=5)},
            )
        self._cache, self._cache_bytes = cache, cache_bytes
        self._copies = DiskStore(cache)
        self._trimmed_at = 0.0

    @contextmanager
    def writing(self, key: str) -> Iterator[BinaryIO]:
        with self._new_copy(key) as (file, path):
            yield file
            file.flush()
            with _as_os_errors():
                self._bucket.put(key, path)

    def open(self, key: str) -> BinaryIO:
        with suppress(FileNotFoundError):
            os.utime(self._cache / key)
            return self._copies.open(key)
        with _as_os_errors():
            chunks = self._bucket.get(key).stream()
            with self._new_copy(key) as (file, path):
                file.writelines(chunks)
                return path.open("rb")

    def read(self, key: str) -> bytes:
        with _as_os_errors():
            return bytes(self._bucket.get(key).bytes())

    def walk(self, prefix: str) -> Iterator[tuple[str, float]]:
        with _as_os_errors():
            for page in self._bucket.list(prefix):
                yield from ((item["path"], item["last_modified"].timestamp()) for item in page)

    def is_full(self) -> bool:
        return self._cache.exists() and self._copies.is_full()

    def remove(self, key: str) -> None:
        self._copies.remove(key)
        with suppress(FileNotFoundError), _as_os_errors():
            self._bucket.delete(key)

    def remove_folder(self, prefix: str) -> None:
        self._copies.remove_folder(prefix)
        if keys := [key for key, _ in self.walk(prefix)]:
            with _as_os_errors():
                self._bucket.delete(keys)

    @contextmanager
    def _new_copy(self, key: str) -> Iterator[tuple[BinaryIO, Path]]:
        """The copy gets its name only when it is whole."""
        self._cache.mkdir(parents=True, exist_ok=True)
        self._trim()
        with tempfile.NamedTemporaryFile(dir=self._cache, suffix=".part") as file:
            yield cast(BinaryIO, file), Path(file.name)
            file.flush()
            os.fsync(file.fileno())
            # Another process was quicker, or has just trimmed the folder away.
            with suppress(FileExistsError, FileNotFoundError):
                (self._cache / key).parent.mkdir(parents=True, exist_ok=True)
                os.link(file.name, self._cache / key)

    def _trim(self) -> None:
        """Keep the copies used last, as far as there is room."""
        now = time.time()
        if now < self._trimmed_at + _TRIM_EVERY_SECONDS:
            return
        self._trimmed_at = now
        room = 0 if self.is_full() else self._cache_bytes
        for key, used_at in sorted(self._copies.walk(""), key=lambda copy: -copy[1]):
            with suppress(OSError):  # other processes trim too
                path = self._cache / key
                room -= path.stat().st_size
                is_spare = room < 0 and path.suffix != ".part"
                if used_at < now - (_IN_USE_SECONDS if is_spare else _UNUSED_SECONDS):
                    path.unlink()
                    if path.parent != self._cache:
                        path.parent.rmdir()
