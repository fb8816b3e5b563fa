"""Decides which arrays are written to memory. The others are computed where they are used."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from tilewalk_engine.graph.loop import Loop, loops_in
from tilewalk_engine.graph.node import Node, in_order
from tilewalk_engine.graph.primitives import ELEMENTWISE

_DEEPEST_FUSION = 60  # bounds the emitter's recursion


def is_leaf(node: Node) -> bool:
    return not node.arguments


def _reads_repeatedly(user: Node, place: int) -> bool:
    argument = user.arguments[place]
    if user.operation == "matmul":
        return user.shape[1 - place] > 1
    if user.operation == "take" or user.operation in ELEMENTWISE:
        return user.size > argument.size
    return user.operation in ("loop", "put") or (
        user.operation in ("search", "gather") and not place
    )


def arrays_to_store(outputs: Sequence[Node]) -> set[Node]:
    """An array is stored if fusing it into its users would compute an element more than once."""
    return _stored(in_order(outputs), outputs, set())


def arrays_to_store_in(loop: Loop) -> set[Node]:
    """In a loop's body, also what must be computed before the memory that it reads changes."""
    overwritten = set(loop.in_place.values())
    early = {node for node in loop.nodes if not overwritten.isdisjoint(node.arguments)}
    early.update(c.following for c in loop.carried)
    early.update(node for inner in loop.inner for node in inner.outside)
    return _stored(loop.nodes, loop.records, early)


def _stored(nodes: Sequence[Node], outputs: Sequence[Node], repeated: set[Node]) -> set[Node]:
    loops: dict[Node, set[Hashable]] = defaultdict(set)  # the loops that read each node
    depth: dict[Node, int] = defaultdict(int)
    for place, output in enumerate(outputs):
        loops[output].add(place)
    stored = set()
    for node in reversed(nodes):
        if is_leaf(node) or node.operation in ("result", "row"):
            continue
        fused = (
            node.size > 1
            and len(loops[node]) == 1
            and node not in repeated
            and node.operation not in ("concatenate", "cumsum", "put", "cholesky")
            and depth[node] < _DEEPEST_FUSION
        )
        if not fused and node.size > 1:
            stored.add(node)
        own_loop = next(iter(loops[node])) if fused else node
        for place, argument in enumerate(node.arguments):
            in_step = node.operation in ELEMENTWISE and argument.shape == node.shape
            loops[argument].add(own_loop if in_step else (node, place))
            depth[argument] = max(depth[argument], depth[node] + 1 if fused else 0)
            if _reads_repeatedly(node, place):
                repeated.add(argument)
    return stored


def stored_elements(output: Node) -> int:
    """The memory that one walker needs."""
    loops = [loop for node in in_order([output]) for loop in loops_in(node)]
    return sum(node.size for node in arrays_to_store([output])) + sum(
        sum(node.size for node in arrays_to_store_in(loop))
        + sum(2 * c.state.size for c in loop.carried)
        + sum(loop.passes * node.size for node in loop.records)
        for loop in loops
    )
