"""Keeps the NaN of a failed solve or lookup from being lost in a comparison.

A comparison with NaN is false, so a point that should be rejected would take the other branch. Here
such a test has no outcome, and the number that it would have chosen is NaN.
"""

import math
import operator
from collections.abc import Mapping, Sequence
from functools import reduce

from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.composite import composite
from tilewalk_engine.graph.maths import isnan, where
from tilewalk_engine.graph.node import Node, as_node, in_order, remade
from tilewalk_engine.graph.operation import ELEMENTWISE
from tilewalk_engine.graph.rewriting import rewrite
from tilewalk_engine.graph.scan import scans_in
from tilewalk_engine.graph.solvers.solve import Solve


@composite()
def _compared(x: Node) -> Node:
    """Tells a model's own tests from those inside functions, which keep NaN out of indices."""
    return x


class FailedTests:
    """Of one model."""

    def __init__(self) -> None:
        self._may_fail: dict[Node, bool] = {}
        self._is_needed = False

    def marked(self, x: Node) -> Node:
        """An operand of a test, marked if it rests on a solve or a lookup."""
        known = self._may_fail
        for node in in_order([x], known):
            if node not in known:
                own = [node, *(each for scan in scans_in(node) for each in scan.nodes)]
                known[node] = any(map(known.get, node.arguments)) or any(map(_can_fail, own))
        if x.boolean or not known[x]:
            return x
        self._is_needed = True
        return _compared(x)

    def spread(self, outputs: Sequence[Node], kept: Sequence[Node]) -> list[Node]:
        """The outputs, with NaN wherever they rest on a failed test. `kept` is not looked into."""
        if not self._is_needed:
            return list(outputs)
        failures: dict[Node, Node] = {}

        def rule(node: Node) -> Node:
            if (failure := _failure(node, failures)) is None:
                return node
            if not node.boolean:
                return where(failure, math.nan, node)
            failures[node] = arrays.broadcast_to(failure, node.shape)
            return node

        return rewrite(outputs, rule, {node: node for node in kept})


def _can_fail(node: Node) -> bool:
    return node.operation == "on_grid" or isinstance(node.detail, Solve)


def _failure(node: Node, failures: Mapping[Node, Node]) -> Node | None:
    """Where the node needs a test that has no outcome."""
    if marked := [a for a in node.arguments if a.operation == "compared"]:
        return reduce(operator.or_, map(isnan, marked))
    if not any(argument in failures for argument in node.arguments):
        return None
    own = [failures.get(argument, as_node(False)) for argument in node.arguments]
    match node.operation:
        case "and" | "or":  # either side can settle it alone
            a, b = (x if node.operation == "and" else ~x for x in node.arguments)
            return (own[0] & (own[1] | b)) | (own[1] & a)
        case "where" if node.boolean:
            return own[0] | where(node.arguments[0], own[1], own[2])
        case _ if node.operation in ELEMENTWISE:
            return reduce(operator.or_, own)
        case _ if node.boolean:  # it only moves elements
            pairs = zip(own, node.arguments, strict=True)
            return remade(
                node, [arrays.broadcast_to(f, a.shape) if a.boolean else a for f, a in pairs]
            )
    return None
