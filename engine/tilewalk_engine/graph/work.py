"""Estimates a graph's cost from its shapes, so that budgets never depend on the clock."""

from tilewalk_engine.graph.node import Node, in_order
from tilewalk_engine.graph.operation import ELEMENTWISE, STRUCTURAL
from tilewalk_engine.graph.scan import Scan, is_update, scans_in

# The unit is one addition for one walker, of which a core does about this many a second.
PER_SECOND = 40_000_000_000
WORTH_A_THREAD = PER_SECOND // 5_000


def work_of(*outputs: Node) -> int:
    return 1 + sum(map(_work, in_order(outputs)))


def _work(node: Node) -> int:
    if node.operation == "scan":
        return sum(s.loop.iterations * (4 + sum(map(_work, s.nodes))) for s in scans_in(node))
    record = ELEMENTWISE.get(node.operation) or STRUCTURAL.get(node.operation)
    return _elements(node) * record.cost if record else 0


def _elements(node: Node) -> int:
    return STRUCTURAL[node.operation].elements(node) if node.operation in STRUCTURAL else node.size


def scan_elements(outermost: Scan) -> int:
    return sum(
        scan.loop.iterations * (sum(map(_elements, scan.nodes)) + _copied(scan))
        for scan in outermost.nest()
    )


def _copied(scan: Scan) -> int:
    """Elements that an iteration copies, since their memory cannot be taken over."""
    made = [*filter(is_update, scan.nodes), *(c.state for s in scan.inner for c in s.carried)]
    kept = {*scan.in_place}
    kept |= {c.last for inner in scan.inner for c in inner.carried if c.state in kept}
    return sum(n.size for n in [*made, *(c.following for c in scan.carried)] if n not in kept)


def scan_steps(outermost: Scan) -> int:
    """The operations that run one after another. NumPy takes about a microsecond over each."""
    return sum(
        scan.loop.iterations * (1 + sum(map(_steps, scan.nodes)) + len(scan.inner))
        for scan in outermost.nest()
    )


def _steps(node: Node) -> int:
    if node.operation == "scan":
        return scan_steps(node.detail)
    if node.operation in STRUCTURAL:
        return STRUCTURAL[node.operation].steps(node)
    return ELEMENTWISE[node.operation].nodes if node.operation in ELEMENTWISE else 1


def serial_steps(*outputs: Node) -> int:
    return sum(map(_steps, in_order(outputs)))
