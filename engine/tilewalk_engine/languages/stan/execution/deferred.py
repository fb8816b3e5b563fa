"""A statement of `generated quantities` whose course the draws decide, as in rejection sampling.

No fixed graph can hold it. So it is run afresh for each piece of stored draws, which are then its
data, as the body of a loop over them.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from tilewalk_engine.common.array_types import AnyArray, Shape
from tilewalk_engine.common.faults import Fault, RunFailure
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.drawing import random_node
from tilewalk_engine.graph.node import Node, building
from tilewalk_engine.languages.stan.execution.iteration import run_open_ended
from tilewalk_engine.languages.stan.execution.machine import Machine
from tilewalk_engine.languages.stan.execution.randomness import Randomness
from tilewalk_engine.languages.stan.execution.values import Value, node_of, shape_of
from tilewalk_engine.languages.stan.library.requirements import Failure
from tilewalk_engine.languages.stan.syntax import (
    Assign,
    Block,
    Declare,
    For,
    Indexed,
    Number,
    Read,
    Statement,
    Symbol,
    symbols_used,
)
from tilewalk_engine.languages.stan.types import INT


def defer(machine: Machine, statement: Statement) -> None:
    """Give the variables that the statement assigns their values, as one random node."""
    frame, used = machine.frame, symbols_used(statement)
    values = {symbol: frame[symbol].read(None, None, machine.stacking) for symbol in used}
    late = _Deferred(machine, statement, values)
    sizes = [frame[symbol].size for symbol in statement.assigned]
    drawn = random_node(late.draw, (sum(sizes) + 1,), [node_of(values[s]) for s in late.varying])
    for symbol, size, stop in zip(statement.assigned, sizes, np.cumsum(sizes), strict=True):
        places = np.arange(stop - size, stop).reshape(shape_of(values[symbol]))
        frame[symbol].hold(arrays.take(drawn, places) if size else values[symbol])
    failed = arrays.take(drawn, np.array(sum(sizes))) > 0
    machine.reject(statement.span, Failure(failed, "This statement fails"))


class _Deferred:
    def __init__(self, machine: Machine, statement: Statement, values: dict[Symbol, Value]) -> None:
        self._limits, self._statement, self._values = machine.limits, statement, values
        self.varying = [
            symbol
            for symbol, value in values.items()
            if isinstance(value, Node) or symbol in statement.assigned
        ]
        self._stacks = {s: Symbol(s.name, s.type.deeper(1)) for s in self.varying}
        self._results = {symbol: replace(self._stacks[symbol]) for symbol in statement.assigned}
        self._counter = Symbol("draw", INT)
        self._body = Block(statement.span, tuple(self._statements()))

    def _statements(self) -> Iterator[Statement]:
        span = self._statement.span
        place = (Read(span, INT, self._counter),)
        for symbol, stack in self._stacks.items():
            yield Declare(span, symbol)
            yield Assign(
                span, symbol, Indexed(span, symbol.type, Read(span, stack.type, stack), place)
            )
        yield self._statement
        for symbol, result in self._results.items():
            yield Assign(span, result, Read(span, symbol.type, symbol), place)

    def draw(self, generator: Generator, shape: Shape, *given: AnyArray) -> AnyArray:
        """The last row is 1 for the draws at which the statement fails, which halving finds."""
        count = shape[-1]
        spread = [np.broadcast_to(each, (*each.shape[:-1], count)) for each in given]
        try:
            return np.vstack([*self._run(generator, count, spread), np.zeros(count)])
        except Fault as fault:
            if fault.code == "limit":
                raise RunFailure("limit", f"A generated quantity failed, on {fault}") from None
        if count == 1:
            return np.ones(shape)
        halves = (slice(count // 2), slice(count // 2, count))
        return np.hstack(
            [
                self.draw(
                    generator, (shape[0], len(range(count)[half])), *(x[..., half] for x in spread)
                )
                for half in halves
            ]
        )

    def _run(self, generator: Generator, count: int, given: list[AnyArray]) -> list[AnyArray]:
        span, limits = self._statement.span, self._limits.for_passes()
        with building(limits), np.errstate(all="ignore"):
            machine = Machine(limits, set(), run_open_ended)
            machine.on_data, machine.randomness = True, Randomness(generator)
            for symbol, value in self._values.items():
                machine.bind(symbol, shape_of(value), value)
            for symbol, numbers in zip(self.varying, given, strict=True):
                stack = np.moveaxis(numbers, -1, 0).astype(float)
                machine.bind(self._stacks[symbol], stack.shape, stack)
            for symbol, result in self._results.items():
                machine.bind(result, (count, *shape_of(self._values[symbol])))
            ends = Number(span, INT, 1.0), Number(span, INT, float(count))
            machine.run(For(span, self._counter, *ends, self._body))
            found = (
                machine.frame[r].read(None, None, machine.stacking) for r in self._results.values()
            )
            return [
                np.reshape(x, (count, math.prod(shape_of(x)[1:]))).T for x in map(np.asarray, found)
            ]
