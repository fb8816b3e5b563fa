"""Reads an array of the graph as a linear combination of columns of data."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tilewalk_engine.common.array_types import AnyArray, Shape
from tilewalk_engine.graph.arrays import reshape
from tilewalk_engine.graph.node import Node, as_node, elementwise

MOST_COLUMNS = 400
_LEAST_REUSE = 4  # an array that is read this often for each element can be a coefficient
_DEEPEST = 100
_ONE = np.ones(())


@dataclass(frozen=True)
class Term:
    """`multiplier * (matrix @ coefficients)[rows]`. No matrix stands for the identity."""

    coefficients: Node
    matrix: AnyArray | None
    rows: AnyArray
    multiplier: AnyArray


@dataclass(frozen=True)
class Linear:
    """`scale * weight * (offset + terms)`. Only `scale` and the coefficients hold parameters.

    The factors stay outside for as long as they can, so that the offset keeps every digit until
    the terms have been subtracted from it.
    """

    scale: Node
    weight: AnyArray
    offset: AnyArray
    terms: tuple[Term, ...] = ()

    @property
    def columns(self) -> int:
        return sum(term.coefficients.size for term in self.terms)

    def times(self, scale: Node, weight: AnyArray) -> "Linear":
        return replace(self, scale=self.scale * scale, weight=self.weight * weight)

    def opened(self) -> tuple[AnyArray, tuple[Term, ...]]:
        """The offset and terms, with the factors taken in."""
        if self.scale.value is not None:
            weight = self.weight * self.scale.value
            return weight * self.offset, tuple(
                replace(term, multiplier=weight * term.multiplier) for term in self.terms
            )
        terms = tuple(
            Term(
                self.scale * term.coefficients,
                term.matrix,
                term.rows,
                self.weight * term.multiplier,
            )
            for term in self.terms
        )
        if self.terms and not self.offset.any():
            return np.zeros(()), terms
        own = Term(self.scale, None, np.zeros((), int), self.weight * self.offset)
        return np.zeros(()), (*terms, own)

    def rearranged(self, shape: Shape, change: Callable[[AnyArray], AnyArray]) -> "Linear":
        def moved(array: AnyArray) -> AnyArray:
            return change(np.broadcast_to(array, shape)) if array.ndim else array

        terms = (replace(t, rows=moved(t.rows), multiplier=moved(t.multiplier)) for t in self.terms)
        return Linear(self.scale, moved(self.weight), moved(self.offset), tuple(terms))


def _single(coefficients: Node, matrix: AnyArray | None, node: Node) -> Linear:
    term = Term(coefficients, matrix, np.arange(node.size).reshape(node.shape), _ONE)
    return Linear(as_node(1), _ONE, np.zeros(()), (term,))


class LinearReader:
    """For the arrays under one sum of `size` elements."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._known: dict[Node, Linear | None] = {}

    def read(self, node: Node, depth: int = 0) -> Linear | None:
        if node not in self._known:
            form = self._read(node, depth + 1) if depth < _DEEPEST else None
            self._known[node] = form if form and form.columns <= MOST_COLUMNS else None
        return self._known[node]

    def factor(
        self, node: Node, depth: int = 0, inverse: bool = False
    ) -> tuple[Node, AnyArray] | None:
        """The node, or its reciprocal, as one number that holds parameters times data."""
        form = self.read(node, depth)
        if form is None or form.terms:
            return None
        data = form.weight * form.offset
        return (1 / form.scale, 1 / data) if inverse else (form.scale, data)

    def _read(self, node: Node, depth: int) -> Linear | None:
        if node.value is not None:
            return Linear(as_node(1), _ONE, np.asarray(node.value, np.float64))
        if node.boolean:
            return None
        if node.size == 1:
            return Linear(reshape(node, ()), _ONE, _ONE)
        if node.size * _LEAST_REUSE <= self._size:
            return _single(node, None, node)
        match node.operation, node.arguments:
            case "add" | "subtract", (left, right):
                if (first := self.read(left, depth)) and (second := self.read(right, depth)):
                    signed = second.times(as_node(1), _ONE if node.operation == "add" else -_ONE)
                    (offset, terms), (more, others) = first.opened(), signed.opened()
                    return Linear(as_node(1), _ONE, offset + more, terms + others)
            case "negative", (x,) if form := self.read(x, depth):
                return form.times(as_node(1), -_ONE)
            case "multiply" | "divide", _:
                if (split := self.split_product(node, depth)) and (
                    form := self.read(split[0], depth)
                ):
                    return form.times(*split[1:])
            case "sqrt" | "log", (x,) if (factor := self.factor(x, depth)) and factor[1].min() > 0:
                scale, data = elementwise(node.operation, factor[0]), factor[1]
                if node.operation == "sqrt":
                    return Linear(scale, _ONE, np.sqrt(data))
                term = Term(scale, None, np.zeros((), int), _ONE)
                return Linear(as_node(1), _ONE, np.log(data), (term,))
            case "reshape", (x,) if form := self.read(x, depth):
                return form.rearranged(x.shape, lambda array: array.reshape(node.shape))
            case "take", (x, places) if (form := self.read(x, depth)) and places.value is not None:
                index = places.value
                return form.rearranged(x.shape, lambda array: array.take(index))
            case "matmul", (left, right) if left.value is not None and right.shape[1] == 1:
                return _single(right, left.value, node)
            case "matmul", (left, right) if right.value is not None and left.shape[0] == 1:
                return _single(left, right.value.T, node)
        return None

    def split_product(self, node: Node, depth: int = 0) -> tuple[Node, Node, AnyArray] | None:
        """One operand of a product or quotient, and the other as a `factor`."""
        left, right = node.arguments
        if factor := self.factor(right, depth, inverse=node.operation == "divide"):
            return left, *factor
        if node.operation == "multiply" and (factor := self.factor(left, depth)):
            return right, *factor
        return None
