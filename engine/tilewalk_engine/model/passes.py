"""Turns a node of a loop's body into one array that holds its value in every pass.

What no earlier pass affects becomes ordinary operations on whole arrays, so a loop's statements
get the checks, predictions and devices that any others do. Only recurrences stay in a loop.
"""

import numpy as np

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.loop import Carried
from tilewalk_engine.graph.node import Node, check_shape, constant, in_order, make
from tilewalk_engine.graph.primitives import ELEMENTWISE
from tilewalk_engine.model import values
from tilewalk_engine.model.frames import Frame, frame_of
from tilewalk_engine.model.recurrences import Recurrences
from tilewalk_engine.model.scope import Scope

_LARGEST_STACK = 2**18  # a sum over more elements than this is cheaper one pass at a time
_STACKABLE = {"row", "index", "places", "reshape", "take", "reduce", "cumsum", "concatenate"}
_STACKABLE |= {"matmul", "cholesky"}


class Passes:
    """Of one outermost loop, and the loops inside it."""

    def __init__(self, frame: Frame, scope: Scope) -> None:
        self.recurrences = Recurrences(frame, self._own)
        self._scope = scope
        self._stacks: dict[Node, Node] = {}
        self._begun: set[Node] = set()

    def every(self, node: Node, frame: Frame) -> Node:
        """The node in each pass of `frame`, along a new first axis."""
        if node.loop is None:
            return arrays.broadcast_to(node, (frame.passes, *node.shape))
        stack = self._own(node)
        if frame_of(node) is frame:
            return stack
        check_shape((frame.passes, *node.shape))
        return arrays.index(stack, frame.passes_of(frame_of(node)), key=frame)

    def aligned(self, node: Node, frame: Frame, ndim: int) -> Node:
        """The same, to broadcast against a stack of arrays of `ndim` axes."""
        if node.loop is None:
            return node
        shape = (frame.passes, *[1] * (ndim - node.ndim), *node.shape)
        return arrays.reshape(self.every(node, frame), shape)

    def whole_numbers(self, node: Node, frame: Frame | None, what: str) -> AnyArray:
        """One number for each pass, wanted before the loop has been read to its end."""
        if node.recurs:
            raise Fault(
                "not_constant",
                f"{what} cannot use a value that a loop carries. Compute it from the data and the "
                "loop's own variable, for example with `cumsum` before the loop.",
            )
        if node.ndim:
            raise Fault("shapes", f"{what} must be one number. Did you mean `len(...)`?")
        stack = self.every(node, frame) if frame else arrays.flatten(node)
        self._scope.refuse_missing(stack.missing)
        return values.whole_numbers(stack, what)

    def last(self, carried: Carried) -> Node:
        """A carried value after the loop. A sum, or an array that is filled in, needs no loop."""
        if _increment(carried):
            return carried.first + arrays.reduce("add", self._increments(carried), 0)
        writes = _writes(carried)
        if not writes or any(part.recurs for put in writes for part in put.arguments[1:]):
            return self.recurrences.result(carried)
        places, numbers = (
            [arrays.flatten(self.every(put.arguments[k], frame_of(put))) for put in writes]
            for k in (1, 2)
        )
        # Where two statements write to one place, the order of their passes matters.
        distinct = [np.unique(values.known(each, "An index")) for each in places]
        if len(np.unique(np.concatenate(distinct))) < sum(map(len, distinct)):
            return self.recurrences.result(carried)
        joined = constant(np.concatenate([values.whole_numbers(p, "An index") for p in places]))
        return arrays.replaced(carried.first, joined, arrays.concatenate(numbers))

    def _increments(self, carried: Carried) -> Node:
        increment, frame = _increment(carried), frame_of(carried.state)
        assert increment is not None
        shape = (frame.passes, *carried.state.shape)
        return arrays.broadcast_to(self.aligned(increment, frame, carried.state.ndim), shape)

    def __contains__(self, node: object) -> bool:
        """Whether stacking a node needs nothing of its arguments."""
        assert isinstance(node, Node)
        return node.loop is None or node in self._stacks or _is_recorded(node)

    def _own(self, root: Node) -> Node:
        for node in in_order([root], self):
            if node.loop is None or node in self._stacks:
                continue
            if not _is_recorded(node):
                self._stacks[node] = self._stack(node, frame_of(node))
                continue
            if node in self._begun:
                message = "An index cannot depend on what it picked in an earlier pass."
                raise Fault("not_constant", f"{message} Put the indices in the data.")
            self._begun.add(node)
            try:
                self._stacks[node] = self.recurrences.result(node)
            finally:
                self._begun.remove(node)
        return self._stacks[root]

    def _stack(self, node: Node, frame: Frame) -> Node:
        shape = (frame.passes, *node.shape)
        if node.operation == "counter":
            return constant(np.arange(frame.passes, dtype=float))
        if node.operation in ELEMENTWISE:
            arguments = tuple(self.aligned(a, frame, node.ndim) for a in node.arguments)
            return make(node.operation, arguments, shape, None, node.boolean)
        if node.operation == "row":
            return node.arguments[0]
        if node.operation == "take":
            return self._take(node, frame)
        if node.operation == "matmul":
            left, right = node.arguments
            if left.loop is None:  # as (B' A')', which is one product of two matrices
                columns = arrays.transpose(self.every(right, frame), (0, 2, 1))
                product = arrays.matmul(columns, arrays.transpose(left, (1, 0)))
                return arrays.transpose(product, (0, 2, 1))
            return arrays.matmul(self.every(left, frame), self.aligned(right, frame, 2))
        if node.operation in ("search", "gather"):
            vector, each = node.arguments
            return make(node.operation, (vector, self.every(each, frame)), shape)
        if node.operation == "state":
            steps = arrays.along(self._increments(frame.carried[node]), 0, slice(-1))
            first = arrays.index(frame.carried[node].first, None)
            return arrays.cumsum(arrays.concatenate([first, steps]), 0)
        parts = [self.every(argument, frame) for argument in node.arguments]
        match node.operation:
            case "index":
                self._scope.refuse_missing(parts[0].missing)
                return constant(values.indices(parts[0], node.detail) % node.detail * 1.0)
            case "places":
                return constant(values.whole_numbers(parts[0], "An index"))
            case "reshape":
                return arrays.reshape(parts[0], shape)
            case "reduce":
                return arrays.reduce(node.detail[0], parts[0], tuple(a + 1 for a in node.detail[1]))
            case "cholesky":
                return make("cholesky", (parts[0],), shape)
            case "cumsum":
                return arrays.cumsum(parts[0], node.detail + 1)
        return arrays.concatenate(parts, node.detail + 1)

    def _take(self, node: Node, frame: Frame) -> Node:
        x, places = node.arguments
        check_shape((frame.passes, *node.shape))
        flat = places.value if places.loop is None else self.every(places, frame).value
        assert flat is not None
        if x.loop is None:
            return arrays.take(x, flat)
        rows = frame.passes_of(frame_of(x)).reshape(-1, *[1] * node.ndim)
        return arrays.take(self._own(x), rows * x.size + flat)


def _increment(carried: Carried) -> Node | None:
    """What each pass of an outermost loop adds to a carried value, if that is all it does."""
    state, following = carried.state, carried.following
    if frame_of(state).outer or following.operation != "add" or state not in following.arguments:
        return None
    increment = following.arguments[following.arguments[0] is state]
    is_small = state.size == 1 or state.size * frame_of(state).passes <= _LARGEST_STACK
    return increment if is_small and not increment.recurs else None


def _writes(carried: Carried) -> list[Node] | None:
    """The element assignments that make a carried array's next value, if nothing else does."""
    node, found = carried.following, []
    while node is not carried.state:
        if node.operation == "put":
            found.append(node)
            node = node.arguments[0]
        elif node.operation == "last" and (inner := _writes(node.detail)) is not None:
            found += inner
            node = node.detail.first
        else:
            return None
    return found


def _is_recorded(node: Node) -> bool:
    """Whether a node's values are noted as a loop runs, and not computed from its arguments'."""
    if node.operation in ELEMENTWISE or node.operation in ("counter", "row", "index", "places"):
        return False
    if node.operation in ("search", "gather"):
        return node.arguments[0].loop is not None
    if node.operation == "state":
        return _increment(frame_of(node).carried[node]) is None
    if node.operation not in _STACKABLE:
        return True
    stacked = [argument for argument in node.arguments if argument.loop]
    if any(a.recurs and a.operation != "places" for a in stacked):
        return True
    largest = max(argument.size for argument in stacked)
    if node.operation == "matmul" and len(stacked) == 2:
        largest = node.size * stacked[0].shape[1]
    return node.varies and largest > node.size and largest * frame_of(node).passes > _LARGEST_STACK
