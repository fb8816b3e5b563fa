"""Replaces each sum of linear forms in the data, and of their squares, by its reduced form."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tilewalk_engine.common.array_types import AnyArray, Array, Shape
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph import arrays, maths
from tilewalk_engine.graph.folding.linear import Linear, LinearReader, Term
from tilewalk_engine.graph.folding.reduction import reduce_data
from tilewalk_engine.graph.node import (
    Node,
    as_number,
    building,
    constant,
    elementwise,
    is_literal,
)
from tilewalk_engine.graph.rewriting import expanded, rewrite

_MOST_PARTS = 64
_ALWAYS_WORTH = 16  # columns; a rule by the rows would make new data compile again
_MOST_FACTORING = 2 * 10**10  # rows times columns squared, which takes a few seconds

Later = Callable[[], Node]  # the data is reduced only once the whole sum is known to fold


class _NotFinite(Exception):
    pass


def fold(density: Node, limits: Limits) -> Node:
    """Return the density with its sums folded: the same node, if none could be."""
    sums: list[Node] = []

    def rule(node: Node) -> Node:
        is_total = node.operation == "reduce" and node.detail[0] == "add" and not node.shape
        if is_total and not node.loop and (folded := _folded_sum(node.arguments[0])):
            sums.append(folded)
            return folded
        return node

    try:
        with building(limits), np.errstate(all="ignore"):
            (new,) = rewrite([density], rule)
    except Fault:  # the folded graph is past a limit that the plain one is within
        return density
    return new if sums else density


def _folded_sum(summand: Node) -> Node | None:
    later = _Sum(summand).of(summand, np.ones(())) if summand.size > 1 else None
    try:
        return later() if later else None
    except _NotFinite:
        return None


class _Sum:
    def __init__(self, summand: Node) -> None:
        self._shape, self._size = summand.shape, summand.size
        self._reader = LinearReader(summand.size)
        self._parts = 0

    def of(self, node: Node, weight: AnyArray) -> Later | None:
        """The sum of `weight * node`, over the whole shape."""
        self._parts += 1
        if self._parts > _MOST_PARTS:
            return None
        if form := self._reader.read(node):
            return partial(_total, form, self._shape, weight) if self._is_worth(form) else None
        match node.operation, node.arguments:
            case "add" | "subtract", (left, right):
                first = self.of(left, weight)
                second = first and self.of(right, weight if node.operation == "add" else -weight)
                return first and second and (lambda: first() + second())
            case "negative", (x,):
                return self.of(x, -weight)
            case "multiply", (left, right) if left is right:
                form, one_sign = self._reader.read(left), (weight >= 0).all() or (weight <= 0).all()
                if form and one_sign and self._is_worth(form):
                    return partial(_total_of_squares, form, self._shape, weight)
            case "multiply" | "divide", _ if split := self._reader.split_product(node):
                rest, scale, data = split
                inner = self.of(rest, weight * data)
                return inner and (lambda: inner() * scale)
            case "where", (test, ruled_out, otherwise) if is_literal(ruled_out, -np.inf):
                return self._guarded(test, otherwise, weight)
            case "xlogy" | "xlog1py", _:
                return self.of(expanded(node), weight)
            case "weighted", (count, x) if x.size == 1 and count.value is not None:
                shared = maths.where(constant(np.any(weight * count.value)), x, 0)
                return self.of(count * shared, weight)
            case "log" | "log1p", (Node("add", _, (x, shift)),) if shift.value is not None:
                return self._unshifted(node.operation, x, shift.value, weight)
        return None

    def _guarded(self, test: Node, rest: Node, weight: AnyArray) -> Later | None:
        """One row that is ruled out rules out the sum."""
        if not (weight > 0).all() or not (broken := self._anywhere(test)):
            return None
        inner = self.of(rest, weight)
        return inner and (lambda: maths.where(broken, -np.inf, inner()))

    def _unshifted(
        self, logarithm: str, x: Node, shift: AnyArray, weight: AnyArray
    ) -> Later | None:
        """`xlogy(k, x)` is `k * log(x + (k == 0))`, so it shifts only rows of no weight."""
        if (weight * shift).any():
            return None
        inner = self.of(elementwise(logarithm, x), weight)
        return inner and (lambda: maths.where(constant(weight.any()), inner(), 0))

    def _anywhere(self, test: Node) -> Node | None:
        """Whether any element passes a test of a scale's range, which its extremes decide."""
        match test.operation, test.arguments:
            case "less" | "less_equal" | "equal", (x, limit) if limit.literal:
                is_monotone = test.operation != "equal" or is_literal(limit, np.inf)
                factor = self._reader.factor(x) if is_monotone else None
                if factor and np.isfinite(factor[1]).all():
                    scale, data = factor
                    extremes = scale * constant([data.min(), data.max()], uses_data=True)
                    passes = as_number(elementwise(test.operation, extremes, limit))
                    return arrays.reduce("add", passes) > 0
        return None

    def _is_worth(self, form: Linear) -> bool:
        in_a_row = sum(2 if t.matrix is None else t.coefficients.size for t in form.terms)
        cheaper = form.columns <= _ALWAYS_WORTH or 3 * form.columns**2 < in_a_row * self._size
        return cheaper and self._size * form.columns**2 < _MOST_FACTORING


def _combined(form: Linear, shape: Shape, weight: AnyArray, squares: bool) -> Node:
    if not (reduced := reduce_data(form, shape, weight)):
        raise _NotFinite
    matrix = reduced.triangle if squares else reduced.totals[None]
    if not form.terms:
        return constant(matrix[:, -1], uses_data=True)
    coefficients = arrays.concatenate([_used_coefficients(term) for term in form.terms])
    offsets = coefficients - constant(reduced.centre)
    return _affine(matrix, _affine(reduced.shear[:-1], offsets) if form.columns > 1 else offsets)


def _used_coefficients(term: Term) -> Node:
    """With 0 for those that no row picks: they may be NaN, and the plain sum never sees them."""
    every = arrays.flatten(term.coefficients)
    if term.matrix is not None or every.size == 1:
        return every
    return maths.where(constant(np.bincount(term.rows.ravel(), minlength=every.size) > 0), every, 0)


def _affine(matrix: Array, vector: Node) -> Node:
    """`matrix @ (vector, 1)`."""
    columns, last = (constant(part, uses_data=True) for part in (matrix[:, :-1], matrix[:, -1]))
    return arrays.matmul(columns, vector) + last


def _total(form: Linear, shape: Shape, weight: AnyArray) -> Node:
    return arrays.reshape(_combined(form, shape, weight * form.weight, False), ()) * form.scale


def _total_of_squares(form: Linear, shape: Shape, weight: AnyArray) -> Node:
    roots = _combined(form, shape, np.sqrt(np.abs(weight)) * form.weight, True) * form.scale
    # A sum would get the shortcuts for long data, which take longer to compile than they save here.
    return constant(np.sign(weight.sum())) * arrays.matmul(roots, roots)
