"""The two operations that run a subgraph: for each row of some arrays, and until it is done."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from tilewalk_engine.common.array_types import AnyArray, Shape
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.node import Node, Operand, as_number, make
from tilewalk_engine.graph.operation import STRUCTURAL, Structural
from tilewalk_engine.graph.operations.backward import Backward
from tilewalk_engine.graph.solvers.subgraph import Subgraph, closed, placeholder
from tilewalk_engine.graph.work import PER_SECOND

_BATCH_ELEMENTS = 2_000_000
_WORTH_COMPILING = PER_SECOND // 200  # NumPy then takes as long as the compiler would

# As `Subgraph.run`. `use_compiled_solves` sets it, since the graph knows no back end.
run_compiled: Callable[[Subgraph, dict[int, AnyArray]], AnyArray] | None = None


@dataclass(frozen=True, eq=False)
class Map:
    """Each argument's first axis has a row for each row of the result, or one row for all."""

    body: Subgraph
    may_be_long: bool  # it can take more steps than NumPy gets through in a second or so

    def on(self, arguments: Sequence[Node]) -> Node:
        return make("map", *arguments, detail=self)

    def adjoint(self, back: Backward) -> Node | None:
        raise NotImplementedError("Only a whole solve is differentiated, and never its steps.")


@dataclass(frozen=True, eq=False)
class While:
    """The body maps a vector, the first argument, to its next value while its first element is 1.

    A walker that is done keeps its vector, so no result depends on another walker.
    """

    body: Subgraph
    most: int  # iterations
    usual: int  # the iterations that count as its work, since budgets cannot wait for the truth

    @cached_property
    def others(self) -> list[int]:
        return [place for place in self.body.read if place]


def for_each(function: Callable[..., Node], *stacks: Node) -> Node:
    """The function of each row of the stacks, stacked."""
    rows = [placeholder(stack.shape[1:], stack.boolean) for stack in stacks]
    body, captured = closed(rows, function(*rows))
    return Map(body, may_be_long=False).on([*stacks, *map(for_all, captured)])


def for_all(x: Node) -> Node:
    return arrays.reshape(x, (1, *x.shape))


def call(function: Subgraph, *arguments: Node) -> Node:
    if function.is_small:
        return function.inlined(arguments)
    once = Map(function, may_be_long=False).on([for_all(argument) for argument in arguments])
    return arrays.reshape(once, function.output.shape)


def repeat_while(
    going: Callable[..., Node],
    step: Callable[..., Sequence[Node]],
    first: Sequence[Operand],
    *,
    most: int,
    usual: int,
) -> list[Node]:
    """Apply `step` to some numbers for as long as `going` holds of them, `most` times at most."""
    start = [as_number(part) for part in first]
    edges = list(accumulate((part.size for part in start), initial=1))

    def packed(parts: Sequence[Node]) -> Node:
        whole = [arrays.broadcast_to(new, old.shape) for new, old in zip(parts, start, strict=True)]
        return arrays.concatenate([arrays.flatten(as_number(x)) for x in (going(*whole), *whole)])

    def unpacked(vector: Node) -> list[Node]:
        return [
            arrays.take(vector, edge + np.arange(part.size).reshape(part.shape))
            for edge, part in zip(edges, start, strict=False)
        ]

    state = placeholder((edges[-1],))
    body, captured = closed([state], packed(step(*unpacked(state))))
    return unpacked(make("while", packed(start), *captured, detail=While(body, most, usual)))


def _rows(arguments: Sequence[Any]) -> int:
    return int(max(argument.shape[0] for argument in arguments))


def _map(how: Map, *operands: AnyArray) -> AnyArray:
    """Rows are run as further walkers."""
    rows, walkers = _rows(operands), max(operand.shape[-1] for operand in operands)
    result = np.empty((rows * walkers, *how.body.output.shape))
    batch = max(1, _BATCH_ELEMENTS // (how.body.stored + 1))
    is_long = how.may_be_long or len(result) * how.body.work > _WORTH_COMPILING
    run = run_compiled if run_compiled and is_long and how.body.read else Subgraph.run
    for first in range(0, len(result), batch):
        row, walker = np.divmod(np.arange(first, min(first + batch, len(result))), walkers)
        given = {place: _picked(operands[place], row, walker) for place in how.body.read}
        result[first : first + batch] = np.moveaxis(run(how.body, given), -1, 0)
    return np.moveaxis(result.reshape(rows, walkers, *result.shape[1:]), 1, -1)


def _picked(operand: AnyArray, row: AnyArray, walker: AnyArray) -> AnyArray:
    if len(operand) == operand.shape[-1] == 1:
        return np.asarray(operand[0])
    return np.moveaxis(operand[row % len(operand), ..., walker % operand.shape[-1]], 0, -1)


def _map_shape(how: Map, *arguments: Node) -> Shape:
    return (_rows(arguments), *how.body.output.shape)


def _map_reach(how: Map, marks: list[AnyArray], _: Any) -> AnyArray:
    by_row = np.broadcast_arrays(*(m.reshape(len(m), -1).max(axis=1, initial=0) for m in marks))
    return np.asarray(np.max(by_row, axis=0)).reshape(-1, *[1] * how.body.output.ndim)


def _while(how: While, first: AnyArray, *rest: AnyArray) -> AnyArray:
    """Only the walkers that are still going are computed."""
    walkers = max(operand.shape[-1] for operand in (first, *rest))
    result = np.broadcast_to(first, (len(first), walkers)).astype(np.float64)
    given = {place: rest[place - 1] for place in how.others}
    state, active = result, np.arange(walkers)
    for _ in range(how.most):
        if not (going := state[0] == 1).all():
            result[:, active] = state
            state, active = state[:, going], active[going]
            if not len(active):
                break
            given = {k: x[..., going] if x.shape[-1] > 1 else x for k, x in given.items()}
        state = np.broadcast_to(how.body.run({0: state} | given), state.shape)
    result[:, active] = state
    return result


STRUCTURAL["map"] = Structural(
    _map,
    _map_shape,
    (lambda back: back.node.detail.adjoint(back),),
    elements=lambda node: node.shape[0] * node.detail.body.work,
    reach=_map_reach,
    steps=lambda node: node.detail.body.steps,
    scratch=lambda node: node.detail.body.stored,
)
STRUCTURAL["while"] = Structural(
    _while,
    lambda _, first, *__: first.shape,
    elements=lambda node: node.size + node.detail.usual * node.detail.body.work,
    steps=lambda node: 1 + node.detail.usual * node.detail.body.steps,
    scratch=lambda node: node.detail.body.stored,
)


def stacked_map(node: Node, every: Callable[[Node], Node], iterations: int) -> Node:
    """A loop's `map` in all its iterations, as one with more rows. `every` stacks an argument."""
    rows = node.shape[0]

    def stacked(argument: Node) -> Node:
        if argument.loop is None and argument.shape[0] == 1:
            return argument
        shape = argument.shape[1:]
        whole = arrays.broadcast_to(every(argument), (iterations, rows, *shape))
        return arrays.reshape(whole, (math.prod(whole.shape[:2]), *shape))

    result = node.detail.on([stacked(argument) for argument in node.arguments])
    return arrays.reshape(result, (iterations, *node.shape))
