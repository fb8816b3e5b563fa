"""The structural primitives that are computed whole, into memory."""

import math
from collections.abc import Callable

from tilewalk_engine.backends.cpu import algorithms, linear_algebra
from tilewalk_engine.backends.cpu.code import Value, Variable
from tilewalk_engine.backends.cpu.emitter import Emitter
from tilewalk_engine.backends.cpu.memory import Memory, Rows
from tilewalk_engine.graph.node import Node


def _concatenate(emitter: Emitter, node: Node, rows: Rows) -> None:
    axis, before = node.detail, 0
    for place, part in enumerate(node.arguments):
        offset = emitter.entry((node, "part", place), before)
        before += part.shape[axis]
        with emitter.every_index(part) as index:
            along = index[axis]
            shifted = offset if along is None else offset + along
            flat = emitter.flatten(node, (*index[:axis], shifted, *index[axis + 1 :]))
            rows.store(flat, emitter.number(part, index))


def _cumsum(emitter: Emitter, node: Node, rows: Rows) -> None:
    with emitter.loops(node, [a for a in range(node.ndim) if a != node.detail]) as outer:
        total = Variable(emitter.code.constant(emitter.code.reals, 0))
        with emitter.loops(node, [node.detail]) as inner:
            index = tuple(map((outer | inner).get, range(node.ndim)))
            total.set(total.get() + emitter.number(node.arguments[0], index))
            rows.store(emitter.flatten(node, index), total.get())


def _each_matrix(emitter: Emitter, node: Node, work: Callable[[Value, Value, Value], None]) -> None:
    """`work` gets a matrix's first place, and its numbers of rows and columns."""
    height, width = (emitter.length(node, axis) for axis in (node.ndim - 2, node.ndim - 1))
    with emitter.code.repeat(emitter.entry((node, "matrices"), math.prod(node.shape[:-2]))) as k:
        work(k * height * width, height, width)


def _cholesky(emitter: Emitter, node: Node, rows: Rows) -> None:
    emitter.write(node.arguments[0], rows)
    _each_matrix(emitter, node, lambda *matrix: algorithms.cholesky(rows, *matrix))


def _cholesky_adjoint(emitter: Emitter, node: Node, rows: Rows) -> None:
    factor = linear_algebra.in_rows(emitter, node.arguments[0])
    emitter.write(node.arguments[1], rows)

    def work(first: Value, *shape: Value) -> None:
        algorithms.cholesky_adjoint(factor.onwards(first), rows.onwards(first), *shape)

    _each_matrix(emitter, node, work)


def _scatter(emitter: Emitter, node: Node, rows: Rows) -> None:
    """Each lane has a column of its own in memory, so none can disturb another."""
    (_, places, values), code = node.arguments, emitter.code
    with emitter.every_index(values) as index:
        words = rows.lane_places(emitter.place_in(node, places, index))
        sums = code.gather(rows.start, words) + emitter.number(values, index)
        code.scatter(rows.start, words, sums)


def update(emitter: Emitter, node: Node, memory: Memory) -> None:
    """`put`, `add_at` or `scatter`, where `memory` holds the array as it was."""
    if node.operation == "scatter":
        assert isinstance(memory, Rows)
        _scatter(emitter, node, memory)
        return
    _, places, values = node.arguments
    with emitter.every_index(places) as index:
        place, value = emitter.place(places, index), emitter.number(values, index)
        memory.store(place, memory.load(place) + value if node.operation == "add_at" else value)


def _updated_copy(emitter: Emitter, node: Node, rows: Rows) -> None:
    emitter.write(node.arguments[0], rows, node)
    update(emitter, node, rows)


WHOLE_ARRAYS: dict[str, Callable[[Emitter, Node, Rows], None]] = {
    "concatenate": _concatenate,
    "cumsum": _cumsum,
    "cholesky": _cholesky,
    "cholesky_adjoint": _cholesky_adjoint,
    "solve": linear_algebra.solve,
    "logdet": linear_algebra.logdet,
    "expm": linear_algebra.expm,
    "expm_slope": linear_algebra.expm,
    "scatter": _updated_copy,
    "add_at": _updated_copy,
}


def store(emitter: Emitter, node: Node, rows: Rows) -> None:
    (WHOLE_ARRAYS | emitter.subgraphs).get(node.operation, Emitter.write)(emitter, node, rows)
    emitter.in_memory[node] = rows
