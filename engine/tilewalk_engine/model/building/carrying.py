"""The names that a loop assigns, on their way into it, between iterations, and out of it.

A name is carried only once something reads it. So a body may reuse the name of an earlier loop's
temporary value, with another shape, and values that nothing reads cost nothing.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.loop import Loop
from tilewalk_engine.graph.loops.recurrences import Recurrences
from tilewalk_engine.graph.node import Node, as_number
from tilewalk_engine.model import values
from tilewalk_engine.model.building.scope import Deferred
from tilewalk_engine.model.values import Items, Unset, Value


class _Key(NamedTuple):
    """A name's value, or an item of it: a tuple whose items' shapes differ is carried in parts."""

    name: str
    path: tuple[int, ...] = ()

    def part_of(self, value: Value) -> Value:
        for place in self.path:
            if not isinstance(value, Items) or place >= len(value):
                raise Fault(
                    "shapes", f"`{self.name}` is a tuple, and each pass must keep its length."
                )
            value = value[place]
        return value

    def each(self, value: Value, function: Callable[["_Key", Node], Node]) -> Value:
        if not isinstance(value, Items) or _is_array(value):
            return function(self, values.array(value))
        keys = (_Key(self.name, (*self.path, place)) for place in range(len(value)))
        return Items(key.each(item, function) for key, item in zip(keys, value, strict=True))


def _is_array(items: Items) -> bool:
    try:
        return values.array(items) is not None
    except Fault as fault:
        if fault.code == "shapes":
            return False
        raise


class Carrier:
    def __init__(self, loop: Loop, recurrences: Recurrences, before: Deferred) -> None:
        self._loop, self._carry, self.before = loop, recurrences.carry, before
        self.after: Deferred = {}  # at the end of the body
        self._states: dict[_Key, Node] = {}
        self._waiting: list[tuple[_Key, Node]] = []  # states with no next value yet, by their first
        self._lasts: dict[_Key, Node] = {}

    @property
    def carried(self) -> list[str]:
        """The names that an iteration hands to the next."""
        return [key.name for key in self._states]

    def enter(self, name: str) -> Value:
        """The value as an iteration finds it."""
        if isinstance(before := self.before[name](), Unset):
            return Unset(lambda other: _Key(name).each(before.like(other), self._state))
        return _Key(name).each(before, self._state)

    def _state(self, key: _Key, first: Node) -> Node:
        if first.size and key not in self._states:
            self._waiting.append((key, first))
            self._states[key] = self._loop.state_like(first)
        return self._states.get(key, first)

    def close(self, after: Deferred) -> None:
        self.after = after
        self._settle()

    def leave(self, name: str, finish: Callable[[Node], Node]) -> Value:
        """The value after the last iteration."""
        if isinstance(after := self.after[name](), Unset):
            return self.before[name]()
        self._settle()
        return _Key(name).each(after, lambda key, value: finish(self._last(key, value)))

    def _last(self, key: _Key, value: Node) -> Node:
        loop, name = self._loop, key.name
        if key in self._lasts:
            return self._lasts[key]
        always_runs = np.diff(loop.starts).all()
        if not value.size or (always_runs and value.loop is not loop):
            return value
        first = arrays.filled(value.shape, np.nan)  # which shows only where the loop never runs
        if not always_runs and name in self.before:
            if isinstance(before := self.before[name](), Unset):
                before = before.like(self.after[name]())
            first = values.array(key.part_of(before))
        if first.boolean != value.boolean:
            first, value = (first > 0, value) if always_runs else map(as_number, (first, value))
        state = loop.state_like(first)
        return self._carry(state, first, _handed_on(name, state, value))

    def _settle(self) -> None:
        while self._waiting:  # finding one's next value may read another
            key, first = self._waiting.pop()
            state, value = self._states[key], values.array(key.part_of(self.after[key.name]()))
            self._lasts[key] = self._carry(state, first, _handed_on(key.name, state, value))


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
