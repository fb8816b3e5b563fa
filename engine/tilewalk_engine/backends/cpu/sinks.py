"""The results that one loop over an array's elements can give side by side."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from tilewalk_engine.backends.cpu.code import Value, Variable
from tilewalk_engine.backends.cpu.emitter import IDENTITIES, Emitter, index_of
from tilewalk_engine.backends.cpu.memory import Memory, Register, Rows
from tilewalk_engine.backends.cpu.operations import OPERATIONS
from tilewalk_engine.backends.cpu.tiles import TILE_ROWS, Tile, blocked_sums
from tilewalk_engine.graph.fusion import long_axes, summand_place
from tilewalk_engine.graph.node import Node


class Sink(ABC):
    """`places` have one entry for each long axis of the summand. A row runs along the last."""

    needs_tiles = False
    memory: Memory

    def __init__(self, emitter: Emitter, node: Node, summand: Node) -> None:
        self.emitter, self.node, self.summand = emitter, node, summand

    def element(self, places: Sequence[Value]) -> Value:
        return self.emitter.number(self.summand, index_of(self.summand, places))

    def begin(self) -> None:  # noqa: B027
        """Called before the loops."""

    def begin_row(self) -> None:  # noqa: B027
        """Called before each row."""

    @abstractmethod
    def add(self, places: Sequence[Value]) -> None: ...

    def end_tile(self, tile: Tile) -> None:  # noqa: B027
        """Called after each tile."""

    def end_row(self, places: Sequence[Value]) -> None:  # noqa: B027
        """Called after each row, with its place on the other axes."""

    def finish(self) -> None:
        self.emitter.in_memory[self.node] = self.memory


class Write(Sink):
    def __init__(self, emitter: Emitter, node: Node, memory: Rows) -> None:
        super().__init__(emitter, node, node)
        self.memory = memory

    def add(self, places: Sequence[Value]) -> None:
        flat = self.emitter.flatten(self.node, index_of(self.node, places))
        self.memory.store(flat, self.element(places))


class Reduction(Sink):
    """Along a row the running result stays in a register, and across rows in memory."""

    def __init__(self, emitter: Emitter, node: Node, memory: Rows | None) -> None:
        super().__init__(emitter, node, node.arguments[0])
        self.memory = memory or Register(emitter.code)
        operation, axes = node.detail
        self._combine, self._identity = OPERATIONS[operation], IDENTITIES[operation]
        self._kept = [axis not in axes for axis in long_axes(self.summand)]

    def begin(self) -> None:
        self.emitter.fill(self.node, self.memory, self._identity)

    def begin_row(self) -> None:
        code = self.emitter.code
        self._running = Variable(code.constant(code.reals, self._identity))

    def _update(self, places: Sequence[Value], value: Value) -> None:
        own = [place for place, kept in zip(places, self._kept, strict=False) if kept]
        flat = self.emitter.flatten(self.node, index_of(self.node, own))
        self.memory.store(flat, self._combine(self.memory.load(flat), value))

    def add(self, places: Sequence[Value]) -> None:
        if self._kept[-1]:
            self._update(places, self.element(places))
        else:
            self._running.set(self._combine(self._running.get(), self.element(places)))

    def end_row(self, places: Sequence[Value]) -> None:
        if not self._kept[-1]:
            self._update(places, self._running.get())


class AddAt(Sink):
    """All lanes add at one place, so none can disturb another."""

    def __init__(self, emitter: Emitter, node: Node, memory: Rows) -> None:
        super().__init__(emitter, node, node.arguments[2])
        self.memory = self._rows = memory

    def begin(self) -> None:
        self.emitter.write(self.node.arguments[0], self.memory, self.node)

    def add(self, places: Sequence[Value]) -> None:
        table = self.node.arguments[1]
        self._rows.add(self.emitter.place(table, index_of(table, places)), self.element(places))


class Contraction(Sink):
    """A long vector times a matrix. Each tile of the vector is kept, for all columns to read."""

    needs_tiles = True

    def __init__(self, emitter: Emitter, node: Node, memory: Rows) -> None:
        self._place = summand_place(node) or 0
        super().__init__(emitter, node, node.arguments[self._place])
        self.memory, self._tile = memory, emitter.allocate(TILE_ROWS)

    def begin(self) -> None:
        self.emitter.fill(self.node, self.memory, 0)

    def add(self, places: Sequence[Value]) -> None:
        self._tile.store(places[0] % TILE_ROWS, self.element(places))

    def end_tile(self, tile: Tile) -> None:
        emitter, matrix = self.emitter, self.node.arguments[1 - self._place]
        count, order = emitter.length(self.node, 1 - self._place), -1 if self._place else 1

        def terms(columns: list[Value]) -> Iterator[list[Value]]:
            with emitter.scope(), emitter.code.repeat(tile.count) as number:
                row, factor = tile.first + number, self._tile.load(number)
                yield [emitter.number(matrix, (row, each)[::order]) * factor for each in columns]

        for place, total in blocked_sums(emitter, count, terms):
            with emitter.code.when(place < count):
                self.memory.store(place, self.memory.load(place) + total)
