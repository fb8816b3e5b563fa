"""Emits a graph's nodes in LLVM, with a walker in each SIMD lane. Element-wise work is fused."""

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir

from tilewalk_engine.backends.cpu import algorithms
from tilewalk_engine.backends.cpu.code import (
    FLAG,
    NOTHING,
    POINTER,
    REAL,
    WHOLE,
    Code,
    Value,
    Variable,
)
from tilewalk_engine.backends.cpu.memory import Memory, Rows
from tilewalk_engine.backends.cpu.operations import OPERATIONS
from tilewalk_engine.backends.cpu.target import Target
from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.graph.fusion import is_in_step, long_axes
from tilewalk_engine.graph.loop import Loop
from tilewalk_engine.graph.node import Node

Index = tuple[Value | None, ...]  # None on an axis of length 1
TableEntry = int | AnyArray | Node  # a number, an array's address, or that of a shared input

IDENTITIES = {"add": 0.0, "multiply": 1.0, "minimum": np.inf, "maximum": -np.inf}


class Emitter:
    def __init__(self, target: Target, lanes: int) -> None:
        self.code = Code(ir.Module(), "lanes", NOTHING, [POINTER] * 3, target, lanes)
        self.code.flags = ("contract",)
        self.table: list[TableEntry] = []
        self.entries: dict[Hashable, Value] = {}
        self.scratch_words = 0
        self.in_memory: dict[Node, Memory] = {}
        self.known: ChainMap[Hashable, Value] = ChainMap()  # one map for each open loop
        self.reciprocals: dict[Node, Node] = {}  # of the divisors in the sum under way
        self.triangular: set[Node] = set()  # stacks of matrices with zeros above the diagonal
        self.counters: dict[Loop, Value] = {}  # of the model's own loops
        # These operations emit whole graphs, so the emitter of graphs has to supply them.
        self.subgraphs: dict[str, Callable[[Emitter, Node, Rows], None]] = {}
        self.functions: dict[Hashable, str] = {}  # the names of those that are emitted apart

    def entry(self, key: Hashable, entry: TableEntry) -> Value:
        if key not in self.entries:
            with self.code.builder.goto_entry_block():
                word = self.code.arguments[0].at(len(self.table))
                self.entries[key] = word.load(WHOLE if isinstance(entry, int) else POINTER)
            self.table.append(entry)
        return self.entries[key]

    def length(self, node: Node, axis: int) -> Value:
        return self.entry((node, axis), node.shape[axis])

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is computed inside is forgotten after, where it would not be defined."""
        outside, self.known = self.known, self.known.new_child()
        yield
        self.known = outside

    @contextmanager
    def apart(self, inputs: dict[Node, Memory]) -> Iterator[None]:
        """For a subgraph, which may be emitted more than once, and so must forget its nodes."""
        outside = self.known, self.in_memory, self.counters
        self.known, self.in_memory, self.counters = ChainMap(), inputs, {}
        yield
        self.known, self.in_memory, self.counters = outside

    @contextmanager
    def function(self, arrays: int) -> Iterator[list[Rows]]:
        """Emit a function of the table, the scratch, and these arrays, beside the one in hand."""
        outside = code, _ = self.code, self.entries
        name, pointers = code.module.get_unique_name("part"), [POINTER] * (3 + arrays)
        self.code = Code(code.module, name, NOTHING, pointers, code.target, code.lanes)
        self.code.function.linkage, self.code.flags, self.entries = "internal", code.flags, {}
        yield [Rows(start, code.lanes) for start in self.code.arguments[3:]]
        self.code.builder.ret_void()
        self.code, self.entries = outside

    @contextmanager
    def loops(self, node: Node, axes: Sequence[int]) -> Iterator[dict[int, Value]]:
        with ExitStack() as loops:
            counters = {
                axis: loops.enter_context(self.code.repeat(self.length(node, axis)))
                for axis in axes
                if node.shape[axis] > 1
            }
            if counters:
                loops.enter_context(self.scope())
            yield counters

    @contextmanager
    def _to_diagonal(self, row: Value | None, axis: int) -> Iterator[dict[int, Value]]:
        """As `loops`, along a row of a triangular matrix."""
        if row is None:
            yield {}
        else:
            with self.code.repeat(row + 1) as column, self.scope():
                yield {axis: column}

    @contextmanager
    def every_index(self, node: Node) -> Iterator[Index]:
        with self.loops(node, range(node.ndim)) as counters:
            yield tuple(map(counters.get, range(node.ndim)))

    def flatten(self, node: Node, index: Index) -> Value:
        flat = None
        for axis, place in enumerate(index):
            if place is not None:
                flat = place if flat is None else flat * self.length(node, axis) + place
        return self.code.whole(0) if flat is None else flat

    def _unflatten(self, node: Node, flat: Value) -> Index:
        axes, places = long_axes(node), {}
        for axis in axes[:0:-1]:
            flat, places[axis] = flat // self.length(node, axis), flat % self.length(node, axis)
        places.update(dict.fromkeys(axes[:1], flat))
        return tuple(map(places.get, range(node.ndim)))

    def number(self, node: Node, index: Index) -> Value:
        value = self._element(node, index)
        return value.select(1, 0) if node.boolean else value

    def write(self, node: Node, rows: Memory, like: Node | None = None) -> None:
        """The node is broadcast to the shape of `like`."""
        with self.every_index(like or node) as index:
            value = self.broadcast_element(node, index)
            flat = self.flatten(like or node, index)
            rows.store(flat, value.select(1, 0) if node.boolean else value)

    def fill(self, like: Node, rows: Memory, number: float) -> None:
        with self.every_index(like) as index:
            rows.store(self.flatten(like, index), self.code.constant(self.code.reals, number))

    def copy(self, like: Node, source: Memory, destination: Memory) -> None:
        with self.every_index(like) as index:
            flat = self.flatten(like, index)
            destination.store(flat, source.load(flat))

    def allocate(self, elements: int) -> Rows:
        offset = self.entry(("scratch", self.scratch_words), self.scratch_words)
        self.scratch_words += elements * self.code.lanes
        with self.code.builder.goto_entry_block():  # a loop's records are read after it
            return Rows(self.code.arguments[2].at(offset), self.code.lanes)

    def row_start(self, row: Node) -> Value:
        """Where this iteration's row begins, in an array that has one for each."""
        number = self.counters[row.loop]
        return number if row.size == 1 else number * self.entry((row, "size"), row.size)

    def place(self, places: Node, index: Index) -> Value:
        if places.literal and places.value is not None:
            return self.code.whole(int(places.value))
        flat = self.flatten(places, index)
        if places.operation == "row":
            flat, places = flat + self.row_start(places), places.arguments[0]
        return self._shared(places, WHOLE, flat)

    def place_in(self, table: Node, rows: Node, index: Index) -> Value:
        """Each lane's flat place in a table, where the index begins with one into `rows`."""
        row = self.number(rows, index[: rows.ndim]).to_whole()
        return self.flatten(table, (row, *index[rows.ndim :]))

    def _by_lane(self, vector: Node, places: Value) -> Value:
        """A vector's elements, each lane at a place of its own."""
        if vector.operation == "row":
            vector, places = vector.arguments[0], places + self.row_start(vector)
        if isinstance(rows := self.in_memory.get(vector), Rows):
            return self.code.gather(rows.start, rows.lane_places(places))
        self._shared(vector, REAL, self.code.whole(0))
        return self.code.gather(self.entries[vector, str(REAL)], places)

    def _element(self, node: Node, index: Index) -> Value:
        key = (node, *(place for place in index if place is not None))
        if key not in self.known:
            if not node.arguments or node in self.in_memory:
                self.known[key] = self._load(node, self.flatten(node, index))
            else:
                self.known[key] = self._compute(node, index)
        return self.known[key]

    def _element_at(self, node: Node, flat: Value) -> Value:
        if not node.arguments or node in self.in_memory:
            return self._load(node, flat)
        return self._element(node, self._unflatten(node, flat))

    def _load(self, node: Node, flat: Value) -> Value:
        if node.literal:
            flags = ir.VectorType(FLAG, self.code.lanes)
            return self.code.constant(flags if node.boolean else self.code.reals, node.value)
        if node in self.in_memory:
            number = self.in_memory[node].load(flat)
        else:
            number = self._shared(node, REAL, flat).spread()
        return number.differs(0) if node.boolean else number

    def _shared(self, node: Node, kind: Any, flat: Value) -> Value:
        key = (node, str(kind))
        if key not in self.entries:
            dtype = np.float64 if kind == REAL else np.int64
            self.entry(key, node if node.value is None else np.ascontiguousarray(node.value, dtype))
        return self.entries[key].at(flat).load(kind)

    def _compute(self, node: Node, index: Index) -> Value:
        first = node.arguments[0]
        match node.operation:
            case "take":
                return self._element_at(first, self.place(node.arguments[1], index))
            case "row":
                return self._element_at(first, self.row_start(node) + self.flatten(node, index))
            case "reshape" if is_in_step(node, first):
                return self._element(first, index_of(first, [p for p in index if p is not None]))
            case "reshape":
                return self._element_at(first, self.flatten(node, index))
            case "concatenate" | "cumsum":  # of one element, or it would be in memory
                return self._element(first, (None,) * first.ndim)
            case "divide" if node in self.reciprocals:
                reciprocal = self.broadcast_element(self.reciprocals[node], index)
                return self.broadcast_element(first, index) * reciprocal
            case "search":
                x = self._element(node.arguments[1], index)
                return algorithms.search(partial(self._by_lane, first), self.length(first, 0), x)
            case "gather":
                return self._by_lane(first, self.place_in(first, node.arguments[1], index))
            case "reduce":
                return self.reduce(node, index)
            case "matmul":
                return self._matmul(node, index)
            case name if name in self.subgraphs:  # of one element, or it would be in memory
                self.subgraphs[name](self, node, rows := self.allocate(1))
                return rows.load(self.code.whole(0))
        operands = [self.broadcast_element(x, index) for x in node.arguments]
        self.code.on_data = node.uses_data
        return OPERATIONS[node.operation](*operands)

    def broadcast_element(self, node: Node, index: Index) -> Value:
        own = zip(index[len(index) - node.ndim :], node.shape, strict=True)
        return self._element(node, tuple(place if length > 1 else None for place, length in own))

    def reduce(self, node: Node, index: Index) -> Value:
        (operation, axes), (x,) = node.detail, node.arguments
        kept = dict(zip((a for a in range(x.ndim) if a not in axes), index, strict=True))
        total = Variable(self.code.constant(self.code.reals, IDENTITIES[operation]))
        loops = self.loops(x, axes)
        if (operation, axes, x.operation) == ("add", (x.ndim - 1,), "multiply") and any(
            factor in self.triangular and factor.shape == x.shape for factor in x.arguments
        ):
            loops = self._to_diagonal(kept[x.ndim - 2], x.ndim - 1)
        with loops as counters:
            element = self._element(x, tuple(map((kept | counters).get, range(x.ndim))))
            total.set(OPERATIONS[operation](total.get(), element))
        return total.get()

    def _matmul(self, node: Node, index: Index) -> Value:
        (left, right), (row, column) = node.arguments, index
        total = Variable(self.code.constant(self.code.reals, 0))
        loops = self.loops(left, [1])
        stack = left.arguments[0] if left.operation == "reshape" else left
        if stack in self.triangular and stack.shape[-1] == left.shape[1] > 1:
            loops = self._to_diagonal(row and row % self.length(left, 1), 1)
        with loops as counters:
            inner = counters.get(1)
            product = self._element(left, (row, inner)) * self._element(right, (inner, column))
            total.set(total.get() + product)
        return total.get()


def index_of(node: Node, places: Sequence[Value]) -> Index:
    """From a place on each of the node's axes that are longer than 1."""
    return tuple(map(dict(zip(long_axes(node), places, strict=True)).get, range(node.ndim)))
