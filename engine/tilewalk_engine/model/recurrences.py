"""Builds the loop primitive for the values that only running the passes in order can give."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph.loop import Carried, Loop
from tilewalk_engine.graph.node import Node, check_shape, check_work, constant, reserve
from tilewalk_engine.graph.numpy_loop import Results, run_loop
from tilewalk_engine.graph.work import loop_elements, loop_steps
from tilewalk_engine.model.frames import Frame, frame_of

_MOST_FOLDED_STEPS = 1_000_000  # about a second; a longer recurrence on data runs on the device
_MOST_VISITS = 500_000  # of nodes, since each value that is asked for walks the body again
_ELEMENTS_PER_STEP = 100  # counts folding's time against the limit on memory

Wanted = Node | Carried  # a node's value in every pass, or a carried value after the last


class Recurrences:
    """All that is asked of one outermost loop shares one `loop` node, which `finish` fills in."""

    def __init__(self, frame: Frame, every: Callable[[Node], Node]) -> None:
        """`every` stacks a node's values in all passes."""
        self._frame, self._every = frame, every
        self._node = Node("loop", ())
        self._wanted: list[Wanted] = []
        self._folded: Results = {}
        self._visits = 0

    def result(self, wanted: Wanted) -> Node:
        each = wanted.state if isinstance(wanted, Carried) else wanted
        shape = each.shape if isinstance(wanted, Carried) else (frame_of(each).passes, *each.shape)
        check_shape(shape)
        missing = self._missing_cell(each)
        loop = self._loop([wanted])
        check_work(loop_elements(loop))
        steps = loop_steps(loop)
        known = {n: n.value[..., None] for n in loop.outside if n.value is not None}
        if known.keys() >= set(loop.outside) and steps <= _MOST_FOLDED_STEPS:
            reserve(max(steps * _ELEMENTS_PER_STEP, loop_elements(loop) // 10, int(np.prod(shape))))
            if wanted not in self._folded:
                self._folded |= run_loop(loop, known)
            result = constant(self._folded[wanted][..., 0])
        else:
            result = Node("result", shape, (self._node,), wanted, each.boolean)
            self._wanted.append(wanted)
        result.uses_data = any(node.uses_data for node in loop.outside)
        result.missing = np.broadcast_to(missing, shape) if missing else None
        return result

    def finish(self) -> None:
        if self._wanted:
            loop = self._loop(self._wanted)
            self._node.detail, self._node.arguments = loop, tuple(dict.fromkeys(loop.outside))
        self._node, self._wanted = Node("loop", ()), []

    def _needed(self, roots: Iterable[Node], visit: Callable[[Node], Iterable[Node]]) -> list[Node]:
        """The nodes in loops that the roots need, in the order of the text."""
        found: set[Node] = set()
        waiting = list(roots)
        while waiting:
            node = waiting.pop()
            if node.loop is None or node in found:
                continue
            found.add(node)
            if node.operation == "state":
                carried = frame_of(node).carried[node]
                waiting += [carried.first, carried.following]
            else:
                waiting += [node.detail.state] if node.operation == "last" else visit(node)
        self._visits += len(found)
        if self._visits > _MOST_VISITS:
            message = "This loop has too many statements that build on each other to compile."
            raise Fault("limit", f"{message} Write repeated ones as an inner loop.")
        return sorted(found, key=lambda node: node.serial)

    def _tabulated(self, node: Node) -> tuple[Node, ...]:
        """Turn an index, or a number that the data decides, into a row of a table."""
        is_number = node.size == 1 and not node.varies and not node.recurs
        if node.operation == "places" or (is_number and node.operation not in ("row", "counter")):
            table = self._every(node)
            if table.value is not None:
                node.operation, node.detail = "row", None
                node.arguments = (table, frame_of(node).counter)
        return node.arguments

    def _loop(self, wanted: list[Wanted]) -> Loop:
        records = dict.fromkeys(item for item in wanted if isinstance(item, Node))
        roots = [item.state if isinstance(item, Carried) else item for item in wanted]
        nodes: dict[Frame, list[Node]] = defaultdict(list)
        inner: dict[Frame, set[Frame]] = defaultdict(set)
        for node in self._needed(
            roots, lambda n: n.arguments if n in records else self._tabulated(n)
        ):
            frame = frame_of(node)
            nodes[frame].append(node)
            while frame.outer:
                inner[frame.outer].add(frame)
                frame = frame.outer

        def build(frame: Frame) -> Loop:
            steps: dict[int, Node | Loop] = {n.serial: n for n in nodes[frame] if n.arguments}
            steps |= {child.closed: build(child) for child in inner[frame]}
            return Loop(
                frame.counter,
                frame.starts,
                tuple(frame.carried[n] for n in nodes[frame] if n.operation == "state"),
                tuple(node for node in nodes[frame] if node in records),
                tuple(steps[serial] for serial in sorted(steps)),
            )

        return build(self._frame)

    def _missing_cell(self, root: Node) -> int:
        """A missing cell that reaches `root` in some pass, or 0."""
        nodes = self._needed([root], lambda node: node.arguments)
        carried = [frame_of(node).carried[node] for node in nodes if node.operation == "state"]
        handed_on = [node for c in carried for node in (c.first, c.following)]
        read = [*handed_on, *(argument for node in nodes for argument in node.arguments)]
        if all(node.missing is None for node in read):
            return 0
        marks: dict[Node, AnyArray] = {}  # for each pass

        def marks_of(node: Node, frame: Frame | None = None) -> AnyArray:
            if node.loop is None:
                return np.array(0 if node.missing is None else node.missing.max())
            if node not in marks:
                missing = self._every(node).missing
                marks[node] = np.zeros(frame_of(node).passes, int)
                if missing is not None:
                    marks[node] += missing.reshape(len(missing), -1).max(axis=1)
            return marks[node][frame.passes_of(frame_of(node))] if frame else marks[node]

        for node in nodes:
            if node.recurs or node is root:
                frame = frame_of(node)
                parts = [marks_of(a, frame) for a in node.arguments if node.operation != "isnan"]
                if (
                    node.operation == "where"
                    and (test := node.arguments[0]).loop
                    and not test.recurs
                ):
                    chosen = self._every(test).value
                    if chosen is not None and test.size == 1:
                        chosen = chosen.ravel()[frame.passes_of(frame_of(test))]
                        parts = [parts[0], np.where(chosen, parts[1], parts[2])]
                marks[node] = np.max(np.broadcast_arrays(np.zeros(frame.passes, int), *parts), 0)
        return max(int(marks_of(node).max()) for node in [root, *handed_on])
