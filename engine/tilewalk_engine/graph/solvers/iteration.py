"""A map that is applied until it says stop. Its derivatives are carried along beside it."""

import math
from collections.abc import Callable, Sequence

from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.maths import equal, where
from tilewalk_engine.graph.node import Node
from tilewalk_engine.graph.solvers.control import call, for_all, repeat_while
from tilewalk_engine.graph.solvers.solve import Settings, identity, jacobian, solved
from tilewalk_engine.graph.solvers.subgraph import closed, placeholder
from tilewalk_engine.graph.solvers.system import chained

_USUAL_STEPS = 10


def iterate(name: str, step: Callable[[Node], Node], first: Node, settings: Settings) -> Node:
    """Apply `step` to a vector while its first element is 1. Unless that ends as 0, NaN."""
    state, size = placeholder(first.shape), first.size
    function, captured = closed([state], step(state))

    def repeated(advance: Callable[[Node], Node], start: Node) -> Node:
        def going(z: Node) -> Node:
            return equal(arrays.index(z, *[0] * z.ndim), 1)

        steps = {"most": settings.max_steps, "usual": _USUAL_STEPS}
        return repeat_while(going, lambda z: [advance(z)], [start], **steps)[0]

    def solver(inputs: Sequence[Node]) -> Node:
        last = repeated(lambda x: call(function, x, *inputs[1:]), inputs[0])
        return where(equal(arrays.index(last, 0), 0), last, math.nan)

    def rule(inputs: Sequence[Node], _: Node, active: tuple[int, ...]) -> Node:
        """As for an ODE, the first column of `z` is the vector, and the rest its derivatives."""
        slopes = jacobian(function, [0, *filter(None, active)])

        def advance(z: Node) -> Node:
            given = (arrays.index(z, slice(None), 0), *inputs[1:])
            found = call(slopes, *given)
            found = where(abs(found) < math.inf, found, 0)  # by what has no value yet
            by_state, direct = (arrays.along(found, 1, s) for s in (slice(size), slice(size, None)))
            own = arrays.reshape(call(function, *given), (size, 1))
            return arrays.concatenate([own, chained(by_state, direct, z)], 1)

        columns = (
            arrays.filled((size, inputs[k].size), 0) if k else identity(size) for k in active
        )
        start = arrays.concatenate([arrays.reshape(inputs[0], (size, 1)), *columns], 1)
        return arrays.along(repeated(advance, start), 1, slice(1, None))

    rows = [for_all(argument) for argument in (first, *captured)]
    return arrays.reshape(solved(name, function, settings, rows, solver, rule), first.shape)
