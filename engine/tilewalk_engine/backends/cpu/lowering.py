"""Turns a graph into one LLVM function, with a walker in each SIMD lane.

The function is `void lanes(table, buffers, scratch)`. `buffers` holds an address and a row
stride for each input and then each output. The code holds no size and no data: it reads them from
`table`, so its text depends only on the graph's structure and on which axes have length 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tilewalk_engine.backends.cpu.code import POINTER, WHOLE
from tilewalk_engine.backends.cpu.emitter import Emitter, TableEntry
from tilewalk_engine.backends.cpu.loop_emitter import LoopEmitter
from tilewalk_engine.backends.cpu.memory import Rows
from tilewalk_engine.backends.cpu.routines import Routine, called_by
from tilewalk_engine.backends.cpu.target import Target
from tilewalk_engine.graph.node import Node, in_order
from tilewalk_engine.graph.storage import arrays_to_store


@dataclass(frozen=True)
class Lowered:
    text: str
    routines: list[Routine]
    table: list[TableEntry]
    scratch_words: int


def lower(
    inputs: Sequence[Node],
    outputs: Sequence[Node],
    target: Target,
    lanes: int,
    triangular: Sequence[Node] = (),
) -> Lowered:
    """Input nodes that are not among `inputs` are shared: all lanes see one array."""
    emitter = Emitter(target, lanes)
    emitter.triangular.update(triangular)
    buffers = emitter.code.arguments[1]
    rows = [
        Rows(buffers.at(2 * place).load(POINTER), buffers.at(2 * place + 1).load(WHOLE))
        for place in range(len(inputs) + len(outputs))
    ]
    emitter.in_memory.update(zip(inputs, rows, strict=False))
    stored = arrays_to_store(outputs)
    loops: dict[Node, LoopEmitter] = {}
    for node in in_order(outputs):
        if node.operation == "loop":
            loops[node] = LoopEmitter(emitter)
            loops[node].emit(node.detail)
        elif node.operation == "result":
            emitter.in_memory[node] = loops[node.arguments[0]].results[node.detail]
        else:
            emitter.prepare(node, node in stored)
    for output, destination in zip(outputs, rows[len(inputs) :], strict=True):
        if output.size:  # a loop runs at least once
            emitter.write(output, destination)
    emitter.code.builder.ret_void()
    module = emitter.code.module
    return Lowered(str(module), called_by(module), emitter.table, emitter.scratch_words)
