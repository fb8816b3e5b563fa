"""A system of differential equations, with the equations of its sensitivities beside it."""

import math
from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np

from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.maths import maximum, where
from tilewalk_engine.graph.node import Node, constant
from tilewalk_engine.graph.solvers.control import call
from tilewalk_engine.graph.solvers.solve import Settings, jacobian
from tilewalk_engine.graph.solvers.subgraph import Subgraph
from tilewalk_engine.graph.solvers.switches import Switches


class System:
    """A state `z` is a matrix. Its first column is y, and each further one a derivative of y.

    The last columns are those by the `active` inputs of `function`, which takes t, y and `given`.
    """

    def __init__(
        self,
        function: Subgraph,
        given: Sequence[Node],
        settings: Settings,
        active: Sequence[int] = (),
        units: Node | None = None,
    ) -> None:
        """`units` has, for each column of derivatives, the size of what they are taken by."""
        self._function, self._given, self._settings = function, given, settings
        self._active, self._units = active, units
        self._jacobian: Subgraph | None = None
        self._switches = Switches(function)
        self.switches = bool(self._switches.nodes)

    def _arguments(self, t: Node, z: Node) -> list[Node]:
        return [t, _first_column(z), *self._given]

    def _slopes(self, t: Node, z: Node) -> Node:
        self._jacobian = self._jacobian or jacobian(self._function, [1, *self._active])
        slopes = call(self._jacobian, *self._arguments(t, z))
        # As `sqrt(y)` has at a start from 0, where it multiplies sensitivities of 0.
        may_be_infinite = any(node.operation in ("sqrt", "power") for node in self._function.nodes)
        return where(abs(slopes) < math.inf, slopes, 0) if may_be_infinite else slopes

    def jacobian(self, t: Node, z: Node) -> Node:
        """Of dy/dt, by y."""
        return arrays.along(self._slopes(t, z), 1, slice(z.shape[0]))

    def slope(self, t: Node, z: Node) -> Node:
        size, width = z.shape
        own = arrays.reshape(call(self._function, *self._arguments(t, z)), (size, 1))
        if width == 1:
            return own
        direct = arrays.along(self._slopes(t, z), 1, slice(size, None))
        return arrays.concatenate([own, chained(self.jacobian(t, z), direct, z)], 1)

    def crossing(self, t: Node, z: Node, end: Node, reached: Node) -> Node:
        """For each switch, the share of this step that comes before it, or inf."""
        return self._switches.crossing(self._arguments(t, z), self._arguments(end, reached))

    def across(self, shares: Node, t: Node, z: Node, end: Node, reached: Node) -> Node:
        """The end of a very short step over a switch. A later switch keeps the old rate longer."""
        if z.shape[1] == 1:
            return reached
        y, old = arrays.along(z, 1, slice(1)), self._arguments(t, z)
        by_t, by_y, *direct = (
            arrays.reshape(each, (1, each.size))
            for each in self._switches.slopes(shares, [0, 1, *self._active], old)
        )
        before, after = self.slope(t, y), self.slope(end, arrays.along(reached, 1, slice(1)))
        moved = chained(by_y, arrays.concatenate([arrays.filled((1, 0), 0), *direct], 1), z)
        jump = (after - before) * (moved / (by_t + arrays.matmul(by_y, before)))
        jump = where(abs(jump) < math.inf, jump, 0)
        return reached + arrays.concatenate([arrays.filled(y.shape, 0), jump], 1)

    def tolerance(self, *states: Node) -> Node:
        """For each element. A derivative need be no better than y itself, over its unit."""
        size = abs(states[0]) if len(states) == 1 else maximum(*map(abs, states))
        relative = self._settings.rtol * size
        atol = constant(np.reshape(self._settings.atol, (-1, 1)) + 1e-300)
        own = atol + arrays.along(relative, 1, slice(1))
        if self._units is None:
            return own
        rest = own * (1 / self._units) + arrays.along(relative, 1, slice(1, None))
        return arrays.concatenate([own, rest], 1)


def chained(by_y: Node, direct: Node, z: Node) -> Node:
    """The whole derivatives of a function of y and the active inputs, from its partial ones."""
    carried = arrays.matmul(by_y, arrays.along(z, 1, slice(1, None)))
    blank = arrays.filled((carried.shape[0], carried.shape[1] - direct.shape[1]), 0)
    return carried + arrays.concatenate([blank, direct], 1)


def _first_column(z: Node) -> Node:
    return arrays.index(z, slice(None), 0, key="first column")


def largest(x: Node) -> Node:
    return arrays.reduce("maximum", abs(x))


def combined(weights: Iterable[float], parts: Sequence[Node]) -> Node:
    pairs = zip(weights, parts, strict=False)
    return arrays.add_all([part * float(weight) for weight, part in pairs if weight])


class Method(Protocol):
    """A way to take one step. Its `memory` is what an accepted step leaves for the next."""

    def first_memory(self, system: System, t: Node, z: Node) -> list[Node]: ...

    def attempt(
        self, system: System, t: Node, z: Node, h: Node, memory: Sequence[Node]
    ) -> tuple[Node, Node, list[Node]]:
        """The state at t + h, its error as a multiple of the tolerance, and the new memory."""
