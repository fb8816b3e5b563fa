"""Angles, and whatever else wraps round. The coordinate is the angle, unwrapped: see `Angles`."""

import math

import numpy as np

from tilewalk_engine.common.array_types import Array, Shape
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph.maths import floor
from tilewalk_engine.graph.node import Node, as_node
from tilewalk_engine.model import values
from tilewalk_engine.model.distributions.distribution import Distribution, Domain
from tilewalk_engine.model.transforms.intervals import is_finite
from tilewalk_engine.model.transforms.transform import Transform


class Circle(Transform):
    name = "circle"
    description = "angles"
    takes_bounds = True
    periodic = True

    def forward(self, free: Node, low: Node, high: Node) -> tuple[Node, Node]:
        return free - (high - low) * floor((free - low) / (high - low)), as_node(0)

    def intervals(self, value: Array, low: Array, high: Array) -> tuple[Array, Array]:
        return np.full(value.shape, -np.inf), np.full(value.shape, np.inf)

    def is_implied_by(self, support: Domain) -> bool:
        return support.angle

    def default_bounds(self) -> tuple[Node, Node]:
        return as_node(-math.pi), as_node(math.pi)

    def checked_bounds(
        self, name: str, shape: Shape, low: Node, high: Node, prior: Distribution | None
    ) -> tuple[Node, Node]:
        period = values.known(high - low, "A circle's ends")
        if not (is_finite(low) & is_finite(high)).all():
            raise Fault("bounds", "A circle's ends must be finite, as in `circle(0, 2 * pi)`.")
        if prior and prior.support.angle and not np.allclose(period, 2 * math.pi, rtol=1e-3):
            message = f"`{prior.name}` is in radians, so its circle must be 2 * pi long."
            raise Fault("bounds", f"{message} Fit radians, and convert with `derived`.")
        return low, high
