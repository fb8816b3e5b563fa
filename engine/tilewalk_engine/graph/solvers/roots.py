"""A root between two limits, by Chandrupatla's (1997) mix of bisection and interpolation."""

import math
from collections.abc import Callable, Sequence

from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.maths import equal, maximum, minimum, not_equal, where
from tilewalk_engine.graph.node import Node
from tilewalk_engine.graph.solvers.control import call, repeat_while
from tilewalk_engine.graph.solvers.solve import Settings, between_limits, jacobian, solved

_USUAL_STEPS = 10


def root(f: Callable[[Node], Node], low: Node, high: Node, settings: Settings) -> Node:
    function, arguments, shape = between_limits(f, low, high)
    if not math.prod(shape):
        return arrays.filled(shape, 0)

    def solver(inputs: Sequence[Node]) -> Node:
        return _search(lambda x: call(function, x, *inputs[2:]), inputs[0], inputs[1], settings)

    def rule(inputs: Sequence[Node], x: Node, active: tuple[int, ...]) -> Node:
        """By the implicit function theorem. The limits do not move a root."""
        places = [place - 1 for place in active if place > 1]
        slopes = arrays.flatten(call(jacobian(function, [0, *places]), x, *inputs[2:]))
        moved = -arrays.along(slopes, 0, slice(1, None)) / arrays.along(slopes, 0, slice(1))
        return arrays.concatenate([arrays.filled((len(active) - len(places),), 0), moved])

    return arrays.reshape(solved("root", function, settings, arguments, solver, rule), shape)


def _search(f: Callable[[Node], Node], low: Node, high: Node, settings: Settings) -> Node:
    """The root is between `a`, the latest point, and `b`. `c` was dropped last."""

    def margin(a: Node, fa: Node, b: Node, fb: Node) -> Node:
        """Half the tolerance, as a share of the bracket."""
        best = where(abs(fa) < abs(fb), a, b)
        return 0.5 * (float(settings.atol) + settings.rtol * abs(best)) / abs(b - a)

    def brackets(fa: Node, fb: Node) -> Node:
        return ((fa < 0) & (fb > 0)) | ((fa > 0) & (fb < 0))

    def going(a: Node, fa: Node, b: Node, fb: Node, *_: Node) -> Node:
        return brackets(fa, fb) & (margin(a, fa, b, fb) < 0.5)

    def step(a: Node, fa: Node, b: Node, fb: Node, c: Node, fc: Node) -> list[Node]:
        xi, phi = (a - b) / (c - b), (fa - fb) / (fc - fb)
        is_monotonic = (phi * phi < xi) & ((1 - phi) * (1 - phi) < 1 - xi)
        share = fa / (fb - fa) * (fc / (fb - fc))
        share += (c - a) / (b - a) * (fa / (fc - fa)) * (fb / (fc - fb))
        least = margin(a, fa, b, fb)
        x = a + minimum(maximum(where(is_monotonic, share, 0.5), least), 1 - least) * (b - a)
        fx = f(x)
        crossed = brackets(fx, fa)
        kept = where(crossed, a, b), where(crossed, fa, fb)
        return [x, fx, *kept, where(crossed, b, a), where(crossed, fb, fa)]

    at_low, at_high = f(low), f(high)
    first = [low, at_low, high, at_high, low, at_low]
    a, fa, b, fb, *_ = repeat_while(going, step, first, most=settings.max_steps, usual=_USUAL_STEPS)
    # A function that has grown as the bracket shrank changes its sign at a pole.
    shrunk = minimum(abs(fa), abs(fb)) <= maximum(abs(at_low), abs(at_high))
    found = brackets(fa, fb) & (margin(a, fa, b, fb) >= 0.5) & shrunk & (abs(b - a) < math.inf)
    is_a = equal(fa, 0) | (not_equal(fb, 0) & (abs(fa) < abs(fb)))
    return where(found | equal(fa, 0) | equal(fb, 0), where(is_a, a, b), math.nan)
