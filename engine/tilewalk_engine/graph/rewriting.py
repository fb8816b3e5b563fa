"""Builds a graph again with some nodes changed, in its scans too. Every pass begins here."""

from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence

from tilewalk_engine.graph.loop import Carried, Loop
from tilewalk_engine.graph.node import Node, as_node, building, in_order, remade
from tilewalk_engine.graph.operation import ELEMENTWISE
from tilewalk_engine.graph.scan import Scan, body_of, result, scan_for, scan_node, substituted

Rule = Callable[[Node], Node]


def rewrite(
    outputs: Sequence[Node],
    rule: Rule = lambda node: node,
    given: Mapping[Node, Node] | None = None,
) -> list[Node]:
    """`rule` gets each node on its new arguments, and returns one of the same value and shape.

    Nodes in `given` are replaced as they stand. Scans over one loop become one scan.
    """
    new = dict(given or {})
    merged = _merged_scans([node for node in in_order(outputs, new) if node not in new])

    def needs(node: Node) -> tuple[Node, ...]:
        return tuple(merged[node].outside) if node.operation == "result" else node.arguments

    def visit(node: Node) -> None:
        if node.literal and node.value is not None:  # so that new nodes share work with old ones
            new[node] = as_node(node.value.item())
        elif node.arguments:
            new[node] = rule(remade(node, map(new.__getitem__, node.arguments)))
        else:
            new[node] = node

    scans: dict[Scan, Node] = {}
    for node in in_order(outputs, set(new), needs):
        if node.operation == "result" and node not in new:
            if (scan := merged[node]) not in scans:
                scans[scan] = _rewritten(scan, visit, new)
            new[node] = result(scans[scan], new[node.detail], node.missing)
        elif node not in new:
            visit(node)
    return [new[output] for output in outputs]


def _rewritten(scan: Scan, visit: Callable[[Node], None], new: dict[Node, Node]) -> Node:
    wanted = [c.last for c in scan.carried] + [n for each in scan.nest() for n in each.records]
    recurrence = scan.recurrence
    for node in body_of(wanted, recurrence):
        visit(node)
    changed = substituted(recurrence, recurrence, new)
    return scan_node(scan_for([new[node] for node in wanted], changed, scan.reverse))


def _merged_scans(nodes: Sequence[Node]) -> dict[Node, Scan]:
    """For each result among the nodes, one scan that gives all such results of its loop."""
    results: dict[tuple[Loop, bool], list[Node]] = defaultdict(list)
    for node in nodes:
        if node.operation == "result":
            scan = node.arguments[0].detail
            results[scan.loop, scan.reverse].append(node)
    merged: dict[Node, Scan] = {}
    for (_, reverse), group in results.items():
        recurrence: dict[Node, Carried] = {}
        for each in dict.fromkeys(node.arguments[0] for node in group):
            recurrence |= each.detail.recurrence
        merged |= dict.fromkeys(group, scan_for([n.detail for n in group], recurrence, reverse))
    return merged


def with_merged_scans(output: Node) -> Node:
    """A model asks for a scan for each value that it needs of a loop, and one can give them all."""
    scans = sum(node.operation == "scan" for node in in_order([output]))
    with building():
        return rewrite([output])[0] if scans > 1 else output


def expanded(node: Node, kept: Container[str] = ()) -> Node:
    """A composite's formula, down to primitives and the operations in `kept`."""
    record = ELEMENTWISE.get(node.operation)
    if not record or not record.formula or node.operation in kept:
        return node
    given = {argument: argument for argument in node.arguments}
    return rewrite([record.formula(*node.arguments)], lambda n: expanded(n, kept), given)[0]


def lowered(outputs: Sequence[Node], kept: Container[str] = ()) -> list[Node]:
    """The graph that a back end gets. `kept` names the composites that it has rows for."""
    with building():
        return rewrite(outputs, lambda node: expanded(node, kept))
