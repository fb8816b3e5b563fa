"""Turns a node of a loop's body into one array that holds its value in every iteration.

What no earlier one affects becomes ordinary operations on whole arrays, so a loop's statements
get the checks, predictions and devices that any others do. Only recurrences need a scan.
"""

from collections.abc import Callable, Sequence

import numpy as np

from tilewalk_engine.common.array_types import AnyArray, Shape
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph import arrays, maths, matrices
from tilewalk_engine.graph.known import OutOfRange, indices, whole_numbers
from tilewalk_engine.graph.loop import Carried, Loop, added_to
from tilewalk_engine.graph.loops.recurrences import Recurrences
from tilewalk_engine.graph.loops.writes import VERSIONS, Origins, Writes
from tilewalk_engine.graph.node import Node, check_shape, constant, in_order, remade
from tilewalk_engine.graph.operation import ELEMENTWISE
from tilewalk_engine.graph.scan import body_of
from tilewalk_engine.graph.solvers.control import stacked_map

_LARGEST_STACK = 2**18  # a sum over more elements than this is cheaper one iteration at a time
_MOST_LOOKUPS = 20_000_000  # about a second; further elements are left to a scan
_STACKABLE = {"row", "index", "places", "reshape", "take", "reduce", "cumsum", "concatenate"}
_STACKABLE |= {"map", "matmul", "cholesky", "solve", "logdet", "expm"}


class Batching:
    """Of one outermost loop, and the loops inside it."""

    def __init__(self, refuse_missing: Callable[[AnyArray | None], None]) -> None:
        self.recurrences = Recurrences(self._own)
        self._carried, self._refuse_missing = self.recurrences.carried, refuse_missing
        self._stacks: dict[Node, Node] = {}
        self._begun: set[Node] = set()
        self._writes = Writes(self._carried, self.every, self.outcomes)
        self._origins: dict[Node, Origins | None] = {}
        self._recurring: dict[Node, bool] = {}
        self._selections: dict[Loop, dict[Node, Node]] = {}  # with the stacks of their iterations
        self._clamped: dict[Node, Node] = {}  # indices under conditions, with their own values
        self.is_closed = False  # the loop has been read to its end

    def every(self, node: Node, loop: Loop) -> Node:
        """The node in each iteration of `loop`, along a new first axis."""
        if node.loop is None:
            return arrays.broadcast_to(node, (loop.iterations, *node.shape))
        if loop in self._selections:
            return self._selected(node, loop)
        return self._spread(node, loop)

    def _spread(self, node: Node, loop: Loop) -> Node:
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

    def whole_numbers(
        self, node: Node, loop: Loop | None, what: str, reached: AnyArray | None = None
    ) -> AnyArray:
        """One for each iteration, or 0 if it is not reached, wanted while the loop is read."""
        if node.recurs:
            raise Fault(
                "not_constant",
                f"{what} cannot use a value that a loop carries. Compute it from the data and the "
                "loop's own variable, for example with `cumsum` before the loop.",
            )
        if node.ndim:
            raise Fault("shapes", f"{what} must be one number. Did you mean `len(...)`?")
        stack = self.every(node, loop) if loop else arrays.flatten(node)
        stack = stack if reached is None else _only(reached, stack)
        self._refuse_missing(stack.missing)
        return whole_numbers(stack, what)

    # Conditions.

    def uses_parameters(self, node: Node) -> bool:
        """Of a node of the body, once the loop has been read."""
        body = body_of([node], self._carried) if node.recurs else [node]
        carried = [self._carried[each] for each in body if each.operation == "state"]
        handed_on = (each for c in carried for each in (c.first, c.following))
        return any(n.varies if n.loop else n.value is None for n in (*body, *handed_on))

    def outcomes(self, test: Node, loop: Loop, reached: AnyArray | None = None) -> AnyArray | None:
        """A test in the iterations that are reached, or in all, if the data decides it."""
        if not test.loop or not loop.is_within(test.loop) or (test.recurs and not self.is_closed):
            return None
        if self.uses_parameters(test) or (stack := self.every(test, loop)).value is None:
            return None
        if reached is not None and stack.missing is not None:
            self._refuse_missing(stack.missing[reached])
        return stack.value if reached is None else stack.value[reached]

    def _decide(self, conditions: Sequence[Node], loop: Loop) -> tuple[AnyArray, tuple[Node, ...]]:
        reached, undecided = np.ones(loop.iterations, bool), []
        for test in conditions:
            if (passed := self.outcomes(test, loop)) is None:
                undecided.append(test)
                continue
            if self.is_closed and test.recurs:  # others were checked where they were read
                self.outcomes(test, loop, reached)
            reached &= passed
        return reached, tuple(undecided)

    def reached(self, conditions: Sequence[Node], loop: Loop) -> AnyArray:
        """Marks the iterations that the data does not rule out."""
        return self._decide(conditions, loop)[0]

    def narrowed(self, conditions: Sequence[Node], loop: Loop) -> tuple[Loop, tuple[Node, ...]]:
        """Those iterations as a loop, and the conditions that are left."""
        reached, undecided = self._decide(conditions, loop)
        if not reached.all():
            loop = Loop(loop, np.concatenate([[0], np.cumsum(reached)]))
            self._selections[loop] = {}
        return loop, undecided

    def _selected(self, root: Node, selection: Loop) -> Node:
        """A formula is computed on the selected iterations alone."""
        stacks = self._selections[selection]

        def needs(node: Node) -> tuple[Node, ...]:
            return node.arguments if node.loop and node.operation in ELEMENTWISE else ()

        for node in in_order([root], stacks, needs):
            if node.loop and node not in stacks:
                is_direct = needs(node) or (node.operation == "take" and not node.arguments[0].loop)
                stacks[node] = (self._stack if is_direct else self._spread)(node, selection)
        return stacks[root]

    def hazard(self, index: Node) -> tuple[Fault, Node] | None:
        """An index's fault, with the iterations that have it if their branch is taken."""
        self.every(index, index.loop)
        if (stack := self._clamped.pop(index, None)) is None:
            return None
        size, conditions = index.detail
        stack = _only(self.reached(conditions, index.loop), stack)
        self._refuse_missing(stack.missing)
        try:
            indices(stack, size)
        except OutOfRange as fault:
            fits = _fits(stack, size).reshape(index.loop.iterations, -1)
            return fault, index.loop.row(~fits.all(axis=1))
        return None

    def check_clamped(self) -> None:
        """Raise the fault of any index that has been used, and that nothing has looked at."""
        while self._clamped:
            if found := self.hazard(next(iter(self._clamped))):
                raise found[0]

    # Stacks.

    def last(self, last: Node) -> Node:
        """A carried value after the loop. A sum, or an array that is filled in, needs no scan."""
        carried = self._carried[last.detail]
        if self._increment(carried):
            return carried.first + arrays.reduce("add", self._increments(carried), 0)
        origins = self._writes.origins(last, None, np.arange(last.size)[None])
        if origins is None and last.size == 1 and not self._recurs(carried.following):
            return arrays.index(self.every(carried.following, carried.state.loop), -1)
        if origins is None or any(self._recurs(source) for source, _ in origins.sources):
            return self.recurrences.result(last)
        return self._gathered(origins, last.shape)

    def _increment(self, carried: Carried) -> Node | None:
        """What each iteration of an outermost loop adds to a value, if that is all it does."""
        state = carried.state
        if state.loop.outer or not (increment := added_to(state, carried.following)):
            return None
        is_small = state.size == 1 or state.size * state.loop.iterations <= _LARGEST_STACK
        return increment if is_small and not self._recurs(increment) else None

    def _increments(self, carried: Carried) -> Node:
        increment, loop = self._increment(carried), carried.state.loop
        assert increment is not None
        shape = (loop.iterations, *carried.state.shape)
        return arrays.broadcast_to(self.aligned(increment, loop, carried.state.ndim), shape)

    def __contains__(self, node: object) -> bool:
        """Whether stacking a node needs nothing of its arguments."""
        assert isinstance(node, Node)
        return node.loop is None or node in self._stacks or self._is_recorded(node)

    def _own(self, root: Node) -> Node:
        for node in in_order([root], self, self._needs):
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
        if origins := self._origins_of(node):
            return self._gathered(origins, shape)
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
        if node.operation == "solve":
            left, right = node.arguments
            left = self.aligned(left, loop, left.ndim)
            return matrices.solve(left, self.every(right, loop), node.detail)
        if node.operation in ("search", "gather"):
            vector, each = node.arguments
            return remade(node, [vector, self.every(each, loop)])
        if node.operation == "map":
            return stacked_map(node, lambda argument: self.every(argument, loop), loop.iterations)
        if node.operation == "state":
            steps = arrays.along(self._increments(self._carried[node]), 0, slice(-1))
            first = arrays.index(self._carried[node].first, None)
            return arrays.cumsum(arrays.concatenate([first, steps]), 0)
        parts = [self.every(argument, loop) for argument in node.arguments]
        match node.operation:
            case "index":
                return self._index(node, parts[0])
            case "places":
                return constant(whole_numbers(parts[0], "An index"))
            case "reshape":
                return arrays.reshape(parts[0], shape)
            case "reduce":
                return arrays.reduce(node.detail[0], parts[0], tuple(a + 1 for a in node.detail[1]))
            case "cholesky" | "logdet" | "expm":
                return remade(node, parts)
            case "cumsum":
                return arrays.cumsum(parts[0], node.detail + 1)
        return arrays.concatenate(parts, node.detail + 1)

    def _index(self, index: Node, stack: Node) -> Node:
        size, conditions = index.detail
        if conditions and stack.value is not None and not (fits := _fits(stack, size)).all():
            self._clamped[index], stack = stack, _only(fits, stack)
        self._refuse_missing(stack.missing)
        return constant(indices(stack, size) % size * 1.0)

    def _take(self, node: Node, loop: Loop) -> Node:
        x, places = node.arguments
        check_shape((loop.iterations, *node.shape))
        flat = places.value if places.loop is None else self.every(places, loop).value
        assert flat is not None
        if x.loop is None:
            return arrays.take(x, flat)
        rows = loop.iterations_of(x.loop).reshape(-1, *[1] * node.ndim)
        return arrays.take(self._own(x), rows * x.size + flat)

    def _gathered(self, origins: Origins, shape: Shape) -> Node:
        parts = [arrays.flatten(self.every(n, loop) if loop else n) for n, loop in origins.sources]
        places = origins.places.reshape(shape)
        sources, offsets = np.divmod(places, places.size)
        is_aligned = np.array_equal(offsets.ravel(), np.arange(places.size))
        if not is_aligned or any(part.size != places.size for part in parts):
            return arrays.take(arrays.concatenate(parts) if parts[1:] else parts[0], places)
        # Every element stays in its place, so that no array need be stored.
        chosen, *others = (arrays.reshape(part, shape) for part in parts)
        for number, part in enumerate(others, 1):
            chosen = maths.where(constant(sources == number), part, chosen)
        return chosen

    def _origins_of(self, node: Node) -> Origins | None:
        """Of what is read from an array that the loop changes."""
        array = node.arguments[0] if node.operation == "take" else node
        if array.operation not in VERSIONS or node in self._origins:
            return self._origins.get(node)
        self._origins[node] = None  # for now, in case its own places depend on it
        loop, elements = node.loop, node.size * node.loop.iterations
        is_small = node.size == 1 or elements <= max(_LARGEST_STACK, array.size)
        if is_small and self._writes.work < _MOST_LOOKUPS:
            places = np.broadcast_to(np.arange(node.size), (loop.iterations, node.size))
            if node is not array:
                places = np.asarray(self.every(node.arguments[1], loop).value)
            self._origins[node] = self._writes.origins(array, loop, places)
        return self._origins[node]

    def _needs(self, node: Node) -> tuple[Node, ...]:
        origins = self._origins_of(node)
        return tuple(source for source, _ in origins.sources) if origins else node.arguments

    def _recurs(self, root: Node) -> bool:
        """Whether a node depends on earlier iterations, now that its elements can be followed."""
        found, waiting = self._recurring, [(root, False)]
        while waiting:
            node, is_ready = waiting.pop()
            if is_ready:
                is_opaque = node.operation in VERSIONS and not self._origins_of(node)
                found[node] = is_opaque or any(found[each] for each in self._needs(node))
            elif node not in found:
                found[node] = node.recurs and node.operation != "places"  # as it is in a cycle
                if found[node]:
                    waiting += [(node, True), *((each, False) for each in self._needs(node))]
        return found[root]

    def _is_recorded(self, node: Node) -> bool:
        """Whether a node's values are recorded by a scan, and not computed from its arguments'."""
        if node.operation in ELEMENTWISE or node.operation in ("counter", "row", "index", "places"):
            return False
        if node.operation in ("search", "gather"):
            return node.arguments[0].loop is not None
        if self._origins_of(node):
            return self._recurs(node)
        if node.operation == "state":
            return self._increment(self._carried[node]) is None
        if node.operation not in _STACKABLE:
            return True
        stacked = [argument for argument in node.arguments if argument.loop]
        if any(map(self._recurs, stacked)):
            return True
        largest = max(argument.size for argument in stacked)
        if node.operation == "matmul" and len(stacked) == 2:
            largest = node.size * stacked[0].shape[1]
        return (
            node.varies and largest > node.size and largest * node.loop.iterations > _LARGEST_STACK
        )


def _fits(stack: Node, size: int) -> AnyArray:
    numbers = np.asarray(stack.value)
    fits = (numbers >= -size) & (numbers < size) & (numbers == np.floor(numbers))
    return np.asarray(fits if stack.missing is None else fits & (stack.missing == 0))


def _only(kept: AnyArray, stack: Node) -> Node:
    """With 0 in the other iterations."""
    if kept.all():
        return stack
    return maths.where(
        constant(kept.reshape(*kept.shape, *[1] * (stack.ndim - kept.ndim))), stack, 0
    )
