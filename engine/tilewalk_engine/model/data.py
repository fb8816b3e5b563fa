"""A job's data as arrays: numbers, with NaN for a missing cell, or coded text."""

import keyword
import math
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from tilewalk_engine.common.array_types import Array, Shape
from tilewalk_engine.common.faults import Fault, Notice, Refusal, listing
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.node import MAX_AXES

_MISSING_TEXT = {"", "NA", "NaN", "nan"}


@dataclass(frozen=True)
class Variable:
    values: Array  # for text, each cell's place among the labels
    labels: tuple[str, ...] | None = None
    first_text: str = ""  # the first cell that is not a number, and where it is
    boolean: bool = False  # every cell is true or false, so it can be a mask


Data = dict[str, Variable]


def element_name(name: str, shape: Shape, flat_index: int) -> str:
    """`b`, `b[0]` or `b[0,1]`."""
    if not shape:
        return name
    return f"{name}[{','.join(map(str, np.unravel_index(flat_index, shape)))}]"


def read_data(values: Mapping[str, Any], limits: Limits) -> Data:
    """Turn numbers, text and nested lists into variables, under the names that a model uses."""
    data: Data = {}
    faults = []
    for given_name, value in values.items():
        name = unicodedata.normalize("NFKC", given_name)  # as Python's parser does
        name += "_" * keyword.iskeyword(name)
        try:
            if name in data:
                raise Fault("data", f"Two variables are called `{name}`. Rename one.")
            data[name] = _read_variable(name, value, limits)
        except Fault as fault:
            faults.append(replace(fault, location=("data", given_name)))
    if faults:
        raise Refusal(*faults[:20])
    return data


def _read_variable(name: str, value: Any, limits: Limits) -> Variable:
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.ndim <= MAX_AXES:
        limits.check("max_elements", value.size, f"Elements in `{name}`", "Send fewer rows.")
        return Variable(value.astype(np.float64), boolean=value.dtype == bool)
    shape, cells, kinds = _flatten(name, value)
    limits.check("max_elements", len(cells), f"Elements in `{name}`", "Send fewer rows.")
    if not kinds <= {float, int, bool, str, type(None)}:
        raise Fault("data", f"`{name}` may hold only numbers, text, null and lists of them.")
    if str in kinds:
        cells = [None if isinstance(c, str) and c.strip() in _MISSING_TEXT else c for c in cells]
        if any(isinstance(cell, str) for cell in cells):
            return _read_text(name, shape, cells)
    try:
        return Variable(np.array(cells, np.float64).reshape(shape), boolean=kinds == {bool})
    except OverflowError:
        raise Fault("data", f"`{name}` holds a number above 1.8e308. Rescale it.") from None


def _flatten(name: str, value: Any) -> tuple[Shape, list[Any], set[type]]:
    shape: Shape = ()
    cells = [value]
    while True:
        kinds = set(map(type, cells))
        if any(hasattr(kind, "tolist") for kind in kinds):  # NumPy's own types
            cells = [cell.tolist() if hasattr(cell, "tolist") else cell for cell in cells]
            kinds = set(map(type, cells))
        if list not in kinds:
            return shape, cells, kinds
        if len(shape) == MAX_AXES:
            raise Fault("limit", f"`{name}` is nested deeper than the limit of {MAX_AXES} lists.")
        lengths = [len(cell) if isinstance(cell, list) else None for cell in cells]
        if len(set(lengths)) > 1:
            odd = next(place for place, length in enumerate(lengths) if length != lengths[0])
            first, second = (
                f"`{element_name(name, shape, place)}` "
                + ("is not a list" if lengths[place] is None else f"has length {lengths[place]}")
                for place in (0, odd)
            )
            raise Fault(
                "ragged", f"`{name}` is ragged: {first}, but {second}. Give all rows one length."
            )
        shape = (*shape, len(cells[0]))
        cells = cells[0] if len(cells) == 1 else list(chain.from_iterable(cells))


def _read_text(name: str, shape: Shape, cells: list[Any]) -> Variable:
    texts = [None if cell is None or cell != cell else as_label(cell) for cell in cells]
    labels = tuple(sorted({text for text in texts if text is not None}))
    codes: dict[str | None, float] = {label: code for code, label in enumerate(labels)}
    places = [place for place, cell in enumerate(cells) if isinstance(cell, str)]
    place = next((place for place in places if not spells_number(cells[place])), places[0])
    first_text = f"`{element_name(name, shape, place)}` is {cells[place][:40]!r}"
    values = np.array([codes.get(text, math.nan) for text in texts], np.float64)
    return Variable(values.reshape(shape), labels, first_text)


def as_label(cell: str | float) -> str:
    """Cells that look alike are one label: 2 and 2.0, with spaces round, or accents coded apart."""
    if isinstance(cell, str):
        return unicodedata.normalize("NFC", cell.strip())
    return str(cell).removesuffix(".0")


def spells_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def in_codes_of(fitted: Variable, name: str, new: Variable) -> Variable:
    """Return new values of a variable, with each label coded as it was in the fit."""
    if fitted.labels is None:
        if new.labels is None:
            return replace(new, boolean=fitted.boolean and bool(np.isin(new.values, (0, 1)).all()))
        message = f"`{name}` held numbers in the fit, but {new.first_text}. Give numbers."
        raise Fault("text", message, ("data", name))
    present = ~np.isnan(new.values)
    cells, places = np.unique(new.values[present], return_inverse=True)
    labels = [new.labels[int(cell)] if new.labels else as_label(cell) for cell in cells.tolist()]
    codes = {label: code for code, label in enumerate(fitted.labels)}
    if unseen := [repr(label[:40]) for label in labels if label not in codes]:
        known = listing(repr(label[:40]) for label in fitted.labels)
        message = f"The fit never saw {listing(unseen)} in `{name}`. Use its labels: {known}."
        raise Fault("unknown_label", message, ("data", name))
    values = new.values.copy()
    values[present] = np.array([codes[label] for label in labels])[places]
    return replace(fitted, values=values)


def without_missing_rows(data: Data, used: Iterable[str]) -> tuple[Data, list[Notice]]:
    """Drop the rows in which a used variable is missing. Variables of one length are one table."""
    tables: dict[int, list[str]] = {}
    for name in sorted(set(used) & set(data)):
        if data[name].values.ndim:
            tables.setdefault(len(data[name].values), []).append(name)
    kept, warnings = dict(data), []
    for length, names in tables.items():
        gaps = {
            name: np.isnan(values).any(axis=tuple(range(1, values.ndim)))
            for name in names
            for values in [data[name].values]
        }
        dropped = np.logical_or.reduce(list(gaps.values()))
        if dropped.any():
            kept |= {
                name: replace(data[name], values=data[name].values[~dropped]) for name in names
            }
            columns = listing(f"`{name}`" for name in names if gaps[name].any())
            message = f"Dropped {dropped.sum()} of {length} rows, for missing values in {columns}."
            warnings.append(Notice("dropped_rows", message))
    return kept, warnings
