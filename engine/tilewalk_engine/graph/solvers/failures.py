"""Tells which of a graph's solves failed."""

from collections.abc import Sequence

from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.maths import isnan
from tilewalk_engine.graph.node import Node, in_order
from tilewalk_engine.graph.scan import result, scan_for, scan_node, scans_in
from tilewalk_engine.graph.solvers.solve import Solve


def failure_flags(outputs: Sequence[Node]) -> list[tuple[Solve, Node]]:
    """Each solve, with whether it gives NaN from arguments that have none."""
    flags = []
    for node in in_order(outputs):
        if isinstance(node.detail, Solve):
            flags.append((node.detail, _failed(node)))
        for inner in (inner for scan in scans_in(node) for inner in scan.nodes):
            if isinstance(inner.detail, Solve):
                each = _failed(inner)
                every = result(scan_node(scan_for([each], node.detail.recurrence)), each)
                flags.append((inner.detail, arrays.reduce("add", every) > 0))
    return flags


def _failed(node: Node) -> Node:
    def gaps(array: Node) -> Node:
        return arrays.reduce("add", isnan(array))

    given = arrays.add_all([gaps(each) for each in node.arguments if each.value is None])
    return (gaps(node) > 0) & (given < 1)
