"""Decides which arrays are written to memory, and which results share a loop over their elements.

An array that is not stored is computed where it is used. Sums, and other results, that would each
compute the same array share one loop where they can: so a density and its gradient read each row of
the data once, and keep nothing of its size.
"""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from tilewalk_engine.graph.node import Node, in_order
from tilewalk_engine.graph.operation import ELEMENTWISE, STRUCTURAL
from tilewalk_engine.graph.scan import Scan, scans_in

_DEEPEST_FUSION = 60  # bounds the emitter's recursion
# These, like the element-wise operations, can give any one element without the others.
_BY_ELEMENT = {"reshape", "take", "reduce", "matmul", "search", "gather"}


def is_by_element(node: Node) -> bool:
    return node.operation in ELEMENTWISE or node.operation in _BY_ELEMENT


def long_axes(node: Node) -> list[int]:
    return [axis for axis, length in enumerate(node.shape) if length > 1]


def is_in_step(node: Node, argument: Node) -> bool:
    """Whether each element needs just the argument's element at its own place on the long axes."""
    if node.operation == "reshape":
        return [n for n in node.shape if n > 1] == [n for n in argument.shape if n > 1]
    return node.operation in ELEMENTWISE and argument.size == node.size


def summand_place(node: Node) -> int | None:
    """If the node can be accumulated in a loop over one argument's elements, that argument."""
    place = {"reduce": 0, "add_at": 2}.get(node.operation)
    if node.operation == "matmul" and min(node.shape) == 1 < node.size:
        place = int(node.shape[0] > 1)
        place = place if node.arguments[place].size > node.size else None
    return place if place is not None and node.arguments[place].size > 1 else None


def _reads_repeatedly(user: Node, place: int) -> bool:
    argument = user.arguments[place]
    if user.operation == "matmul":
        return user.shape[1 - place] > 1
    if user.operation == "take" or user.operation in ELEMENTWISE:
        return user.size > argument.size
    if user.operation in ("search", "gather"):
        return not place or user.size > argument.size
    return user.operation in ("scan", "put")


@dataclass(eq=False)
class Stage:
    """Results that are computed together. Any that is not accumulated is written out."""

    members: list[Node]
    is_nest: bool  # one loop over the elements gives them all
    later: dict[Stage, None] = field(default_factory=dict)  # the stages that need it finished
    merged_into: Stage | None = None

    @property
    def whole(self) -> Stage:
        stage = self
        while stage.merged_into:
            stage = stage.merged_into
        return stage

    def take_in(self, other: Stage) -> None:
        self.members += other.members
        self.later |= other.later
        other.merged_into = self


def _leads_to(starts: Iterable[Stage], goal: Stage) -> bool:
    waiting, seen = list(starts), set()
    while waiting:
        if (stage := waiting.pop().whole) is goal:
            return True
        if stage not in seen:
            seen.add(stage)
            waiting += stage.later
    return False


Use = tuple[Stage, Hashable]  # and the loop within it: None for the nest's own


class Fusion:
    def __init__(
        self, nodes: Sequence[Node], kept: Iterable[Node], *, share_loops: bool = True
    ) -> None:
        """`nodes` are each after their arguments, and the arrays among `kept` must be stored."""
        self.stored: set[Node] = set()
        self.accumulated: set[Node] = set()
        self._nodes, self._kept, self._share_loops = nodes, set(kept), share_loops
        self._sharing = _sums_that_share(nodes) if share_loops else set()
        self._uses: dict[Node, dict[Use, None]] = defaultdict(dict)
        self._depths: dict[Node, int] = defaultdict(int)
        self._stages: list[Stage] = []
        for node in reversed(nodes):
            if node.arguments and node.operation != "row":
                self._place(node)

    def _place(self, node: Node) -> None:
        summand = summand_place(node) if self._share_loops else None
        if node.operation == "reduce" and node.size > 1 and node not in self._sharing:
            summand = None
        by_element = is_by_element(node) and node.size > 1 and summand is None
        if by_element and self._share_loops:
            self._share(node)
        uses = [*dict.fromkeys((stage.whole, loop) for stage, loop in self._uses.pop(node, ()))]
        fused = by_element and len(uses) == 1 and node not in self._kept
        fused &= self._depths[node] < _DEEPEST_FUSION
        stage, loop = uses[0] if fused else (self._stage(node, uses, by_element, summand), None)
        for place, argument in enumerate(node.arguments):
            in_step = place == summand or (by_element and is_in_step(node, argument))
            self._uses[argument][stage, loop if in_step else (node, place)] = None
            self._depths[argument] = max(self._depths[argument], fused * (self._depths[node] + 1))
            if place != summand and _reads_repeatedly(node, place):
                self._kept.add(argument)

    def _share(self, node: Node) -> None:
        """Merge the nests that compute this array, unless one has to wait for another."""
        nests: list[Stage] = []
        for stage in dict.fromkeys(stage.whole for stage, loop in self._uses[node] if loop is None):
            for other in nests:
                if not _leads_to(stage.later, other) and not _leads_to(other.later, stage):
                    other.take_in(stage)
                    break
            else:
                nests.append(stage)

    def _stage(self, node: Node, uses: list[Use], by_element: bool, summand: int | None) -> Stage:
        if node.size > 1 and node.operation != "result":
            self.stored.add(node)
        if summand is not None:
            self.accumulated.add(node)
        for use in uses if by_element and self._share_loops else ():
            others = [stage for stage, loop in uses if (stage, loop) != use]
            if use[1] is None and not _leads_to(others, use[0]):  # that nest can write it too
                use[0].take_in(Stage([node], True, dict.fromkeys(others)))
                return use[0]
        later = dict.fromkeys(stage for stage, _ in uses)
        self._stages.append(Stage([node], by_element or summand is not None, later))
        return self._stages[-1]

    def stages(self) -> list[Stage]:
        """Each after those that it needs, and otherwise as the nodes come."""
        places = {node: place for place, node in enumerate(self._nodes)}
        stages = [stage for stage in self._stages if not stage.merged_into]
        for stage in stages:
            stage.members.sort(key=places.__getitem__)
        awaited = Counter(later.whole for stage in stages for later in stage.later)
        ready = sorted((places[s.members[-1]], s) for s in stages if not awaited[s])
        ordered = []
        while ready:
            ordered.append(heapq.heappop(ready)[1])
            for later in (stage.whole for stage in ordered[-1].later):
                awaited[later] -= 1
                if not awaited[later]:
                    heapq.heappush(ready, (places[later.members[-1]], later))
        assert len(ordered) == len(stages)
        return ordered


def _sums_that_share(nodes: Sequence[Node]) -> set[Hashable]:
    """Those whose summand computes an array that something else computes too."""
    readers: dict[Node, dict[Hashable, None]] = defaultdict(dict)
    sharing: set[Hashable] = set()
    for node in reversed(nodes):
        own = readers.pop(node, {})
        if len(own) > 1 and is_by_element(node) and node.size > 1:
            sharing.update(own)
        summand = summand_place(node)
        for place, argument in enumerate(node.arguments):
            if is_in_step(node, argument):
                readers[argument][next(iter(own), node)] = None
            else:
                readers[argument][node if place == summand else (node, place)] = None
    return sharing


def arrays_to_store_in(scan: Scan) -> set[Node]:
    """In a scan's body, also what must be computed before the memory that it reads changes."""
    overwritten = set(scan.in_place.values())
    early = [node for node in scan.nodes if not overwritten.isdisjoint(node.arguments)]
    early += [*scan.records, *(c.following for c in scan.carried)]
    early += [node for inner in scan.inner for node in inner.outside]
    return Fusion(scan.nodes, early, share_loops=False).stored


def _scratch(nodes: Iterable[Node]) -> int:
    return sum(STRUCTURAL[n.operation].scratch(n) for n in nodes if n.operation in STRUCTURAL)


def stored_elements(*outputs: Node) -> int:
    """The memory that one walker needs."""
    nodes = in_order(outputs)
    own = sum(node.size for node in Fusion(nodes, outputs).stored) + _scratch(nodes)
    return own + sum(
        sum(node.size for node in arrays_to_store_in(scan))
        + _scratch(scan.nodes)
        + sum(2 * c.state.size for c in scan.carried)
        + sum(scan.loop.iterations * node.size for node in scan.records)
        for node in nodes
        for scan in scans_in(node)
    )
