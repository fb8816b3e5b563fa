"""Decides which arrays are written to memory. The others are computed where they are used."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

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
    return False


def arrays_to_store(outputs: Sequence[Node]) -> set[Node]:
    """An array is stored if fusing it into its users would compute an element more than once."""
    loops: dict[Node, set[Hashable]] = defaultdict(set)  # the loops that read each node
    depth: dict[Node, int] = defaultdict(int)
    repeated: set[Node] = set()
    for place, output in enumerate(outputs):
        loops[output].add(place)
    stored = set()
    for node in reversed(in_order(outputs)):
        if is_leaf(node):
            continue
        fused = (
            node.size > 1
            and len(loops[node]) == 1
            and node not in repeated
            and node.operation not in ("concatenate", "cumsum")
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
    return sum(node.size for node in arrays_to_store([output]))
