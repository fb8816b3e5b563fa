"""Emits one nest of loops over an array's elements, for all the results that share it."""

from collections.abc import Callable, Container, Sequence
from functools import reduce
from operator import and_

from tilewalk_engine.backends.cpu.code import FLAG
from tilewalk_engine.backends.cpu.emitter import Emitter, index_of
from tilewalk_engine.backends.cpu.memory import Rows
from tilewalk_engine.backends.cpu.sinks import AddAt, Contraction, Reduction, Sink, Write
from tilewalk_engine.backends.cpu.sums import Sum
from tilewalk_engine.backends.cpu.tiles import (
    TILE_ROWS,
    every_tile,
    products_under,
)
from tilewalk_engine.graph.fusion import long_axes
from tilewalk_engine.graph.node import Node

_ACCUMULATING: dict[str, Callable[[Emitter, Node, Rows], Sink]] = {
    "reduce": Reduction,
    "add_at": AddAt,
    "matmul": Contraction,
}


def emit_nest(
    emitter: Emitter,
    members: Sequence[Node],
    accumulated: Container[Node],
    memory_for: Callable[[Node], Rows],
) -> None:
    def sink_for(node: Node) -> Sink:
        if node.size > 1:
            kind = _ACCUMULATING[node.operation] if node in accumulated else Write
            return kind(emitter, node, memory_for(node))
        total = Sum(emitter, node, len(members) == 1) if node.detail[0] == "add" else None
        return total if total and total.is_worthwhile else Reduction(emitter, node, None)

    match sinks := [sink_for(node) for node in members]:
        case [Reduction(node=node)] if node.size == 1:  # a plain loop compiles sooner
            emitter.number(node, index_of(node, []))
        case _:
            _emit_loops(emitter, sinks)


def _emit_loops(emitter: Emitter, sinks: Sequence[Sink]) -> None:
    array, code = sinks[0].summand, emitter.code
    *outer_axes, axis = long_axes(array)
    # Blocking takes longer to compile, which a small or triangular matrix would not repay.
    products = [
        product
        for product in products_under(emitter, [] if outer_axes else [s.summand for s in sinks])
        if product.uses_data or product.arguments[0].operation == "input"
        if product.arguments[0] not in emitter.triangular
    ]
    unrolled = sinks[0].rows_at_once() if isinstance(sinks[0], Sum) else 1
    rows = TILE_ROWS if products or any(sink.needs_tiles for sink in sinks) else None
    for sink in sinks:
        sink.begin()
    with emitter.loops(array, outer_axes) as counters:
        outer = list(counters.values())
        at_ends = ((counters[a] + 1).equals(emitter.length(array, a)) for a in outer_axes)
        is_last = reduce(and_, at_ends, code.constant(FLAG, 1))
        for sink in sinks:
            sink.begin_row()
        with every_tile(emitter, outer, emitter.length(array, axis), rows, is_last) as tile:
            for places in tile.places(products, unrolled):
                for sink in sinks:
                    sink.add(places)
            for sink in sinks:
                sink.end_tile(tile)
        for sink in sinks:
            sink.end_row(outer)
    for sink in sorted(sinks, key=lambda sink: isinstance(sink, Sum)):  # its fallback reads arrays
        sink.finish()
