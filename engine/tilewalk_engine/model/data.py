"""A job's data as arrays: numbers, with NaN for a missing cell, or coded text."""

import keyword
import math
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from tilewalk_engine.common.array_types import Array, Shape
from tilewalk_engine.common.faults import Fault, Refusal
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.node import MAX_AXES

_MISSING_TEXT = {"", "NA", "NaN", "nan"}


@dataclass(frozen=True)
class Variable:
    values: Array  # for text, each cell's place among the labels
    labels: tuple[str, ...] | None = None
    first_text: str = ""  # the first cell that is not a number, and where it is
    boolean: bool = False  # every cell is true, false or missing, so it can be a mask


Data = dict[str, Variable]


def element_name(name: str, shape: Shape, flat_index: int, first_index: int = 0) -> str:
    """`b`, `b[0]` or `b[0,1]`."""
    if not shape:
        return name
    place = (str(index + first_index) for index in np.unravel_index(flat_index, shape))
    return f"{name}[{','.join(place)}]"


def read_data(values: Mapping[str, Any], limits: Limits) -> Data:
    """Turn numbers, text and nested lists into variables, under the names that a model uses."""
    data: Data = {}
    faults = []
    for given_name, value in (leaf for pair in values.items() for leaf in leaves_of(*pair)):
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


def leaves_of(name: str, value: Any, depth: int = 0) -> list[tuple[str, Any]]:
    """Stan's JSON writes a tuple as `{"1": ..., "2": ...}`. Its members become `x.1` and `x.2`."""
    first, axes = value, 0
    while isinstance(first, list) and first and axes < MAX_AXES:
        first, axes = first[0], axes + 1
    keys = [str(n + 1) for n in range(len(first))] if isinstance(first, dict) else []
    if not keys or first.keys() != set(keys) or depth == MAX_AXES:
        return [(name, value)]

    def member(cell: Any, key: str, left: int) -> Any:
        """What is no such tuple is left for the reader to refuse."""
        if left:
            return [member(c, key, left - 1) for c in cell] if isinstance(cell, list) else {}
        return cell.get(key, {}) if isinstance(cell, dict) else {}

    members = ((f"{name}.{key}", member(value, key, axes)) for key in keys)
    return [leaf for pair in members for leaf in leaves_of(*pair, depth + 1)]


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
        numbers = np.array(cells, np.float64).reshape(shape)
    except OverflowError:
        raise Fault("data", f"`{name}` holds a number above 1.8e308. Rescale it.") from None
    is_mask = bool in kinds and all(c is None or c != c or isinstance(c, bool) for c in cells)
    return Variable(numbers, boolean=is_mask)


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
            fix = _long_form(name, cells) if len(shape) == 1 else "Give all rows one length."
            raise Fault("ragged", f"`{name}` is ragged: {first}, but {second}. {fix}")
        shape = (*shape, len(cells[0]))
        cells = cells[0] if len(cells) == 1 else list(chain.from_iterable(cells))


def _long_form(name: str, rows: list[Any]) -> str:
    """Shows the first cells of the first two rows as a table with one row for each value."""
    lists = [row if isinstance(row, list) else [row] for row in rows[:2]]
    pairs = [(str(c)[:12], str(group)) for group, row in enumerate(lists) for c in row[:3]]
    is_cut = len(rows) > 2 or any(len(row) > 3 for row in lists)
    cells, groups = (", ".join([pair[k] for pair in pairs] + ["..."] * is_cut) for k in (0, 1))
    index = "row" if name == "group" else "group"
    return (
        f"For groups of different sizes, give one flat list, and each value's group beside it: "
        f'`"{name}": [{cells}], "{index}": [{groups}]`. Then index by it, as in '
        f"`{name} ~ normal(mu[{index}], sigma)`."
    )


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


def differing_in_case(labels: Iterable[str]) -> list[str]:
    """The labels that another equals, but for capitals."""
    alike = defaultdict(list)
    for label in labels:
        alike[label.casefold()].append(label)
    return [label for group in alike.values() if len(group) > 1 for label in group]


def spells_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def in_codes_of(fitted: Variable, name: str, new: Variable) -> Variable:
    """Return new values of a variable, with each label coded as it was in the fit.

    Labels that the fit never saw come after the others.
    """
    if fitted.labels is None:
        if new.labels is None:
            is_binary = np.isin(new.values[~np.isnan(new.values)], (0, 1)).all()
            return replace(new, boolean=fitted.boolean and bool(is_binary))
        message = f"`{name}` held numbers in the fit, but {new.first_text}. Give numbers."
        raise Fault("text", message, ("data", name))
    present = ~np.isnan(new.values)
    cells, places = np.unique(new.values[present], return_inverse=True)
    labels = [new.labels[int(cell)] if new.labels else as_label(cell) for cell in cells.tolist()]
    unseen = sorted(set(labels).difference(fitted.labels))
    spellings = {_spelling(label): label for label in fitted.labels}
    for label in unseen:
        if like := spellings.get(_spelling(label)):
            message = f"The fit never saw {label[:40]!r} in `{name}`, but it saw {like[:40]!r}."
            fix = "Spell them alike, or give a new group a name of its own."
            raise Fault("unknown_label", f"{message} {fix}", ("data", name))
    codes = {label: code for code, label in enumerate((*fitted.labels, *unseen))}
    values = new.values.copy()
    values[present] = np.array([codes[label] for label in labels])[places]
    return replace(fitted, values=values, labels=tuple(codes))


def _spelling(label: str) -> str:
    """A file's column of digits alone loses its leading zeros."""
    return label.casefold().lstrip("0")
