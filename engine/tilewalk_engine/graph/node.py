"""Nodes, and the one place that makes them: it folds constants, shares work and holds limits."""

from __future__ import annotations

import math
from collections.abc import Container, Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np

from tilewalk_engine.common.array_types import AnyArray, Shape
from tilewalk_engine.common.faults import Fault, listing
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.missing import follow_missing
from tilewalk_engine.graph.primitives import COMPARISONS, LOGIC, compute

MAX_AXES = 16
_WORK_PER_ELEMENT = 100  # a loop may compute this many times the largest array allowed

next_serial = count().__next__


@dataclass(eq=False, repr=False, slots=True)
class Node:
    """An array that one walker computes. Nodes compare by identity; `equal` is element-wise."""

    operation: str  # a primitive, "constant" or "input"
    shape: Shape
    arguments: tuple[Node, ...] = ()
    detail: Any = None
    boolean: bool = False
    value: AnyArray | None = None  # known when it depends on no input
    literal: bool = False  # a number from the text, which no new data can change
    uses_data: bool = False  # indices aside
    missing: AnyArray | None = None
    # In a loop's body:
    loop: Node | None = None  # the counter of the innermost loop with whose passes it changes
    recurs: bool = False  # it depends on earlier passes
    varies: bool = False  # it depends on parameters, other than through earlier passes
    serial: int = field(default_factory=next_serial)

    __array_ufunc__ = None  # so that `numpy_number * node` comes to our operators

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __add__(self, other: Operand) -> Node:
        return elementwise("add", self, other)

    def __radd__(self, other: Operand) -> Node:
        return elementwise("add", other, self)

    def __sub__(self, other: Operand) -> Node:
        return elementwise("subtract", self, other)

    def __rsub__(self, other: Operand) -> Node:
        return elementwise("subtract", other, self)

    def __mul__(self, other: Operand) -> Node:
        return elementwise("multiply", self, other)

    def __rmul__(self, other: Operand) -> Node:
        return elementwise("multiply", other, self)

    def __truediv__(self, other: Operand) -> Node:
        return elementwise("divide", self, other)

    def __rtruediv__(self, other: Operand) -> Node:
        return elementwise("divide", other, self)

    def __neg__(self) -> Node:
        return elementwise("negative", self)

    def __abs__(self) -> Node:
        return elementwise("abs", self)

    def __lt__(self, other: Operand) -> Node:
        return elementwise("less", self, other)

    def __le__(self, other: Operand) -> Node:
        return elementwise("less_equal", self, other)

    def __gt__(self, other: Operand) -> Node:
        return elementwise("less", other, self)

    def __ge__(self, other: Operand) -> Node:
        return elementwise("less_equal", other, self)

    def __and__(self, other: Node) -> Node:
        return elementwise("and", self, other)

    def __or__(self, other: Node) -> Node:
        return elementwise("or", self, other)

    def __invert__(self) -> Node:
        return elementwise("not", self)


Operand = Node | float


@dataclass
class _Graph:
    limits: Limits
    nodes: dict[Hashable, Node] = field(default_factory=dict)
    constant_bytes: int = 0
    joined: int = 0


_graph: ContextVar[_Graph] = ContextVar("graph")


@contextmanager
def building(limits: Limits) -> Iterator[None]:
    """Nodes are made inside this context, and count against its limits."""
    token = _graph.set(_Graph(limits))
    try:
        yield
    finally:
        _graph.reset(token)


def check_shape(shape: Shape) -> None:
    """Refuse an array that is too large, before it exists."""
    if len(shape) > MAX_AXES:
        raise Fault("limit", f"An array may have {MAX_AXES} axes at most, not {len(shape)}.")
    _graph.get().limits.check(
        "max_elements",
        math.prod(max(size, 1) for size in shape),
        f"Elements in an array of shape {shape}",
        "Check the sizes, and that broadcasting does not pair every row with every other.",
    )


def check_passes(passes: int) -> None:
    _graph.get().limits.check("max_elements", passes, "Passes of this loop", "Check its limits.")
    reserve(passes)


def check_work(elements: int) -> None:
    _graph.get().limits.check(
        "max_elements",
        elements // _WORK_PER_ELEMENT,
        f"Elements that this loop computes, in units of {_WORK_PER_ELEMENT}",
        "Use fewer passes, or work on single elements in each.",
    )


def reserve(elements: int) -> None:
    """Count a constant's memory, before it is allocated."""
    graph = _graph.get()
    graph.constant_bytes += 8 * elements
    graph.limits.check(
        "max_working_bytes",
        graph.constant_bytes,
        "Bytes of arrays computed from the data",
        "Use fewer or smaller arrays, or prepare them before you send the data.",
    )


def count_joined(parts: int) -> None:
    """Count the parts of a concatenation, since each costs as much to compile as an operation."""
    graph = _graph.get()
    graph.joined += parts
    graph.limits.check(
        "max_graph_nodes", graph.joined, "Items in the model's lists", "Move numbers to the data."
    )


def _remember(key: Hashable, node: Node) -> Node:
    graph = _graph.get()
    graph.limits.check(
        "max_graph_nodes",
        len(graph.nodes) + 1,
        "Operations in the model",
        "Write repeated statements as one statement on arrays.",
    )
    graph.nodes[key] = node
    return node


def input_node(name: str, shape: Shape) -> Node:
    """An array that differs from walker to walker, and is given when the graph is run."""
    return Node("input", shape, detail=name)


def constant(value: Any, key: Hashable = None, *, uses_data: bool = False) -> Node:
    """A known array, passed to compiled code as an argument.

    Constants are shared by `key` and never by value: a coincidence in the data must not change
    the graph, or new data would be compiled again.
    """
    array = np.asarray(value)
    if key is not None and (known := _graph.get().nodes.get(key)):
        return known
    node = Node(
        "constant", array.shape, boolean=array.dtype == bool, value=array, uses_data=uses_data
    )
    return _remember(node if key is None else key, node)


def as_node(operand: Operand) -> Node:
    """A Python number is a literal, which compiled code may inline."""
    if isinstance(operand, Node):
        return operand
    value = operand if isinstance(operand, bool) else float(operand)
    node = constant(value, ("literal", repr(value)))
    node.literal = True
    return node


def as_number(operand: Operand) -> Node:
    node = as_node(operand)
    return make("number", (node,), node.shape) if node.boolean else node


def is_literal(node: Node, number: float) -> bool:
    return node.literal and bool(node.value == number)


def make(
    operation: str,
    arguments: tuple[Node, ...],
    shape: Shape,
    detail: Any = None,
    boolean: bool = False,
) -> Node:
    """Return the node for a primitive whose arguments are already checked."""
    key = (operation, arguments, detail)
    if known := _graph.get().nodes.get(key):
        return known
    check_shape(shape)
    node = Node(operation, shape, arguments, detail, boolean)
    node.uses_data = any(argument.uses_data for argument in arguments)
    if node.size == 0:
        node.value = np.zeros(shape, bool if boolean else np.float64)
    elif counters := [argument.loop for argument in arguments if argument.loop]:
        node.loop = max(counters, key=lambda counter: counter.serial)
        node.recurs = operation == "put" or any(argument.recurs for argument in arguments)
        node.varies = any(a.varies if a.loop else a.value is None for a in arguments)
    else:
        if any(argument.missing is not None for argument in arguments):
            reserve(node.size)
        node.missing = follow_missing(operation, detail, arguments, shape)
        values = [a.value[..., None] for a in arguments if a.value is not None]
        if len(values) == len(arguments):
            reserve(0 if operation == "reshape" else node.size)
            node.value = compute(operation, detail, values)[..., 0]
            node.literal = not shape and all(argument.literal for argument in arguments)
    if node.value is not None:
        node.operation, node.arguments, node.detail = "constant", (), None
    return _remember(key, node)


def broadcast_shape(*shapes: Shape) -> Shape:
    """As NumPy's, but for sizes too large to exist, which `check_shape` refuses by name."""
    result = []
    for axis in range(-max(map(len, shapes)), 0):
        sizes = {shape[axis] for shape in shapes if len(shape) >= -axis} - {1}
        if len(sizes) > 1:
            raise Fault(
                "shapes",
                f"The shapes {listing(dict.fromkeys(filter(None, shapes)))} do not broadcast. "
                "Their last axes must be equal or 1; `x[:, None]` adds an axis.",
            )
        result.append(sizes.pop() if sizes else 1)
    return tuple(result)


def elementwise(operation: str, *operands: Operand) -> Node:
    """Apply an element-wise primitive, with broadcasting."""
    arguments = tuple(map(as_node if operation in LOGIC else as_number, operands))
    if operation in ("multiply", "divide") and is_literal(arguments[1], 1):
        return arguments[0]
    if operation in ("add", "subtract") and is_literal(arguments[1], 0):
        return arguments[0]
    shape = broadcast_shape(*(argument.shape for argument in arguments))
    return make(operation, arguments, shape, None, operation in COMPARISONS or operation in LOGIC)


def in_order(outputs: Iterable[Node], given: Container[Node] = ()) -> list[Node]:
    """Return the outputs and all that they need, each after its arguments, down to `given`."""
    ordered: dict[Node, None] = {}
    stack = [(node, False) for node in reversed(list(outputs))]
    while stack:
        node, ready = stack.pop()
        if ready:
            ordered[node] = None
        elif node not in ordered:
            stack.append((node, True))
            if node not in given:
                stack.extend((argument, False) for argument in reversed(node.arguments))
    return list(ordered)
