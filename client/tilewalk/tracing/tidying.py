"""Drops `+ 0` and `* 1`. That comes last, or a row of data with a 0 would look unlike the rest."""

from tilewalk.tracing import graph
from tilewalk.tracing.graph import ONE, ZERO, Node

_NEUTRAL = {"+": ZERO, "-": ZERO, "*": ONE, "/": ONE, "**": ONE}


def _tidy(node: Node) -> Node:
    if node.operation in _NEUTRAL:
        left, right = node.arguments
        if right is _NEUTRAL[node.operation]:
            return left
        if left is _NEUTRAL[node.operation] and node.operation in ("+", "-", "*"):
            return graph.apply("negative", right) if node.operation == "-" else right
    return node


def tidied(root: Node, names: dict[Node, str]) -> Node:
    return graph.rewritten(root, _tidy, names)
