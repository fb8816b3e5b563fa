"""Turns a node of a loop's body into one array that holds its value in every iteration.

What no earlier one affects becomes ordinary operations on whole arrays, so a loop's statements
get the checks, predictions and devices that any others do. Only recurrences need a scan.
"""

from collections.abc import Callable

import numpy as np

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.known import indices, known, whole_numbers
from tilewalk_engine.graph.loop import Carried, Loop
from tilewalk_engine.graph.loops.recurrences import Recurrences
from tilewalk_engine.graph.node import Node, check_shape, constant, in_order, make, remade
from tilewalk_engine.graph.operation import ELEMENTWISE

_LARGEST_STACK = 2**18  # a sum over more elements than this is cheaper one iteration at a time
_STACKABLE = {"row", "index", "places", "reshape", "take", "reduce", "cumsum", "concatenate"}
_STACKABLE |= {"matmul", "cholesky"}


class Batching:
    """Of one outermost loop, and the loops inside it."""

    def __init__(self, refuse_missing: Callable[[AnyArray | None], None]) -> None:
        self.recurrences = Recurrences(self._own)
        self._carried, self._refuse_missing = self.recurrences.carried, refuse_missing
        self._stacks: dict[Node, Node] = {}
        self._begun: set[Node] = set()

    def every(self, node: Node, loop: Loop) -> Node:
        """The node in each iteration of `loop`, along a new first axis."""
        if node.loop is None:
            return arrays.broadcast_to(node, (loop.iterations, *node.shape))
        stack = self._own(node)
        if node.loop is loop:
            return stack
        check_shape((loop.iterations, *node.shape))
        return arrays.index(stack, loop.iterations_of(node.loop), key=loop)

    def aligned(self, node: Node, loop: Loop, ndim: int) -> Node:
        """The same, to broadcast against a stack of arrays of `ndim` axes."""
        if node.loop is None:
            return node
        shape = (loop.iterations, *[1] * (ndim - node.ndim), *node.shape)
        return arrays.reshape(self.every(node, loop), shape)

    def whole_numbers(self, node: Node, loop: Loop | None, what: str) -> AnyArray:
        """One number for each iteration, wanted before the loop has been read to its end."""
        if node.recurs:
            raise Fault(
                "not_constant",
                f"{what} cannot use a value that a loop carries. Compute it from the data and the "
                "loop's own variable, for example with `cumsum` before the loop.",
            )
        if node.ndim:
            raise Fault("shapes", f"{what} must be one number. Did you mean `len(...)`?")
        stack = self.every(node, loop) if loop else arrays.flatten(node)
        self._refuse_missing(stack.missing)
        return whole_numbers(stack, what)

    def last(self, last: Node) -> Node:
        """A carried value after the loop. A sum, or an array that is filled in, needs no scan."""
        carried = self._carried[last.detail]
        if _increment(carried):
            return carried.first + arrays.reduce("add", self._increments(carried), 0)
        writes = self._writes(carried)
        if not writes or any(part.recurs for put in writes for part in put.arguments[1:]):
            return self.recurrences.result(last)
        places, numbers = (
            [arrays.flatten(self.every(put.arguments[k], put.loop)) for put in writes]
            for k in (1, 2)
        )
        # Where two statements write to one place, the order of their iterations matters.
        distinct = [np.unique(known(each, "An index")) for each in places]
        if len(np.unique(np.concatenate(distinct))) < sum(map(len, distinct)):
            return self.recurrences.result(last)
        joined = constant(np.concatenate([whole_numbers(p, "An index") for p in places]))
        return arrays.replaced(carried.first, joined, arrays.concatenate(numbers))

    def _increments(self, carried: Carried) -> Node:
        increment, loop = _increment(carried), carried.state.loop
        assert increment is not None
        shape = (loop.iterations, *carried.state.shape)
        return arrays.broadcast_to(self.aligned(increment, loop, carried.state.ndim), shape)

    def __contains__(self, node: object) -> bool:
        """Whether stacking a node needs nothing of its arguments."""
        assert isinstance(node, Node)
        return node.loop is None or node in self._stacks or self._is_recorded(node)

    def _own(self, root: Node) -> Node:
        for node in in_order([root], self):
            if node.loop is None or node in self._stacks:
                continue
            if not self._is_recorded(node):
                self._stacks[node] = self._stack(node, node.loop)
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

    def _stack(self, node: Node, loop: Loop) -> Node:
        shape = (loop.iterations, *node.shape)
        if node.operation == "counter":
            return constant(np.arange(loop.iterations, dtype=float))
        if node.operation in ELEMENTWISE:
            arguments = tuple(self.aligned(a, loop, node.ndim) for a in node.arguments)
            return remade(node, arguments)
        if node.operation == "row":
            return node.arguments[0]
        if node.operation == "take":
            return self._take(node, loop)
        if node.operation == "matmul":
            left, right = node.arguments
            if left.loop is None:  # as (B' A')', which is one product of two matrices
                columns = arrays.transpose(self.every(right, loop), (0, 2, 1))
                product = arrays.matmul(columns, arrays.transpose(left, (1, 0)))
                return arrays.transpose(product, (0, 2, 1))
            return arrays.matmul(self.every(left, loop), self.aligned(right, loop, 2))
        if node.operation in ("search", "gather"):
            vector, each = node.arguments
            return remade(node, [vector, self.every(each, loop)])
        if node.operation == "state":
            steps = arrays.along(self._increments(self._carried[node]), 0, slice(-1))
            first = arrays.index(self._carried[node].first, None)
            return arrays.cumsum(arrays.concatenate([first, steps]), 0)
        parts = [self.every(argument, loop) for argument in node.arguments]
        match node.operation:
            case "index":
                self._refuse_missing(parts[0].missing)
                return constant(indices(parts[0], node.detail) % node.detail * 1.0)
            case "places":
                return constant(whole_numbers(parts[0], "An index"))
            case "reshape":
                return arrays.reshape(parts[0], shape)
            case "reduce":
                return arrays.reduce(node.detail[0], parts[0], tuple(a + 1 for a in node.detail[1]))
            case "cholesky":
                return make("cholesky", parts[0])
            case "cumsum":
                return arrays.cumsum(parts[0], node.detail + 1)
        return arrays.concatenate(parts, node.detail + 1)

    def _take(self, node: Node, loop: Loop) -> Node:
        x, places = node.arguments
        check_shape((loop.iterations, *node.shape))
        flat = places.value if places.loop is None else self.every(places, loop).value
        assert flat is not None
        if x.loop is None:
            return arrays.take(x, flat)
        rows = loop.iterations_of(x.loop).reshape(-1, *[1] * node.ndim)
        return arrays.take(self._own(x), rows * x.size + flat)

    def _writes(self, carried: Carried) -> list[Node] | None:
        """The element assignments that make a carried array's next value, if nothing else does."""
        node, found = carried.following, []
        while node is not carried.state:
            if node.operation == "put":
                found.append(node)
                node = node.arguments[0]
            elif (
                node.operation == "last"
                and (inner := self._writes(self._carried[node.detail])) is not None
            ):
                found += inner
                node = self._carried[node.detail].first
            else:
                return None
        return found

    def _is_recorded(self, node: Node) -> bool:
        """Whether a node's values are recorded by a scan, and not computed from its arguments'."""
        if node.operation in ELEMENTWISE or node.operation in ("counter", "row", "index", "places"):
            return False
        if node.operation in ("search", "gather"):
            return node.arguments[0].loop is not None
        if node.operation == "state":
            return _increment(self._carried[node]) is None
        if node.operation not in _STACKABLE:
            return True
        stacked = [argument for argument in node.arguments if argument.loop]
        if any(a.recurs and a.operation != "places" for a in stacked):
            return True
        largest = max(argument.size for argument in stacked)
        if node.operation == "matmul" and len(stacked) == 2:
            largest = node.size * stacked[0].shape[1]
        return (
            node.varies and largest > node.size and largest * node.loop.iterations > _LARGEST_STACK
        )


def _increment(carried: Carried) -> Node | None:
    """What each iteration of an outermost loop adds to a carried value, if that is all it does."""
    state, following = carried.state, carried.following
    if state.loop.outer or following.operation != "add" or state not in following.arguments:
        return None
    increment = following.arguments[following.arguments[0] is state]
    is_small = state.size == 1 or state.size * state.loop.iterations <= _LARGEST_STACK
    return increment if is_small and not increment.recurs else None
