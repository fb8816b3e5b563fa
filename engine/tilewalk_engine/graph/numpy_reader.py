"""Runs a graph with NumPy: for checks at submission, for predictions, and as the reference."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tilewalk_engine.common.allowance import spend
from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.graph.node import Node, in_order
from tilewalk_engine.graph.numpy_scan import run_scan
from tilewalk_engine.graph.operation import compute

_BATCH_ELEMENTS = 2_000_000


Change = Callable[[Node, AnyArray], AnyArray]


def evaluate(
    outputs: Sequence[Node], given: Mapping[Node, AnyArray], change: Change | None = None
) -> list[AnyArray]:
    """Return each output, for walkers along a last axis. Any node may be given, not inputs only.

    `change` may alter the result of each operation outside the scans.
    """
    walkers = next(iter(given.values())).shape[-1]
    order = [node for node in in_order(outputs, given) if node not in given]
    largest = max((node.size for node in order if node.value is None), default=1)
    batch = max(1, _BATCH_ELEMENTS // max(largest, 1))
    spend(largest if batch == 1 else 0)  # a batch of smaller arrays takes little memory
    results = [np.empty((*n.shape, walkers), bool if n.boolean else np.float64) for n in outputs]
    for first in range(0, walkers, batch):
        some = slice(first, first + batch)
        values = run_nodes(
            order, outputs, {node: array[..., some] for node, array in given.items()}, change
        )
        for result, output in zip(results, outputs, strict=True):
            result[..., some] = values[output]
    return results


def run_nodes(
    order: list[Node],
    outputs: Sequence[Node],
    values: dict[Node, Any],
    change: Change | None = None,
) -> dict[Node, AnyArray]:
    uses = Counter([*outputs, *(argument for node in order for argument in node.arguments)])
    inputs = {node.detail: array for node, array in values.items() if node.operation == "input"}
    for node in order:
        if node.value is not None:
            values[node] = node.value[..., None]
            continue
        spend()
        operands = [values[argument] for argument in node.arguments]
        if node.operation == "scan":
            values[node] = run_scan(node.detail, dict(zip(node.arguments, operands, strict=True)))
        elif node.operation == "window":
            name, first = node.detail
            values[node] = inputs[name][first : first + node.size].reshape(*node.shape, -1)
        elif node.operation == "result":
            values[node] = operands[0][node.detail]
        else:
            values[node] = compute(node.operation, node.detail, operands)
            values[node] = change(node, values[node]) if change else values[node]
        for argument in node.arguments:
            uses[argument] -= 1
            if not uses[argument]:
                del values[argument]
    return values
