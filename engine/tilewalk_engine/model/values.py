"""What an expression can be, and the checks that turn one into what a function needs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tilewalk_engine.common.array_types import AnyArray, Shape
from tilewalk_engine.common.faults import Fault, listing
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph import known as known_nodes
from tilewalk_engine.graph.node import Node, constant
from tilewalk_engine.model.distributions.distribution import Distribution


@dataclass(frozen=True)
class Text:
    """Text data, as codes."""

    name: str
    codes: Node
    labels: tuple[str, ...]
    first_text: str


class Items(tuple["Value", ...]):
    """A list as written. Its items need one shape only if it is used as an array."""

    @cached_property
    def stacked(self) -> Node:  # kept, or `b = [a, a]`, `c = [b, b]` and so on would never end
        parts = [array(item) for item in self]
        return arrays.stack(parts) if parts else constant(np.zeros(0))


@dataclass(frozen=True, eq=False)
class Function(ABC):
    """One that the model defines. A function of the catalogue takes it as `f`.

    Calling it expands its body on those values, with its loops written out, so they may be nodes
    of any kind. The result may also use the model's own nodes, as the body reads the model's names.
    """

    name: str
    arguments: tuple[str, ...]

    @property
    @abstractmethod
    def line(self) -> int:
        """On which it is given as a value."""

    @abstractmethod
    def __call__(self, *given: "Value") -> "Value": ...


def _not_numbers(other: "Value") -> "Value":
    if isinstance(other, Items):
        return Items(map(_not_numbers, other))
    if not isinstance(other, Node):
        return other
    blank = arrays.filled(other.shape, np.nan)
    return blank > 0 if other.boolean else blank


@dataclass(frozen=True)
class Unset:
    """A function's result, until a `return` shows what kind of value stands in its place."""

    like: Callable[["Value"], "Value"] = _not_numbers


Value = Node | Text | Distribution | Function | Unset | str | Items | None


def array(value: Value) -> Node:
    """The value as numbers."""
    match value:
        case Node():
            return value
        case Items():
            return value.stacked
        case Text():
            raise Fault(
                "text",
                f"`{value.name}` is text, since {value.first_text}. Make every cell a number, or "
                f'use it as an index, in `{value.name} == "..."` or in `levels({value.name})`. '
                f"`codes({value.name}, [...])` numbers its labels.",
            )
        case Distribution():
            raise Fault(
                "distribution",
                f"`{value.name}(...)` is a distribution, not a number. Write `~` before it, or "
                f"use `logpdf({value.name}(...), x)` or `draw({value.name}(...))`.",
            )
        case Function():
            message = f"`{value.name}` is a function, not a number. Call it: `{value.name}(...)`."
            raise Fault("type", message)
    raise Fault("type", f"A number is needed here, not {repr(value)[:60]}.")


def cells(value: Value) -> Node:
    """The value as numbers, with text as its codes."""
    return value.codes if isinstance(value, Text) else array(value)


def known(value: Value, what: str) -> AnyArray:
    return known_nodes.known(array(value), what)


def whole_numbers(value: Value, what: str) -> AnyArray:
    return known_nodes.whole_numbers(array(value), what)


def integer(value: Value, what: str) -> int:
    numbers = whole_numbers(value, what)
    if numbers.ndim:
        raise Fault("shapes", f"{what} must be one number, not an array. Did you mean `len(...)`?")
    return int(numbers)


def integers(value: Value, what: str) -> tuple[int, ...]:
    return tuple(integer(item, what) for item in (value if isinstance(value, tuple) else [value]))


def sizes(value: Value) -> Shape:
    shape = integers(value, "A size")
    if min(shape, default=0) < 0:
        raise Fault("shapes", f"A size cannot be negative, as {min(shape)} is.")
    return shape


def distribution(value: Value) -> Distribution:
    if not isinstance(value, Distribution):
        raise Fault("distribution", "A distribution is needed here, such as `normal(mu, sigma)`.")
    return value


def function(value: Value) -> Function:
    if not isinstance(value, Function):
        message = "A function is needed here. Define it above with `def`, and give its name alone."
        raise Fault("argument", message)
    return value


def outcomes(value: Value, source: Distribution) -> Node:
    """The value as numbers that the distribution can give. Text names its categories."""
    if not isinstance(value, Text) or not source.family.categories:
        return array(value)
    labels = listing(repr(label[:40]) for label in value.labels)
    fix = f"list them all in order: `codes({value.name}, [...])`. It has {labels}."
    if source.family.categories == "ordered":
        raise Fault("text", f"`{value.name}` is text, and `{source.name}` needs an order, so {fix}")
    if (count := source.categories) != len(value.labels):
        message = f"`{source.name}` has {count} categories, but `{value.name}` has"
        sized = f"Use `levels({value.name})` for their number, or"
        raise Fault("text", f"{message} {len(value.labels)} labels. {sized} {fix}")
    return value.codes


def with_outcomes(dist: Value, observed: Value) -> tuple[Distribution, Node]:
    return distribution(dist), outcomes(observed, distribution(dist))
