"""Runs a loop with NumPy, pass by pass."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.graph.loop import Carried, Loop
from tilewalk_engine.graph.node import Node
from tilewalk_engine.graph.primitives import ELEMENTWISE, STRUCTURAL

Results = dict[Node | Carried, AnyArray]


def run_loop(loop: Loop, given: dict[Node, AnyArray]) -> Results:
    """Return the last value of all that is carried, and every value of all that is recorded."""
    run = _Run(loop, given)
    with np.errstate(all="ignore"):
        run.repeat(loop, 0, {})
    return run.records | {carried: run.values[carried.last] for carried in loop.carried}


class _Run:
    def __init__(self, outermost: Loop, given: dict[Node, AnyArray]) -> None:
        self.values: dict[Node, Any] = dict(given)
        self.walkers = max((array.shape[-1] for array in given.values()), default=1)
        self.records: Results = {
            node: np.empty(
                (loop.passes, *node.shape, self.walkers), bool if node.boolean else float
            )
            for loop in outermost.nest()
            for node in loop.records
        }
        self._overwrites = any(loop.in_place for loop in outermost.nest())
        self._steps = {
            loop: [(step, self._function(loop, step)) for step in loop.steps]
            for loop in outermost.nest()
        }

    def _function(self, loop: Loop, step: Node | Loop) -> Any:
        if isinstance(step, Loop):
            return None
        if step.operation == "put":
            return partial(self._put, step in loop.in_place)
        if step.operation == "row":
            return lambda table, number: table[number]
        function: Callable[..., AnyArray] = ELEMENTWISE.get(step.operation) or partial(
            STRUCTURAL[step.operation], step.detail
        )
        # A view of an array that is later overwritten would change with it.
        return (lambda x: function(x).copy()) if step.operation == "reshape" else function

    def _own_copy(self, array: AnyArray) -> AnyArray:
        return np.broadcast_to(array, (*array.shape[:-1], self.walkers)).copy()

    def _put(self, in_place: bool, x: AnyArray, places: AnyArray, value: AnyArray) -> AnyArray:
        x = x if in_place else self._own_copy(x)
        x.reshape(-1, self.walkers)[places[..., 0]] = value
        return x

    def repeat(self, loop: Loop, outer_pass: int, inherited: dict[Node, Node]) -> None:
        values, steps = self.values, self._steps[loop]
        for c in loop.carried:
            values[c.state] = (
                values[c.first] if c.state in inherited else self._own_copy(values[c.first])
            )
        states = [c.state for c in loop.carried]
        records = [(node, self.records[node]) for node in loop.records]
        early = [(node, array) for node, array in records if node in states]
        late = {node: array for node, array in records if node not in states}
        for number in range(loop.starts[outer_pass], loop.starts[outer_pass + 1]):
            values[loop.counter] = number
            for node, array in early:
                array[number] = values[node]
            for step, function in steps:
                if isinstance(step, Loop):
                    self.repeat(step, number, loop.in_place)
                    for c in step.carried:
                        if c.last in late:
                            late[c.last][number] = values[c.last]
                else:
                    values[step] = function(*[values[a] for a in step.arguments])
                    if step in late:
                        late[step][number] = values[step]
            following = [values[c.following] for c in loop.carried]
            if self._overwrites:  # then each state needs memory of its own
                following = [
                    new if new is values[state] else self._own_copy(new)
                    for state, new in zip(states, following, strict=True)
                ]
            values.update(zip(states, following, strict=True))
        for c in loop.carried:
            values[c.last] = values[c.state]
