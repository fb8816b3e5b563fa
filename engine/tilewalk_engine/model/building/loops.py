"""Reads a `for` loop. Its body is read once, whatever the number of iterations."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.drawing import drawing_in
from tilewalk_engine.graph.loop import Loop
from tilewalk_engine.graph.loops.batching import Batching
from tilewalk_engine.graph.node import Node, as_number, broadcast_shape, check_iterations
from tilewalk_engine.model import values
from tilewalk_engine.model.building import checks
from tilewalk_engine.model.building.carrying import Carrier
from tilewalk_engine.model.building.evaluator import Evaluator
from tilewalk_engine.model.distributions.distribution import Distribution
from tilewalk_engine.model.tree import (
    Assignment,
    Distributed,
    Increment,
    Repetition,
    Span,
    Statement,
    names_assigned,
)


@dataclass(frozen=True)
class Repeated:
    """A `~` or `target +=` of a loop, as one statement on all its iterations."""

    statement: Distributed | Increment
    batching: Batching
    loop: Loop
    subject: Node  # the left side, or what is added, in one iteration
    each: Distribution | None = None

    def _ndim(self) -> int:
        return len(broadcast_shape(self.subject.shape, self.each.shape if self.each else ()))

    def left(self) -> Node:
        shape = self.subject.shape
        if self.each and not shape:  # one number, against several distributions
            subject = arrays.broadcast_to(self.subject, self.each.shape)
            return self.batching.every(subject, self.loop)
        return self.batching.every(self.subject, self.loop)

    @property
    def repeats_data(self) -> bool:
        """Whether a `~` counts one observed value several times, as a forgotten index does."""
        if not self.each or not self.subject.uses_data or self.left().value is None:
            return False
        if self.subject.loop is not self.loop:
            return bool(np.diff(self.loop.starts).max() > 1)
        return not self.subject.ndim and math.prod(self.each.shape) > 1

    def distribution(self) -> Distribution:
        assert self.each is not None
        arguments = tuple(
            self.batching.aligned(argument, self.loop, self._ndim() + extra)
            for argument, extra in zip(self.each.arguments, self.each.extra_axes, strict=True)
        )
        return replace(self.each, arguments=arguments)


class LoopReader:
    """For one outermost loop."""

    def __init__(self, evaluator: Evaluator, assign: Callable[[Assignment], None]) -> None:
        self._scope, self._evaluator, self._assign = evaluator.scope, evaluator, assign
        self._batching: Batching | None = None
        self._repeated: list[Repeated] = []
        self._indices: list[tuple[Span, Node]] = []

    @contextmanager
    def read(self, repetition: Repetition, *, check_indices: bool) -> Iterator[list[Repeated]]:
        """Bind the names that the loop assigns, and give its terms."""
        try:
            states = self._repeat(repetition, None)
        finally:
            self._scope.open_loop = None
        if self._batching is None:
            yield []
            return
        for span, index in self._indices if check_indices else ():
            with span.located():
                self._batching.every(index, index.loop)
        for name in states:  # now, so that a fault in one is this loop's
            self._scope.read(name)
        yield self._repeated

    def _range(self, repetition: Repetition, outer: Loop | None) -> tuple[Loop, Node]:
        limits = self._evaluator.items(repetition.limits)
        if not 1 <= len(limits) <= 3:
            message = "Write `range(stop)`, `range(start, stop)` or `range(start, stop, step)`."
            raise Fault("arguments", message)
        batching = self._batching or Batching(self._scope.refuse_missing)
        numbers = [batching.whole_numbers(values.array(x), outer, "A loop's limit") for x in limits]
        if len(numbers) == 1:
            numbers.insert(0, 0 * numbers[0])
        start, stop, step = [*numbers, np.ones_like(numbers[0])][:3]
        if not step.all():
            raise Fault("arguments", "A loop's step cannot be 0.")
        counts = np.maximum(-((start - stop) // step), 0)
        check_iterations(int(counts.sum(dtype=float)))
        loop = Loop(outer, np.concatenate([[0], np.cumsum(counts)]))
        within = np.arange(loop.iterations) - np.repeat(loop.starts[:-1], counts)
        return loop, loop.row(np.repeat(start, counts) + within * 1.0 * np.repeat(step, counts))

    def _repeat(self, repetition: Repetition, outer: Loop | None) -> list[str]:
        """Return the names that an iteration hands to the next."""
        scope = self._scope
        loop, variable = self._range(repetition, outer)
        if not loop.iterations:
            return []
        self._batching = self._batching or Batching(scope.refuse_missing)
        names = [name for name in names_assigned([repetition]) if name not in scope.declared]
        carrier = Carrier(
            loop,
            self._batching.recurrences,
            {name: scope.deferred(name) for name in names if name in scope.own},
        )
        scope.defer({name: partial(carrier.enter, name) for name in carrier.before})
        scope.bind(repetition.name, variable)
        for statement in repetition.body:
            scope.line = statement.span.line
            scope.open_loop = partial(self._batching.whole_numbers, loop=loop), loop
            with statement.span.located(), drawing_in(self._batching, loop):
                self._add(statement, loop)
            self._indices += [(statement.span, index) for index in scope.indices]
            scope.indices.clear()
        with repetition.span.located():
            carrier.close({name: scope.deferred(name) for name in names if name in scope.own})
        leave = carrier.leave if outer else partial(self._result, carrier)
        scope.defer({name: partial(leave, name) for name in carrier.after})
        return list(carrier.states)

    def _result(self, carrier: Carrier, name: str) -> Node:
        assert self._batching is not None
        value = carrier.leave(name)
        return self._batching.last(value) if value.operation == "last" else value

    def _add(self, statement: Statement, loop: Loop) -> None:
        assert self._batching is not None
        match statement:
            case Repetition():
                self._repeat(statement, loop)
            case Assignment(derived=False):
                self._assign(statement)
            case Distributed():
                left = as_number(self._evaluator.observed(statement))
                each = self._evaluator.distribution(statement.distribution)
                checks.not_enlarged(statement.label, left, each)
                self._repeated.append(Repeated(statement, self._batching, loop, left, each))
            case Increment():
                value = self._evaluator.array(statement.value)
                value = arrays.total(value) if value.recurs else value
                self._repeated.append(Repeated(statement, self._batching, loop, value))
            case _:
                raise Fault(
                    "syntax",
                    "`param` and `derived` cannot be inside a loop. Declare a vector before it, or "
                    "fill one with `v[i] = ...` and write `derived NAME = v` after it.",
                )
