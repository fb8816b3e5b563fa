"""The store in a folder, on this machine's disk or a shared one."""

import errno
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

MARKER = "store.id"

# A database on the same disk needs room to record a failure, and the deletion that mends it.
_RESERVE_BYTES, _RESERVE_FRACTION = 64 * 2**20, 0.1


def _sync_folder(path: Path) -> None:
    if sys.platform == "win32":  # it cannot open a folder, and NTFS journals new names itself
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _make_folder(path: Path) -> None:
    if not path.is_dir():
        _make_folder(path.parent)
        path.mkdir(exist_ok=True)
        _sync_folder(path.parent)


class DiskStore:
    def __init__(self, root: Path) -> None:
        self._root = root

    @contextmanager
    def writing(self, key: str) -> Iterator[BinaryIO]:
        path = self._path(key)
        _make_folder(path.parent)
        with path.open("xb") as file:
            try:
                yield file
                file.flush()
                if self.is_full():
                    raise OSError(errno.ENOSPC, "The disk is full")
                os.fsync(file.fileno())
            except BaseException:
                with suppress(OSError):
                    file.close()  # Windows removes no open file
                self.remove(key)
                raise
        _sync_folder(path.parent)

    def _path(self, key: str) -> Path:
        return self._root / key

    def open(self, key: str) -> BinaryIO:
        return self._path(key).open("rb")

    def read(self, key: str) -> bytes:
        return self._path(key).read_bytes()

    def walk(self, prefix: str) -> Iterator[tuple[str, float]]:
        for folder, _, names in os.walk(self._root / prefix):
            for path in (Path(folder, name) for name in names):
                with suppress(FileNotFoundError):
                    yield path.relative_to(self._root).as_posix(), path.stat().st_mtime

    def is_full(self) -> bool:
        disk = shutil.disk_usage(self._root)
        return disk.free < min(_RESERVE_BYTES, _RESERVE_FRACTION * disk.total)

    def remove(self, key: str) -> None:
        self._path(key).unlink(missing_ok=True)

    def remove_folder(self, prefix: str) -> None:
        shutil.rmtree(self._root / prefix, ignore_errors=True)  # two processes may be at it


class SharedFolder(DiskStore):
    """Unmounted, it is an empty local folder, and what is written there is lost at the mount."""

    def _path(self, key: str) -> Path:
        if key != MARKER and not (self._root / MARKER).exists():
            raise ConnectionError(f"The shared folder lacks `{MARKER}`, and may not be mounted")
        return super()._path(key)
