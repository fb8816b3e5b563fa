"""Weights that sum to 1, by breaking a stick. The last is what is left, and has no coordinate."""

import math

import numpy as np
from numpy.random import Generator

from tilewalk_engine.common.array_types import AnyArray, Array, Shape
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.maths import exp, softplus, where
from tilewalk_engine.graph.node import Node, as_node
from tilewalk_engine.model.distributions.distribution import Distribution, Domain
from tilewalk_engine.model.transforms.transform import TYPED_TOLERANCE, Transform, needs_vectors


def log_remainders(free: Node) -> Node:
    """The log of what is left of a stick, after each break."""
    return -arrays.cumsum(softplus(free), -1)


class Simplex(Transform):
    name = "simplex"
    description = "weights that sum to 1"
    sums_to_one = True

    def forward(self, free: Node, low: Node, high: Node) -> tuple[Node, Node]:
        left = log_remainders(free)
        logarithms = arrays.concatenate([left + free, arrays.index(left, ..., slice(-1, None))], -1)
        value = exp(logarithms)
        return value, arrays.total(where(value <= 0, -math.inf, logarithms))

    def intervals(self, value: Array, low: Array, high: Array) -> tuple[Array, Array]:
        used = np.nancumsum(value[..., :-2, :], axis=-2)
        return self.free_part(low), np.concatenate([high[..., :1, :], 1 - used], axis=-2)

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - 1)

    def free_part(self, value: AnyArray) -> AnyArray:
        return value[..., :-1, :]

    def completed(self, part: Array) -> Array:
        return np.concatenate([part, 1 - part.sum(axis=-2, keepdims=True)], axis=-2)

    def is_implied_by(self, support: Domain) -> bool:
        return support.simplex

    def checked_bounds(
        self, name: str, shape: Shape, low: Node, high: Node, prior: Distribution | None
    ) -> tuple[Node, Node]:
        needs_vectors(self, name, shape)
        return as_node(0), as_node(1)

    def arranged(self, drawn: Array, generator: Generator, *, has_prior: bool) -> Array:
        if not has_prior:  # these make all weights equally likely
            drawn = generator.exponential(size=drawn.shape)
        return np.asarray(drawn / drawn.sum(axis=-2, keepdims=True))

    def log_share(self, shape: Shape, *, is_flat: bool, is_alike: bool = True) -> float | None:
        return -math.prod(shape[:-1]) * math.lgamma(shape[-1]) if is_flat else None

    def tidied(self, name: str, typed: Array) -> Array:
        sums = typed.sum(axis=-2, keepdims=True)
        if (wrong := np.abs(sums - 1) > TYPED_TOLERANCE).any():
            message = f"`{name}` is a simplex, and must sum to 1, not {sums[wrong][0]:g}."
            raise Fault("start", message)
        return np.asarray(typed / np.nan_to_num(sums, nan=1))
