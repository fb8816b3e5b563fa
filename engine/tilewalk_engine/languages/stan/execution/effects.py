"""What statements leave behind: terms of the target, and tests that reject a point."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_

import numpy as np

from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.loop import Loop
from tilewalk_engine.graph.loops.batching import Batching
from tilewalk_engine.graph.maths import where
from tilewalk_engine.graph.node import Node, broadcast_shape
from tilewalk_engine.languages.stan.library.requirements import Failure
from tilewalk_engine.languages.stan.syntax import Apply
from tilewalk_engine.model.distributions.distribution import Distribution
from tilewalk_engine.model.tree import Span


@dataclass(frozen=True)
class Added:
    span: Span
    loop: Loop | None
    value: Node
    is_jacobian: bool = False

    def term(self) -> Node:
        return self.value

    def stacked(self, batching: Batching) -> "Added":
        if not self.loop:
            return self
        if self.value.loop:
            return replace(self, loop=None, value=batching.every(self.value, self.loop))
        return replace(self, loop=None, value=self.value * arrays.count(self.loop.iterations))


@dataclass(frozen=True)
class Observed:
    """A term that is known to be a distribution's log density."""

    call: Apply
    loop: Loop | None
    label: str
    left: Node
    distribution: Distribution

    @property
    def span(self) -> Span:
        return self.call.span

    def term(self) -> Node:
        return self.distribution.logpdf(self.left)

    def stacked(self, batching: Batching) -> "Observed":
        loop, each = self.loop, self.distribution
        if not loop:
            return self
        shape = broadcast_shape(self.left.shape, each.shape)
        left = batching.every(arrays.broadcast_to(self.left, shape), loop)
        pairs = zip(each.arguments, each.extra_axes, strict=True)
        stacks = [batching.aligned(argument, loop, len(shape) + extra) for argument, extra in pairs]
        return replace(self, loop=None, left=left, distribution=each.given(stacks))


@dataclass(frozen=True)
class Rejection:
    span: Span
    loop: Loop | None
    failure: Failure

    def stacked(self, batching: Batching) -> "Rejection":
        test, _, subject, _ = self.failure
        if not self.loop or not test.loop:
            return replace(self, loop=None)
        stack = batching.every(test, self.loop)
        if subject and stack.value is not None and stack.value.any() and not subject.recurs:
            subject = batching.aligned(subject, self.loop, test.ndim)
        else:
            subject = None
        message = self.failure.message.replace("{place}", " it")
        failure = self.failure._replace(test=stack, subject=subject, message=message)
        return replace(self, loop=None, failure=failure)

    @property
    def reason(self) -> str:
        """With no numbers, which differ from point to point."""
        return self.failure.message.partition(", but{place}")[0].replace("{value}", "...")

    def fault(self) -> Fault:
        """Of a test that the data fails."""
        test, message, subject, code = self.failure
        assert test.value is not None
        if subject is None or subject.value is None:
            return self.span.fault(code, f"{self.reason.partition(', but it')[0]}.")
        place = np.unravel_index(np.argmax(test.value), test.shape)
        shown = f" element [{','.join(str(i + 1) for i in place)}]" if place else " it"
        number = f"{np.broadcast_to(subject.value, test.shape)[place]:.10g}"
        return self.span.fault(
            code, message.replace("{place}", shown).replace("{value}", number) + "."
        )


Effect = Added | Observed | Rejection


def anywhere(test: Node) -> Node:
    return arrays.reduce("add", test) > 0 if test.ndim else test


def unless_rejected(value: Node, effects: Sequence[Effect]) -> Node:
    """NaN wherever one of their tests fails."""
    tests = [anywhere(each.failure.test) for each in effects if isinstance(each, Rejection)]
    return where(reduce(or_, tests), math.nan, value) if tests else value
