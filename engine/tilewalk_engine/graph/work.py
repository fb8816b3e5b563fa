"""Estimates a graph's cost from its shapes, so that budgets never depend on the clock."""

from tilewalk_engine.graph.node import Node, in_order

# The unit is one addition for one walker, of which a core does about this many a second.
PER_SECOND = 40_000_000_000
WORTH_A_THREAD = PER_SECOND // 5_000

_WEIGHTS = {
    **dict.fromkeys(["divide", "sqrt", "remainder"], 8),
    **dict.fromkeys(["exp", "expm1", "log", "log1p", "sin", "cos"], 25),
    **dict.fromkeys(["softplus", "power"], 45),
    "gammaln": 100,
    **dict.fromkeys(["arcsin", "arccos", "arctan", "arctan2", "sinh", "cosh", "erf", "erfc"], 500),
}


def work_of(output: Node) -> int:
    return 1 + sum(
        node.size * node.arguments[0].shape[1]
        if node.operation == "matmul"
        else node.arguments[0].size
        if node.operation == "reduce"
        else node.size * _WEIGHTS.get(node.operation, 1)
        for node in in_order([output])
        if node.arguments
    )
