"""Estimates a graph's cost from its shapes, so that budgets never depend on the clock."""

from tilewalk_engine.graph.loop import Loop, loops_in
from tilewalk_engine.graph.node import Node, in_order

# The unit is one addition for one walker, of which a core does about this many a second.
PER_SECOND = 40_000_000_000
WORTH_A_THREAD = PER_SECOND // 5_000

_WEIGHTS = {
    **dict.fromkeys(["divide", "sqrt", "remainder"], 8),
    **dict.fromkeys(["exp", "expm1", "log", "log1p", "sin", "cos"], 25),
    **dict.fromkeys(["softplus", "power"], 45),
    "gammaln": 100,
    "beta_fraction": 1000,
    "search": 150,
    "gather": 15,
    **dict.fromkeys(["arcsin", "arccos", "arctan", "arctan2", "sinh", "cosh", "erf", "erfc"], 500),
}


def work_of(output: Node) -> int:
    return 1 + sum(map(_work, in_order([output])))


def _work(node: Node) -> int:
    if node.operation == "loop":
        return sum(loop.passes * (4 + sum(map(_work, loop.nodes))) for loop in loops_in(node))
    return _elements(node) * _WEIGHTS.get(node.operation, 1)


def _elements(node: Node) -> int:
    match node.operation:
        case "matmul":
            return node.size * node.arguments[0].shape[1]
        case "reduce":
            return node.arguments[0].size
        case "cholesky":
            return node.size * (2 + node.shape[-1] // 3)
        case "put":
            return node.arguments[1].size
    return node.size if node.arguments else 0


def loop_elements(outermost: Loop) -> int:
    return sum(
        loop.passes * (sum(map(_elements, loop.nodes)) + _copied(loop)) for loop in outermost.nest()
    )


def _copied(loop: Loop) -> int:
    """Elements that a pass copies, since their memory cannot be taken over."""
    heirs = [node for node in loop.nodes if node.operation == "put"]
    heirs += [c.state for inner in loop.inner for c in inner.carried]
    kept = {*loop.in_place}
    kept |= {c.last for inner in loop.inner for c in inner.carried if c.state in kept}
    return sum(
        node.size for node in [*heirs, *(c.following for c in loop.carried)] if node not in kept
    )


def loop_steps(outermost: Loop) -> int:
    """The operations that run one after another. NumPy takes about a microsecond over each."""
    return sum(loop.passes * (1 + len(loop.steps)) for loop in outermost.nest())


def serial_steps(output: Node) -> int:
    return sum(loop_steps(n.detail) if n.operation == "loop" else 1 for n in in_order([output]))
