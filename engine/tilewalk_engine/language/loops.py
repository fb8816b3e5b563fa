"""Reads a `for` loop. Its body is read once, whatever the number of passes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tilewalk_engine.faults import Fault
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.node import Node, as_number, broadcast_shape, check_passes
from tilewalk_engine.language import checks, values
from tilewalk_engine.language.distributions import Distribution
from tilewalk_engine.language.expressions import Expression
from tilewalk_engine.language.frames import Frame, frame_of
from tilewalk_engine.language.passes import Passes
from tilewalk_engine.language.scope import Scope
from tilewalk_engine.language.source import Source
from tilewalk_engine.language.statements import (
    Assignment,
    Distributed,
    Increment,
    Repetition,
    Statement,
    names_assigned,
)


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

    def _repeat(self, loop: Repetition, outer: Frame | None) -> dict[str, Node]:
        """Return the states that the body reads, by name."""
        scope = self._scope
        frame, variable = self._range(loop, outer)
        if not frame.passes:
            return {}
        self._passes = self._passes or Passes(frame, scope)
        names = names_assigned([loop])
        before = {name: scope.deferred(name) for name in names if name in scope.own}
        before = {name: value for name, value in before.items() if name not in scope.declared}
        states: dict[str, Node] = {}
        firsts: dict[str, Node] = {}

        def enter(name: str) -> Node:
            if name not in states:
                firsts[name] = values.array(before[name]())
                states[name] = frame.state_like(firsts[name]) if firsts[name].size else firsts[name]
            return states[name]

        scope.defer({name: partial(enter, name) for name in before})
        scope.bind(loop.name, variable)
        for statement in loop.body:
            scope.line = statement.source.line
            scope.open_loop = partial(self._passes.whole_numbers, frame=frame), frame
            with statement.source.located():
                self._add(statement, frame)
            self._indices += [(statement.source, index) for index in scope.indices]
            scope.indices.clear()
        frame.close()
        after = {name: scope.deferred(name) for name in names if name in scope.own}
        kept = {}
        for name in list(states):
            following = _handed_on(name, states[name], values.array(after[name]()))
            if following.size:
                kept[name] = frame.carry(states[name], firsts[name], following).last

        def leave(name: str) -> values.Value:
            if name not in kept:
                last = values.array(after[name]())
                if last.loop is not frame.counter and np.diff(frame.starts).all():
                    return last
                state = frame.state_like(last)
                first = arrays.filled(last.shape, np.nan)  # only a run of no passes shows it
                if outer and name in before and isinstance(earlier := before[name](), Node):
                    first = earlier if earlier.shape == last.shape else first
                kept[name] = frame.carry(state, first > 0 if last.boolean else first, last).last
            if outer:
                return kept[name]
            assert self._passes is not None
            result = self._passes.last(kept[name].detail)
            if name not in states:  # wanted after the loop's own terms are finished
                self._passes.recurrences.finish()
            return result

        scope.defer({name: partial(leave, name) for name in after})
        return states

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


def _handed_on(name: str, state: Node, following: Node) -> Node:
    if following.shape != state.shape:
        raise Fault(
            "shapes",
            f"`{name}` enters this loop with the shape {state.shape}, and a pass leaves it with "
            f"{following.shape}. Start it with the shape that it keeps, as "
            f"`zeros({following.shape})` has.",
        )
    if state.boolean and not following.boolean:
        message = f"`{name}` enters this loop as true or false, and a pass leaves it a number."
        raise Fault("type", f"{message} Start it as a number.")
    return following if state.boolean else as_number(following)
