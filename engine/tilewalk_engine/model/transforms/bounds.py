"""Each element between bounds of its own, of which either may be infinite."""

from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.node import Node
from tilewalk_engine.model.transforms.intervals import constrain
from tilewalk_engine.model.transforms.transform import Transform


class Bounds(Transform):
    name = "bounds"
    description = "numbers between bounds"
    takes_bounds = True

    def forward(self, free: Node, low: Node, high: Node) -> tuple[Node, Node]:
        value, jacobian = constrain(free, low, high)
        return value, arrays.total(jacobian)
