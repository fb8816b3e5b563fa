"""The loop primitive: a recurrence, as each reader of the graph runs it.

A `loop` node has a `Loop` as its detail, and as its arguments all that the body reads from outside.
A `result` node has that node as its argument, and as its detail a `Carried`, for its value after
the last pass, or a recorded node, for its value in every pass. A body has three more primitives:

- `row(table, counter)` is a constant's row for this pass;
- `take(x, places)` may have such a row as its places;
- `put(x, places, value)` is `x` with those places of it replaced.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.graph.node import Node


@dataclass(frozen=True, eq=False)
class Carried:
    """A value that each pass hands to the next."""

    state: Node  # as a pass finds it
    first: Node
    following: Node
    last: Node  # as the enclosing body finds it after the loop


@dataclass(frozen=True, eq=False)
class Loop:
    """An inner loop numbers its passes on through all passes of the outer one."""

    counter: Node
    starts: (
        AnyArray  # in pass i of the outer loop, the counter runs from starts[i] to starts[i + 1]
    )
    carried: tuple[Carried, ...]
    records: tuple[Node, ...]
    steps: tuple[Node | Loop, ...]  # in the order of the text

    @property
    def passes(self) -> int:
        return int(self.starts[-1])

    @cached_property
    def nodes(self) -> list[Node]:
        return [step for step in self.steps if isinstance(step, Node)]

    @cached_property
    def inner(self) -> list[Loop]:
        return [step for step in self.steps if isinstance(step, Loop)]

    def nest(self) -> Iterator[Loop]:
        yield self
        for loop in self.inner:
            yield from loop.nest()

    @cached_property
    def outside(self) -> list[Node]:
        """What the loop reads and does not make, once for each use."""
        read = [node for step in self.steps for node in _reads(step)]
        read += [node for c in self.carried for node in (c.first, c.following)]
        return [node for node in read if node.loop is not self.counter]

    @cached_property
    def in_place(self) -> dict[Node, Node]:
        """Each `put` and inner state that may take over an array's memory, with that array.

        Without this, a loop that fills a vector would copy all of it in every pass.
        """
        owned = {c.state for c in self.carried} | {n for n in self.nodes if n.operation == "put"}
        owned |= {c.last for loop in self.inner for c in loop.carried}
        needed = {c.following for c in self.carried}
        heirs = {}
        for step in reversed(self.steps):
            reads = _reads(step)
            if isinstance(step, Loop):
                offers = [(c.state, c.first) for c in step.carried]
            else:
                offers = [(step, step.arguments[0])] if step.operation == "put" else []
            for heir, old in offers:
                if old in owned and old not in needed and reads.count(old) == 1:
                    heirs[heir] = old
            needed.update(reads)
        return heirs


def _reads(step: Node | Loop) -> list[Node]:
    return step.outside if isinstance(step, Loop) else list(step.arguments)


def loops_in(node: Node) -> list[Loop]:
    return list(node.detail.nest()) if node.operation == "loop" else []
