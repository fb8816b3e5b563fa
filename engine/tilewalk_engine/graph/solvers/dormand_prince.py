"""The explicit Runge-Kutta pair of orders 5 and 4, of Dormand and Prince (1980)."""

from collections.abc import Sequence

from tilewalk_engine.graph.node import Node
from tilewalk_engine.graph.solvers.system import System, combined, largest

# Each stage's share of the step, and its weights for the slopes before it. The last is the result.
_STAGES = [
    (1 / 5, [1 / 5]),
    (3 / 10, [3 / 40, 9 / 40]),
    (4 / 5, [44 / 45, -56 / 15, 32 / 9]),
    (8 / 9, [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729]),
    (1, [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656]),
    (1, [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84]),
]
_ERROR = [71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40]


class DormandPrince:
    """Its memory is the slope, since the last stage of a step is the first of the next."""

    def first_memory(self, system: System, t: Node, z: Node) -> list[Node]:
        return [system.slope(t, z)]

    def attempt(
        self, system: System, t: Node, z: Node, h: Node, memory: Sequence[Node]
    ) -> tuple[Node, Node, list[Node]]:
        slopes = list(memory)
        for share, weights in _STAGES:
            reached = z + h * combined(weights, slopes)
            slopes.append(system.slope(t + h * share, reached))
        error = abs(h) * largest(combined(_ERROR, slopes) / system.tolerance(z, reached))
        return reached, error, slopes[-1:]
