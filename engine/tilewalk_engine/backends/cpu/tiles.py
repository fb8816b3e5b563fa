"""Runs a long loop in tiles of rows, and takes each tile's matrix-vector products in one go.

Row by row, each product waits on its own chain of additions and loads the vector again. Several
rows at a time share those loads and keep the multipliers busy.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tilewalk_engine.backends.cpu.code import Value, Variable
from tilewalk_engine.backends.cpu.emitter import Emitter
from tilewalk_engine.backends.cpu.memory import Rows
from tilewalk_engine.graph.fusion import is_in_step
from tilewalk_engine.graph.node import Node

TILE_ROWS = 32


@dataclass(frozen=True)
class Tile:
    """Some places along the last long axis, at one place on each of the others."""

    emitter: Emitter
    outer: list[Value]
    first: Value
    count: Value
    is_last: Value  # of the whole array

    def places(self, products: Sequence[Node], unrolled: int) -> Iterator[list[Value]]:
        """Yields once for each copy of the loop's body."""
        emitter, code = self.emitter, self.emitter.code
        for product in products:
            emitter.in_memory[product] = self._multiplied(product).onwards(0 - self.first)
        if unrolled == 1:
            yield from self._loop(self.first, self.count, 1)
        else:
            groups, rest = self.count // unrolled, self.count % unrolled
            with code.when(groups > 0):
                yield from self._loop(self.first, groups, unrolled)
            with code.when(rest > 0):
                yield from self._loop(self.first + self.count - rest, rest, 1)
        for product in products:
            del emitter.in_memory[product]

    def _loop(self, first: Value, iterations: Value, rows: int) -> Iterator[list[Value]]:
        with self.emitter.scope(), self.emitter.code.repeat(iterations) as number:
            for row in range(rows):
                yield [*self.outer, first + number * rows + row]

    def _multiplied(self, product: Node) -> Rows:
        emitter, (matrix, vector) = self.emitter, product.arguments
        results = emitter.allocate(TILE_ROWS)

        def terms(rows: list[Value]) -> Iterator[list[Value]]:
            with emitter.loops(matrix, [1]) as counters:
                column = counters.get(1)
                factor = emitter.number(vector, (column, None))
                yield [emitter.number(matrix, (self.first + r, column)) * factor for r in rows]

        for place, total in blocked_sums(emitter, self.count, terms):
            results.store(place, total)
        return results


def blocked_sums(
    emitter: Emitter, count: Value, terms: Callable[[list[Value]], Iterator[list[Value]]]
) -> Iterator[tuple[Value, Value]]:
    """Yields each of `count` places with its sum, and a few past the end with another's.

    `terms` opens the loop of the sums, and yields in it a term for each of some places.
    """
    code = emitter.code
    # As many as half of the registers hold. Eight sums hide the latency of their additions.
    registers = code.lanes // code.target.lanes(1)
    together = min(8, (16 if code.target.has("avx512f") else 8) // registers)
    with code.repeat((count + together - 1) // together) as group:
        places = [group * together + member for member in range(together)]
        totals = [Variable(code.constant(code.reals, 0)) for _ in places]
        for added in terms([code.intrinsic("smin", place, count - 1) for place in places]):
            for total, term in zip(totals, added, strict=True):
                total.set(total.get() + term)
        yield from zip(places, (total.get() for total in totals), strict=True)


@contextmanager
def every_tile(
    emitter: Emitter, outer: list[Value], length: Value, rows: int | None, is_last_row: Value
) -> Iterator[Tile]:
    """With no number of `rows`, the whole length is one tile."""
    code = emitter.code
    if rows is None:
        yield Tile(emitter, outer, code.whole(0), length, is_last_row)
        return
    with code.repeat((length + rows - 1) // rows) as number:
        first = number * rows
        count = code.intrinsic("smin", length - first, rows)
        yield Tile(emitter, outer, first, count, is_last_row & (first + count).equals(length))


def products_under(emitter: Emitter, arrays: Sequence[Node]) -> list[Node]:
    """The matrix-vector products that are read in step with `arrays`, a row for each element."""
    waiting = [array for array in dict.fromkeys(arrays) if array not in emitter.in_memory]
    found = dict.fromkeys(waiting)
    while waiting:
        node = waiting.pop()
        for x in node.arguments:
            if is_in_step(node, x) and x not in found and x not in emitter.in_memory:
                found[x] = None
                waiting.append(x)
    return [node for node in found if node.operation == "matmul" and node.shape[1] == 1]
