"""Rewrites a sum whose terms cancel where a function saturates, such as `1 - expit(x)`.

Each such function is replaced by the end that it nears and its distance from that end, which has
a formula of its own. The ends then cancel in the algebra, and not in floating point.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from tilewalk_engine.graph.arrays import broadcast_to
from tilewalk_engine.graph.maths import exp, expit, expm1, where
from tilewalk_engine.graph.node import Node, as_node, elementwise, is_literal, remade
from tilewalk_engine.graph.ranges import value_range

SUMS = ("add", "subtract")
MOVES = ("take", "reshape", "concatenate")
_ROUNDING = 4 * np.finfo(float).eps  # so that 1/3 and 2/3 make 1
_SMALL_REMAINDER = 1e-6  # of the numbers that left it; a larger one keeps ten digits as it is
_MOST_STEPS = 600

Factors = tuple[Node, ...]
Split = tuple[float, Node]  # an end, and the distance from it

# For a sign of 1 or -1 and the argument: that sign times the function, split at its lower end.
_SPLITS: dict[str, Callable[[int, Node], Split]] = {
    "expit": lambda sign, x: (min(sign, 0), expit(signed(sign, x))),
    "tanh": lambda sign, x: (-1, 2 * expit(signed(sign, 2 * x))),
    "erf": lambda sign, x: (-1, elementwise("erfc", signed(-sign, x))),
    "erfc": lambda sign, x: (sign - 1, elementwise("erfc", signed(sign, x))),
    "arctan": lambda sign, x: (-math.pi / 2, elementwise("arctan2", 1, signed(-sign, x))),
    "exp": lambda sign, x: (0, exp(x)) if sign > 0 else (-1, _one_less_exp(x)),
    "expm1": lambda sign, x: (-1, exp(x)) if sign > 0 else (0, -expm1(x)),
}
SATURATING = frozenset(_SPLITS)


class TooLong(Exception):
    """The expression is left as it was written."""


def signed(sign: float, x: Node) -> Node:
    if sign > 0:
        return x
    return x.arguments[0] if x.operation == "negative" else -x


def product(factors: Iterable[Node]) -> Node:
    kept = [factor for factor in factors if not is_literal(factor, 1)]
    return reduce(Node.__mul__, sorted(kept, key=lambda f: f.size)) if kept else as_node(1)


def beside_one(x: Node) -> Node | None:
    """The y of `1 + y`, however that is written."""
    match x.operation, x.arguments:
        case ("add", (one, y)) | ("add", (y, one)) if is_literal(one, 1):
            return y
        case "subtract", (one, y) if is_literal(one, 1):
            return signed(-1, y)
    return None


def moved(x: Node, parts: Iterable[Node]) -> Node:
    """The `take`, `reshape` or `concatenate` of other arrays, which broadcast to its own."""
    spread = [broadcast_to(new, own.shape) for new, own in zip(parts, x.arguments, strict=False)]
    return remade(x, [*spread, *x.arguments[len(spread) :]])


def moved_parts(x: Node) -> Factors:
    return x.arguments if x.operation == "concatenate" else x.arguments[:1]


def _one_less_exp(x: Node, depth: int = 8) -> Node:
    """A log cdf near 0 is `log1p` of the other tail, which this takes back out."""
    if x.operation == "log1p":
        return signed(-1, x.arguments[0])
    if x.operation == "where" and depth:
        test, *branches = x.arguments
        found = [_one_less_exp(branch, depth - 1) for branch in branches]
        if any(new is not -expm1(old) for new, old in zip(found, branches, strict=True)):
            return where(test, *found)
    return -expm1(x)


@dataclass
class Terms:
    """A sum, taken apart."""

    saturating: list[Node]  # each can come as near to 0 as it likes
    plain: bool  # there are further terms that hold parameters
    numbers: list[Node]  # and these that do not

    @property
    def remainder(self) -> Node:
        """The sum of the numbers, without what rounding alone leaves of them."""
        total = as_node(0)
        for number in sorted(self.numbers, key=lambda number: -_largest(number)):
            total = total + number
            total = where(abs(total) < _ROUNDING * abs(number), 0, total)
        return total


def _largest(number: Node) -> float:
    return float(np.fmax.reduce(np.abs(np.asarray(number.value, float)), None, initial=0))


class Algebra:
    """For one expression. `scaled` is the reader of `logarithms.py`."""

    def __init__(self, scaled: Callable[[Node], tuple[Node | None, Node]]) -> None:
        self._scaled, self._steps = scaled, 0

    def step(self) -> None:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise TooLong

    def factors(self, x: Node) -> tuple[float, list[Node]]:
        """A number and the nodes that it multiplies, with `1 / (1 + exp(-x))` as `expit(x)`."""
        self.step()
        if x.literal and x.value is not None:
            return float(x.value), []
        match x.operation, x.arguments:
            case "negative", (inner,):
                number, found = self.factors(inner)
                return -number, found
            case "minimum" | "maximum", (inner, _) if _never_reaches(x):
                return self.factors(inner)
            case "multiply", (left, right):
                (first, found), (second, more) = self.factors(left), self.factors(right)
                return first * second, found + more
            case "divide", (top, bottom):
                number, found = self.factors(top)
                if bottom.literal and bottom.value:
                    return number / float(bottom.value), found
                if (odds := beside_one(bottom)) and odds.operation == "exp":
                    if is_above := odds in found:
                        found.remove(odds)
                    return number, [*found, expit(signed(is_above - 0.5, odds.arguments[0]))]
                part = next((f for f in [*found, as_node(1)] if is_part(f, bottom)), top)
                if part is not top and not is_part(top, bottom):
                    if part in found:
                        found.remove(part)
                    return number, [*found, part / bottom]
        return 1, [x]

    def uncancelled(self, x: Node) -> list[Node] | None:
        """The terms of a sum that nears 0 only as they all do, or None if it is no such sum."""
        terms = self._terms(x, 1)
        if terms.plain or not terms.saturating:
            return None
        remainder = terms.remainder
        assert remainder.value is not None
        if not remainder.value.any():
            return terms.saturating
        is_small = remainder.value <= _SMALL_REMAINDER * _largest(max(terms.numbers, key=_largest))
        is_floor = len(terms.numbers) == 1 and remainder.value.all()
        if is_small.any() and not is_floor and not (remainder.value < 0).any():
            return [remainder, *terms.saturating]
        return None

    def _terms(self, x: Node, sign: int) -> Terms:
        terms, waiting = Terms([], False, []), dict[Factors, float]()

        def add(number: float, factors: list[Node]) -> None:
            self.step()
            if all(factor.value is not None for factor in factors):
                terms.numbers.append(product([as_node(number), *factors]))
            elif len(factors) == 1 and factors[0].operation in SUMS:
                signs = 1, 1 if factors[0].operation == "add" else -1
                for each, part in zip(signs, factors[0].arguments, strict=True):
                    own, found = self.factors(part)
                    add(number * each * own, found)
            else:
                key = tuple(sorted(factors, key=lambda factor: factor.serial))
                total = waiting.pop(key, 0) + number
                if not abs(total) < _ROUNDING * abs(number):
                    waiting[key] = total

        own, found = self.factors(x)
        add(sign * own, found)
        while waiting:  # the longest first, since what is left of it may cancel a shorter one
            key = max(waiting, key=len)
            number = waiting.pop(key)
            for factor in sorted(key, key=lambda f: (-f.size, f.operation in SUMS, -f.serial)):
                if split := self.split(factor, 1 if number > 0 else -1):
                    others = list(key)
                    others.remove(factor)
                    terms.saturating.append(product([as_node(abs(number)), *others, split[1]]))
                    if split[0]:
                        add(abs(number) * split[0], others)
                    break
            else:
                terms.plain = True
        return terms

    def split(self, x: Node, sign: int) -> Split | None:
        """`sign * x`, as the end that it nears and the distance from that."""
        self.step()
        if x.operation in _SPLITS:
            return _SPLITS[x.operation](sign, *x.arguments)
        if x.operation in (*MOVES, "where"):
            return self._split_parts(x, sign)
        if x.value is not None:
            return None
        if x.operation in SUMS or self.factors(x) != (1, [x]):
            terms = self._terms(x, sign)
            end = terms.remainder
            if terms.plain or not terms.saturating or not end.literal:
                return None
            return float(np.asarray(end.value)), reduce(Node.__add__, terms.saturating)
        if x.operation == "divide" and (other := _other_share(*x.arguments)):
            return (0, x) if sign > 0 else (-1, other)
        exponent, rest = self._scaled(x)
        if not exponent or sign > 0:
            return (0, x) if exponent else None
        near = -expm1(exponent)
        if is_literal(rest, 1):
            return -1, near
        return (-1, (1 - rest) + rest * near) if x.operation == "power" else None  # its sign

    def _split_parts(self, x: Node, sign: int) -> Split | None:
        parts = x.arguments[1:] if x.operation == "where" else moved_parts(x)
        splits = [self.split(part, sign) for part in parts]
        if not (ends := [split[0] for split in splits if split]):
            return None
        distances = [
            split[1] + (split[0] - ends[0]) if split else signed(sign, part) - ends[0]
            for split, part in zip(splits, parts, strict=True)
        ]
        is_choice = x.operation == "where"
        return ends[0], where(x.arguments[0], *distances) if is_choice else moved(x, distances)


def is_part(part: Node, whole: Node) -> bool:
    return whole.operation == "add" and part in whole.arguments


def _other_share(part: Node, whole: Node) -> Node | None:
    """1 less `a / (a + b)`, as in a Hill curve."""
    if is_part(part, whole):
        return whole.arguments[1 - whole.arguments.index(part)] / whole
    return None


def _never_reaches(clipped: Node) -> bool:
    """As in `clip(expit(x), 0, 1)`, whose limits change nothing."""
    (low, high), (least, most) = map(value_range, clipped.arguments)
    return high <= least if clipped.operation == "minimum" else most <= low
