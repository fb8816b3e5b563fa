"""The places at which a rate can jump: a comparison flips, or a `floor`, `%` or table moves on.

A step that crosses one is cut short, and the switch itself is passed in a step of next to no
length. So a brief dose is never stepped over, and the sensitivities get their own jump there.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.gradient.reverse import value_and_gradient
from tilewalk_engine.graph.maths import equal, floor, maximum, minimum, not_equal, where
from tilewalk_engine.graph.node import Node, as_number, constant, make
from tilewalk_engine.graph.solvers.control import call
from tilewalk_engine.graph.solvers.subgraph import Subgraph, dependents, placeholder

_COMPARISONS, _ROUNDINGS = ("less", "less_equal"), ("floor", "remainder", "search")
_LONGEST_TABLE = 1000  # a stop at each point of a longer one would use up all the steps


def _is_switch(node: Node) -> bool:
    if node.operation == "search":
        return 1 < node.arguments[0].size <= _LONGEST_TABLE
    return node.operation in _COMPARISONS + _ROUNDINGS


def _measure(node: Node) -> Node:
    """A comparison switches where this is 0, and a rounding where it is whole."""
    first, second = node.arguments[0], node.arguments[-1]
    if node.operation == "floor":
        return first
    if node.operation == "search":
        above = minimum(maximum(node, 1), arrays.count(first.size - 1))
        low, high = (make("gather", first, place) for place in (above - 1, above))
        return above + (second - low) / (high - low)
    return first / second if node.operation == "remainder" else first - second


def _side(node: Node) -> Node:
    return floor(_measure(node)) if node.operation == "remainder" else as_number(node)


def _joined(nodes: Sequence[Node]) -> Node:
    return arrays.concatenate([arrays.flatten(node) for node in nodes])


@dataclass(frozen=True, eq=False)
class Switches:
    function: Subgraph  # of t, y and further inputs

    @cached_property
    def nodes(self) -> list[Node]:
        moving = dependents(self.function.inputs[:2], self.function.output)
        return [node for node in moving if _is_switch(node)]

    @cached_property
    def _measures(self) -> Node:
        return _joined([_measure(node) for node in self.nodes])

    def crossing(self, before: Sequence[Node], after: Sequence[Node]) -> Node:
        """For each switch, about what share of a step comes before it, or inf if it is not crossed.

        Both ends of the step are given as the function's arguments.
        """
        parts = self._measures, _joined([_side(node) for node in self.nodes])
        (start, first), (end, last) = (
            [call(Subgraph(self.function.inputs, part), *arguments) for part in parts]
            for arguments in (before, after)
        )
        is_rounding = np.repeat(
            [node.operation in _ROUNDINGS for node in self.nodes], [n.size for n in self.nodes]
        )
        edge = where(constant(is_rounding), first + (end > start), 0)
        share = (edge - start) / (end - start)
        is_crossed = not_equal(first, last) & equal(end, end)
        return where(is_crossed, where((share >= 0) & (share <= 1), share, 0.5), math.inf)

    def slopes(self, shares: Node, places: Sequence[int], arguments: Sequence[Node]) -> list[Node]:
        """The derivatives of the switch that comes first, by the inputs at these places."""
        weights, inputs = placeholder(shares.shape), self.function.inputs
        _, gradients = value_and_gradient(self._measures, [inputs[k] for k in places], weights)
        is_first = equal(shares, arrays.reduce("minimum", shares))
        chosen = is_first & equal(arrays.cumsum(is_first, 0), 1)
        return [
            arrays.flatten(call(Subgraph((*inputs, weights), each), *arguments, as_number(chosen)))
            for each in gradients
        ]
