"""The names that a loop assigns, on their way into it, between iterations, and out of it.

A name is carried only once something reads it. So a body may reuse the name of an earlier loop's
temporary value, with another shape, and values that nothing reads cost nothing.
"""

import numpy as np

from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.loop import Loop
from tilewalk_engine.graph.loops.recurrences import Recurrences
from tilewalk_engine.graph.node import Node, as_number
from tilewalk_engine.model import values
from tilewalk_engine.model.building.scope import Deferred


class Carrier:
    def __init__(self, loop: Loop, recurrences: Recurrences, before: Deferred) -> None:
        self._loop, self._carry, self.before = loop, recurrences.carry, before
        self.after: Deferred = {}  # at the end of the body
        self.states: dict[str, Node] = {}
        self._waiting: list[tuple[str, Node]] = []  # states with no next value yet, by their first
        self._lasts: dict[str, Node] = {}

    def enter(self, name: str) -> values.Value:
        """The value as an iteration finds it."""
        if isinstance(before := self.before[name](), values.Unset):
            return values.Unset(lambda other: self._state(name, before.like(values.array(other))))
        return self._state(name, before)

    def _state(self, name: str, before: values.Value) -> Node:
        first = values.array(before)
        if name in self.states or not first.size:
            return self.states.get(name, first)
        self._waiting.append((name, first))
        self.states[name] = self._loop.state_like(first)
        return self.states[name]

    def close(self, after: Deferred) -> None:
        self.after = after
        self._settle()

    def leave(self, name: str) -> values.Value:
        """The value after the last iteration."""
        if isinstance(after := self.after[name](), values.Unset):
            return self.before[name]()
        loop, value = self._loop, values.array(after)
        self._settle()
        if name in self._lasts:
            return self._lasts[name]
        always_runs = np.diff(loop.starts).all()
        if not value.size or (always_runs and value.loop is not loop):
            return value
        first = arrays.filled(value.shape, np.nan)  # which shows only where the loop never runs
        if not always_runs and name in self.before:
            before = self.before[name]()
            first = values.array(before.like(value) if isinstance(before, values.Unset) else before)
        if first.boolean != value.boolean:
            first, value = (first > 0, value) if always_runs else map(as_number, (first, value))
        state = loop.state_like(first)
        return self._carry(state, first, _handed_on(name, state, value))

    def _settle(self) -> None:
        while self._waiting:  # finding one's next value may read another
            name, first = self._waiting.pop()
            following = _handed_on(name, self.states[name], values.array(self.after[name]()))
            self._lasts[name] = self._carry(self.states[name], first, following)


def _handed_on(name: str, state: Node, following: Node) -> Node:
    if following.shape != state.shape:
        raise Fault(
            "shapes",
            f"`{name}` enters this loop with the shape {state.shape}, and a pass leaves it with "
            f"{following.shape}. Start it with the shape that it keeps, as "
            f"`zeros({following.shape})` has.",
        )
    if state.boolean and not following.boolean:
        message = f"`{name}` enters this loop as true or false, and a pass leaves it a number."
        raise Fault("type", f"{message} Start it as a number.")
    return following if state.boolean else as_number(following)
