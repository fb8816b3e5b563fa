"""The constants that a function returns on some paths, which often show a slip."""

import numpy as np

from tilewalk.errors import warn
from tilewalk.tracing import graph
from tilewalk.tracing.bounds import carriers
from tilewalk.tracing.errors import Place, refusal
from tilewalk.tracing.graph import IMPOSSIBLE, Node

_HIGHEST_STAND_IN = -1e9


def _returned(density: Node) -> dict[Node, float]:
    """Those that a choice gives, alone or added to something."""
    choices = [node for node in graph.in_order([density], carriers) if node.operation == "where"]
    branches = [branch for choice in choices for branch in choice.arguments[1:]]
    branches += [term for node in branches if node.operation != "where" for term in carriers(node)]
    return {n: float(n.value) for n in branches if n.value is not None and not n.shape}


def reviewed(
    density: Node, at_start: float, names: dict[Node, str], place: Place | None
) -> tuple[Node, float]:
    """Return the density with -inf for each stand-in, and the level at which those begin."""
    returned = _returned(density)
    if np.inf in returned.values():
        raise refusal(
            "The function returns +inf on one of its paths, where it would trap every walker.",
            "For parameters that are not allowed, return -np.inf.",
            place,
        )
    outcomes = graph.in_order([density], lambda n: n.arguments[1:] * (n.operation == "where"))
    if any(node.value is None and node.operation != "where" for node in outcomes):
        for value in (returned[n] for n in outcomes if returned.get(n, -np.inf) > at_start):
            warn(
                f"On one path the function returns the constant {value:g}, which is above its "
                f"{at_start:g} at the start, so walkers may settle there. If that path means a "
                "failure, return -np.inf."
            )
    level = min(_HIGHEST_STAND_IN, 1e3 * at_start)
    stand_ins = {node: value for node, value in returned.items() if -np.inf < value <= level}
    if not stand_ins:
        return density, -np.inf
    highest = max(stand_ins.values())
    warn(f"The function returns {highest:g} in place of -inf. The traced model takes it as -inf.")
    return graph.rewritten(
        density, lambda n: IMPOSSIBLE if n in stand_ins else n, names
    ), highest / 2
