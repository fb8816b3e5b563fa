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


def describe(outputs: Sequence[Node], prefix: str) -> tuple[dict[str, Any], dict[str, AnyArray]]:
    """Return the description, and its constants under names that begin with `prefix`."""
    places: dict[Node, int] = {}
    rows: list[dict[str, Any]] = []
    arrays: dict[str, AnyArray] = {}

    def place(node: Node) -> int:
        """Constants get their rows on first use, since a slice has no use for its indices."""
        if node not in places:
            assert node.value is not None
            arrays[name := f"{prefix}_{len(rows)}"] = node.value
            add(node, "indices" if node.value.dtype.kind == "i" else "constant", name, [])
        return places[node]

    def add(node: Node, operation: str, detail: Any, arguments: list[int]) -> None:
        places[node] = len(rows)
        rows.append(
            {
                "operation": operation,
                "shape": node.shape,
                "boolean": node.boolean,
                "detail": detail,
                "arguments": arguments,
            }
        )

    outputs = lowered(outputs)
    for node in in_order(outputs):
        if node.operation == "window":
            name, start = node.detail
            add(whole := input_node(name, ()), "input", name, [])
            add(node, "slice", (start, start + node.size), [places[whole]])
        elif node.operation == "take" and (first := _first_of_a_run(node.arguments[1])) is not None:
            add(node, "slice", (first, first + node.size), [place(node.arguments[0])])
        elif node.value is None:
            add(node, node.operation, node.detail, [place(a) for a in node.arguments])
    return {"outputs": [place(output) for output in outputs], "nodes": rows}, arrays


def _first_of_a_run(indices: Node) -> int | None:
    """A slice costs a device nothing, where a gather moves every element."""
    if indices.value is None:
        return None
    flat = indices.value.ravel()
    return int(flat[0]) if np.all(np.diff(flat) == 1) else None
