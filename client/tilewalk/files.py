"""A user's files: reading a model, uploading data, and saving results."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from tilewalk.connection import Connection, job_path
from tilewalk.errors import Json, refusal

CHAIN_FORMATS = {
    ".npz": "npz",
    ".csv": "csv",
    ".json": "json",
    ".nc": "netcdf",
    ".h5": "emcee",
    ".hdf5": "emcee",
    ".zip": "stan_csv",
}
PLOTS = ("corner", "trace", "fit", "forest")
PLOT_FORMATS = (".png", ".pdf", ".svg")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise refusal(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def shown_name(path: Path) -> str:
    """A file's name need not be valid text."""
    return str(path).encode(errors="replace").decode()


def upload(connection: Connection, path: Path, **options: Any) -> Json:
    filename = shown_name(Path(path.name))[-200:]
    with path.open("rb") as file:
        if file.seekable():
            return connection.upload(file, filename=filename, **options)
        with tempfile.TemporaryFile() as copy:  # a pipe cannot be read again for a retry
            shutil.copyfileobj(file, copy)
            return connection.upload(copy, filename=filename, **options)


def check_ending(path: Path, endings: Iterable[str]) -> str:
    if (ending := path.suffix.lower()) not in endings:
        raise refusal(f"The name {path} must end in one of {', '.join(endings)}.")
    return ending


def check_destination(path: Path, endings: Iterable[str], inputs: Iterable[Path]) -> None:
    """Find out before the run, and not after it, that its result cannot be saved."""
    check_ending(path, endings)
    if path.exists() and any(other.exists() and path.samefile(other) for other in inputs):
        raise refusal(f"--out would overwrite the input {path}. Choose another name.")
    _check_folder(path)


def _check_folder(path: Path) -> None:
    try:
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise refusal(f"Cannot write in {path.parent}: {error.strerror}.") from None


@contextmanager
def writing_whole(path: Path) -> Iterator[IO[bytes]]:
    """An earlier file of that name is replaced only by a complete one."""
    _check_folder(path)
    with tempfile.TemporaryDirectory(prefix=".tilewalk-", dir=path.parent) as folder:
        partial = Path(folder, path.name)
        with partial.open("wb") as file:
            yield file
        partial.replace(path)


def save_chain(connection: Connection, job_id: str, path: Path, **query: Any) -> None:
    form = CHAIN_FORMATS[check_ending(path, CHAIN_FORMATS)]
    with writing_whole(path) as file:
        connection.download(job_path(job_id, "chain"), file, format=form, **query)


def save_plot(connection: Connection, job_id: str, plot: str, path: Path, **query: Any) -> None:
    if plot not in PLOTS:
        raise refusal(f"There is no plot {plot!r}. The plots are {', '.join(PLOTS)}.")
    figure = plot + check_ending(path, PLOT_FORMATS)
    with writing_whole(path) as file:
        connection.download(job_path(job_id, "plots", figure), file, **query)
