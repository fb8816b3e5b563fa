"""What `run --each` has done so far, so that the same command goes on where it stopped."""

import hashlib
import json
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from platformdirs import user_cache_path

from tilewalk.errors import Json

_FORMAT = 1


def fingerprint(path: Path) -> str:
    """Of a file's name and content, so that a file that has changed is fitted again."""
    with path.open("rb") as file:
        return f"{path}:{hashlib.file_digest(file, 'sha256').hexdigest()}"


class Journal:
    """A file of JSON lines in the user's cache folder, named by all that shapes the results."""

    def __init__(self, identity: Any, restart: bool) -> None:
        digest = hashlib.sha256(json.dumps([_FORMAT, identity], sort_keys=True).encode())
        self._path = user_cache_path("tilewalk") / "batches" / f"{digest.hexdigest()[:32]}.jsonl"
        self._restart = restart
        self.entries: dict[str, Json] = {}

    def __enter__(self) -> Self:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._file = self._path.open("a+")
        self._file.seek(0)
        for line in () if self._restart else self._file:
            with suppress(ValueError):  # a line that a crash cut short
                key, entry = json.loads(line)
                self.entries[key] = entry
        if self._restart:
            self._file.truncate(0)
        if "batch" not in self.entries:
            self.record("batch", {"tag": secrets.token_hex(4)})
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    @property
    def tag(self) -> str:
        """Sets this batch apart from others of the same model."""
        return str(self.entries["batch"]["tag"])

    def record(self, key: str, entry: Json) -> None:
        self.entries[key] = entry
        self._file.write(f"\n{json.dumps([key, entry])}")
        self._file.flush()
