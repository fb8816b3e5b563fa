"""The explicit Runge-Kutta pair of orders 5 and 4, of Dormand and Prince (1980)."""

from collections.abc import Sequence

from scipy.integrate import RK45

from tilewalk_engine.graph.node import Node
from tilewalk_engine.graph.solvers.system import System, combined, largest


class DormandPrince:
    """Its memory is the slope, since the last stage of a step is the first of the next."""

    def first_memory(self, system: System, t: Node, z: Node) -> list[Node]:
        return [system.slope(t, z)]

    def attempt(
        self, system: System, t: Node, z: Node, h: Node, memory: Sequence[Node]
    ) -> tuple[Node, Node, list[Node]]:
        slopes = list(memory)
        for share, weights in zip([*RK45.C[1:], 1], [*RK45.A[1:], RK45.B], strict=True):
            reached = z + h * combined(weights, slopes)
            slopes.append(system.slope(t + h * float(share), reached))
        error = abs(h) * largest(combined(RK45.E, slopes) / system.tolerance(z, reached))
        return reached, error, slopes[-1:]
