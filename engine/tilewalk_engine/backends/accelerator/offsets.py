"""For each primitive, its change from the centre, by a formula in which nothing cancels."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from tilewalk_engine.common.array_types import Array
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.maths import (
    cos,
    exp,
    expit,
    expm1,
    floor,
    log,
    log1p,
    maximum,
    remainder,
    sin,
    square,
    where,
)
from tilewalk_engine.graph.node import Node, as_node, constant, remade


@dataclass(frozen=True, eq=False, repr=False)
class Split:
    """A node is `centre + offset`. An offset may have a shape that only broadcasts to it."""

    centre: Node  # known, and finite
    offset: Node | None  # None is 0
    whole: Node  # the node itself, for where its size matters and not its change
    actual: Node  # its value at the centre, which need not be finite
    operation: str = "leaf"
    parts: tuple["Split", ...] = ()

    @property
    def change(self) -> Node:
        return as_node(0) if self.offset is None else self.offset

    def less(self, other: Node) -> Node:
        """This minus a constant, with the large parts subtracted in float64."""
        return (self.centre - other) + self.change

    def from_origin(self, origin: Array) -> Node:
        """As a register holds it."""
        if not origin.any():
            return self.whole
        return self.less(constant(origin.reshape(self.whole.shape)))

    def spread(self) -> Node:
        """The offset, in the node's own shape."""
        zeros = self.offset is None or self.offset.shape != self.whole.shape
        return arrays.filled(self.whole.shape, 0) + self.change if zeros else self.change


@dataclass(frozen=True)
class Result:
    """What a rule knows of the node whose offset it gives."""

    node: Node
    centre: Node
    plain: Node  # the same primitive, on whole arguments

    def near(self, distance: Node, limit: float, offset: Node) -> Node:
        return where(abs(distance) < limit, offset, self.plain - self.centre)

    def again(self, *arguments: Node) -> Node:
        return remade(self.node, arguments)


def is_small(node: Node) -> bool:
    """Parameters and their priors, on which extra operations cost little."""
    return node.size == 1 or not node.uses_data


def finer_sum(a: Node, b: Node, centre: Node, offset: Node) -> Node:
    """A scale that has shrunk to a millionth of the centre's has no digits left in its offset."""
    return where(abs(a) + abs(b) < 0.5 * abs(centre), a + b, centre + offset)


def _add(_: Result, a: Split, b: Split) -> Node:
    return b.change if a.offset is None else a.offset + b.change


def _subtract(_: Result, a: Split, b: Split) -> Node:
    return -b.change if a.offset is None else a.offset - b.change


def _multiply(_: Result, a: Split, b: Split) -> Node:
    if a is b:
        return a.change * (a.whole + a.centre)
    if a.offset is None:
        return a.centre * b.change
    return a.offset * b.whole + (0 if b.offset is None else a.centre * b.offset)


def _divide(result: Result, a: Split, b: Split) -> Node:
    if b.offset is None:
        return a.change / b.centre
    offset = (a.change - result.centre * b.offset) / b.whole
    return result.near(b.offset / b.centre, 0.5, offset)


def _matmul(result: Result, a: Split, b: Split) -> Node:
    if a.offset is None:
        return result.again(a.centre, b.spread())
    first = result.again(a.spread(), b.whole)
    return first if b.offset is None else first + result.again(a.centre, b.spread())


def _exp(result: Result, x: Split) -> Node:
    return result.near(x.change, 1, exp(x.centre) * expm1(x.change))


def _log(result: Result, x: Split, shift: float = 0) -> Node:
    ratio = x.change / (x.centre + shift)
    return result.near(ratio, 0.5, log1p(ratio))


def _sqrt(result: Result, x: Split) -> Node:
    return result.near(x.change / x.centre, 0.5, x.change / (result.plain + result.centre))


def _power(result: Result, base: Split, exponent: Split) -> Node:
    ratio = base.change / base.centre
    growth = exponent.whole * log1p(ratio)
    if exponent.offset is not None:
        growth = growth + exponent.offset * log(base.centre)
    return result.near(abs(growth) + abs(ratio), 0.5, result.centre * expm1(growth))


def _softplus(result: Result, x: Split) -> Node:
    return result.near(x.change, 1, log1p(expit(x.centre) * expm1(x.change)))


def _turned(result: Result, x: Split, slope: Node) -> Node:
    """The sine or cosine of a sum of angles."""
    return slope * sin(x.change) - (2 * result.centre) * square(sin(0.5 * x.change))


def _gammaln(result: Result, x: Split) -> Node | None:
    """Taylor's series, whose first missing term is below 1e-8 of the argument."""
    centre = x.centre.value
    if centre is None or not np.all(centre > 0):
        return None
    ratio, series = x.change / x.centre, as_node(0)
    for order in range(5, 0, -1):
        with np.errstate(all="ignore"):
            term = special.polygamma(order - 1, centre) * centre**order / math.factorial(order)
        series = (constant(term) + series) * ratio
    return result.near(ratio, 0.05, series)


def _remainder(result: Result, a: Split, b: Split) -> Node:
    turns = floor((a.centre - result.centre) / b.centre + 0.5)
    drift = a.change if b.offset is None else a.change - turns * b.offset
    return remainder(result.centre + drift, b.whole) - result.centre


def _reduce(result: Result, x: Split) -> Node | None:
    operation, axes = result.node.detail
    if operation == "add":
        return result.again(x.spread())
    if operation == "multiply":
        return None
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(x.whole.shape))
    return result.again(_contender(result, x, arrays.reshape(result.centre, kept)))


def _linear(result: Result, *parts: Split) -> Node:
    return result.again(*(part.spread() for part in parts))


def _either(result: Result, a: Split, b: Split) -> Node:
    return result.again(*(_contender(result, part, result.centre) for part in (a, b)))


def _contender(result: Result, x: Split, winner: Node) -> Node:
    """`x` less the central winner. One that wins in a distant mode has a huge offset there."""
    if x.offset is None or not is_small(result.node):
        return x.less(winner)
    return finer_sum(x.whole, -winner, x.centre - winner, x.offset)


RULES: dict[str, Callable[..., Node | None]] = {
    "add": _add,
    "subtract": _subtract,
    "negative": lambda _, x: -x.change,
    "multiply": _multiply,
    "divide": _divide,
    "remainder": _remainder,
    "power": _power,
    "minimum": _either,
    "maximum": _either,
    "abs": lambda r, x: maximum(x.less(r.centre), -x.less(-r.centre)),
    "where": lambda r, test, a, b: where(test.whole, a.less(r.centre), b.less(r.centre)),
    "sqrt": _sqrt,
    "exp": _exp,
    "expm1": _exp,
    "log": _log,
    "log1p": lambda r, x: _log(r, x, shift=1),
    "softplus": _softplus,
    "sin": lambda r, x: _turned(r, x, cos(x.centre)),
    "cos": lambda r, x: _turned(r, x, -sin(x.centre)),
    "gammaln": _gammaln,
    "reshape": _linear,
    "concatenate": _linear,
    "cumsum": _linear,
    "take": lambda r, x, places: r.again(x.spread(), places.whole),
    "add_at": lambda r, x, places, values: r.again(x.spread(), places.whole, values.spread()),
    "reduce": _reduce,
    "matmul": _matmul,
}
