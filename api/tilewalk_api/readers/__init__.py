"""Users' files as variables. The file's ending picks its reader, and text is the default."""

from importlib import import_module
from pathlib import PurePosixPath
from types import ModuleType
from typing import IO

from tilewalk_jobs.settings import Settings

from tilewalk_api.readers.reading import Reading, ReadOptions, fault

# Each module has `read(file, reading)` and the `OPTIONS` that it takes, and is loaded on first use.
_READERS = {
    ".json": "json_object",
    ".npy": "numpy_file",
    ".npz": "numpy_file",
    ".xlsm": "workbook",
    ".xlsx": "workbook",
}
_CONVERT = "Read it in Python, and give the client its arrays, or save them with `numpy.savez`."
_UNREAD = {
    ".fits .fit .fts .h5 .hdf5 .nc .mat .parquet .feather .root .rds .rdata .vot": _CONVERT,
    ".pkl .pickle": f"A pickle can run code, so the server opens none. {_CONVERT}",
    ".xls .xlsb .ods .numbers": "Save it as .xlsx or .csv.",
    ".zip .gz .tgz .bz2 .xz .zst .tar .7z": "Unpack it first.",
    ".html .htm .xml": "Save the table alone, as .csv.",
}

# Sizes past which reading takes a tenth of a second or so. A workbook's XML packs very tightly.
_SLOW_BYTES = {"json_object": 2**20, "numpy_file": 2**25, "text": 2**23, "workbook": 2**15}


def _ending(filename: str) -> str:
    return PurePosixPath(filename).suffix.lower()


def is_slow(filename: str, size: int) -> bool:
    return size > _SLOW_BYTES[_READERS.get(_ending(filename), "text")]


def load_reader(filename: str) -> ModuleType:
    return import_module(f"{__name__}.{_READERS.get(_ending(filename), 'text')}")


def read_file(file: IO[bytes], options: ReadOptions, limits: Settings) -> Reading:
    """Raises a `Fault` that names the line and the cause, if the file cannot be read one way."""
    ending = _ending(options.filename)
    for endings, fix in _UNREAD.items():
        if ending in endings.split():
            raise fault(f"Tilewalk does not read {ending} files. {fix}")
    reader = load_reader(options.filename)
    for option in options.model_dump(exclude={"filename", *reader.OPTIONS}, exclude_none=True):
        raise fault(f"`{option}` does not apply to this kind of file. Leave it out.")
    if options.columns and options.name:
        raise fault("Give `columns` for a variable of each column or `name` for one, not both.")
    reading = Reading(options, limits)
    reader.read(file, reading)
    reading.finish()
    return reading
