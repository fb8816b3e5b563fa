"""Builds a scan for each value that only running the iterations in order can give."""

from collections.abc import Callable

import numpy as np

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph.loop import Carried, Loop, carry
from tilewalk_engine.graph.node import Node, check_work, constant, remade, reserve
from tilewalk_engine.graph.numpy_scan import Results, run_scan
from tilewalk_engine.graph.scan import (
    body_of,
    result,
    result_shape,
    scan_for,
    scan_node,
    substituted,
)
from tilewalk_engine.graph.work import scan_elements, scan_steps

_MOST_FOLDED_STEPS = 1_000_000  # about a second; a longer recurrence on data runs on the device
_MOST_VISITS = 500_000  # of nodes, since each value that is asked for walks the body again
_ELEMENTS_PER_STEP = 100  # counts folding's time against the limit on memory


class Recurrences:
    """Of one nest of loops."""

    def __init__(self, every: Callable[[Node], Node]) -> None:
        """`every` stacks a node's values in all iterations."""
        self._every = every
        self.carried: dict[Node, Carried] = {}  # by state
        self._tabulated: dict[Node, Node] = {}  # the body as a scan has it
        self._folded: Results = {}
        self._visits = 0

    def carry(self, state: Node, first: Node, following: Node) -> Node:
        """Return the value after the loop."""
        self.carried[state] = carry(state, first, following)
        return self.carried[state].last

    def result(self, wanted: Node) -> Node:
        """A node's value in every iteration, or the value of the outermost loop's `last`."""
        shape = result_shape(wanted)
        cell = self._missing_cell(wanted if wanted.loop else wanted.detail)
        missing = np.broadcast_to(cell, shape) if cell else None
        body = self._body(wanted, lambda node: node is not wanted and self._is_tabulated(node))
        for node in body:
            if node not in self._tabulated:
                arguments = [self._tabulated.get(argument, argument) for argument in node.arguments]
                self._tabulated[node] = remade(node, arguments) if arguments else node
        wanted = self._tabulated[wanted]
        scan = scan_for([wanted], substituted(self.carried, set(body), self._tabulated))
        check_work(scan_elements(scan))
        steps, node = scan_steps(scan), scan_node(scan)
        known = {n: n.value[..., None] for n in node.arguments if n.value is not None}
        if len(known) < len(node.arguments) or steps > _MOST_FOLDED_STEPS:
            return result(node, wanted, missing)
        reserve(max(steps * _ELEMENTS_PER_STEP, scan_elements(scan) // 10, int(np.prod(shape))))
        if wanted not in self._folded:
            self._folded |= run_scan(scan, known)
        return constant(self._folded[wanted][..., 0], uses_data=node.uses_data, missing=missing)

    def _body(self, root: Node, is_given: Callable[[Node], bool] | None = None) -> list[Node]:
        body = body_of([root], self.carried, is_given)
        self._visits += len(body)
        if self._visits > _MOST_VISITS:
            message = "This loop has too many statements that build on each other to compile."
            raise Fault("limit", f"{message} Write repeated ones as an inner loop.")
        return body

    def _is_tabulated(self, node: Node) -> bool:
        """An index, or a number that the data decides, becomes a row of a table."""
        is_number = node.size == 1 and not node.varies and not node.recurs
        if node.operation == "places" or (is_number and node.operation not in ("row", "counter")):
            table = self._every(node)
            if table.value is not None:
                self._tabulated[node] = node.loop.row(table)
                return True
        return False

    def _missing_cell(self, root: Node) -> int:
        """A missing cell that reaches `root` in some iteration, or 0."""
        nodes = self._body(root)
        carried = [self.carried[node] for node in nodes if node.operation == "state"]
        handed_on = [node for c in carried for node in (c.first, c.following)]
        read = [*handed_on, *(argument for node in nodes for argument in node.arguments)]
        if all(node.missing is None for node in read):
            return 0
        marks: dict[Node, AnyArray] = {}  # for each iteration

        def marks_of(node: Node, loop: Loop | None = None) -> AnyArray:
            if node.loop is None:
                return np.array(0 if node.missing is None else node.missing.max())
            if node not in marks:
                missing = self._every(node).missing
                marks[node] = np.zeros(node.loop.iterations, int)
                if missing is not None:
                    marks[node] += missing.reshape(len(missing), -1).max(axis=1)
            return marks[node][loop.iterations_of(node.loop)] if loop else marks[node]

        for node in nodes:
            if node.recurs or node is root:
                loop = node.loop
                parts = [marks_of(a, loop) for a in node.arguments if node.operation != "isnan"]
                test = node.arguments[0] if node.operation == "where" else None
                if test and test.loop and not test.recurs:
                    chosen = self._every(test).value
                    if chosen is not None and test.size == 1:
                        chosen = chosen.ravel()[loop.iterations_of(test.loop)]
                        parts = [parts[0], np.where(chosen, parts[1], parts[2])]
                marks[node] = np.max(np.broadcast_arrays(np.zeros(loop.iterations, int), *parts), 0)
        return max(int(marks_of(node).max()) for node in [root, *handed_on])
