"""Reads a `for` loop. Its body is read once, whatever the number of iterations."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.drawing import drawing_in
from tilewalk_engine.graph.loop import Loop
from tilewalk_engine.graph.loops.batching import Batching
from tilewalk_engine.graph.node import Node, as_node, as_number, check_iterations, require_room
from tilewalk_engine.model import values
from tilewalk_engine.model.building import checks
from tilewalk_engine.model.building.carrying import Carrier
from tilewalk_engine.model.building.evaluator import Evaluator
from tilewalk_engine.model.building.expansion import copy_of
from tilewalk_engine.model.building.repeated import Repeated
from tilewalk_engine.model.building.scope import Hazard, OpenLoop
from tilewalk_engine.model.tree import (
    Distributed,
    Increment,
    Literal,
    Repetition,
    Span,
    Statement,
    names_assigned,
)

_ARRAYS_FOR_LIMITS = 8  # at once, each with a number for every iteration of the outer loop


class LoopReader:
    def __init__(self, evaluator: Evaluator, read: Callable[[Sequence[Statement]], None]) -> None:
        self._scope, self._evaluator, self._read = evaluator.scope, evaluator, read

    def read(self, repetition: Repetition, *, check_indices: bool) -> list[Repeated]:
        """Bind the names that the loop assigns. An outermost loop gives all the terms within it."""
        limits = self._limits(repetition)
        if not self._scope.isolated or any(limit.value is None for limit in limits):
            return self._read_once(repetition, limits, check_indices)
        self._write_out(repetition, limits)
        return []

    def add_term(self, statement: Distributed | Increment) -> None:
        scope, each = self._scope, None
        assert scope.open_loop is not None
        if isinstance(statement, Distributed):
            subject = as_number(self._evaluator.observed(statement))
            each = self._evaluator.distribution(statement.distribution)
            checks.not_enlarged(statement.label, subject, each)
        else:
            value = self._evaluator.array(statement.value)
            subject = arrays.total(value) if value.recurs else value
        batching, loop = scope.open_loop
        scope.repeated.append(Repeated(statement, batching, loop, scope.conditions, subject, each))

    def _limits(self, repetition: Repetition) -> list[Node]:
        limits = self._evaluator.items(repetition.limits)
        if not 1 <= len(limits) <= 3:
            message = "Write `range(stop)`, `range(start, stop)` or `range(start, stop, step)`."
            raise Fault("arguments", message)
        return [values.array(limit) for limit in limits]

    def _range(
        self, limits: list[Node], batching: Batching, outer: Loop | None
    ) -> tuple[Loop, AnyArray]:
        """The loop, and its variable in each iteration."""
        require_room(_ARRAYS_FOR_LIMITS * outer.iterations if outer else 0)
        reached = batching.reached(self._scope.conditions, outer) if outer else np.ones(1, bool)
        numbers = [batching.whole_numbers(x, outer, "A loop's limit", reached) for x in limits]
        if len(numbers) == 1:
            numbers.insert(0, 0 * numbers[0])
        start, stop, step = [*numbers, np.ones_like(numbers[0])][:3]
        if not (step := np.where(reached, step, 1)).all():
            raise Fault("arguments", "A loop's step cannot be 0.")
        counts = np.maximum(-((start - stop) // step), 0)
        check_iterations(int(counts.sum(dtype=float)))
        loop = Loop(outer, np.concatenate([[0], np.cumsum(counts)]))
        return loop, loop.variable(start, step)

    def _write_out(self, repetition: Repetition, limits: list[Node]) -> None:
        """For a solver's function, whose arguments a scan could not be parted from."""
        scope = self._scope
        _, numbers = self._range(limits, Batching(scope.refuse_missing), None)
        for place, number in enumerate(numbers):
            scope.bind(repetition.name, arrays.count(number))
            self._read(copy_of(repetition, place, {}, repetition.span.calls, {}).body)

    def _read_once(
        self, repetition: Repetition, limits: list[Node], check_indices: bool
    ) -> list[Repeated]:
        scope, enclosing = self._scope, self._scope.open_loop
        batching, outer = enclosing or (Batching(scope.refuse_missing), None)
        loop, numbers = self._range(limits, batching, outer)
        if not loop.iterations:
            return []
        names = [name for name in names_assigned([repetition]) if name not in scope.declared]
        carrier = Carrier(
            loop,
            batching.recurrences,
            {name: scope.deferred(name) for name in names if name in scope.own},
        )
        scope.defer({name: partial(carrier.enter, name) for name in carrier.before})
        scope.bind(repetition.name, loop.row(numbers))
        if not outer:  # a loop that failed may have left some
            scope.indices.clear()
            scope.repeated.clear()
        jumps, scope.open_loop = len(scope.jumps), OpenLoop(batching, loop)
        try:
            with drawing_in(batching, loop):
                self._read(repetition.body)
        finally:
            scope.open_loop = enclosing
        carrier.close({name: scope.deferred(name) for name in names if name in scope.own})
        finish = (lambda last: last) if outer else partial(_result, batching)
        scope.defer({name: partial(carrier.leave, name, finish) for name in carrier.after})
        if outer:
            return []
        batching.is_closed = True
        scope.jumps[jumps:] = [j for j in scope.jumps[jumps:] if batching.uses_parameters(j)]
        terms = [*scope.repeated, *self._hazards(batching, check_indices)]
        for name in carrier.carried:  # now, so that a fault in one is this loop's
            scope.read(name)
        return [term for term in map(_narrowed, terms) if term.loop.iterations]

    def _hazards(self, batching: Batching, check_indices: bool) -> list[Repeated]:
        scope, terms = self._scope, []
        hazards = [hazard for hazard in scope.hazards if hazard.loop]
        scope.hazards[:] = [hazard for hazard in scope.hazards if not hazard.loop]
        for span, index in scope.indices if check_indices else ():
            with span.located():
                if found := batching.hazard(index):
                    conditions = (*index.detail[1], found[1])
                    hazards.append(Hazard(span.locate(found[0]), conditions, index.loop))
        for fault, conditions, own in hazards:
            assert own is not None
            loop, undecided = batching.narrowed(conditions, own)
            if loop.iterations:
                statement = self.spoiler(fault, can_wait=check_indices and bool(undecided))
                terms.append(Repeated(statement, batching, own, conditions, as_node(math.nan)))
        return terms

    def spoiler(self, fault: Fault, *, can_wait: bool) -> Increment:
        """A statement that makes the density NaN, for a fault that only some parameters reach."""
        if not can_wait:
            raise fault
        self._scope.span = span = Span(fault.line or 1, fault.column or 1)
        message = f"if this branch is taken, the density is NaN. {fault.message}"
        self._scope.warn("index_in_branch", message)
        return Increment(span, Literal(span, math.nan))


def _narrowed(term: Repeated) -> Repeated:
    with term.statement.span.located():
        return term.narrowed()


def _result(batching: Batching, value: Node) -> Node:
    if value.operation == "last":
        value = batching.last(value)
        batching.check_clamped()
    return value
