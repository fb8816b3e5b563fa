"""Turns a graph into one LLVM function, with a walker in each SIMD lane.

The function is `void lanes(table, buffers, scratch)`. `buffers` holds an address and a row
stride for each input and then each output. The code holds no size and no data: it reads them from
`table`, so its text depends only on the graph's structure and on which axes have length 1.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from tilewalk_engine.backends.cpu import whole_arrays
from tilewalk_engine.backends.cpu.code import POINTER, WHOLE
from tilewalk_engine.backends.cpu.emitter import Emitter, TableEntry, index_of
from tilewalk_engine.backends.cpu.memory import Memory, Rows
from tilewalk_engine.backends.cpu.nests import emit_nest
from tilewalk_engine.backends.cpu.operations import OPERATIONS
from tilewalk_engine.backends.cpu.routines import Routine, called_by
from tilewalk_engine.backends.cpu.scan_emitter import ScanEmitter
from tilewalk_engine.backends.cpu.subgraphs import emit_subgraph
from tilewalk_engine.backends.cpu.target import Target
from tilewalk_engine.graph.fusion import Fusion
from tilewalk_engine.graph.node import Node, in_order
from tilewalk_engine.graph.rewriting import lowered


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
    emitter.subgraphs = dict.fromkeys(["map", "while"], partial(emit_subgraph, _emit_graph))
    buffers = emitter.code.arguments[1]
    rows = [
        Rows(buffers.at(2 * place).load(POINTER), buffers.at(2 * place + 1).load(WHOLE))
        for place in range(len(inputs) + len(outputs))
    ]
    emitter.in_memory.update(zip(inputs, rows, strict=False))
    pieces = [
        piece
        for output, destination in zip(
            lowered(outputs, OPERATIONS), rows[len(inputs) :], strict=True
        )
        for piece in _pieces(emitter, output, destination)
    ]
    named = {node.detail: each for node, each in zip(inputs, rows, strict=False)}
    for node in in_order(dict(pieces)):
        if node.operation == "window":
            name, first = node.detail
            emitter.in_memory[node] = named[name].onwards(emitter.entry((node, "first"), first))
    _emit_graph(emitter, pieces)
    emitter.code.builder.ret_void()
    module = emitter.code.module
    return Lowered(str(module), called_by(module), emitter.table, emitter.scratch_words)


def _pieces(emitter: Emitter, output: Node, rows: Rows) -> Iterator[tuple[Node, Rows]]:
    """The parts of a concatenation are computed straight into their places in the output."""
    if output.operation != "concatenate" or output.detail:
        yield from [(output, rows)] if output.size else []  # a loop runs at least once
        return
    first = 0
    for part in output.arguments:
        yield from _pieces(emitter, part, rows.onwards(emitter.entry(object(), first)))
        first += part.size


def _emit_graph(emitter: Emitter, pieces: Sequence[tuple[Node, Rows]]) -> None:
    destinations = dict(pieces)
    nodes = in_order(destinations)

    def memory_for(node: Node) -> Rows:
        return destinations.get(node) or emitter.allocate(node.size)

    fusion = Fusion(nodes, destinations)
    results: dict[Node, dict[Node, Memory]] = {}
    for stage in fusion.stages():
        node = stage.members[0]
        if stage.is_nest:
            emit_nest(emitter, stage.members, fusion.accumulated, memory_for)
        elif node.operation == "scan":
            results[node] = ScanEmitter(emitter).emit(node.detail)
        elif node.operation == "result":
            emitter.in_memory[node] = results[node.arguments[0]][node.detail]
        elif node.size > 1:
            whole_arrays.store(emitter, node, memory_for(node))
        else:
            emitter.number(node, index_of(node, []))
    for node, rows in pieces:
        if emitter.in_memory.get(node) is not rows:
            emitter.write(node, rows)
