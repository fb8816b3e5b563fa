"""Writes a subgraph's small arrays out as single numbers, for a back end that has registers.

Indexing then costs nothing, and the zeros of a sparse Jacobian drop out.
"""

from functools import reduce

import numpy as np

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.node import Node, as_node, constant, in_order, is_literal, make, remade
from tilewalk_engine.graph.operation import ELEMENTWISE, STRUCTURAL

_LARGEST_ARRAY = 256
_MOST_OPERATIONS = 6_000  # about half a second of compiling
_MOVING = {"reshape", "take", "concatenate"}
_COMBINING = {"reduce", "matmul", "add_at"}


def in_scalars(output: Node) -> list[Node]:
    """Nodes whose elements, one after another, are the output's. A place in them is a literal."""
    nodes = in_order([output])
    if any(node.operation in ("scan", "map") for node in nodes):
        return [output]
    writer = _Writer()
    for node in nodes:
        writer.add(node)
        if len(writer.operations) > _MOST_OPERATIONS:
            return [output]
    return (
        list(writer.cells(output).flat) if output.size <= _LARGEST_ARRAY else [writer.whole(output)]
    )


class _Writer:
    def __init__(self) -> None:
        self._cells: dict[Node, AnyArray] = {}  # arrays of nodes
        self._wholes: dict[Node, Node] = {}
        self.operations: set[Node] = set()

    def add(self, node: Node) -> None:
        is_small = all(each.size <= _LARGEST_ARRAY for each in (node, *node.arguments))
        if not node.arguments:
            self._wholes[node] = node
        elif is_small and (node.operation in ELEMENTWISE or node.operation in _MOVING | _COMBINING):
            self._cells[node] = np.asarray(self._written(node), object).reshape(node.shape)
        else:
            self._wholes[node] = remade(node, map(self.whole, node.arguments))

    def whole(self, node: Node) -> Node:
        if node not in self._wholes:
            parts = [arrays.flatten(cell) for cell in self._cells[node].flat]
            joined = arrays.concatenate(parts) if parts[1:] else parts[0]
            self._wholes[node] = arrays.reshape(joined, node.shape)
        return self._wholes[node]

    def cells(self, node: Node) -> AnyArray:
        if node not in self._cells:
            whole = self._wholes[node]
            if whole.value is not None:  # data must stay out of the code, so that it can change
                cells = [
                    constant(x) if node.uses_data else as_node(x.item()) for x in whole.value.flat
                ]
            else:
                places = range(whole.size)
                cells = [make("take", whole, as_node(k)) for k in places] if whole.ndim else [whole]
            self._cells[node] = np.array(cells, object).reshape(node.shape)
        return self._cells[node]

    def _written(self, node: Node) -> object:
        operation, first = node.operation, self.cells(node.arguments[0])
        if operation in ("take", "add_at"):
            places = np.asarray(node.arguments[1].value)
            if operation == "take":
                return first.ravel()[places]
            sums = np.broadcast_to(first, node.shape).flatten()
            for place, value in zip(places.flat, self.cells(node.arguments[2]).flat, strict=True):
                sums[place] = self._apply("add", sums[place], value)
            return sums
        parts = [self.cells(argument) for argument in node.arguments]
        if operation in _MOVING:
            return STRUCTURAL[operation].meaning(node.detail, *(part[..., None] for part in parts))
        if operation == "reduce":
            return self._reduced(node.detail[0], first, node.detail[1])
        if operation == "matmul":
            return self._reduced("add", self._each("multiply", first[..., None], parts[1]), (1,))
        return self._each(operation, *parts)

    def _each(self, operation: str, *parts: AnyArray) -> AnyArray:
        each = np.frompyfunc(lambda *cells: self._apply(operation, *cells), len(parts), 1)
        return np.asarray(each(*parts), object)

    def _reduced(self, operation: str, cells: AnyArray, axes: tuple[int, ...]) -> AnyArray:
        moved = np.moveaxis(cells, axes, range(len(axes)))
        rows = moved.reshape(-1, moved[(0,) * len(axes) + (...,)].size)
        return reduce(lambda x, y: self._each(operation, x, y), rows)

    def _apply(self, operation: str, *cells: Node) -> Node:
        first, last = cells[0], cells[-1]
        if operation == "where" and (first.literal or cells[1] is last):
            return cells[1] if first.value else last
        if operation == "multiply" and (is_literal(first, 0) or is_literal(last, 1)):
            return first
        if operation == "multiply" and (is_literal(last, 0) or is_literal(first, 1)):
            return last
        if operation in ("add", "subtract") and is_literal(last, 0):
            return first
        if operation == "add" and is_literal(first, 0):
            return last
        self.operations.add(node := make(operation, *cells))
        return node
