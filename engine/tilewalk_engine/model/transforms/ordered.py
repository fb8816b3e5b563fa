"""Vectors that increase: each element lies between the one before it and the upper bound."""

import math

import numpy as np
from numpy.random import Generator

from tilewalk_engine.common.array_types import Array, Shape
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.maths import exp, expm1, log, softplus, where
from tilewalk_engine.graph.node import Node, as_node
from tilewalk_engine.model.distributions.distribution import Distribution
from tilewalk_engine.model.transforms.intervals import constrain, is_finite
from tilewalk_engine.model.transforms.simplex import log_remainders
from tilewalk_engine.model.transforms.transform import Transform, needs_vectors


class Ordered(Transform):
    name = "ordered"
    description = "vectors that increase"
    first_element = staticmethod(constrain)

    def forward(self, free: Node, low: Node, high: Node) -> tuple[Node, Node]:
        head, rest = (arrays.index(free, ..., part) for part in (slice(1), slice(1, None)))
        first, jacobian = self.first_element(head, low, high)
        if not is_finite(high).any():
            later, stretch = first + arrays.cumsum(exp(rest), -1), rest
        else:
            left = log_remainders(rest)
            later = first - (high - first) * expm1(left)
            stretch = where(later >= high, -math.inf, log(high - first) + left - softplus(-rest))
        value = arrays.concatenate([first, later], -1)
        return value, arrays.total(jacobian) + arrays.total(stretch)

    def intervals(self, value: Array, low: Array, high: Array) -> tuple[Array, Array]:
        return np.concatenate([low[..., :1, :], value[..., :-1, :]], axis=-2), high

    def checked_bounds(
        self, name: str, shape: Shape, low: Node, high: Node, prior: Distribution | None
    ) -> tuple[Node, Node]:
        """One range for all elements, within which the prior rules out the rest."""
        needs_vectors(self, name, shape)
        low, high = super().checked_bounds(name, shape, low, high, prior)
        return (
            arrays.reduce("minimum", low) if low.ndim else low,
            arrays.reduce("maximum", high) if high.ndim else high,
        )

    def log_share(self, shape: Shape, *, is_flat: bool, is_alike: bool = True) -> float | None:
        return -math.prod(shape[:-1]) * math.lgamma(shape[-1] + 1) if is_alike else None

    def arranged(self, drawn: Array, generator: Generator, *, has_prior: bool) -> Array:
        return np.sort(drawn, axis=-2)


class PositiveOrdered(Ordered):
    name = "positive_ordered"
    description = "vectors that increase from above 0"

    def default_bounds(self) -> tuple[Node, Node]:
        return as_node(0), as_node(math.inf)
