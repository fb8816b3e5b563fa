"""The table of Stan's functions and operators, and how a call finds its row.

A signature is written as `"vector, size -> matrix"`. An argument is a type, such as `real[]`, a
word of `_CLASSES`, or several with `|`. A `size` is an integer that the data decides, and arrives
as one; all else arrives as a node. A last `...` stands for any others. The result is a type, or
`#0` for that of the first argument.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from tilewalk_engine.graph.node import Node
from tilewalk_engine.languages.stan.types import FUNCTION, INT, VOID, Type
from tilewalk_engine.model.distributions.distribution import Distribution

_ALIASES = {
    "list": "vector|row_vector|real[]",
    "reals": "real|vector|row_vector|real[]",
    "ints": "int|int[]",
    "line": "vector|row_vector",
    "lines": "vector|row_vector|vector[]|row_vector[]",
    "linear": "vector|row_vector|matrix",
    "flat": "vector|row_vector|matrix|real[]",
}
_CLASSES: dict[str, Callable[[Type], bool]] = {
    "any": lambda given: given not in (VOID, FUNCTION) and not given.members,
    "...": lambda given: given not in (VOID, FUNCTION),
    "array": lambda given: given.depth > 0,
    "whole": lambda given: given.base == "int",
    "size": lambda given: given == INT,
}


class Scored(NamedTuple):
    """What an `_lpdf` gives, so that the target can still tell which distribution it was."""

    left: Node
    distribution: Distribution
    suffix: str = ""  # what was done to the variable as written, such as ` - 1`


@dataclass(frozen=True)
class Callback:
    """A function of the program's, as a solver is given it."""

    function: Callable[..., Node]
    line: int

    def __call__(self, *given: Node) -> Node:
        return self.function(*given)


@dataclass(frozen=True)
class Function:
    name: str
    patterns: tuple[str, ...]
    result: Callable[..., Type | None]  # from the arguments' types; None if they do not fit
    build: Callable[..., Node | float | Scored]
    on_numbers: Callable[..., Any] | None = None  # a quicker way, for known single numbers
    each_element: bool = False  # each element of the result rests on that of each argument alone
    passes: Callable[..., Sequence[Type]] | None = None  # the types that its callback is given

    def result_for(self, given: Sequence[Type]) -> Type | None:
        patterns = list(self.patterns)
        if patterns[-1:] == ["..."]:
            patterns[-1:] = ["..."] * (len(given) - len(patterns) + 1)
        fits = len(patterns) == len(given) and all(map(_fits, patterns, given))
        return self.result(*given) if fits else None

    def __str__(self) -> str:
        return f"({', '.join(self.patterns).replace('size', 'int')})"


LIBRARY: dict[str, list[Function]] = defaultdict(list)  # the first row that fits is taken


def _type(word: str) -> Type:
    return Type(word.partition("[")[0], word.count("[]"))


@cache
def _fits(pattern: str, given: Type) -> bool:
    if pattern in _CLASSES:
        return _CLASSES[pattern](given)
    if "|" in (pattern := _ALIASES.get(pattern, pattern)):
        return any(_fits(word, given) for word in pattern.split("|"))
    return _type(pattern).takes(given)


def row(
    names: str,
    signatures: str,
    build: Callable[..., Node | float | Scored],
    result: Callable[..., Type | None] | None = None,
    **others: Any,
) -> None:
    """Add a function under each of its names, with each of the signatures that `;` separates."""
    for signature in signatures.split(";"):
        arguments, _, word = map(str.strip, signature.partition("->"))
        patterns = tuple(arguments.replace(",", " ").split())
        for name in names.split():
            LIBRARY[name].append(Function(name, patterns, result or _result(word), build, **others))


def _result(word: str) -> Callable[..., Type]:
    if word.startswith("#"):
        return lambda *given: given[int(word[1:])]
    return lambda *_: _type(word)


def find(name: str, given: Sequence[Type]) -> tuple[Function, Type] | None:
    fitting = ((f, result) for f in LIBRARY.get(name, ()) if (result := f.result_for(given)))
    return next(fitting, None)
