"""Runs a scan with NumPy, iteration by iteration."""

from functools import partial
from typing import Any

import numpy as np

from tilewalk_engine.common.allowance import spend
from tilewalk_engine.common.array_types import AnyArray, Shape
from tilewalk_engine.graph.node import Node
from tilewalk_engine.graph.operation import ELEMENTWISE, STRUCTURAL
from tilewalk_engine.graph.scan import Scan, is_update

Results = dict[Node, AnyArray]  # by the details of `result` nodes


def run_scan(scan: Scan, given: dict[Node, AnyArray]) -> Results:
    """Return the last value of all that is carried, and every value of all that is recorded."""
    run = _Run(scan, given)
    with np.errstate(all="ignore"):
        run.repeat(scan, 0, {})
    return run.records | {c.last: run.values[c.last] for c in scan.carried}


class _Run:
    def __init__(self, outermost: Scan, given: dict[Node, AnyArray]) -> None:
        # `take` flattens its array, which would copy one that is not contiguous in every iteration.
        self.values: dict[Node, Any] = {n: np.ascontiguousarray(a) for n, a in given.items()}
        self.walkers = max((array.shape[-1] for array in given.values()), default=1)
        self.records: Results = {
            node: np.empty(
                (scan.loop.iterations, *node.shape, self.walkers), bool if node.boolean else float
            )
            for scan in outermost.nest()
            for node in scan.records
        }
        self._overwrites = any(scan.in_place for scan in outermost.nest())
        self._steps = {
            scan: [(step, self._function(scan, step)) for step in scan.steps]
            for scan in outermost.nest()
        }

    def _function(self, scan: Scan, step: Node | Scan) -> Any:
        if isinstance(step, Scan):
            return None
        if step.operation in ELEMENTWISE:
            return ELEMENTWISE[step.operation].meaning
        record = STRUCTURAL[step.operation]
        if is_update(step) and step in scan.in_place:
            return record.update
        if is_update(step):
            return lambda x, *rest: record.update(self._own_copy(x, step.shape), *rest)
        function = partial(record.meaning, step.detail)
        # A view of an array that is later overwritten would change with it.
        return (lambda x: function(x).copy()) if step.operation == "reshape" else function

    def _own_copy(self, array: AnyArray, shape: Shape) -> AnyArray:
        return np.broadcast_to(array, (*shape, self.walkers)).copy()

    def repeat(self, scan: Scan, outer_iteration: int, inherited: dict[Node, Node]) -> None:
        values, steps = self.values, self._steps[scan]
        for c in scan.carried:
            first = values[c.first]
            values[c.state] = (
                first if c.state in inherited else self._own_copy(first, c.state.shape)
            )
        states = [c.state for c in scan.carried]
        records = [(node, self.records[node]) for node in scan.records]
        early = [(node, array) for node, array in records if node in states]
        late = {node: array for node, array in records if node not in states}
        for number in scan.numbers(outer_iteration):
            spend()
            values[scan.loop.counter] = number
            for node, array in early:
                array[number] = values[node]
            for step, function in steps:
                if isinstance(step, Scan):
                    self.repeat(step, number, scan.in_place)
                    for c in step.carried:
                        if c.last in late:
                            late[c.last][number] = values[c.last]
                else:
                    values[step] = function(*[values[a] for a in step.arguments])
                    if step in late:
                        late[step][number] = values[step]
            following = [values[c.following] for c in scan.carried]
            if self._overwrites:  # then each state needs memory of its own
                following = [
                    new if new is values[state] else self._own_copy(new, state.shape)
                    for state, new in zip(states, following, strict=True)
                ]
            values.update(zip(states, following, strict=True))
        for c in scan.carried:
            values[c.last] = values[c.state]
