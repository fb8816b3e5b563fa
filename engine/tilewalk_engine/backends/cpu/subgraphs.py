"""Emits the operations that run a subgraph. Each lane has its own steps, under a mask."""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate

from tilewalk_engine.backends.cpu.code import NOTHING, Value, Variable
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

    def inline(inputs: Mapping[int, Memory], destination: Rows) -> None:
        with building():
            parts = in_scalars(lowered([body.output], OPERATIONS)[0])
        firsts = map(emitter.code.whole, accumulate((part.size for part in parts), initial=0))
        pieces = [(part, destination.onwards(k)) for part, k in zip(parts, firsts, strict=False)]
        with emitter.apart({body.inputs[place]: memory for place, memory in inputs.items()}):
            emit_graph(emitter, pieces)

    def call(inputs: Mapping[int, Memory], destination: Rows) -> None:
        """Solvers call their functions in many places, and may be nested, so copies multiply."""
        if body not in emitter.functions:
            with emitter.function(1 + len(body.read)) as (result, *given):
                emitter.functions[body] = emitter.code.function.name
                inline(dict(zip(body.read, given, strict=True)), result)
        sizes = body.output.size, *(body.inputs[place].size for place in body.read)
        arrays = [emitter.allocate(size) for size in sizes]
        for place, array in zip(body.read, arrays[1:], strict=True):
            emitter.copy(body.inputs[place], inputs[place], array)
        starts = (array.start for array in arrays)
        emitter.code.call(emitter.functions[body], NOTHING, *emitter.code.arguments[:3], *starts)
        emitter.copy(body.output, arrays[0], destination)

    if node.operation == "while":
        _while(emitter, node, rows, inline)
    else:
        _map(emitter, node, rows, inline if body.is_small else call)


_Run = Callable[[Mapping[int, Memory], Rows], None]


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
        value = emitter.number(stack, (number, *index))
        memory.store(emitter.flatten(stack, (None, *index)), value)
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
