"""The scan: a recurrence over a nest of loops, as each reader of the graph runs it.

A `scan` node has a `Scan` as its detail, and as its arguments all that the body reads from outside.
A `result` node has that node as its argument. Its detail is a node of the body, for its value in
every iteration, or the `last` of a value that the outermost loop carries.

Scans over one `Loop` in one direction agree on what their states mean, so they can be merged.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tilewalk_engine.common.array_types import AnyArray, Shape
from tilewalk_engine.graph.loop import Carried, Loop
from tilewalk_engine.graph.node import Node, check_shape
from tilewalk_engine.graph.operation import STRUCTURAL

Recurrence = Mapping[Node, Carried]  # by state, for all loops of a nest


@dataclass(frozen=True, eq=False)
class Scan:
    loop: Loop
    reverse: bool  # it takes its iterations from the last to the first
    carried: tuple[Carried, ...]
    records: tuple[Node, ...]
    nodes: tuple[Node, ...]  # of the body, each after its arguments
    inner: tuple[Scan, ...]

    def nest(self) -> Iterator[Scan]:
        yield self
        for scan in self.inner:
            yield from scan.nest()

    @property
    def recurrence(self) -> Recurrence:
        return {c.state: c for scan in self.nest() for c in scan.carried}

    def numbers(self, outer_iteration: int) -> range:
        numbers = range(*self.loop.starts[outer_iteration : outer_iteration + 2])
        return numbers[::-1] if self.reverse else numbers

    @cached_property
    def closure(self) -> list[Node]:
        """What the iterations read and do not make, once for each use."""
        read = [argument for node in self.nodes for argument in node.arguments]
        read += [node for scan in self.inner for node in scan.outside]
        read += [c.following for c in self.carried]
        return [node for node in read if node.loop is not self.loop]

    @cached_property
    def outside(self) -> list[Node]:
        return [*self.closure, *(c.first for c in self.carried)]

    @cached_property
    def steps(self) -> list[Node | Scan]:
        """The body in an order that reads an array before changing it, wherever one does."""
        steps: list[Node | Scan] = [*self.nodes, *self.inner]
        makers: dict[Node, Node | Scan] = {node: node for node in self.nodes}
        makers |= {c.last: scan for scan in self.inner for c in scan.carried}
        unread = Counter(node for step in steps for node in _reads(step))
        awaited, users = Counter[Node | Scan](), defaultdict(list)
        for step in steps:
            for node in filter(makers.__contains__, _reads(step)):
                awaited[step] += 1
                users[makers[node]].append(step)
        readers, changers, ordered = deque[Node | Scan](), list[Node | Scan](), []

        def offer(candidates: Iterable[Node | Scan]) -> None:
            for step in candidates:
                if not awaited[step]:
                    (changers if _changes(step) else readers).append(step)

        offer(steps)
        while readers or changers:
            if readers:
                step = readers.popleft()
            else:
                free = (s for s in changers if all(unread[old] == 1 for _, old in _changes(s)))
                changers.remove(step := next(free, changers[0]))
            ordered.append(step)
            unread.subtract(_reads(step))
            awaited.subtract(users[step])
            offer(dict.fromkeys(users[step]))
        return ordered

    @cached_property
    def in_place(self) -> dict[Node, Node]:
        """Each update and inner state that may take over an array's memory, with that array.

        Without this, a loop that fills a vector would copy all of it in every iteration.
        """
        owned = {c.state for c in self.carried} | set(filter(is_update, self.nodes))
        owned |= {c.last for scan in self.inner for c in scan.carried}
        needed = {c.following for c in self.carried}
        found = {}
        for step in reversed(self.steps):
            reads = _reads(step)
            for new, old in _changes(step):
                is_free = old in owned and old not in needed and reads.count(old) == 1
                if is_free and old.shape == new.shape:
                    found[new] = old
            needed.update(reads)
        return found


def is_update(node: Node) -> bool:
    return node.operation in STRUCTURAL and bool(STRUCTURAL[node.operation].update)


def _reads(step: Node | Scan) -> list[Node]:
    return step.outside if isinstance(step, Scan) else list(step.arguments)


def _changes(step: Node | Scan) -> list[tuple[Node, Node]]:
    """The arrays that a step makes by changing others, with those."""
    if isinstance(step, Scan):
        return [(c.state, c.first) for c in step.carried]
    return [(step, step.arguments[0])] if is_update(step) else []


def scans_in(node: Node) -> list[Scan]:
    return list(node.detail.nest()) if node.operation == "scan" else []


def body_of(
    wanted: Iterable[Node], recurrence: Recurrence, is_given: Callable[[Node], bool] | None = None
) -> list[Node]:
    """The nodes in loops that are needed for `wanted`, each after its arguments."""
    found: set[Node] = set()
    waiting = list(wanted)
    while waiting:
        node = waiting.pop()
        if node in found or not (node.loop or node.operation == "last"):
            continue
        found.add(node)
        if is_given and is_given(node):
            continue
        if node.operation == "state":
            waiting += [recurrence[node].first, recurrence[node].following]
        else:
            waiting += [node.detail] if node.operation == "last" else node.arguments
    return sorted(found, key=lambda node: node.serial)


def substituted(
    recurrence: Recurrence, states: Container[Node], new: Mapping[Node, Node]
) -> dict[Node, Carried]:
    """What carries these states, once each node in `new` stands for its value there."""
    return {
        state: replace(
            c, first=new.get(c.first, c.first), following=new.get(c.following, c.following)
        )
        for state, c in recurrence.items()
        if state in states
    }


def scan_for(wanted: Sequence[Node], recurrence: Recurrence, reverse: bool = False) -> Scan:
    """The least scan that gives `wanted`, which are as the details of results."""
    nodes: dict[Loop, list[Node]] = defaultdict(list)
    inner: dict[Loop | None, dict[Loop, None]] = defaultdict(dict)
    for node in body_of(wanted, recurrence):
        if loop := node.loop:
            nodes[loop].append(node)
        while loop:
            inner[loop.outer][loop] = None
            loop = loop.outer
    records = set(wanted)

    def build(loop: Loop) -> Scan:
        return Scan(
            loop,
            reverse,
            tuple(recurrence[node] for node in nodes[loop] if node.operation == "state"),
            tuple(node for node in nodes[loop] if node in records),
            tuple(node for node in nodes[loop] if node.arguments),
            tuple(map(build, inner[loop])),
        )

    (outermost,) = inner[None]
    return build(outermost)


def scan_node(scan: Scan) -> Node:
    arguments = tuple(dict.fromkeys(scan.outside))
    return Node("scan", (), arguments, scan, uses_data=any(a.uses_data for a in arguments))


def result_shape(wanted: Node) -> Shape:
    shape = (wanted.loop.iterations, *wanted.shape) if wanted.loop else wanted.shape
    check_shape(shape)
    return shape


def result(scan: Node, wanted: Node, missing: AnyArray | None = None) -> Node:
    shape, uses_data = result_shape(wanted), scan.uses_data
    return Node("result", shape, (scan,), wanted, wanted.boolean, None, False, uses_data, missing)
