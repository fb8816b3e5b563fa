"""Rewrites a density so that float32 computes only how it differs from its value at a centre.

Float32 steps are 0.06 wide at a log density of a million, and a quarter of a day at a Julian
date. So each node is split into its value at the centre, which the host folds in float64, and an
offset, from a formula in which nothing cancels: exp(c + d) - exp(c) is exp(c) expm1(d). Far from
the centre, and for a primitive with no rule, the offset is the plain value less the central one.

Forms that nothing reads are built too, and fall away when the graph is put in order.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from tilewalk_engine.array_types import Array
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.maths import (
    cos,
    exp,
    expit,
    expm1,
    floor,
    isnan,
    log,
    log1p,
    maximum,
    remainder,
    sin,
    square,
    where,
)
from tilewalk_engine.graph.node import Node, as_node, constant, in_order, input_node, make


@dataclass(frozen=True)
class Split:
    """A node is `centre + offset`. An offset may have a shape that only broadcasts to it."""

    centre: Node  # known, and finite
    offset: Node | None  # None is 0
    whole: Node  # the node itself, for where its size matters and not its change
    actual: Node  # its value at the centre, which need not be finite

    @property
    def change(self) -> Node:
        return as_node(0) if self.offset is None else self.offset

    def less(self, other: Node) -> Node:
        """This minus a constant, with the large parts subtracted in float64."""
        return (self.centre - other) + self.change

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
        node = self.node
        return make(node.operation, arguments, node.shape, node.detail, node.boolean)


def centred(density: Node, position: Node, centre: Array, scale: Array) -> tuple[Node, Array]:
    """Return the density less its value at `centre`, and that value.

    The new graph's position is `(position - centre) / scale`.
    """
    middle, offset = constant(centre), input_node("position", position.shape) * constant(scale)
    splits = {position: Split(middle, offset, middle + offset, middle)}
    for node in in_order([density], splits):
        if node not in splits:
            splits[node] = _split(node, [splits[argument] for argument in node.arguments])
    dropped = splits[density].centre.value
    assert dropped is not None
    return splits[density].spread(), dropped


def _finite_part(node: Node) -> Node:
    assert node.value is not None
    finite = np.isfinite(node.value)
    return node if finite.all() else constant(np.where(finite, node.value, 0.0))


def _split(node: Node, parts: list[Split]) -> Split:
    if node.value is not None:
        centre = _finite_part(node)
        return Split(centre, None if centre is node else node - centre, node, node)

    def rebuilt(arguments: list[Node]) -> Node:
        return make(node.operation, tuple(arguments), node.shape, node.detail, node.boolean)

    actual, plain = rebuilt([p.actual for p in parts]), rebuilt([p.whole for p in parts])
    if node.boolean:
        return Split(actual, None, _compared(Result(node, actual, plain), parts), actual)
    # A choice may take any centre. Other rules need the one that their arguments' centres give.
    choice = node.operation in _CHOICES
    central = actual if choice else rebuilt([p.centre for p in parts])
    result = Result(node, _finite_part(central), plain)
    infinite = any(p.whole.value is not None and np.isinf(p.whole.value).any() for p in parts)
    holds = choice or (result.centre is central and (node.operation in _SUMS or not infinite))
    rule = _RULES.get(node.operation)
    offset = rule(result, *parts) if rule and holds else None
    if offset is None:
        return Split(result.centre, plain - result.centre, plain, actual)
    return Split(result.centre, offset, _whole(result, offset, parts), actual)


def _whole(result: Result, offset: Node, parts: list[Split]) -> Node:
    """Where the plain form may cancel, centre plus offset keeps more digits."""
    node, summed = result.node, result.centre + offset
    if node.operation not in _CANCELLING:
        return result.plain
    if node.operation in ("add", "subtract") and (node.size == 1 or not node.uses_data):
        # But a scale that has shrunk to a millionth of the centre's has no digits left in that sum.
        shrunk = abs(parts[0].whole) + abs(parts[1].whole) < 0.5 * abs(result.centre)
        return where(shrunk, result.plain, summed)
    return summed


def _compared(result: Result, parts: list[Split]) -> Node:
    """Two large numbers are ordered by their difference."""
    if result.node.operation not in ("less", "less_equal") or any(
        p.whole.literal and (p.offset is not None or p.whole.value == 0) for p in parts
    ):
        return result.plain
    left, right = parts
    gap = _split(result.node.arguments[0] - result.node.arguments[1], parts).whole
    ordered = gap < 0 if result.node.operation == "less" else gap <= 0
    return where(isnan(gap), result.again(left.whole, right.whole), ordered)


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
    return result.again(x.less(arrays.reshape(result.centre, kept)))


def _linear(result: Result, *parts: Split) -> Node:
    return result.again(*(part.spread() for part in parts))


def _either(result: Result, a: Split, b: Split) -> Node:
    return result.again(a.less(result.centre), b.less(result.centre))


_RULES: dict[str, Callable[..., Node | None]] = {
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
    "reduce": _reduce,
    "matmul": _matmul,
}
_CHOICES = {"minimum", "maximum", "where"}
_SUMS = {"add", "subtract", "concatenate"}  # whose rules carry an infinite constant rightly
_CANCELLING = {"add", "subtract", "remainder", "sin", "cos", "matmul", "cumsum"}
