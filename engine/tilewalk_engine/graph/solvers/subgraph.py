"""A function as a graph of its own, which reads nothing but its inputs and constants."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from tilewalk_engine.common.array_types import AnyArray, Shape
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.fusion import stored_elements
from tilewalk_engine.graph.node import Node, in_order, make
from tilewalk_engine.graph.numpy_reader import run_nodes
from tilewalk_engine.graph.rewriting import rewrite
from tilewalk_engine.graph.scan import scans_in
from tilewalk_engine.graph.work import serial_steps, work_of

_MOST_COPIED_NODES = 300


def placeholder(shape: Shape = (), boolean: bool = False) -> Node:
    return Node("input", shape, detail="placeholder", boolean=boolean)


@dataclass(frozen=True, eq=False)
class Subgraph:
    inputs: tuple[Node, ...]
    output: Node

    @cached_property
    def nodes(self) -> list[Node]:
        """Without the inputs."""
        inputs = set(self.inputs)
        return [node for node in in_order([self.output]) if node not in inputs]

    @cached_property
    def read(self) -> list[int]:
        """The places of the inputs that it uses."""
        used = set(in_order([self.output]))
        return [place for place, node in enumerate(self.inputs) if node in used]

    @cached_property
    def work(self) -> int:
        return work_of(self.output)

    @cached_property
    def steps(self) -> int:
        return serial_steps(self.output)

    @cached_property
    def stored(self) -> int:
        return stored_elements(self.output) + sum(self.inputs[place].size for place in self.read)

    @cached_property
    def is_small(self) -> bool:
        """Whether it is worth a copy for each use. Two copies of a scan would be taken for one."""
        has_loop = any(node.operation in ("scan", "while") for node in self.nodes)
        return not has_loop and len(self.nodes) <= _MOST_COPIED_NODES

    def inlined(self, arguments: Sequence[Node]) -> Node:
        return rewrite([self.output], given=dict(zip(self.inputs, arguments, strict=True)))[0]

    def run(self, operands: dict[int, AnyArray]) -> AnyArray:
        """With NumPy, from the inputs that it reads, by their places."""
        given = {self.inputs[place]: array for place, array in operands.items()}
        return run_nodes(self.nodes, [self.output], given)[self.output]


def with_scanned(nodes: Sequence[Node]) -> list[Node]:
    """The nodes, and those in the bodies of their scans."""
    return [n for node in nodes for n in (*(x for s in scans_in(node) for x in s.nodes), node)]


def dependents(placeholders: Sequence[Node], output: Node) -> dict[Node, None]:
    """The placeholders, and what leads from them to the output, each after its arguments."""
    oldest, found = min(node.serial for node in placeholders), dict.fromkeys(placeholders)
    for node in in_order([output], needs=lambda n: n.arguments if n.serial > oldest else ()):
        if any(argument in found for argument in node.arguments):
            found[node] = None
    return found


def closed(placeholders: Sequence[Node], output: Node) -> tuple[Subgraph, list[Node]]:
    """The output as a function of the placeholders, and then of what else it reads, with those.

    So all that does not change with the placeholders is computed once, outside. Data stays inside,
    where walkers share it, but is listed too, so that the caller is known to use it.
    """
    inside = dependents(placeholders, output)
    read = [*(argument for node in inside for argument in node.arguments), output]
    outside = [node for node in dict.fromkeys(read) if node not in inside]
    captured = [n for n in outside if n.value is None or n.uses_data or n.missing is not None]
    inputs = {node: placeholder(node.shape, node.boolean) for node in captured}
    given = {node: node for node in placeholders}
    given |= {node: new for node, new in inputs.items() if node.value is None}
    (body,) = rewrite([output], _gathering, given)
    return Subgraph((*placeholders, *inputs.values()), body), captured


def _gathering(node: Node) -> Node:
    """An index that moves with an enclosing loop has become an input, like any other number."""
    if node.operation == "take" and node.arguments[1].operation == "input":
        x, places = node.arguments
        return make("gather", arrays.flatten(x), places)
    return node
