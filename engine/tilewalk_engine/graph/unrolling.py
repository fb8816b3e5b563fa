"""Writes out each iteration of a graph's scans, for a reader that cannot look into a loop."""

from dataclasses import dataclass

import numpy as np

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.loop import Loop
from tilewalk_engine.graph.node import Node, in_order, remade
from tilewalk_engine.graph.scan import Scan
from tilewalk_engine.graph.work import scan_steps


def steps_to_unroll(*outputs: Node) -> int:
    return sum(scan_steps(node.detail) for node in in_order(outputs) if node.operation == "scan")


def unrolled(output: Node) -> Node:
    """The same value, with no loop in its graph."""
    return all_unrolled(output)[0]


def all_unrolled(*outputs: Node) -> list[Node]:
    new: dict[Node, Node] = {}
    runs: dict[Node, _Unrolling] = {}
    for node in in_order(outputs):
        if node.operation == "scan":
            runs[node] = _Unrolling({argument: new[argument] for argument in node.arguments})
            runs[node].repeat(node.detail, 0)
        elif node.operation == "result":
            new[node] = runs[node.arguments[0]].result(node.detail)
        else:
            new[node] = _rebuilt(node, tuple(new[argument] for argument in node.arguments))
    return [new[output] for output in outputs]


def _rebuilt(node: Node, arguments: tuple[Node, ...]) -> Node:
    if arguments == node.arguments:
        return node
    return remade(node, arguments)


@dataclass(frozen=True)
class _Patchwork:
    """An array of which each element is somewhere in another, so that `put` computes nothing."""

    sources: AnyArray  # each element's place in the list of pieces
    places: AnyArray  # and its place in that piece


class _Unrolling:
    def __init__(self, given: dict[Node, Node]) -> None:
        self._values: dict[Node, Node | _Patchwork] = dict(given)
        self._records: dict[Node, dict[int, Node]] = {}  # by iteration
        self._pieces: list[Node] = []
        self._numbers: dict[Loop, int] = {}

    def result(self, wanted: Node) -> Node:
        if not wanted.loop:
            return self._node(wanted)
        return arrays.stack([node for _, node in sorted(self._records[wanted].items())])

    def repeat(self, scan: Scan, outer_iteration: int) -> None:
        values = self._values
        values |= {c.state: values[c.first] for c in scan.carried}
        for number in scan.numbers(outer_iteration):
            self._numbers[scan.loop] = number
            for step in scan.steps:
                if isinstance(step, Scan):
                    self.repeat(step, number)
                else:
                    values[step] = self._compute(step)
            for node in scan.records:
                self._records.setdefault(node, {})[number] = self._node(node)
            values |= {c.state: values[c.following] for c in scan.carried}
        values |= {c.last: values[c.state] for c in scan.carried}

    def _compute(self, node: Node) -> Node | _Patchwork:
        first, *rest = node.arguments
        if node.operation == "row":
            number = self._numbers[node.loop]
            row = np.arange(number * node.size, (number + 1) * node.size).reshape(node.shape)
            return arrays.take(self._node(first), row)
        if node.operation == "put":
            old, new = self._patchwork(first), self._patchwork(rest[1])
            sources, places, where = (
                old.sources.copy(),
                old.places.copy(),
                np.asarray(self._node(rest[0]).value),
            )
            sources.flat[where], places.flat[where] = new.sources, new.places
            return _Patchwork(sources, places)
        if node.operation == "take" and isinstance(array := self._values[first], _Patchwork):
            where = np.asarray(self._node(rest[0]).value)
            return self._joined(array.sources.ravel()[where], array.places.ravel()[where])
        return _rebuilt(node, tuple(map(self._node, node.arguments)))

    def _patchwork(self, node: Node) -> _Patchwork:
        if isinstance(value := self._values[node], _Patchwork):
            return value
        self._pieces.append(value)
        places = np.arange(value.size).reshape(value.shape)
        return _Patchwork(np.full(value.shape, len(self._pieces) - 1), places)

    def _node(self, node: Node) -> Node:
        value = self._values[node]
        return value if isinstance(value, Node) else self._joined(value.sources, value.places)

    def _joined(self, sources: AnyArray, places: AnyArray) -> Node:
        used, which = np.unique(sources, return_inverse=True)
        pieces = [self._pieces[source] for source in used]
        if len(pieces) == 1 and not pieces[0].ndim and not np.ndim(places):
            return pieces[0]
        starts = np.cumsum([0, *(piece.size for piece in pieces)])
        whole = arrays.concatenate(list(map(arrays.flatten, pieces))) if pieces[1:] else pieces[0]
        return arrays.take(whole, np.asarray(starts[which].reshape(np.shape(places)) + places))
