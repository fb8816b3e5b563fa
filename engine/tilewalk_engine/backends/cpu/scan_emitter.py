"""Emits a scan as a real loop, whose text does not depend on the number of iterations."""

from tilewalk_engine.backends.cpu import whole_arrays
from tilewalk_engine.backends.cpu.code import WHOLE, Value
from tilewalk_engine.backends.cpu.emitter import Emitter, index_of
from tilewalk_engine.backends.cpu.memory import Memory, Register
from tilewalk_engine.graph.fusion import arrays_to_store_in
from tilewalk_engine.graph.node import Node
from tilewalk_engine.graph.scan import Scan, is_update


class ScanEmitter:
    def __init__(self, emitter: Emitter) -> None:
        self._emitter = emitter
        self._records: dict[Node, Memory] = {}

    def emit(self, scan: Scan) -> dict[Node, Memory]:
        """Return where its results are, by their details."""
        emitter = self._emitter
        self._begin(scan, None)
        count = emitter.entry((scan, "iterations"), scan.loop.iterations)
        self._repeat(scan, emitter.code.whole(0), count)
        return self._records | {c.last: emitter.in_memory[c.last] for c in scan.carried}

    def _emit_inner(self, scan: Scan, outer: Scan) -> None:
        emitter = self._emitter
        self._begin(scan, outer)
        starts = emitter.entry((scan, "starts"), scan.loop.starts).at(emitter.counters[outer.loop])
        first = starts.load(WHOLE)
        count = starts.at(1).load(WHOLE) - first
        with emitter.code.when(count > 0):
            self._repeat(scan, first, count)

    def _begin(self, scan: Scan, outer: Scan | None) -> None:
        emitter, memory = self._emitter, self._emitter.in_memory
        for node in scan.records:
            self._records[node] = emitter.allocate(scan.loop.iterations * node.size)
        for c in scan.carried:
            memory[c.last] = memory[c.state] = self._own(c.state, c.first, outer)

    def _repeat(self, scan: Scan, first: Value, count: Value) -> None:
        emitter = self._emitter
        with emitter.code.repeat(count) as number, emitter.scope():
            emitter.counters[scan.loop] = first + (count - 1 - number if scan.reverse else number)
            self._body(scan)

    def _fresh(self, like: Node) -> Memory:
        emitter = self._emitter
        return Register(emitter.code) if like.size == 1 else emitter.allocate(like.size)

    def _own(self, new: Node, old: Node, scan: Scan | None) -> Memory:
        """Memory that holds `old`, and that `new` may overwrite."""
        if scan and new in scan.in_place:
            return self._emitter.in_memory[old]
        memory = self._fresh(new)
        self._emitter.write(old, memory, new)
        return memory

    def _body(self, scan: Scan) -> None:
        emitter, stored = self._emitter, arrays_to_store_in(scan)
        for node in scan.nodes:  # the scan in the other direction may have emitted some
            emitter.in_memory.pop(node, None)
        self._record(scan, [c.state for c in scan.carried])
        for step in scan.steps:
            if isinstance(step, Scan):
                self._emit_inner(step, scan)
                self._record(scan, [c.last for c in step.carried])
                continue
            if is_update(step):
                whole_arrays.update(emitter, step, own := self._own(step, step.arguments[0], scan))
                emitter.in_memory[step] = own
            elif step in stored:
                whole_arrays.store(emitter, step, emitter.allocate(step.size))
            elif step.size == 1 and step.operation != "row":
                emitter.number(step, index_of(step, []))
            self._record(scan, [step])
        self._hand_on(scan)

    def _record(self, scan: Scan, ready: list[Node]) -> None:
        emitter = self._emitter
        for node in filter(scan.records.__contains__, ready):
            emitter.write(node, self._records[node].onwards(emitter.row_start(node)))

    def _hand_on(self, scan: Scan) -> None:
        """As if all at once, since one state's next value may still be in another's memory."""
        emitter, memory = self._emitter, self._emitter.in_memory
        states = [memory[c.state] for c in scan.carried]
        moved = [c for c in scan.carried if memory.get(c.following) is not memory[c.state]]
        spares = {}
        for c in moved:
            if any(memory.get(c.following) is state for state in states):
                spares[c] = self._fresh(c.state)
                emitter.write(c.following, spares[c])
        for c in moved:
            if c in spares:
                emitter.copy(c.state, spares[c], memory[c.state])
            else:
                emitter.write(c.following, memory[c.state])
