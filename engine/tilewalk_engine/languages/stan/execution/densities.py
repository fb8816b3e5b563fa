"""Keeps track of the `_lpdf` calls, so that `target += lprior` can be seen as its distributions."""

from collections.abc import Container, Hashable

from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.node import Node
from tilewalk_engine.languages.stan.execution.control import Path
from tilewalk_engine.languages.stan.execution.effects import Observed
from tilewalk_engine.languages.stan.library.table import Scored
from tilewalk_engine.languages.stan.syntax import Apply
from tilewalk_engine.model.tree import Span

_MOST_TERMS = 10_000  # since a sum that doubles itself has no end of them


class Densities:
    def __init__(self, intact: Container[Node]) -> None:
        self._intact = intact
        self._by_total: dict[Node, Observed] = {}
        self._dropped: dict[Hashable, dict[Path, int]] = {}  # where Stan drops each constant

    def total(self, call: Apply, scored: Scored) -> Node:
        left, distribution, suffix = scored
        total = arrays.total(distribution.logpdf(left), self._intact)
        if total.value is None:
            label = call.arguments[0].span.text + suffix
            self._by_total[total] = Observed(call, None, label, left, distribution)
        return total

    def split(self, value: Node) -> tuple[list[Observed], list[Node]]:
        """The distributions' log densities that a sum adds, and its other terms."""
        densities, rest, waiting = list[Observed](), list[Node](), [value]
        while waiting and len(densities) + len(rest) < _MOST_TERMS:
            node = waiting.pop()
            is_sum = node.operation in ("add", "subtract") and not node.ndim
            if node in self._by_total:
                densities.append(self._by_total[node])
            elif is_sum and node not in self._intact:
                first, second = node.arguments
                waiting += [second if node.operation == "add" else -second, first]
            else:
                rest.append(node)
        return (densities, rest) if densities and not waiting else ([], [value])

    def note_dropped(self, span: Span, value: Node, path: Path) -> None:
        """Under a mask, what Stan drops cancels only if the other side drops the same."""
        key: Hashable = span
        if density := self._by_total.get(value):
            given = (density.left, *density.distribution.arguments)
            fixed = (x.shape if _uses_parameters(x) else x for x in given)
            key = (density.distribution.name, density.label, *fixed)
        paths = self._dropped.setdefault(key, {})
        while path and paths.pop((*path[:-1], (path[-1][0], not path[-1][1])), 0):
            path = path[:-1]
        if path:
            paths[path] = span.line

    def uncancelled_line(self) -> int | None:
        return min((n for paths in self._dropped.values() for n in paths.values()), default=None)


def _uses_parameters(x: Node) -> bool:
    return (x.varies or x.recurs) if x.loop else x.value is None
