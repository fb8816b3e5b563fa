"""A root of several equations, by Newton's method from a guess, with steps that are halved."""

import math
from collections.abc import Callable, Sequence

from tilewalk_engine.graph import arrays, matrices
from tilewalk_engine.graph.maths import sqrt, square, where
from tilewalk_engine.graph.node import Node, as_node
from tilewalk_engine.graph.solvers.control import call, for_all, repeat_while
from tilewalk_engine.graph.solvers.solve import Settings, jacobian, solved
from tilewalk_engine.graph.solvers.subgraph import closed, placeholder

_USUAL_STEPS = 8
_LEAST_FALL = 1e-4  # of that which the slope promises: Armijo's rule


def newton(name: str, f: Callable[[Node], Node], guess: Node, settings: Settings) -> Node:
    """It stops once a step is within `rtol`. The length of `f` must then be within `atol`."""
    point = placeholder(guess.shape)
    function, captured = closed([point], f(point))
    by_point = jacobian(function, [0])

    def solver(inputs: Sequence[Node]) -> Node:
        def tried(x: Node) -> list[Node]:
            """The point, its residual's length, and the step from it."""
            residual, slopes = (call(each, x, *inputs[1:]) for each in (function, by_point))
            return [x, _length(residual), _direction(residual, slopes)]

        def going(x: Node, error: Node, step: Node, share: Node) -> Node:
            moves = share * abs(step) > settings.rtol * abs(x)
            return (error > 0) & (share > settings.rtol) & (arrays.reduce("add", moves) > 0)

        def advance(*state: Node) -> list[Node]:
            x, error, step, share = state
            found = [*tried(x + share * step), as_node(1)]
            is_better = found[1] <= error * (1 - _LEAST_FALL * share)
            kept = (x, error, step, 0.5 * share)
            return [where(is_better, new, old) for new, old in zip(found, kept, strict=True)]

        steps = {"most": settings.max_steps, "usual": _USUAL_STEPS}
        x, error, *_ = repeat_while(going, advance, [*tried(inputs[0]), 1.0], **steps)
        return where(error <= float(settings.atol), x, math.nan)

    def rule(inputs: Sequence[Node], x: Node, active: tuple[int, ...]) -> Node:
        """By the implicit function theorem. The guess does not move a root."""
        parts = [arrays.filled((x.size, x.size), 0)] * (0 in active)
        if places := [*filter(None, active)]:
            own, direct = (call(j, x, *inputs[1:]) for j in (by_point, jacobian(function, places)))
            parts.append(-matrices.solve(own, direct))
        return arrays.concatenate(parts, 1)

    rows = [for_all(argument) for argument in (guess, *captured)]
    return arrays.reshape(solved(name, function, settings, rows, solver, rule), guess.shape)


def _length(x: Node) -> Node:
    return sqrt(arrays.reduce("add", square(x)))


def _direction(residual: Node, slopes: Node) -> Node:
    """Newton's, or where the slopes are singular, the steepest descent of the residual's length."""
    step, uphill = matrices.solve_vectors(slopes, residual), arrays.matmul(residual, slopes)
    descent = uphill * square(_length(uphill) / _length(arrays.matmul(slopes, uphill)))
    return -where(_length(step) < math.inf, step, descent)
