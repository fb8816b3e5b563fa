"""A loop's iterations, and the nodes that stand for what changes in them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.graph.node import Node, constant, make, reserve


@dataclass(frozen=True, eq=False)
class Loop:
    """An inner loop numbers its iterations on through all those of the outer one."""

    outer: Loop | None
    starts: AnyArray  # in the outer iteration i, the counter runs from starts[i] to starts[i + 1]

    @cached_property
    def counter(self) -> Node:
        return Node("counter", (), loop=self)

    @cached_property
    def depth(self) -> int:
        return self.outer.depth + 1 if self.outer else 0

    @property
    def iterations(self) -> int:
        return int(self.starts[-1])

    def is_within(self, other: Loop) -> bool:
        return self is other or (self.outer is not None and self.outer.is_within(other))

    def iterations_of(self, ancestor: Loop) -> AnyArray:
        """For each iteration of this loop, that of an enclosing one in which it is."""
        if ancestor is self:
            return np.arange(self.iterations)
        assert self.outer is not None
        return np.repeat(self.outer.iterations_of(ancestor), np.diff(self.starts))

    def variable(self, starts: AnyArray, steps: AnyArray | None = None) -> AnyArray:
        """Its value in each iteration, given its start and step in each of the outer loop's."""
        counts = np.diff(self.starts)
        numbers = np.arange(self.iterations, dtype=float)

        def spread(each: AnyArray) -> AnyArray:
            return each if len(counts) == 1 else np.repeat(each, counts)

        numbers -= spread(self.starts[:-1])
        if steps is not None:
            numbers *= spread(steps)
        numbers += spread(starts)
        return numbers

    def row(self, table: AnyArray | Node) -> Node:
        """A node that has row i of `table` in iteration i."""
        if not isinstance(table, Node):
            reserve(table.size)
            table = constant(table)
        return make("row", table, self.counter)

    def state_like(self, value: Node) -> Node:
        return Node("state", value.shape, boolean=value.boolean, loop=self, recurs=True)


@dataclass(frozen=True, eq=False)
class Carried:
    """A value that each iteration hands to the next."""

    state: Node  # as an iteration finds it
    first: Node
    following: Node
    last: Node  # as the enclosing body finds it after the loop; its detail is the state


def carry(state: Node, first: Node, following: Node) -> Carried:
    last = Node("last", state.shape, (), state, state.boolean, loop=state.loop.outer, recurs=True)
    return Carried(state, first, following, last)


def _sum_and_term(node: Node) -> tuple[Node, Node] | None:
    if node.operation not in ("add", "subtract") or not node.recurs:
        return None
    left, right = node.arguments
    is_swapped = (
        node.operation == "add"
        and left.operation != "state"
        and (right.operation == "state" or not left.recurs)
    )
    return (right, left) if is_swapped else (left, right)


def running_sums(node: Node) -> Iterator[Node]:
    """Of `s + a - b`, that, `s + a` and `s`, where `s` is carried."""
    yield node
    while pair := _sum_and_term(node):
        yield (node := pair[0])


def added_to(base: Node, node: Node) -> Node | None:
    """What `node` adds to one of its running sums, if anything."""
    added = None
    while node is not base:
        if not (pair := _sum_and_term(node)):
            return None
        term = -pair[1] if node.operation == "subtract" else pair[1]
        node, added = pair[0], term if added is None else term + added
    return added
