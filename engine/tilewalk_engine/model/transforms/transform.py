"""What a constraint is: a map from coordinates, on which walkers move freely, to a value."""

from typing import Protocol

import numpy as np
from numpy.random import Generator

from tilewalk_engine.common.array_types import AnyArray, Array, Shape
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph.node import Node, as_node
from tilewalk_engine.model.distributions.distribution import Distribution, Domain, tighter
from tilewalk_engine.model.transforms.intervals import unconstrain

TYPED_TOLERANCE = 0.02  # a third may be typed as 0.33


class Transform(Protocol):
    """Subclass this, and override what differs from a parameter with plain bounds.

    Each coordinate stands for one element of the value, which names it, and those elements settle
    the rest. Arrays have the parameter's shape, and then an axis of walkers, unless they are said
    to have the coordinates' shape. Checkpoints hold coordinates, so a map must never change.
    """

    name: str
    description: str  # of its values, in the plural
    takes_bounds: bool = False  # a declaration gives `low` and `high`
    periodic: bool = False  # its bounds are no walls, but one and the same place
    sums_to_one: bool = False  # along the last axis
    is_compact: bool = False  # a flat prior on it is proper, whatever its bounds
    is_symmetric: bool = False  # in the last two axes
    has_fewer_dimensions: bool = False  # than an element-wise prior counts on
    is_factor: bool = False  # a lower triangular matrix
    within: str = ""  # a constraint that its values meet too

    def forward(self, free: Node, low: Node, high: Node) -> tuple[Node, Node]:
        """Return the value, and the log Jacobian of the elements that have a coordinate."""
        ...

    def inverse(self, value: Array, low: Array, high: Array) -> Array:
        """The coordinates, in their shape, with NaN for an element that breaks the constraint.

        This holds wherever each coordinate is its element's place in its own interval.
        """
        return unconstrain(self.free_part(value), *self.intervals(value, low, high))

    def intervals(self, value: Array, low: Array, high: Array) -> tuple[Array, Array]:
        """The ends for each element, given those before it, in the coordinates' shape."""
        return low, high

    def free_shape(self, shape: Shape) -> Shape:
        """The shape of the coordinates."""
        return shape

    def free_part(self, value: AnyArray) -> AnyArray:
        """The elements that have a coordinate, in the coordinates' shape."""
        return value

    def completed(self, part: Array) -> Array:
        """The value whose `free_part` this is."""
        return part

    def redundant(self, shape: Shape) -> AnyArray:
        """Marks the elements that are constant, or a copy of another."""
        return np.zeros(shape, bool)

    def randomised(self, free: Array, generator: Generator) -> Array:
        """Coordinates from `inverse`, with a fresh draw of whatever the value does not settle."""
        return free

    def is_implied_by(self, support: Domain) -> bool:
        """Whether a parameter gets this constraint from a prior with that support."""
        return False

    def default_bounds(self) -> tuple[Node, Node]:
        """Where a declaration gives none."""
        return as_node(-np.inf), as_node(np.inf)

    def checked_bounds(
        self, name: str, shape: Shape, low: Node, high: Node, prior: Distribution | None
    ) -> tuple[Node, Node]:
        """The bounds of all elements, or a fault if the declaration cannot have this constraint."""
        if not prior:
            return low, high
        return (
            tighter(low, as_node(prior.support.low), "maximum"),
            tighter(high, as_node(prior.support.high), "minimum"),
        )

    def arranged(self, drawn: Array, generator: Generator, *, has_prior: bool) -> Array:
        """Make elements meet the constraint that were drawn one by one, within the bounds."""
        return drawn

    def log_share(self, shape: Shape, *, is_flat: bool, is_alike: bool = True) -> float | None:
        """How much of an element-wise prior's mass the constraint keeps. None if that is unknown.

        It `is_alike` if the elements along the last axis are independent, with one distribution.
        If the constraint `is_compact`, a flat prior's mass is its volume.
        """
        return 0.0 if self.takes_bounds else None

    def tidied(self, name: str, typed: Array) -> Array:
        """A value that a user gave, with the rounding of its digits mended, or a fault."""
        return typed


def needs_vectors(transform: Transform, name: str, shape: Shape) -> None:
    if min(shape[-1:], default=0) < 2:
        message = f"`in {transform.name}` is for vectors of two or more. Declare it as `{name}[3]`."
        raise Fault("shapes", message)
