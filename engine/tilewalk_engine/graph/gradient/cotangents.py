"""Arithmetic on cotangents that leaves as little as it can in the loops over the data.

A cotangent keeps the least shape that broadcasts to its node's. A single number that multiplies an
array stays a factor of its own, which a sum then applies once.
"""

import math
from collections import defaultdict

from tilewalk_engine.common.array_types import Shape
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.node import Node, as_node, is_literal, remade


def factors(x: Node) -> tuple[Node, Node | None]:
    """A single number, and the array that it multiplies, if there is one."""
    if x.size == 1:
        return arrays.reshape(x, ()), None
    match x.operation, x.arguments:
        case "negative", (inner,):
            return as_node(-1), inner
        case "multiply", (number, array) if not number.ndim:
            return number, array
    return as_node(1), x


def scaled(number: Node, x: Node | None) -> Node:
    if x is None:
        return number
    return x if is_literal(number, 1) else number * x


def product(x: Node, y: Node) -> Node:
    (first, left), (second, right) = factors(x), factors(y)
    return scaled(scaled(first, second), left * right if left and right else left or right)


def summed(x: Node, whole: Shape, shape: Shape) -> Node:
    """The sum of `x`, broadcast to `whole`, over the axes along which `shape` was."""
    padded = (1,) * (len(whole) - len(shape)) + shape
    axes = [axis - len(whole) for axis, size in enumerate(whole) if size != padded[axis]]

    def long_among(node: Node) -> tuple[int, ...]:
        return tuple(axis for axis in axes if -axis <= node.ndim and node.shape[axis] > 1)

    def over_axes(node: Node) -> Node:
        if not long_among(node):
            return node
        if node.operation == "multiply":
            steady, moving = sorted(node.arguments, key=lambda part: len(long_among(part)))
            if not long_among(steady):
                return steady * arrays.reduce("add", moving, long_among(node), keepdims=True)
        return arrays.reduce("add", node, long_among(node), keepdims=True)

    number, array = factors(x)
    if repeats := [whole[axis] for axis in axes if axis not in long_among(x)]:
        number = scaled(number, arrays.count(math.prod(repeats)))
    if array is None:
        return number
    array = over_axes(array)
    return product(number, arrays.reshape(array, array.shape[max(array.ndim - len(shape), 0) :]))


class Cotangents:
    """What has come back so far to the nodes of the graph, or of one iteration of a scan."""

    def __init__(self) -> None:
        self._parts: dict[Node, list[Node]] = defaultdict(list)

    def add(self, node: Node, cotangent: Node) -> None:
        self._parts[node].append(cotangent)

    def parts(self, node: Node) -> list[Node]:
        return self._parts[node]

    def pop(self, node: Node) -> Node | None:
        if not (parts := self._parts.pop(node, None)):
            return None
        # From a lookup comes an array that is 0 but in a few places. Adding each up whole would
        # make the gradient's cost the square of the array's size.
        sparse = [part for part in parts if part.shape == node.shape and _is_sparse(part)]
        if any(part.loop for part in parts):
            total = _total([part for part in parts if part not in sparse])
            for part in sparse:
                _, places, values = part.arguments
                total = remade(part, [total, places, values])
            return total
        singles = [
            part for part in sparse if part.operation == "add_at" and part.arguments[2].size == 1
        ]
        if len(singles) > 1:
            places, values = (
                arrays.concatenate([arrays.flatten(part.arguments[k]) for part in singles])
                for k in (1, 2)
            )
            joined = set(singles)
            parts = [part for part in parts if part not in joined]
            parts.append(arrays.added_at(as_node(0), places, values, node.shape))
        return _total(parts)

    def pop_whole(self, node: Node) -> Node:
        return arrays.broadcast_to(self.pop(node) or as_node(0), node.shape)


def _is_sparse(part: Node) -> bool:
    return part.operation in ("add_at", "scatter") and is_literal(part.arguments[0], 0)


def _total(parts: list[Node]) -> Node:
    """Parts with the same array, as both sides of a square give, add up their factors."""
    numbers: dict[Node | None, list[Node]] = defaultdict(list)
    for number, array in map(factors, parts):
        numbers[array].append(number)
    return arrays.add_all([scaled(arrays.add_all(each), array) for array, each in numbers.items()])
