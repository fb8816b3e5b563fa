"""The names of a draw's values: `b` for a whole array, and `b[0,1]` for an element."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby, product

from tilewalk_engine.common.faults import listing, suggestion
from tilewalk_engine.model.data import as_label

_NAME = re.compile(r"(?:[^,\[]|\[[^\]]*\]?)+")  # the comma of `b[0,1]` separates nothing
_SUBSCRIPT = re.compile(r"""\s*("[^"]*"|'[^']*'|[^,]+)""")
_INTEGER = re.compile(r"[-+]?\d+")

Labels = Sequence[Sequence[str] | None]  # for each axis that `levels` sized


class ValueNames(list[str]):
    """The names of all elements of a draw, with the labels of each array that has any."""

    def __init__(self, names: Iterable[str], labels: Mapping[str, Labels]) -> None:
        super().__init__(names)
        self.labels = labels


def element_names(name: str, shape: Sequence[int], first_index: int = 0) -> list[str]:
    if 0 in shape:  # another axis may be very long
        return []
    places = product(*(map(str, range(first_index, first_index + size)) for size in shape))
    return [f"{name}[{','.join(place)}]" if place else name for place in places]


class UnknownName(LookupError):
    def __init__(self, name: str, hint: str) -> None:
        super().__init__(name, hint)
        self.name, self.hint = name[:100], hint


def _by_value(names: list[str]) -> dict[str, range]:
    spans, start = {}, 0
    for name, elements in groupby(name.partition("[")[0] for name in names):
        spans[name] = range(start, start := start + len(list(elements)))
    return spans


def places_of(names: list[str], asked: Iterable[str]) -> list[int]:
    """In the order asked for. An array's name gives all of it, and a text may hold many names."""
    wanted = dict.fromkeys(name for text in asked for name in _NAME.findall(text))
    wanted = dict.fromkeys(_by_position(names, name.strip()) for name in wanted if name.strip())
    spans = _by_value(names) if wanted else {}
    has_elements = any(name not in spans for name in wanted)
    elements = {name: place for place, name in enumerate(names)} if has_elements else {}
    places: list[int] = []
    for name in wanted:
        if name in spans:
            places += spans[name]
        elif name in elements:
            places.append(elements[name])
        elif (span := spans.get(name.partition("[")[0])) and "[" in names[span[0]]:
            ends = f"`{names[span[0]]}` to `{names[span[-1]]}`"
            is_labelled = isinstance(names, ValueNames) and name.partition("[")[0] in names.labels
            quotes = " Put a label that is a number in quotes." * is_labelled
            raise UnknownName(name, f" Its elements run from {ends}.{quotes}")
        else:
            raise UnknownName(name, suggestion(name.partition("[")[0], spans))
    return list(dict.fromkeys(places))


def _by_position(names: list[str], asked: str) -> str:
    """`b[0,1]` for `b[0, north]`. A bare integer is a position, even if a label is spelled so."""
    name, _, inside = (part.strip() for part in asked.removesuffix("]").partition("["))
    axes = names.labels.get(name, ()) if isinstance(names, ValueNames) else ()
    subscripts = [inside] if len(axes) == 1 else _SUBSCRIPT.findall(inside)
    if not inside or len(subscripts) != len(axes):
        return "".join(asked.split())
    places = []
    for subscript, labels in zip(map(str.strip, subscripts), axes, strict=True):
        is_quoted = len(subscript) > 1 and subscript[0] == subscript[-1] in "\"'"
        label = as_label(subscript[1:-1] if is_quoted else subscript)
        if not labels or _INTEGER.fullmatch(subscript):
            places.append(subscript)
        elif label in labels:
            places.append(str(labels.index(label)))
        else:
            raise UnknownName(asked, f" Its labels are {listing(repr(x[:40]) for x in labels)}.")
    return f"{name}[{','.join(places)}]"


def foremost(names: list[str], count: int) -> list[int]:
    """The places of so many values to show: single numbers, then the first few of each array."""
    ranked = [
        (rank + ("[" in names[place]), place)
        for span in _by_value(names).values()
        for rank, place in enumerate(span[:count])
    ]
    return sorted(place for _, place in sorted(ranked)[:count])
