"""The names of a draw's values: `b` for a whole array, and `b[0,1]` for an element."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby, product

from tilewalk_engine.common.faults import suggestion

_NAME = re.compile(r"(?:[^,\[]|\[[^\]]*\]?)+")  # the comma of `b[0,1]` separates nothing


def element_names(name: str, shape: Sequence[int]) -> list[str]:
    if 0 in shape:  # another axis may be very long
        return []
    places = product(*(map(str, range(size)) for size in shape))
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
    wanted = dict.fromkeys(name for text in asked for name in _NAME.findall("".join(text.split())))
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
            raise UnknownName(name, f" Its elements run from {ends}.")
        else:
            raise UnknownName(name, suggestion(name.partition("[")[0], spans))
    return list(dict.fromkeys(places))


def foremost(names: list[str], count: int) -> list[int]:
    """The places of so many values to show: single numbers, then the first few of each array."""
    ranked = [
        (rank + ("[" in names[place]), place)
        for span in _by_value(names).values()
        for rank, place in enumerate(span[:count])
    ]
    return sorted(place for _, place in sorted(ranked)[:count])
