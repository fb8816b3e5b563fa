"""The expression graph that a trace builds. Equal expressions are one node."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from tilewalk.tracing.meanings import COMPARISONS, ELEMENTWISE, FUNCTIONS, LOGIC, SOLVERS

Shape = tuple[int, ...]
Array = NDArray[Any]

# Short formulas of data, such as `yerr**2`, stay in the text, where they read better than a table.
_KEPT_FORMULAS = {"+", "-", "*", "/", "**", "negative", "sqrt", "log", "log10", "exp", "sin", "cos"}
_LONGEST_FORMULA = 4


@dataclass(eq=False, repr=False, slots=True, weakref_slot=True)
class Node:
    operation: str
    arguments: tuple["Node", ...]
    shape: Shape
    boolean: bool
    detail: Any = None  # a subscript, or a function's options
    value: Array | None = None  # where no parameter is involved
    formula_depth: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def equals(self, number: float) -> bool:
        return self.value is not None and not self.shape and bool(self.value == number)


_nodes: WeakValueDictionary[Any, Node] = WeakValueDictionary()


def _node(
    operation: str, arguments: Sequence[Node], shape: Shape, boolean: bool, detail: Any = None
) -> Node:
    key = (operation, *arguments, shape, repr(detail))
    if (node := _nodes.get(key)) is None:
        node = _nodes[key] = Node(operation, tuple(arguments), shape, boolean, detail)
    return node


def constant(value: Any) -> Node:
    array = np.asarray(value)
    key = (array.dtype, array.shape, cells := array.tobytes())
    if (node := _nodes.get(key)) is None:
        frozen = np.frombuffer(cells, array.dtype).reshape(array.shape)
        node = _nodes[key] = Node("constant", (), array.shape, array.dtype == bool, None, frozen)
    return node


TRUE, FALSE, ZERO, ONE = map(constant, (True, False, 0.0, 1.0))
IMPOSSIBLE, UNDEFINED = constant(-math.inf), constant(math.nan)


def parameters(dimensions: int) -> Node:
    return _node("parameters", (), (dimensions,), False)


def shaped(
    operation: str,
    arguments: Sequence[Node],
    shape: Shape,
    detail: Any = None,
    boolean: bool = False,
) -> Node:
    """A node whose shape its maker knows."""
    return _node(operation, arguments, shape, boolean, detail)


def slot(example: Node, place: int) -> Node:
    """An argument of a function."""
    return _node("slot", (), example.shape, example.boolean, place)


def as_number(node: Node) -> Node:
    if node.value is not None:
        return node if node.value.dtype == np.float64 else constant(node.value.astype(np.float64))
    return apply("where", node, ONE, ZERO) if node.boolean else node


def as_boolean(node: Node) -> Node:
    return node if node.boolean else apply("!=", node, ZERO)


def apply(operation: str, *given: Node) -> Node:
    """An element-wise operation."""
    if operation == "where":
        boolean = given[1].boolean and given[2].boolean
        arguments = [as_boolean(given[0]), *(given[1:] if boolean else map(as_number, given[1:]))]
    else:
        boolean = operation in LOGIC or operation in COMPARISONS or operation == "isnan"
        arguments = list(map(as_boolean if operation in LOGIC else as_number, given))
    shapes = {node.shape for node in arguments if node.shape}
    shape = np.broadcast_shapes(*shapes) if len(shapes) > 1 else next(iter(shapes), ())
    simpler = _simpler(operation, *arguments)
    if simpler is not None and simpler.shape == shape and simpler is not IMPOSSIBLE:
        return simpler
    if all(node.value is not None for node in arguments):
        return _folded(operation, arguments, ELEMENTWISE[operation](*(n.value for n in arguments)))
    if simpler is IMPOSSIBLE and not shape:
        return simpler
    return _node(operation, arguments, shape, boolean)


def _folded(operation: str, arguments: Sequence[Node], value: Array) -> Node:
    depth = 1 + max(node.formula_depth for node in arguments)
    if operation not in _KEPT_FORMULAS or not value.shape or depth > _LONGEST_FORMULA:
        return constant(value)
    if not all(np.isfinite(cells).all() for cells in (value, *(n.value for n in arguments))):  # type: ignore[arg-type]
        return constant(value)
    node = _node(operation, arguments, value.shape, False)
    node.value, node.formula_depth = value, depth
    return node


def _simpler(operation: str, first: Node, *others: Node) -> Node | None:
    if operation == "where":
        yes, no = others
        if first is TRUE or yes is no:
            return yes
        if first is FALSE:
            return no
        if first.operation == "~":
            return apply("where", first.arguments[0], no, yes)
        yes, no = TRUE if yes is first else yes, FALSE if no is first else no
        if yes is TRUE or yes is FALSE:
            return apply("|", first, no) if yes is TRUE else apply("&", apply("~", first), no)
        if no is TRUE or no is FALSE:
            return apply("|", apply("~", first), yes) if no is TRUE else apply("&", first, yes)
    elif operation in ("~", "negative") and first.operation == operation:
        return first.arguments[0]
    elif (operation in ("+", "-") and first is IMPOSSIBLE) or (
        operation == "+" and others[0] is IMPOSSIBLE
    ):
        return IMPOSSIBLE  # or NaN, if the other is; a sampler rejects both
    elif operation in ("&", "|", "+", "*"):
        neutral = {"&": TRUE, "|": FALSE, "+": ZERO, "*": ONE}[operation]
        for one, other in ((first, others[0]), (others[0], first)):
            if one.operation == "constant" and (one.shape or one.boolean) and _all(one, neutral):
                return other
            if operation in LOGIC and (one is TRUE or one is FALSE):
                return one
    elif operation == "log" and first.operation == "where" and ZERO in first.arguments[1:]:
        test, *branches = first.arguments
        return apply(
            "where", test, *(IMPOSSIBLE if b is ZERO else apply("log", b) for b in branches)
        )
    return None


def _all(node: Node, number: Node) -> bool:
    return bool(np.all(node.value == number.value))


def call(function: str, *arguments: Node, **options: Any) -> Node:
    """A function of whole arrays. NumPy itself finds the shape, or raises the user's error."""
    moves_only = function in ("reshape", "transpose", "concatenate")
    boolean = moves_only and all(node.boolean for node in arguments)
    nodes = arguments if boolean else [as_number(node) for node in arguments]
    known = all(node.value is not None for node in nodes)
    arrays = [node.value if known else np.ones(node.shape) for node in nodes]
    result = FUNCTIONS[function](*([arrays] if function == "concatenate" else arrays), **options)
    if known:
        return constant(result)
    return _node(function, nodes, np.shape(result), boolean, options)


def reshape(node: Node, shape: Shape) -> Node:
    if node.shape == shape:
        return node
    if node.value is not None:
        return constant(node.value.reshape(shape))
    if not shape:
        return element(node, 0)
    if node.operation == "reshape":
        return reshape(node.arguments[0], shape)
    if not node.shape and shape == (1,):
        return listed([node])
    return call("reshape", node, shape=shape)


def listed(cells: Sequence[Node]) -> Node:
    """The vector of these single numbers."""
    if all(cell.value is not None for cell in cells):
        return constant([cell.value for cell in cells])
    boolean = all(cell.boolean for cell in cells)
    source = cells[0].arguments[0] if cells[0].operation == "index" else None
    if source and all(cell.operation == "index" and cell.arguments[0] is source for cell in cells):
        places = np.ravel_multi_index(tuple(np.array([c.detail for c in cells]).T), source.shape)
        return take(source, np.asarray(places))
    return _node("list", cells if boolean else list(map(as_number, cells)), (len(cells),), boolean)


def element(node: Node, place: int) -> Node:
    """One element, counted along the flattened array."""
    while node.value is None:
        if not node.shape:
            return node
        if node.operation == "list":
            return node.arguments[place]
        if node.operation == "take":
            place = int(np.ravel(node.arguments[1].value)[place])  # type: ignore[arg-type]
        elif node.operation == "index":
            source = node.arguments[0]
            place = int(np.arange(source.size).reshape(source.shape)[node.detail].flat[place])
        elif node.operation != "reshape":
            key = (place,) if len(node.shape) == 1 else np.unravel_index(place, node.shape)
            return _node("index", (node,), (), node.boolean, tuple(map(int, key)))
        node = node.arguments[0]
    return constant(node.value.flat[place])


def index(node: Node, key: tuple[Any, ...]) -> Node:
    """By integers, slices, None and an ellipsis."""
    if node.value is not None:
        return constant(node.value[key])
    if node.operation == "list" or not node.shape:
        return take(node, np.arange(node.size).reshape(node.shape)[key])
    shape = np.broadcast_to(0, node.shape)[key].shape
    if not shape:
        return element(node, int(np.arange(node.size).reshape(node.shape)[key]))
    is_whole = all(part == slice(None) or not isinstance(part, slice) for part in key)
    if node.operation == "reshape" and is_whole and math.prod(shape) == node.size:
        return reshape(node, shape)
    if shape == node.shape and all(part == slice(None) or part is ... for part in key):
        return node
    return _node("index", (node,), shape, node.boolean, key) if all(shape) else _empty(shape)


def _empty(shape: Shape) -> Node:
    return constant(np.zeros(shape))


def take(node: Node, places: Array) -> Node:
    """The elements at these places of the flattened array."""
    if node.value is not None:
        return constant(node.value.reshape(-1)[places])
    if not places.size:
        return _empty(places.shape)
    if not places.shape:
        return element(node, int(places))
    flat = places.ravel()
    is_run = bool((np.diff(flat) == 1).all())
    if is_run and flat.size == node.size:
        return reshape(node, places.shape)
    if node.operation == "list" and flat.size <= node.size:
        return reshape(listed([node.arguments[place] for place in flat]), places.shape)
    vector = reshape(node, (node.size,))
    if is_run:
        return reshape(index(vector, (slice(int(flat[0]), int(flat[-1]) + 1),)), places.shape)
    return _node("take", (vector, constant(places.astype(np.int64))), places.shape, node.boolean)


def broadcast(node: Node, shape: Shape) -> Node:
    if node.shape == shape:
        return node
    np.broadcast_to(np.broadcast_to(0, node.shape), shape)  # raises if it does not fit
    if node.value is not None:
        return constant(np.broadcast_to(node.value, shape))
    return apply("&" if node.boolean else "*", node, constant(np.ones(shape, bool)))


def remade(node: Node, arguments: Sequence[Node]) -> Node:
    """The same operation on other arguments."""
    if all(new is old for new, old in zip(arguments, node.arguments, strict=True)):
        return node
    if node.operation in ELEMENTWISE:
        return apply(node.operation, *arguments)
    if node.operation in ("loop", "result"):
        return replace(node, arguments=tuple(arguments))
    if node.operation in SOLVERS or node.operation == "interpn":
        return shaped(node.operation, arguments, node.shape, node.detail)
    if node.operation == "list":
        return listed(arguments)
    if node.operation == "index":
        return index(arguments[0], node.detail)
    if node.operation == "take":
        return take(arguments[0], np.asarray(arguments[1].value))
    return call(node.operation, *arguments, **node.detail)


@dataclass(eq=False)
class Loop:
    """The detail of a `loop` node. Its body is built on slots, one for each of its arguments."""

    passes: int
    slots: list[Node] = field(default_factory=list)
    rows: set[Node] = field(default_factory=set)  # slots that are one row of their argument
    carried: dict[Node, Node] = field(default_factory=dict)  # a slot, and its next value
    kept: list[Node] = field(default_factory=list)  # what its `result` nodes hold, for every pass


def in_order(
    roots: Iterable[Node], below: Callable[[Node], Sequence[Node]] = lambda node: node.arguments
) -> list[Node]:
    """Each node after those below it. A loop's graph is too deep for recursion."""
    order, seen = [], set()
    waiting = [(root, False) for root in reversed(list(roots))]
    while waiting:
        node, ready = waiting.pop()
        if ready:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            waiting.append((node, True))
            waiting.extend((argument, False) for argument in reversed(below(node)))
    return order


def rewritten(root: Node, change: Callable[[Node], Node], names: dict[Node, str]) -> Node:
    """With each node changed, from the bottom up. A new node takes the old one's name."""
    made: dict[Node, Node] = {}
    for node in in_order([root]):
        made[node] = change(remade(node, [made[argument] for argument in node.arguments]))
        if node in names:
            names.setdefault(made[node], names[node])
    return made[root]
