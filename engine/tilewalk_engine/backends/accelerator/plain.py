"""A graph as plain data, for a program that runs under another Python.

The description is JSON and holds no number of the job. Those are in named arrays, so that one
compiled program serves every data set of the same shape.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.graph.node import Node, in_order, input_node
from tilewalk_engine.graph.rewriting import lowered
from tilewalk_engine.graph.scan import Scan

# Composites that the device has a row for. Only gradients use this one, and it is bounded, so its
# plain form has all the digits that they need.
WHOLE = {"softplus_slope"}


def describe(outputs: Sequence[Node], prefix: str) -> tuple[dict[str, Any], dict[str, AnyArray]]:
    """Return the description, and its constants under names that begin with `prefix`."""
    outputs, rows = lowered(outputs, WHOLE), _Rows(prefix)
    for node in in_order(outputs):
        if node.operation == "window":
            name, start = node.detail
            rows.add(whole := input_node(name, ()), "input", name)
            rows.add(node, "slice", (start, start + node.size), [whole])
        elif node.operation == "take" and (first := _first_of_a_run(node.arguments[1])) is not None:
            rows.add(node, "slice", (first, first + node.size), node.arguments[:1])
        elif node.operation == "scan":
            rows.add(node, "scan", _loop(node.detail, node.arguments), node.arguments)
        elif node.operation == "result":
            scan = node.arguments[0].detail
            results = [*(each.last for each in scan.carried), *scan.records]
            rows.add(node, "result", results.index(node.detail), node.arguments)
        elif node.value is None:
            rows.add(node, node.operation, node.detail, node.arguments)
    return rows.graph(outputs), rows.arrays


class _Rows:
    def __init__(self, prefix: str = "") -> None:
        self._prefix, self._places = prefix, dict[Node, int]()
        self._rows: list[dict[str, Any]] = []
        self.arrays: dict[str, AnyArray] = {}

    def _place(self, node: Node) -> int:
        """Constants get their rows on first use, since a slice has no use for its indices."""
        if node not in self._places:
            assert node.value is not None
            self.arrays[name := f"{self._prefix}_{len(self._rows)}"] = node.value
            self.add(node, "indices" if node.value.dtype.kind == "i" else "constant", name)
        return self._places[node]

    def add(self, node: Node, operation: str, detail: Any, arguments: Sequence[Node] = ()) -> None:
        row = {"operation": operation, "shape": node.shape, "boolean": node.boolean}
        self._rows.append(row | {"detail": detail, "arguments": [*map(self._place, arguments)]})
        self._places[node] = len(self._rows) - 1

    def graph(self, outputs: Sequence[Node]) -> dict[str, Any]:
        return {"outputs": [*map(self._place, outputs)], "nodes": self._rows}


def _loop(scan: Scan, operands: Sequence[Node]) -> dict[str, Any]:
    assert not scan.inner
    body = _Rows()
    for node in (*operands, *(each.state for each in scan.carried), scan.loop.counter):
        body.add(node, "leaf", None)
    for node in scan.nodes:
        body.add(node, node.operation, node.detail, node.arguments)
    return {
        "iterations": scan.loop.iterations,
        "reverse": scan.reverse,
        "firsts": [operands.index(each.first) for each in scan.carried],
        "body": body.graph([*(each.following for each in scan.carried), *scan.records]),
    }


def _first_of_a_run(indices: Node) -> int | None:
    """A slice costs a device nothing, where a gather moves every element."""
    if indices.value is None:
        return None
    flat = indices.value.ravel()
    return int(flat[0]) if np.all(np.diff(flat) == 1) else None
