"""A loop as it is being read: its passes, and the nodes that stand for what changes in them."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.graph.loop import Carried
from tilewalk_engine.graph.node import Node, constant, make, next_serial, reserve


@dataclass(eq=False)
class Frame:
    outer: Frame | None
    starts: AnyArray  # as in `Loop`
    counter: Node = field(init=False)
    carried: dict[Node, Carried] = field(default_factory=dict)  # by state
    closed: int = 0  # the place of the loop's end among the nodes' serial numbers

    def __post_init__(self) -> None:
        self.counter = Node("counter", (), detail=self)
        self.counter.loop = self.counter

    @property
    def passes(self) -> int:
        return int(self.starts[-1])

    def passes_of(self, ancestor: Frame) -> AnyArray:
        """For each pass of this loop, the pass of an enclosing one in which it is."""
        if ancestor is self:
            return np.arange(self.passes)
        assert self.outer is not None
        return np.repeat(self.outer.passes_of(ancestor), np.diff(self.starts))

    def row(self, table: AnyArray) -> Node:
        """A node that has row i of `table` in pass i."""
        reserve(table.size)
        return make("row", (constant(table), self.counter), table.shape[1:])

    def state_like(self, value: Node) -> Node:
        return Node("state", value.shape, boolean=value.boolean, loop=self.counter, recurs=True)

    def carry(self, state: Node, first: Node, following: Node) -> Carried:
        last = Node("last", state.shape, boolean=state.boolean, recurs=True)
        last.loop = self.outer.counter if self.outer else None
        last.detail = self.carried[state] = Carried(state, first, following, last)
        return self.carried[state]

    def close(self) -> None:
        self.closed = next_serial()


def frame_of(node: Node) -> Frame:
    assert node.loop is not None
    frame: Frame = node.loop.detail
    return frame
