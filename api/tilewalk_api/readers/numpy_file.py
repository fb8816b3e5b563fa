"""NumPy's `.npy` and `.npz`. Each header is checked before its array takes any memory."""

import math
import tokenize
import zlib
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from tilewalk_api.readers.reading import Reading, fault, quoted
from tilewalk_api.readers.values import add_value

OPTIONS = ("columns", "name")

_MASKED_FLAGS = np.dtype([("_data", bool), ("_mask", bool)])  # as `MaskedArray.toflex` has them

_DAMAGE = (
    BadZipFile,
    EOFError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
    OverflowError,
    tokenize.TokenError,
    zlib.error,
    OSError,
)


def read(file: IO[bytes], reading: Reading) -> None:
    try:
        path = PurePosixPath(reading.options.filename)
        if path.suffix.lower() == ".npz":
            arrays = dict(_members(file, reading))
        else:
            _check_header(file, path.stem, reading)
            arrays = {path.stem: npy.read_array(file, allow_pickle=False)}
    except _DAMAGE:
        raise fault("The file is not as NumPy saves one, or is cut short. Save it again.") from None
    if len(arrays) != 1 and (reading.options.name or reading.options.columns):
        raise fault("`name` and `columns` need a file of one array. Leave them out.")
    for heading in list(arrays):
        for name, column in _columns(heading, arrays.pop(heading), reading):
            add_value(name, _plain(name, column), reading)


def _members(file: IO[bytes], reading: Reading) -> Iterator[tuple[str, NDArray[Any]]]:
    with ZipFile(file) as archive:
        reading.check_expansion(archive, "max_dataset_bytes")
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        if len(members) < len(archive.infolist()):
            raise fault("Two arrays of the archive have one name. Rename one.")
        size = 0
        for name, member in members.items():
            if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
                raise ValueError  # NumPy writes no other, and `zipfile` unpacks those unbounded
            with archive.open(member) as stream:
                size += _check_header(stream, name, reading)
            reading.check_size(size)
        for name, member in members.items():
            with archive.open(member) as stream:
                yield name, npy.read_array(stream, allow_pickle=False)


def _check_header(stream: IO[bytes], name: str, reading: Reading) -> int:
    """Return the bytes that the array will take, and go back to its start."""
    is_first = npy.read_magic(stream) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(stream)
    if dtype.hasobject:
        raise fault(
            f"{quoted(name)} holds pickled Python objects, which the server never opens. Save "
            "arrays of numbers or text, such as `numpy.savez(path, x=x, site=site.astype(str))`."
        )
    fields = [dtype[field] for field in dtype.names or ()] or [dtype]
    reading.check_variables(len(fields))
    rows = math.prod(max(length, 1) for length in shape)
    reading.check_elements(rows, quoted(name))
    size = rows * sum(max(field.itemsize, 8 * math.prod(field.shape)) for field in fields)
    reading.check_size(size)
    stream.seek(0)
    return size


def _columns(heading: str, array: NDArray[Any], reading: Reading) -> list[tuple[str, NDArray[Any]]]:
    names = reading.options.column_names
    if array.dtype == _MASKED_FLAGS:
        array = np.where(array["_mask"], np.array(None), array["_data"])
    if array.dtype.names:
        if names or reading.options.name:
            raise fault("The array has names of its own. Leave out `name` and `columns`.")
        return [(field, array[field]) for field in array.dtype.names]
    if not names:
        return [(reading.options.name or heading, array)]
    table = array[:, None] if array.ndim == 1 else array
    if table.ndim != 2 or table.shape[1] != len(names):
        raise fault(f"`columns` has {len(names)} names, but the array's shape is {array.shape}.")
    return list(zip(names, table.T, strict=True))


def _plain(name: str, array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.kind == "S":
        return np.strings.decode(array, errors="backslashreplace")
    if array.dtype.kind == "U":  # any four bytes can stand there, and not all are characters
        codes = np.frombuffer(array.astype(array.dtype.newbyteorder("<")).tobytes(), "<u4")
        if ((codes > 0x10FFFF) | ((codes >= 0xD800) & (codes < 0xE000))).any():
            raise fault(f"{quoted(name)} holds text that is damaged. Save it again.")
    elif array.dtype.kind not in "biufO":  # objects are flags with gaps, since pickles are refused
        raise fault(f"{quoted(name)} holds {array.dtype} values. Save real numbers or text.")
    return array
