"""Sums over ranges whose lengths differ from iteration to iteration, written as inner loops.

Otherwise the body round `sum(x[1:n])` would be compiled once for each length.
"""

from dataclasses import replace
from typing import NamedTuple

from tilewalk_engine.languages.stan.reading.forms import applied, indexed, is_single
from tilewalk_engine.languages.stan.syntax import (
    Apply,
    Block,
    Expression,
    For,
    If,
    Indexed,
    Number,
    Range,
    Read,
    Reject,
    Statement,
    Symbol,
    has_effects,
    walk,
)
from tilewalk_engine.languages.stan.types import INT

_PRODUCTS = {"sum": (0,), "dot_self": (0, 0), "dot_product": (0, 1), "*": (0, 1)}
_SAME_ELEMENTS = ("transpose", "to_vector", "to_row_vector", "to_array_1d")


class Summation(NamedTuple):
    counter: Symbol
    lengths: list[Expression]  # which must agree
    term: Expression

    def loop(self, body: Statement) -> Statement:
        span, (first, *others) = body.span, self.lengths
        fault = Reject(span, ("The sizes on this line must agree",))
        checks = [If(span, applied(span, "!=", first, other), fault) for other in others]
        return Block(span, (*checks, For(span, self.counter, Number(span, INT, 1.0), first, body)))


def summation_of(call: Apply) -> Summation | None:
    name, given = call.function.name, call.arguments
    is_density = name.endswith(("_lpdf", "_lpmf")) and call.function.each_element
    is_product = name in _PRODUCTS and any(each.type.axes for each in given)
    if call.type.axes or not (is_density or is_product) or any(a.type.axes > 1 for a in given):
        return None
    if has_effects(call) or not any(map(_has_range, walk(call))):
        return None
    elements = _Elements()
    own = [elements.of(each, Read(call.span, INT, elements.counter)) for each in given]
    if not elements.lengths:
        return None
    if is_density:
        return Summation(elements.counter, elements.lengths, replace(call, arguments=tuple(own)))
    factors = [own[place] for place in _PRODUCTS[name]]
    term = applied(call.span, "*", *factors) if factors[1:] else factors[0]
    return Summation(elements.counter, elements.lengths, term)


def _has_range(part: object) -> bool:
    return isinstance(part, Indexed) and any(isinstance(i, Range) and any(i) for i in part.indices)


class _Elements:
    def __init__(self) -> None:
        self.counter = Symbol("element", INT)
        self.lengths: list[Expression] = []

    def of(self, whole: Expression, place: Expression) -> Expression:
        """One element of a list, whose length is noted. A single number stands for all."""
        span = whole.span
        if not whole.type.axes:
            return whole
        if isinstance(whole, Apply) and all(each.type.axes < 2 for each in whole.arguments):
            name, given = whole.function.name, whole.arguments
            if whole.function.each_element:
                own = tuple(self.of(each, place) for each in given)
                return replace(whole, type=whole.type.indexed([False]), arguments=own)
            if name in _SAME_ELEMENTS:
                return self.of(given[0], place)
            if name == "reverse":
                self.of(given[0], place)
                return self.of(given[0], _after(_before(self.lengths.pop(), place), 1))
        if isinstance(whole, Indexed) and not all(map(is_single, whole.indices)):
            axis = [*map(is_single, whole.indices)].index(False)
            indices = list(whole.indices)
            indices[axis] = self._index(whole, axis, place)
            return indexed(span, whole.target, indices)
        self.lengths.append(applied(span, "size", whole))
        return indexed(span, whole, [place])

    def _index(self, whole: Indexed, axis: int, place: Expression) -> Expression:
        span, index, own = whole.span, whole.indices[axis], whole.target.type
        if not isinstance(index, Range):
            return self.of(index, place)
        among_dims = axis + 1.0 + (own.base == "row_vector" and axis == own.depth)
        size = indexed(span, applied(span, "dims", whole.target), [Number(span, INT, among_dims)])
        start, stop, count = index
        if count:
            skipped = _after(start, -1) if start else _before(size, count)
        else:
            skipped = _after(start, -1) if start else Number(span, INT, 0.0)
            count = applied(span, "max", _before(stop or size, skipped), Number(span, INT, 0.0))
        self.lengths.append(count)
        return applied(span, "+", skipped, place)


def _after(number: Expression, steps: int) -> Expression:
    return applied(number.span, "+", number, Number(number.span, INT, float(steps)))


def _before(number: Expression, steps: Expression) -> Expression:
    return applied(number.span, "-", number, steps)
