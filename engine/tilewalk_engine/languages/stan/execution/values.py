"""What an expression is worth: numbers where the data decides them, and otherwise a node.

A Python float comes from the text alone, so compiled code may inline it. A NumPy value comes from
the data. Integers are floats, which hold all of Stan's exactly.
"""

from collections.abc import Container
from typing import NamedTuple

import numpy as np

from tilewalk_engine.common.array_types import AnyArray, Shape
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.loop import Loop
from tilewalk_engine.graph.loops.batching import Batching
from tilewalk_engine.graph.node import Node, as_node, as_number, constant, make

Value = float | AnyArray | Node


class Places(NamedTuple):
    """Elements of a flattened array, with a row for each iteration of `loop`, or one for all."""

    table: AnyArray
    loop: Loop | None = None

    @property
    def shape(self) -> Shape:
        return self.table.shape[1:]

    def at(self, loop: Loop | None) -> AnyArray:
        """With a row for each iteration of that loop, which is this one's or is inside it."""
        return self.table[iterations(loop, self.loop)]

    def collapsed(self) -> "Places":
        is_fixed = self.loop is None or (self.table == self.table[:1]).all()
        return Places(self.table[:1]) if is_fixed else self

    def repeats(self) -> bool:
        """Whether any row has a place twice."""
        rows = self.table.reshape(len(self.table), -1)
        return rows.shape[1] > 1 and not np.diff(np.sort(rows)).all()

    def node(self) -> Node:
        own = self.collapsed()
        return own.loop.row(own.table) if own.loop else constant(own.table[0])


def iterations(loop: Loop | None, ancestor: Loop | None) -> AnyArray:
    """For each iteration of a loop, that of an enclosing one. Outside all loops there is one."""
    if loop is None or ancestor is None:
        return np.zeros(loop.iterations if loop else 1, np.int64)
    return loop.iterations_of(ancestor)


def shape_of(value: Value) -> Shape:
    return () if isinstance(value, float) else value.shape


def node_of(value: Value) -> Node:
    if isinstance(value, Node):
        return as_number(value)
    if type(value) is float:
        return as_node(value)
    # An array is never changed once it has been read whole, and its node keeps it alive.
    key = ("array", id(value)) if isinstance(value, np.ndarray) else ("number", repr(value))
    return constant(value, key, uses_data=True)


def settled(node: Node | float) -> Value:
    """As numbers, if they are known."""
    if not isinstance(node, Node):
        return np.float64(node)
    if node.value is None:
        return node
    if node.literal:
        return float(node.value)
    return node.value.astype(np.float64, copy=False)[()]


def undefined(shape: Shape) -> Value:
    return np.broadcast_to(np.nan, shape) if shape else float("nan")


class Stacking(Batching):
    """Leaves no needless indexing behind, so that a loop gives the graph of its vectorised form."""

    def __init__(self, intact: Container[Node]) -> None:
        """Nodes in `intact` are not seen through, so that they can still be found, or given."""
        super().__init__(lambda _: None)
        self._intact = intact

    def every(self, node: Node, loop: Loop) -> Node:
        return self._simplified(super().every(node, loop))

    def _stack(self, node: Node, loop: Loop) -> Node:
        return self._simplified(super()._stack(node, loop))

    def _simplified(self, node: Node) -> Node:
        if node.operation in ("take", "gather") and node not in self._intact:
            whole, places = node.arguments
            is_plain = node.operation == "take" and whole.operation not in ("take", "reshape")
            if places.value is not None and not (is_plain and whole.size != node.size):
                return self.taken(whole, places.value.astype(np.int64, copy=False))
        return node

    def taken(self, whole: Node, places: AnyArray) -> Node:
        while whole not in self._intact:
            if whole.operation == "take" and (inner := whole.arguments[1].value) is not None:
                places = np.asarray(inner.flat[places])
            elif whole.operation != "reshape":
                break
            whole = whole.arguments[0]
        if places.size == whole.size and np.array_equal(places.ravel(), np.arange(whole.size)):
            return arrays.reshape(whole, places.shape)
        return arrays.take(whole, places, (places.shape, places.tobytes()))

    def picked(self, whole: Value, places: Places) -> Value:
        table, loop = places.collapsed()
        if isinstance(whole, Node):
            if not loop:
                return settled(self.taken(as_number(whole), np.asarray(table[0])))
            return settled(make("take", as_number(whole), loop.row(table)))
        if isinstance(whole, float) and not loop and table.ndim == 1:
            return whole
        numbers = np.asarray(whole).flat[table]
        return settled(loop.row(constant(numbers, uses_data=True))) if loop else numbers[0]

    def table(self, value: Value, loop: Loop | None) -> AnyArray | None:
        """A value in each iteration of the loop, if the data decides it without a scan."""
        if not isinstance(value, Node):
            return np.asarray(value)[None][iterations(loop, None)]
        if loop is None or value.loop is None or value.recurs or value.varies:
            return None
        return self.every(value, loop).value
