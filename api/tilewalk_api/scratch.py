"""Files that hold a request or a reply for a while, where another process can open them."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from tilewalk_jobs.settings import Settings


@contextmanager
def scratch_file(settings: Settings) -> Iterator[IO[bytes]]:
    """On Windows, a file that deletes itself cannot be opened again, nor an open one removed."""
    settings.scratch.mkdir(exist_ok=True)
    file = tempfile.NamedTemporaryFile(dir=settings.scratch, delete=False)  # noqa: SIM115
    try:
        with file:
            yield file
    finally:
        with suppress(OSError):  # housekeeping removes what is left
            Path(file.name).unlink()
