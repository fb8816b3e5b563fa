"""Random values in a graph. NumPy makes them, from a counter-based stream for each.

Every random node rests on the input `KEY`, so none is folded, and a pass can tell them by it. No
back end has the operation: `drawn_in` finds the nodes that must be given to one as inputs.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from tilewalk_engine.common import streams
from tilewalk_engine.common.array_types import AnyArray, Array, Shape
from tilewalk_engine.graph.loop import Loop
from tilewalk_engine.graph.loops.batching import Batching
from tilewalk_engine.graph.node import Node, as_node, in_order, input_node, make, nodes_made
from tilewalk_engine.graph.operation import STRUCTURAL, Structural

KEY = input_node("key", (3,))  # the seed, the step and the walker

# From a generator, the result's shape and the arguments' values, all with walkers last.
Sampler = Callable[..., AnyArray]

_body: ContextVar[tuple[Batching, Loop] | None] = ContextVar("body", default=None)


@dataclass(frozen=True, eq=False)
class _Draw:
    sampler: Sampler
    shape: Shape
    number: int  # of its stream


def random_node(
    sampler: Sampler, shape: Shape, arguments: Sequence[Node] = (), extra_axes: Sequence[int] = ()
) -> Node:
    """A new random array. `extra_axes` has how many more axes than it each argument may have."""
    draw = _Draw(sampler, shape, nodes_made())
    if not (body := _body.get()):
        return make("draw", KEY, as_node(0), *arguments, detail=draw)
    batching, loop = body
    if any(argument.recurs for argument in arguments):
        return make("draw", KEY, loop.row(np.arange(loop.iterations)), *arguments, detail=draw)
    # All iterations' values are drawn at once, and the loop itself can then be compiled.
    stacks = (
        batching.aligned(argument, loop, len(shape) + extra)
        for argument, extra in zip(arguments, extra_axes or [0] * len(arguments), strict=True)
    )
    draw = replace(draw, shape=(loop.iterations, *shape))
    return loop.row(make("draw", KEY, as_node(0), *stacks, detail=draw))


@contextmanager
def drawing_in(batching: Batching, loop: Loop) -> Iterator[None]:
    """Random nodes that are made in this context differ between the loop's iterations."""
    token = _body.set((batching, loop))
    try:
        yield
    finally:
        _body.reset(token)


def keys(seed: int, step: int, walkers: range) -> Array:
    """The value of `KEY`. Equal keys, evaluated in equal batches, give equal numbers."""
    return np.stack(np.broadcast_arrays(seed, step, walkers)).astype(np.float64)


def random_among(outputs: Sequence[Node]) -> set[Node]:
    """The nodes, of these and all that they need, that rest on a random value."""
    found: set[Node] = set()
    for node in in_order(outputs):
        if node is KEY or not found.isdisjoint(node.arguments):
            found.add(node)
    return found


def drawn_in(outputs: Sequence[Node]) -> list[Node]:
    """The draws that these need, and the results of the scans that draw as they go."""
    return [
        node
        for node in in_order(outputs)
        if KEY in (node.arguments[0] if node.operation == "result" else node).arguments
        and node.operation != "scan"
    ]


def _meaning(draw: _Draw, key: Array, iteration: AnyArray, *arguments: AnyArray) -> AnyArray:
    seed, step, first_walker = map(int, key[:, 0])
    block = first_walker << 192 | int(iteration[0]) << 128 | step << 64
    generator = streams.generator(seed, streams.Purpose.DRAWS, draw.number, block)
    return np.asarray(draw.sampler(generator, (*draw.shape, key.shape[-1]), *arguments), float)


def _reach(draw: _Draw, marks: list[AnyArray], _: object) -> AnyArray:
    each = (mark if mark.shape == draw.shape else mark.max(initial=0) for mark in marks)
    return np.asarray(reduce(np.maximum, each))


STRUCTURAL["draw"] = Structural(_meaning, lambda draw, *_: draw.shape, cost=800, reach=_reach)
