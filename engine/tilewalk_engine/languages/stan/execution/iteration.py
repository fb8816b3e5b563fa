"""A loop that the parameters end, such as Newton's method or a series, as a solver.

All that it assigns is one vector, which its body maps to the next. So each walker takes only its
own steps, and a loop that does not end in time is reported as a failed solve.
"""

import math
from contextlib import suppress
from itertools import accumulate

import numpy as np

from tilewalk_engine.common import policy
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.maths import isnan
from tilewalk_engine.graph.node import Node
from tilewalk_engine.graph.solvers.iteration import iterate
from tilewalk_engine.graph.solvers.solve import Settings
from tilewalk_engine.languages.stan.execution.control import truth
from tilewalk_engine.languages.stan.execution.effects import Added, Rejection, unless_rejected
from tilewalk_engine.languages.stan.execution.machine import Machine
from tilewalk_engine.languages.stan.execution.values import (
    Value,
    node_of,
    settled,
    shape_of,
    undefined,
)
from tilewalk_engine.languages.stan.library.requirements import Failure
from tilewalk_engine.languages.stan.reading.forms import applied, variable
from tilewalk_engine.languages.stan.syntax import (
    Assign,
    Block,
    Conditional,
    Evaluate,
    Expression,
    For,
    Number,
    Symbol,
    While,
    symbols_used,
)
from tilewalk_engine.languages.stan.types import INT

_ADVICE = f"Check that it ends there within {policy.MOST_LOOP_STEPS:,} passes, with no error inside"


class _Unshaped(Exception):
    """A variable, such as a function's result, has had its first value within the loop."""


def run_open_ended(machine: Machine, statement: For | While, *ends: Value) -> None:
    """`ends` are the limits of a `for`, or the test of a `while`."""
    if isinstance(statement, While):
        _Iteration(machine, statement).run(*ends)
        return
    span, last, one = statement.span, Symbol("last", INT), Number(statement.span, INT, 1.0)
    for symbol, end in zip((statement.symbol, last), ends, strict=True):
        machine.bind(symbol, (), end)
    number = variable(span, statement.symbol)
    test: Expression = applied(span, "<=", number, variable(span, last))
    for flag in statement.ends:
        test = Conditional(span, INT, variable(span, flag), Number(span, INT, 0.0), test)
    counting = Assign(span, statement.symbol, applied(span, "+", number, one))
    loop = While(span, test, Block(span, (statement.body, counting)))
    _Iteration(machine, loop).run(machine.value(test))


class _Iteration:
    """The vector holds whether to go on, what has been added to the target, and the variables."""

    def __init__(self, machine: Machine, statement: While) -> None:
        self._machine, self._statement, self._adds = machine, statement, False
        self._values = {symbol: self._first(symbol) for symbol in symbols_used(statement)}
        self._unshaped = [s for s in statement.assigned if machine.frame[s].shape is None]

    def _first(self, symbol: Symbol) -> Value:
        machine = self._machine
        if symbol in self._statement.summed:
            return np.zeros(machine.frame[symbol].shape or ())[()]
        return machine.frame[symbol].read(None, machine.loop, machine.stacking)

    def run(self, test: Value) -> None:
        machine, statement, span = self._machine, self._statement, self._statement.span
        if set(statement.assigned).isdisjoint(symbols_used(Evaluate(span, statement.test))):
            raise Fault("limit", "This loop would never end: its body does not change its test.")
        going = truth(test) & machine.masks[-1] if machine.masks else truth(test)
        settings = Settings(0, 0, policy.MOST_LOOP_STEPS, line=span.line, advice=_ADVICE)
        while True:
            first = _packed(going, 0.0, *(self._values[s] for s in statement.assigned))
            with suppress(_Unshaped):
                last = iterate("while", self._step, first, settings)
                break
        ended, added, *values = self._unpacked(last)
        machine.reject(span, Failure(isnan(ended), "This loop fails, or does not end"))
        if self._adds:
            machine.leave(Added(span, machine.loop, added))
        for symbol, value in zip(statement.assigned, values, strict=True):
            machine.store(span, machine.frame[symbol], [], value, adds=symbol in statement.summed)

    def _unpacked(self, vector: Node) -> list[Node]:
        shapes = [(), (), *(shape_of(self._values[s]) for s in self._statement.assigned)]
        places = [np.arange(math.prod(shape)).reshape(shape) for shape in shapes]
        starts = accumulate((each.size for each in places), initial=0)
        return [arrays.take(vector, own + at) for own, at in zip(places, starts, strict=False)]

    def _step(self, state: Node) -> Node:
        machine, statement = self._machine, self._statement
        _, added, *own = self._unpacked(state)
        with machine.apart():
            assigned = dict(zip(statement.assigned, map(settled, own), strict=True))
            for symbol, value in (self._values | assigned).items():
                machine.bind(symbol, None if symbol in self._unshaped else shape_of(value), value)
            machine.run(statement.body)
            going = truth(machine.value(statement.test))
            if self._unshaped:
                self._values |= {s: undefined(machine.frame[s].shape or ()) for s in self._unshaped}
                self._unshaped = []
                raise _Unshaped
            terms = [each.term() for each in machine.effects if not isinstance(each, Rejection)]
            self._adds = bool(terms)
            values = (machine.frame[s].read(None, None, machine.stacking) for s in assigned)
            vector = _packed(going, arrays.add_all([added, *map(arrays.total, terms)]), *values)
            return unless_rejected(vector, machine.effects)


def _packed(*values: Value) -> Node:
    return arrays.concatenate([arrays.flatten(node_of(value)) for value in values])
