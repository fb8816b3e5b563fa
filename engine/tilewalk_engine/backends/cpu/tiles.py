"""Runs a long sum in tiles of rows, and takes each tile's matrix-vector products in one go.

Row by row, each product waits on its own chain of additions and loads the vector again. Several
rows at a time share those loads and keep the multipliers busy.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tilewalk_engine.backends.cpu.code import Value, Variable
from tilewalk_engine.backends.cpu.memory import Rows
from tilewalk_engine.graph.node import Node
from tilewalk_engine.graph.primitives import ELEMENTWISE

if TYPE_CHECKING:
    from tilewalk_engine.backends.cpu.emitter import Emitter, Index

TILE_ROWS = 32
_UNROLLED_TILE_ROWS = 4096


@dataclass(frozen=True)
class Tile:
    emitter: "Emitter"
    array: Node
    axis: int
    outer: dict[int, Value]
    first: Value
    count: Value
    unrolled: int

    def indices(self) -> Iterator["Index"]:
        """Yields once for each copy of the loop's body."""
        emitter, code = self.emitter, self.emitter.code
        products = _products(emitter, self.array) if not self.outer else []
        for product in products:
            emitter.in_memory[product] = self._multiplied(product).onwards(0 - self.first)
        if self.unrolled == 1:
            yield from self._loop(self.first, self.count, 1)
        else:
            groups, rest = self.count // self.unrolled, self.count % self.unrolled
            with code.when(groups > 0):
                yield from self._loop(self.first, groups, self.unrolled)
            with code.when(rest > 0):
                yield from self._loop(self.first + self.count - rest, rest, 1)
        for product in products:
            del emitter.in_memory[product]

    def _loop(self, first: Value, passes: Value, rows: int) -> Iterator["Index"]:
        with self.emitter.scope(), self.emitter.code.repeat(passes) as number:
            for row in range(rows):
                counters = self.outer | {self.axis: first + number * rows + row}
                yield tuple(map(counters.get, range(self.array.ndim)))

    def _multiplied(self, product: Node) -> Rows:
        emitter, code = self.emitter, self.emitter.code
        matrix, vector = product.arguments
        together = 4 if code.target.has("avx512f") else 2  # as many as the registers hold
        results, last = emitter.allocate(TILE_ROWS), self.first + self.count - 1
        with code.repeat((self.count + together - 1) // together) as group:
            places = [group * together + member for member in range(together)]
            rows = [code.intrinsic("smin", self.first + place, last) for place in places]
            totals = [Variable(code.constant(code.reals, 0)) for _ in rows]
            with emitter.loops(matrix, [1]) as counters:
                factor = emitter.number(vector, (counters.get(1), None))
                for row, total in zip(rows, totals, strict=True):
                    total.set(total.get() + emitter.number(matrix, (row, counters.get(1))) * factor)
            for place, total in zip(places, totals, strict=True):
                results.store(place, total.get())
        return results


@contextmanager
def every_tile(emitter: "Emitter", array: Node, unrolled: int) -> Iterator[Tile]:
    """Along the last axis that is longer than 1. An unrolled sum must hold no matrix product."""
    rows = TILE_ROWS if unrolled == 1 else _UNROLLED_TILE_ROWS
    code, axis = emitter.code, max(a for a, length in enumerate(array.shape) if length > 1)
    length = emitter.length(array, axis)
    with (
        emitter.loops(array, range(axis)) as outer,
        code.repeat((length + rows - 1) // rows) as number,
    ):
        first = number * rows
        count = code.intrinsic("smin", length - first, rows)
        yield Tile(emitter, array, axis, outer, first, count, unrolled)


def _products(emitter: "Emitter", array: Node) -> list[Node]:
    """The matrix-vector products that are read in step with `array`, a row for each element."""
    waiting, found = [array], dict.fromkeys([array])
    while waiting:
        node = waiting.pop()
        if node.operation in ELEMENTWISE or node.operation == "reshape":
            fresh = [x for x in node.arguments if x.size == array.size and x not in found]
            found |= dict.fromkeys(fresh)
            waiting += [x for x in fresh if x not in emitter.in_memory]
    return [
        node
        for node in found
        if node.operation == "matmul" and node.shape[1] == 1 and node not in emitter.in_memory
    ]
