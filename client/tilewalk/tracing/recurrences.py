"""Turns an unrolled recurrence, such as a filter or fixed steps of an ODE, back into a loop.

A recurrence shows as a long path through the graph whose operations repeat. One node from each
repeat makes a series, with a node for each pass. Its arguments make further series, each of which
is the same node in all passes, or a row of an array, or an earlier pass of a series, or a new one.
Passes that do not fit, such as the first few, stay as they are.
"""

from collections.abc import Iterator

from tilewalk.tracing import graph
from tilewalk.tracing.graph import Loop, Node
from tilewalk.tracing.rolling import Roller, rolled

Series = tuple[Node, ...]

_LEAST_DEPTH, _LEAST_PASSES = 60, 12
_LONGEST_PERIOD, _MOST_PERIODS, _MOST_TRIMS, _MOST_LOOPS = 200, 6, 40, 12


class _Misfit(Exception):
    """Only these passes fit."""

    def __init__(self, fits: list[bool]) -> None:
        middle = len(fits) // 2
        misfits = [place for place, fit in enumerate(fits) if not fit]
        first = max((place + 1 for place in misfits if place <= middle), default=0)
        self.passes = slice(first, min((p for p in misfits if p > middle), default=len(fits)))


def _require(fits: list[bool]) -> None:
    if not all(fits):
        raise _Misfit(fits)


class _Builder:
    def __init__(self, anchors: Series, roller: Roller, names: dict[Node, str]) -> None:
        self.loop, self._roller, self._names = Loop(len(anchors)), roller, names
        self.arguments: list[Node] = []
        self.owners: dict[Node, list[tuple[Series, int]]] = {}
        self.made: dict[Series, Node] = {}
        self._following: dict[Node, Series] = {}
        self._build(anchors)
        self.loop.carried = {slot: self.made[series] for slot, series in self._following.items()}

    def _slot(self, argument: Node, example: Node) -> Node:
        self.arguments.append(argument)
        self.loop.slots.append(slot := Node("slot", (), example.shape, example.boolean))
        return slot

    def _build(self, series: Series) -> Node:
        if series not in self.made:
            self.made[series] = node = self._new(series)
            if name := next(filter(None, map(self._names.get, series[::-1])), None):
                self._names.setdefault(node, name)
        return self.made[series]

    def _new(self, series: Series) -> Node:
        middle = len(series) // 2
        example = series[middle]
        _require([(n.shape, n.boolean) == (example.shape, example.boolean) for n in series])
        if len(set(series)) == 1:
            return self._slot(example, example)
        if self._roller.are_alike(series[middle - 1 : middle + 2]):
            _require([self._roller.are_alike((node, example)) for node in series])
            self.loop.rows.add(slot := self._slot(self._roller.each(series), example))
            return slot
        for earlier, place in self.owners.get(example, ()):
            if place < middle:
                return self._carried(series, earlier, middle - place)
        form = _form(example)
        _require([_form(node) == form and node.operation != "loop" for node in series])
        for place, node in enumerate(series):
            self.owners.setdefault(node, []).append((series, place))
        columns = list(zip(*(node.arguments for node in series), strict=True))
        if example.operation == "take":  # its places are part of the operation
            return graph.remade(example, [self._build(columns[0]), example.arguments[1]])
        return graph.remade(example, [self._build(column) for column in columns])

    def _carried(self, series: Series, earlier: Series, lag: int) -> Node:
        _require([place < lag or node is earlier[place - lag] for place, node in enumerate(series)])
        slot = self._slot(series[0], series[-1])
        self._following[slot] = following = (*series[1:], earlier[-lag])
        if lag > 1 and following not in self.made:
            self.made[following] = self._carried(following, earlier, lag - 1)
        return slot


def _form(node: Node) -> object:
    places = node.arguments[1] if node.operation == "take" else None
    return node.operation, repr(node.detail), len(node.arguments), places


def _longest_path(root: Node) -> list[Node]:
    depths: dict[Node, int] = {}
    for node in graph.in_order([root]):
        depths[node] = 1 + max(map(depths.__getitem__, node.arguments), default=0)
    path = [root]
    while path[-1].arguments:
        path.append(max(path[-1].arguments, key=depths.__getitem__))
    return path[::-1] if len(path) > _LEAST_DEPTH else []


def _anchors(path: list[Node]) -> Iterator[Series]:
    """Nodes a period apart, for each of the shortest periods with which the path repeats."""
    steps, middle, found = [(node.operation, node.shape) for node in path], len(path) // 2, 0
    for period in range(1, min(_LONGEST_PERIOD, len(path) // _LEAST_PASSES) + 1):
        repeats = [steps[i] == steps[i + period] for i in range(len(path) - period)]
        run = _Misfit(repeats).passes
        anchors = tuple(path[run.start : run.stop + period : period])
        if len(anchors) >= _LEAST_PASSES and run.start <= middle and found < _MOST_PERIODS:
            found += 1
            yield anchors


def _fitted(root: Node, names: dict[Node, str]) -> _Builder | None:
    if not (path := _longest_path(root)):
        return None
    roller = Roller(root, names)
    for anchors in _anchors(path):
        for _ in range(_MOST_TRIMS):
            if len(anchors) < _LEAST_PASSES:
                break
            try:
                builder = _Builder(anchors, roller, names)
            except _Misfit as misfit:
                anchors = anchors[misfit.passes]
            except RecursionError:  # the series never meet their own earlier passes
                break
            else:
                return builder if builder.loop.carried else None
    return None


def _replaced(root: Node, builder: _Builder, names: dict[Node, str]) -> Node:
    loop, owners = builder.loop, builder.owners
    whole = Node("loop", tuple(builder.arguments), (), False, loop)
    results: dict[Node, Node] = {}
    made: dict[Node, Node] = {}
    for node in graph.in_order([root], lambda node: () if node in owners else node.arguments):
        if node in owners:
            series, place = owners[node][0]
            if (value := builder.made[series]) not in results:
                shape = (loop.passes, *value.shape)
                results[value] = Node("result", (whole,), shape, False, len(loop.kept))
                loop.kept.append(value)
            row = graph.index(results[value], (place,))
            made[node] = graph.as_boolean(row) if node.boolean else row
        else:
            made[node] = graph.remade(node, [made[argument] for argument in node.arguments])
        if node in names:
            names.setdefault(made[node], names[node])
    return made[root]


def looped(root: Node, names: dict[Node, str]) -> Node:
    for _ in range(_MOST_LOOPS):
        if (builder := _fitted(root, names)) is None:
            break
        root = rolled(_replaced(root, builder, names), names)
    return root
