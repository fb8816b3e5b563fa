"""What the adjoint of a structural operation is given."""

from collections.abc import Callable
from dataclasses import dataclass

from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.node import Node


@dataclass(frozen=True)
class Backward:
    """An adjoint returns the cotangent of one argument, in a shape that broadcasts to its own."""

    node: Node
    place: int  # of that argument
    cotangent: Node  # of the node, likewise
    # These two keep a branch that is not taken from turning its 0 into NaN.
    times: Callable[[Node, Node], Node]  # a cotangent times a partial derivative
    finite: Callable[[Node], Node]  # a value, with 0 in place of NaN and infinity

    @property
    def whole(self) -> Node:
        """The cotangent, in the node's own shape."""
        return arrays.broadcast_to(self.cotangent, self.node.shape)
