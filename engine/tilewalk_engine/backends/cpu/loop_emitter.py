"""Emits the loop primitive as a real loop, whose text does not depend on the number of passes."""

from tilewalk_engine.backends.cpu.code import WHOLE, Value
from tilewalk_engine.backends.cpu.emitter import Emitter
from tilewalk_engine.backends.cpu.memory import Memory, Register
from tilewalk_engine.graph.loop import Carried, Loop
from tilewalk_engine.graph.node import Node
from tilewalk_engine.graph.storage import arrays_to_store_in


class LoopEmitter:
    def __init__(self, emitter: Emitter) -> None:
        self._emitter = emitter
        self.results: dict[Node | Carried, Memory] = {}

    def emit(self, loop: Loop, outer: Loop | None = None) -> None:
        emitter = self._emitter
        code, memory = emitter.code, emitter.in_memory
        for node in loop.records:
            self.results[node] = emitter.allocate(loop.passes * node.size)
        for c in loop.carried:
            memory[c.state] = self._own(c.state, c.first, outer)
            memory[c.last] = self.results[c] = memory[c.state]
        if outer:
            starts = emitter.entry((loop, "starts"), loop.starts).at(
                emitter.counters[outer.counter]
            )
            first = starts.load(WHOLE)
            count = starts.at(1).load(WHOLE) - first
            with code.when(count > 0), code.repeat(count) as number:
                self._body(loop, first + number)
        else:
            with code.repeat(emitter.entry((loop, "passes"), loop.passes)) as number:
                self._body(loop, number)

    def _fresh(self, like: Node) -> Memory:
        emitter = self._emitter
        return Register(emitter.code) if like.size == 1 else emitter.allocate(like.size)

    def _own(self, heir: Node, old: Node, loop: Loop | None) -> Memory:
        """Memory that holds `old`, and that `heir` may overwrite."""
        if loop and heir in loop.in_place:
            return self._emitter.in_memory[old]
        memory = self._fresh(heir)
        self._emitter.write(old, memory)
        return memory

    def _body(self, loop: Loop, number: Value) -> None:
        emitter = self._emitter
        emitter.counters[loop.counter] = number
        outside, emitter.known = emitter.known, emitter.known.new_child()
        stored = arrays_to_store_in(loop)
        for node in loop.nodes:  # another loop node may have emitted the same body
            emitter.in_memory.pop(node, None)
        self._record(loop, [c.state for c in loop.carried])
        for step in loop.steps:
            if isinstance(step, Loop):
                self.emit(step, loop)
                self._record(loop, [c.last for c in step.carried])
                continue
            if step.operation == "put":
                self._put(step, loop)
            elif step.operation != "row":
                emitter.prepare(step, step in stored)
            self._record(loop, [step])
        self._hand_on(loop)
        emitter.known = outside

    def _record(self, loop: Loop, ready: list[Node]) -> None:
        emitter = self._emitter
        for node in filter(loop.records.__contains__, ready):
            first = emitter.row_start(node, loop.counter)
            emitter.write(node, self.results[node].onwards(first))

    def _put(self, node: Node, loop: Loop) -> None:
        emitter = self._emitter
        old, places, value = node.arguments
        memory = self._own(node, old, loop)
        with emitter.every_index(places) as index:
            memory.store(emitter.place(places, index), emitter.number(value, index))
        emitter.in_memory[node] = memory

    def _hand_on(self, loop: Loop) -> None:
        """As if all at once, since one state's next value may still be in another's memory."""
        emitter, memory = self._emitter, self._emitter.in_memory
        states = [memory[c.state] for c in loop.carried]
        moved = [c for c in loop.carried if memory.get(c.following) is not memory[c.state]]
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
