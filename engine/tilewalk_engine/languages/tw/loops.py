"""Reads a `for` loop. Its body is read once, whatever the number of passes."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.node import Node, as_number, broadcast_shape, check_passes
from tilewalk_engine.languages.tw.expressions import Expression
from tilewalk_engine.languages.tw.source import Source
from tilewalk_engine.languages.tw.statements import (
    Assignment,
    Distributed,
    Increment,
    Repetition,
    Statement,
    names_assigned,
)
from tilewalk_engine.model import checks, values
from tilewalk_engine.model.carrying import Carrier
from tilewalk_engine.model.distributions.distribution import Distribution
from tilewalk_engine.model.frames import Frame, frame_of
from tilewalk_engine.model.passes import Passes
from tilewalk_engine.model.scope import Scope


@dataclass(frozen=True)
class Repeated:
    """A `~` or `target +=` of a loop, as one statement on all its passes."""

    statement: Distributed | Increment
    passes: Passes
    frame: Frame
    subject: Node  # the left side, or what is added, in one pass
    each: Distribution | None = None

    def _ndim(self) -> int:
        return len(broadcast_shape(self.subject.shape, self.each.shape if self.each else ()))

    def left(self) -> Node:
        shape = self.subject.shape
        if self.each and not shape:  # one number, against several distributions
            subject = arrays.broadcast_to(self.subject, self.each.shape)
            return self.passes.every(subject, self.frame)
        return self.passes.every(self.subject, self.frame)

    @property
    def repeats_data(self) -> bool:
        """Whether a `~` counts one observed value several times, as a forgotten index does."""
        if not self.each or not self.subject.uses_data or self.left().value is None:
            return False
        if self.subject.loop is not self.frame.counter:
            return bool(np.diff(self.frame.starts).max() > 1)
        return not self.subject.ndim and math.prod(self.each.shape) > 1

    def distribution(self) -> Distribution:
        assert self.each is not None
        arguments = tuple(
            self.passes.aligned(argument, self.frame, self._ndim() + extra)
            for argument, extra in zip(self.each.arguments, self.each.extra_axes, strict=True)
        )
        return replace(self.each, arguments=arguments)


class LoopReader:
    """For one outermost loop."""

    def __init__(
        self,
        scope: Scope,
        expression: Callable[[Source], Expression],
        assign: Callable[[Assignment], None],
    ) -> None:
        self._scope, self._expression, self._assign = scope, expression, assign
        self._passes: Passes | None = None
        self._finished = False
        self._repeated: list[Repeated] = []
        self._indices: list[tuple[Source, Node]] = []

    @contextmanager
    def read(self, loop: Repetition, *, check_indices: bool = True) -> Iterator[list[Repeated]]:
        """Bind the names that the loop assigns, and give its terms."""
        try:
            states = self._repeat(loop, None)
        finally:
            self._scope.open_loop = None
        if self._passes is None:
            yield []
            return
        try:
            for source, index in self._indices if check_indices else ():
                with source.located():
                    self._passes.every(index, frame_of(index))
            for name in states:  # now, so that they share the loop of the terms
                self._scope.read(name)
            yield self._repeated
        finally:
            self._passes.recurrences.finish()
            self._finished = True

    def _range(self, loop: Repetition, outer: Frame | None) -> tuple[Frame, Node]:
        written = self._expression(loop.limits).value()
        limits = list(written) if isinstance(written, values.Items) else [written]
        if not 1 <= len(limits) <= 3:
            message = "Write `range(stop)`, `range(start, stop)` or `range(start, stop, step)`."
            raise Fault("arguments", message)
        passes = self._passes or Passes(Frame(None, np.arange(2)), self._scope)
        numbers = [passes.whole_numbers(values.array(x), outer, "A loop's limit") for x in limits]
        if len(numbers) == 1:
            numbers.insert(0, 0 * numbers[0])
        start, stop, step = [*numbers, np.ones_like(numbers[0])][:3]
        if not step.all():
            raise Fault("arguments", "A loop's step cannot be 0.")
        counts = np.maximum(-((start - stop) // step), 0)
        check_passes(int(counts.sum(dtype=float)))
        frame = Frame(outer, np.concatenate([[0], np.cumsum(counts)]))
        within = np.arange(frame.passes) - np.repeat(frame.starts[:-1], counts)
        return frame, frame.row(np.repeat(start, counts) + within * 1.0 * np.repeat(step, counts))

    def _repeat(self, loop: Repetition, outer: Frame | None) -> list[str]:
        """Return the names that a pass hands to the next."""
        scope = self._scope
        frame, variable = self._range(loop, outer)
        if not frame.passes:
            return []
        self._passes = self._passes or Passes(frame, scope)
        names = [name for name in names_assigned([loop]) if name not in scope.declared]
        carrier = Carrier(
            frame, {name: scope.deferred(name) for name in names if name in scope.own}
        )
        scope.defer({name: partial(carrier.enter, name) for name in carrier.before})
        scope.bind(loop.name, variable)
        for statement in loop.body:
            scope.line = statement.source.line
            scope.open_loop = partial(self._passes.whole_numbers, frame=frame), frame
            with statement.source.located():
                self._add(statement, frame)
            self._indices += [(statement.source, index) for index in scope.indices]
            scope.indices.clear()
        with loop.source.located():
            carrier.close({name: scope.deferred(name) for name in names if name in scope.own})
        leave = carrier.leave if outer else partial(self._result, carrier)
        scope.defer({name: partial(leave, name) for name in carrier.after})
        return list(carrier.states)

    def _result(self, carrier: Carrier, name: str) -> Node:
        assert self._passes is not None
        value = carrier.leave(name)
        if value.operation == "last":
            value = self._passes.last(value.detail)
        if self._finished:  # a later statement reads it, and it gets a loop of its own
            self._passes.recurrences.finish()
        return value

    def _add(self, statement: Statement, frame: Frame) -> None:
        assert self._passes is not None
        match statement:
            case Repetition():
                self._repeat(statement, frame)
            case Assignment(derived=False):
                self._assign(statement)
            case Distributed():
                left = as_number(self._expression(statement.left).array())
                each = self._expression(statement.distribution).distribution()
                checks.not_enlarged(statement.left.text, left, each)
                self._repeated.append(Repeated(statement, self._passes, frame, left, each))
            case Increment():
                value = self._expression(statement.value).array()
                value = arrays.total(value) if value.recurs else value
                self._repeated.append(Repeated(statement, self._passes, frame, value))
            case _:
                raise Fault(
                    "syntax",
                    "`param` and `derived` cannot be inside a loop. Declare a vector before it, or "
                    "fill one with `v[i] = ...` and write `derived NAME = v` after it.",
                )
