"""A Python user's data, as the `data` and `datasets` of a request."""

import os
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tilewalk.connection import Connection
from tilewalk.errors import Json, refusal, warn
from tilewalk.files import upload

_INLINE_ELEMENTS = 20_000  # past this, JSON takes longer than an upload does
_LONG_FORM = (
    "For groups of different sizes, give one flat array, and each value's group beside it: "
    "[[5, 7], [6]] becomes y = [5, 7, 6] and group = [0, 0, 1], for `y ~ normal(mu[group], sigma)`."
)

Datasets = Sequence[str | Mapping[str, str]]


@contextmanager
def sent(connection: Connection, data: Any, datasets: Datasets) -> Iterator[Json]:
    """Files, tables and large arrays become data sets, which last as long as the block."""
    if isinstance(datasets, str | Mapping):
        raise refusal("`datasets` is a list, such as [dataset['id']].")
    fields: Json = {"data": {}, "datasets": list(datasets)}
    with ExitStack() as stack:
        for source in data if isinstance(data, list | tuple) else [] if data is None else [data]:
            if isinstance(source, Mapping) and all(str(key).isidentifier() for key in source):
                small, source = _by_size(source)
                if twice := small.keys() & fields["data"].keys():
                    raise refusal(f"`{min(twice)}` is in the data twice. Rename one.")
                fields["data"] |= small
                if not source:
                    continue
            dataset = upload_any(connection, source)
            stack.callback(connection.discard, dataset["id"])
            fields["datasets"].append(dataset["id"])
        yield fields


def upload_any(connection: Connection, source: Any, **options: Any) -> Json:
    if isinstance(source, str | os.PathLike):
        dataset = upload(connection, Path(source).expanduser(), **options)
    else:
        with tempfile.SpooledTemporaryFile(16 * 2**20) as file:
            _write_archive(file, _columns(source))
            dataset = connection.upload(file, filename="arrays.npz", **options)
    for warning in dataset["warnings"]:
        warn(warning["message"])
    return dataset


def _by_size(values: Mapping[str, Any]) -> tuple[Json, Json]:
    small: Json = {}
    large: Json = {}
    for name, value in values.items():
        if isinstance(value, list) and not _is_long(value):
            small[name] = value  # as it is: the server says best what is wrong with a ragged list
        elif isinstance(value, Mapping):  # Stan's tuple
            members = {str(key): member for key, member in value.items()}
            own, long = _by_size(members)
            small[name] = own | {key: array.tolist() for key, array in long.items()}
        elif (array := _as_array(name, value)).size > _INLINE_ELEMENTS:
            large[name] = array
        else:
            small[name] = array.tolist()
    return small, large


def _is_long(cells: list[Any]) -> bool:
    first = cells[0] if cells else None
    return len(cells) * (len(first) if isinstance(first, list) else 1) > _INLINE_ELEMENTS


def _columns(table: Any) -> Iterator[tuple[str, Any]]:
    """Of a dict, a structured array, an astropy table, or a pandas or polars data frame."""
    if hasattr(table, "iloc") and hasattr(table, "columns"):
        levels = [name for name in table.index.names if name is not None]
        yield from ((str(n), table.index.get_level_values(n)) for n in levels if n not in table)
    if hasattr(table, "items") and not hasattr(table, "dtype"):
        yield from ((str(name), column) for name, column in table.items())
    elif hasattr(table, "columns"):
        yield from ((str(name), table[name]) for name in table.columns)
    elif isinstance(table, np.ndarray) and table.dtype.names:
        yield from ((name, table[name]) for name in table.dtype.names)
    else:
        raise refusal(
            f"Data of type {type(table).__name__} has no names. Give a dict such as "
            "{'x': x, 'y': y}, a data frame, a file's path, or a list of those."
        )


def _write_archive(file: IO[bytes], columns: Iterator[tuple[str, Any]]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for name, column in columns:
            if f"{name}.npy" in archive.NameToInfo:
                raise refusal(f"Two columns are called `{name}`. Rename one.")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                array = _as_array(name, column)
                flat = array.toflex() if isinstance(array, np.ma.MaskedArray) else array
                np.save(member, flat, allow_pickle=False)


def _as_array(name: str, value: Any) -> NDArray[Any]:
    """A missing cell is NaN among numbers, empty among text, and masked among true and false."""
    try:
        array = np.asarray(value, object if _holds_more_than_numbers(value) else None)
    except ValueError:
        raise refusal(f"`{name}` is ragged. {_LONG_FORM}") from None
    gaps = np.asarray(value.isna() if hasattr(value, "isna") else np.ma.getmask(value))
    if array.dtype.kind == "M":  # as text, so that a date is never taken for a count of some unit
        array = np.where(np.isnat(array), "", array.astype(str))
    if array.dtype.kind == "b" and gaps.any():
        return np.ma.masked_array(array, gaps)
    if array.dtype.kind in "biuf" and (gaps.any() or array.dtype == np.longdouble):
        return np.where(gaps, np.nan, array.astype(float))
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind not in "OSUT":
        raise refusal(f"`{name}` holds {array.dtype} values. Give real numbers or text.")
    cells = np.where(gaps, np.array(None), array.astype(object)).ravel().tolist()
    if any(isinstance(cell, list | tuple | dict | set | np.ndarray | complex) for cell in cells):
        raise refusal(
            f"`{name}` may hold only numbers and text, in rows of one length. {_LONG_FORM}"
        )
    if all(cell is None or (hasattr(cell, "__float__") and not _is_text(cell)) for cell in cells):
        numbers = np.array(cells, float).reshape(array.shape)
        present = [cell for cell in cells if cell is not None and cell == cell]
        if not present or not all(map(_is_flag, present)):
            return numbers
        is_whole = len(present) == len(cells)
        return numbers == 1 if is_whole else np.ma.masked_array(numbers == 1, np.isnan(numbers))
    return np.array([_as_text(cell) for cell in cells], str).reshape(array.shape)


def _holds_more_than_numbers(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(_is_text(c) or _is_flag(c) for c in value)


def _is_flag(cell: Any) -> bool:
    return isinstance(cell, bool | np.bool_)


def _is_text(cell: Any) -> bool:
    return isinstance(cell, str | bytes)


def _as_text(cell: Any) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, float):
        return str(cell).removesuffix(".0")  # as the server labels a number
    return "" if cell is None else str(cell)
