"""Nodes, and the one place that makes them: it folds constants, shares work and holds limits."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import numpy as np

from tilewalk_engine.common.allowance import spend
from tilewalk_engine.common.array_types import AnyArray, Shape
from tilewalk_engine.common.faults import Fault, listing
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.missing import follow_missing
from tilewalk_engine.graph.operation import ELEMENTWISE, STRUCTURAL, compute

MAX_AXES = 16
_WORK_PER_ELEMENT = 100  # a loop may compute this many times the largest array allowed
_ARRAYS_TO_NUMBER = 2  # a loop's iterations; see `Loop.variable`
_PARTS_FOR_A_NODE = 3  # an operator and its two operands
_NO_LIMITS = Limits.model_validate(dict.fromkeys(Limits.model_fields, 2**62))


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Node:
    """An array that one walker computes. Nodes compare by identity; `equal` is element-wise."""

    operation: str  # the name of its record, or a leaf: "constant", "input", "window" and a scan's
    shape: Shape
    arguments: tuple[Node, ...] = ()
    detail: Any = None
    boolean: bool = False
    value: AnyArray | None = None  # known when it depends on no input
    literal: bool = False  # a number from the text, which no new data can change
    uses_data: bool = False  # indices aside
    missing: AnyArray | None = None
    # In a loop's body:
    loop: Any = None  # the innermost `Loop` with whose iterations it changes
    recurs: bool = False  # it depends on earlier iterations
    varies: bool = False  # it depends on parameters, other than through earlier iterations
    serial: int = field(default_factory=count().__next__)  # above those of its arguments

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
    operations: int = 0
    constant_bytes: int = 0
    joined: int = 0
    expanded: int = 0


_graph: ContextVar[_Graph] = ContextVar("graph")


@contextmanager
def building(limits: Limits = _NO_LIMITS) -> Iterator[None]:
    """Nodes are made inside this context, and count against its limits.

    A pass needs none if it grows a checked graph by no more than a fixed factor.
    """
    token = _graph.set(_Graph(limits))
    try:
        yield
    finally:
        _graph.reset(token)


@contextmanager
def tentatively() -> Iterator[None]:
    """If this context raises, the nodes that it made are forgotten, and count against no limit."""
    graph = _graph.get()
    before, known = replace(graph), len(graph.nodes)
    try:
        yield
    except Exception:
        while len(graph.nodes) > known:
            graph.nodes.popitem()
        vars(graph).update(vars(before))
        raise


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


def check_iterations(count: int) -> None:
    _graph.get().limits.check("max_elements", count, "Passes of this loop", "Check its limits.")
    reserve(_ARRAYS_TO_NUMBER * count)


def check_work(elements: int) -> None:
    _graph.get().limits.check(
        "max_elements",
        elements // _WORK_PER_ELEMENT,
        f"Elements that this loop computes, in units of {_WORK_PER_ELEMENT}",
        "Use fewer passes, or work on single elements in each.",
    )


def reserve(elements: int) -> None:
    """Count a constant's memory, before it is allocated."""
    require_room(elements)
    _graph.get().constant_bytes += 8 * elements


def require_room(elements: int) -> None:
    """For arrays that do not last, beside the constants so far."""
    graph = _graph.get()
    graph.limits.check(
        "max_working_bytes",
        graph.constant_bytes + 8 * elements,
        "Bytes of arrays computed from the data",
        "Use fewer or smaller arrays, or prepare them before you send the data.",
    )
    spend(elements)


def count_joined(parts: int) -> None:
    """Count the parts of a concatenation, since each costs as much to compile as an operation."""
    graph = _graph.get()
    graph.joined += parts
    graph.limits.check(
        "max_graph_nodes", graph.joined, "Items in the model's lists", "Move numbers to the data."
    )


def count_expanded(parts: int) -> None:
    """Count the parts of a body that is read once more, even if it makes no new nodes."""
    graph = _graph.get()
    graph.expanded += parts
    spend()
    graph.limits.check(
        "max_graph_nodes",
        graph.expanded // _PARTS_FOR_A_NODE,
        "Operations, with each call of a function written out",
        "Call it once on whole arrays, or in a loop.",
    )


def _remember(key: Hashable, node: Node) -> Node:
    graph = _graph.get()
    graph.operations += ELEMENTWISE[node.operation].nodes if node.operation in ELEMENTWISE else 1
    graph.limits.check(
        "max_graph_nodes",
        graph.operations,
        "Operations in the model",
        "Write repeated statements as one statement on arrays.",
    )
    spend()
    graph.nodes[key] = node
    return node


def nodes_made() -> int:
    """A number that grows with the graph, and is the same whenever this model is built."""
    return _graph.get().operations


def input_node(name: str, shape: Shape) -> Node:
    """An array that differs from walker to walker, and is given when the graph is run."""
    return Node("input", shape, detail=name)


def window(name: str, first: int, shape: Shape) -> Node:
    """The elements from `first` on of the input `name`, whose own length need not be known yet."""
    check_shape(shape)
    if not math.prod(shape):
        return constant(np.zeros(shape))
    node = Node("window", shape, detail=(name, first))
    return _remember(node, node)


def constant(
    value: Any,
    key: Hashable = None,
    *,
    uses_data: bool = False,
    missing: AnyArray | None = None,
    detail: Any = None,
) -> Node:
    """A known array, passed to compiled code as an argument.

    Constants are shared by `key` and never by value: a coincidence in the data must not change
    the graph, or new data would be compiled again.
    """
    if key is not None and (known := _graph.get().nodes.get(key)):
        return known
    array = np.asarray(value)
    boolean = array.dtype == bool
    node = Node("constant", array.shape, (), detail, boolean, array, False, uses_data, missing)
    return _remember(node if key is None else key, node)


def as_node(operand: Operand) -> Node:
    """A Python number is a literal, which compiled code may inline."""
    if isinstance(operand, Node):
        return operand
    boolean = isinstance(operand, bool)
    value = operand if boolean else float(operand)
    key = ("literal", repr(value))
    return _graph.get().nodes.get(key) or _remember(
        key, Node("constant", (), boolean=boolean, value=np.asarray(value), literal=True)
    )


def as_number(operand: Operand) -> Node:
    node = as_node(operand)
    if node.operation == "constant" and isinstance(node.detail, Node):
        return node.detail  # flags with gaps, which are NaN as numbers
    return make("number", node) if node.boolean else node


def is_literal(node: Node, number: float) -> bool:
    return node.literal and bool(node.value == number)


def make(operation: str, *arguments: Node, detail: Any = None) -> Node:
    """Return the node for an operation whose arguments are already checked."""
    key = (operation, arguments, detail)
    if known := _graph.get().nodes.get(key):
        return known
    uses_data, updates = any(argument.uses_data for argument in arguments), False
    if operation in ELEMENTWISE:
        shape = broadcast_shape(*(argument.shape for argument in arguments))
        boolean = ELEMENTWISE[operation].is_boolean(*arguments)
    else:
        record = STRUCTURAL[operation]
        shape, boolean = record.shape(detail, *arguments), record.is_boolean(*arguments)
        uses_data, updates = uses_data and not record.is_index, bool(record.update)
    check_shape(shape)
    missing = value = loop = None
    literal = recurs = varies = False
    if not math.prod(shape):
        value = np.zeros(shape, bool if boolean else np.float64)
    elif loops := [argument.loop for argument in arguments if argument.loop]:
        loop = max(loops, key=lambda each: each.depth)
        recurs = updates or any(argument.recurs for argument in arguments)
        varies = any(a.varies if a.loop else a.value is None for a in arguments)
    else:
        if any(argument.missing is not None for argument in arguments):
            reserve(math.prod(shape))
            missing = follow_missing(operation, detail, arguments, shape)
        values = [a.value[..., None] for a in arguments if a.value is not None]
        if len(values) == len(arguments):
            reserve(0 if operation == "reshape" else math.prod(shape))
            value = compute(operation, detail, values)[..., 0]
            literal = not shape and all(argument.literal for argument in arguments)
    if value is not None:
        operation, arguments, detail = "constant", (), None
    facts = boolean, value, literal, uses_data, missing, loop, recurs, varies
    return _remember(key, Node(operation, shape, arguments, detail, *facts))


def remade(node: Node, arguments: Iterable[Node]) -> Node:
    """The same operation, on other arguments."""
    return make(node.operation, *arguments, detail=node.detail)


def broadcast_shape(*shapes: Shape) -> Shape:
    """As NumPy's, but for sizes too large to exist, which `check_shape` refuses by name."""
    if len(distinct := set(shapes) - {()}) <= 1:
        return distinct.pop() if distinct else ()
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
    """Apply an element-wise operation, with broadcasting."""
    arguments = [*map(as_node if ELEMENTWISE[operation].takes_booleans else as_number, operands)]
    if operation in ("multiply", "divide") and is_literal(arguments[1], 1):
        return arguments[0]
    if operation in ("add", "subtract") and is_literal(arguments[1], 0):
        return arguments[0]
    return make(operation, *arguments)


def in_order(
    outputs: Iterable[Node],
    given: Container[Node] = (),
    needs: Callable[[Node], tuple[Node, ...]] = lambda node: node.arguments,
) -> list[Node]:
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
                stack.extend((argument, False) for argument in reversed(needs(node)))
    return list(ordered)
