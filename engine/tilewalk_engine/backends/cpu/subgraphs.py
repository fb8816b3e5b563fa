"""Emits the operations that run a subgraph. Each lane has its own steps, under a mask."""

from collections.abc import Callable, Sequence

from tilewalk_engine.backends.cpu.code import Value, Variable
from tilewalk_engine.backends.cpu.emitter import Emitter
from tilewalk_engine.backends.cpu.memory import Memory, Register, Rows
from tilewalk_engine.backends.cpu.operations import OPERATIONS
from tilewalk_engine.graph.node import Node, building
from tilewalk_engine.graph.rewriting import lowered
from tilewalk_engine.graph.solvers.scalars import in_scalars
from tilewalk_engine.graph.solvers.subgraph import Subgraph

EmitGraph = Callable[[Emitter, Sequence[tuple[Node, Rows]]], None]  # nodes, into their places


def emit_subgraph(emit_graph: EmitGraph, emitter: Emitter, node: Node, rows: Rows) -> None:
    """Compute a `map` or a `while`."""
    body: Subgraph = node.detail.body
    with building():
        parts = in_scalars(lowered([body.output], OPERATIONS)[0])

    def run(inputs: dict[int, Memory], destination: Rows) -> None:
        pieces, first = [], 0
        for part in parts:
            pieces.append((part, destination.onwards(emitter.code.whole(first))))
            first += part.size
        with emitter.apart({body.inputs[place]: memory for place, memory in inputs.items()}):
            emit_graph(emitter, pieces)

    (_map if node.operation == "map" else _while)(emitter, node, rows, run)


_Run = Callable[[dict[int, Memory], Rows], None]


def _fresh(emitter: Emitter, size: int) -> Memory:
    return Register(emitter.code) if size == 1 else emitter.allocate(size)


def _stored(emitter: Emitter, node: Node) -> Memory:
    if node.size > 1 and node in emitter.in_memory:
        return emitter.in_memory[node]
    memory = _fresh(emitter, node.size)
    emitter.write(node, memory)
    return memory


def _row(emitter: Emitter, stack: Node, number: Value, size: int) -> Memory:
    memory = _fresh(emitter, size)
    with emitter.loops(stack, range(1, stack.ndim)) as counters:
        index = tuple(map(counters.get, range(1, stack.ndim)))
        memory.store(
            emitter.flatten(stack, (None, *index)), emitter.number(stack, (number, *index))
        )
    return memory


def _map(emitter: Emitter, node: Node, rows: Rows, run: _Run) -> None:
    body, arguments = node.detail.body, node.arguments
    inputs = {k: _stored(emitter, arguments[k]) for k in body.read if arguments[k].shape[0] == 1}
    with emitter.loops(node, [0]) as counters:
        for place in (place for place in body.read if arguments[place].shape[0] > 1):
            inputs[place] = _row(emitter, arguments[place], counters[0], body.inputs[place].size)
        if counters:
            rows = rows.onwards(counters[0] * emitter.entry((node, "row"), body.output.size))
        run(inputs, rows)


def _while(emitter: Emitter, node: Node, rows: Rows, run: _Run) -> None:
    code, inputs = (
        emitter.code,
        {k: _stored(emitter, node.arguments[k]) for k in node.detail.others},
    )
    emitter.write(node.arguments[0], rows)
    following = emitter.allocate(node.size)
    left = Variable(emitter.entry((node, "most"), node.detail.most))

    def going() -> Value:
        return rows.load(code.whole(0)).equals(1)

    with code.as_long_as(lambda: going().any() & (left.get() > 0)):
        run(inputs | {0: rows}, following)
        mask = going()
        with emitter.every_index(node) as index:
            place = emitter.flatten(node, index)
            rows.store(place, mask.select(following.load(place), rows.load(place)))
        left.set(left.get() - 1)
