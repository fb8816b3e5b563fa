"""The two sides of a statement that adds to the log density, in a loop."""

import math
import operator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.loop import Loop
from tilewalk_engine.graph.loops.batching import Batching
from tilewalk_engine.graph.node import Node, broadcast_shape
from tilewalk_engine.model.distributions.distribution import Distribution
from tilewalk_engine.model.tree import Distributed, Increment


@dataclass(frozen=True)
class Repeated:
    """A `~` or `target +=` of a loop, as one statement on all its iterations."""

    statement: Distributed | Increment
    batching: Batching
    loop: Loop
    conditions: tuple[Node, ...]
    subject: Node  # the left side, or what is added, in one iteration
    each: Distribution | None = None

    def narrowed(self) -> "Repeated":
        """On the iterations that the data lets through, under the conditions that remain."""
        loop, conditions = self.batching.narrowed(self.conditions, self.loop)
        return replace(self, loop=loop, conditions=conditions)

    def mask(self) -> Node | None:
        """Whether it counts, in each iteration or in all, if that depends on parameters."""
        tests = [self.batching.aligned(test, self.loop, 0) for test in self.conditions]
        return reduce(operator.and_, tests) if tests else None

    def _ndim(self) -> int:
        return len(broadcast_shape(self.subject.shape, self.each.shape if self.each else ()))

    def left(self) -> Node:
        subject = self.subject
        if self.each and not subject.shape:  # one number, against several distributions
            subject = arrays.broadcast_to(subject, self.each.shape)
        stack = self.batching.every(subject, self.loop)
        self.batching.check_clamped()
        return stack

    @property
    def repeats_data(self) -> bool:
        """Whether a `~` counts one observed value several times, as a forgotten index does."""
        if not self.each or not self.subject.uses_data or self.left().value is None:
            return False
        if self.subject.loop is None:
            return self.loop.iterations > 1
        if not np.diff(self.loop.iterations_of(self.subject.loop)).all():
            return True
        return not self.subject.ndim and math.prod(self.each.shape) > 1

    def distribution(self) -> Distribution:
        assert self.each is not None
        arguments = tuple(
            self.batching.aligned(argument, self.loop, self._ndim() + extra)
            for argument, extra in zip(self.each.arguments, self.each.extra_axes, strict=True)
        )
        self.batching.check_clamped()
        return replace(self.each, arguments=arguments)
