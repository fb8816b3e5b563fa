"""Vectors that sum to 0, and vectors of length 1."""

import math

import numpy as np
from numpy.random import Generator

from tilewalk_engine.common.array_types import AnyArray, Array, Shape
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.maths import log, sqrt, square
from tilewalk_engine.graph.node import Node, constant
from tilewalk_engine.model.distributions.distribution import Distribution
from tilewalk_engine.model.transforms.transform import TYPED_TOLERANCE, Transform, needs_vectors

# Of the length, in its density. With none, a well measured direction would be a funnel with its
# neck at the origin. With many, walkers would have to follow a thin curved shell.
_POWERS = 9


class _Vectors(Transform):
    has_fewer_dimensions = True

    def checked_bounds(
        self, name: str, shape: Shape, low: Node, high: Node, prior: Distribution | None
    ) -> tuple[Node, Node]:
        needs_vectors(self, name, shape)
        return low, high


class SumToZero(_Vectors):
    """A reflection, which keeps lengths: independent normals stay so in the coordinates."""

    name = "sum_to_zero"
    description = "vectors that sum to 0"

    def forward(self, free: Node, low: Node, high: Node) -> tuple[Node, Node]:
        root, vectors = math.sqrt(free.shape[-1] + 1), math.prod(free.shape[:-1])
        last = arrays.reduce("add", free, -1, keepdims=True) * constant(-1 / root)
        value = arrays.concatenate([free + last * constant(1 / (root + 1)), last], -1)
        return value, constant(-vectors * math.log(root))

    def inverse(self, value: Array, low: Array, high: Array) -> Array:
        return value[..., :-1, :] - value[..., -1:, :] / (math.sqrt(value.shape[-2]) + 1)

    def intervals(self, value: Array, low: Array, high: Array) -> tuple[Array, Array]:
        return self.free_part(low), self.free_part(high)

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - 1)

    def free_part(self, value: AnyArray) -> AnyArray:
        return value[..., :-1, :]

    def completed(self, part: Array) -> Array:
        return np.concatenate([part, -part.sum(axis=-2, keepdims=True)], axis=-2)

    def arranged(self, drawn: Array, generator: Generator, *, has_prior: bool) -> Array:
        return np.asarray(drawn - drawn.mean(axis=-2, keepdims=True))

    def tidied(self, name: str, typed: Array) -> Array:
        sums, sizes = (x.sum(axis=-2, keepdims=True) for x in (typed, np.abs(typed)))
        if (wrong := np.abs(sums) > TYPED_TOLERANCE * sizes).any():
            raise Fault("start", f"`{name}` must sum to 0, not {sums[wrong][0]:g}.")
        return np.asarray(typed - np.nan_to_num(sums) / typed.shape[-2])


class UnitVector(_Vectors):
    """No map covers a sphere, so the coordinates are any vector that points the same way.

    Its length has a distribution of its own, which peaks at 1 and stands in for the Jacobian.
    """

    name = "unit_vector"
    description = "vectors of length 1"
    is_compact = True

    def forward(self, free: Node, low: Node, high: Node) -> tuple[Node, Node]:
        squares = arrays.reduce("add", square(free), -1, keepdims=True)
        shape, rate = _gamma_of_squares(free.shape[-1])
        normaliser = math.log(2) + shape * math.log(rate) - math.lgamma(shape)
        density = 0.5 * _POWERS * log(squares) - constant(rate) * squares + constant(normaliser)
        return free / sqrt(squares), arrays.total(density)

    def randomised(self, free: Array, generator: Generator) -> Array:
        shape, rate = _gamma_of_squares(free.shape[-2])
        squares = generator.gamma(shape, 1 / rate, free[..., :1, :].shape)
        return np.asarray(_normalised(free) * np.sqrt(squares))

    def arranged(self, drawn: Array, generator: Generator, *, has_prior: bool) -> Array:
        return _normalised(drawn if has_prior else generator.standard_normal(drawn.shape))

    def log_share(self, shape: Shape, *, is_flat: bool, is_alike: bool = True) -> float | None:
        area = math.log(2) + shape[-1] / 2 * math.log(math.pi) - math.lgamma(shape[-1] / 2)
        return math.prod(shape[:-1]) * area if is_flat else None

    def tidied(self, name: str, typed: Array) -> Array:
        lengths = np.linalg.norm(typed, axis=-2, keepdims=True)
        if (wrong := np.abs(lengths - 1) > TYPED_TOLERANCE).any():
            raise Fault("start", f"`{name}` must have the length 1, not {lengths[wrong][0]:g}.")
        return np.asarray(typed / np.nan_to_num(lengths, nan=1))


def _gamma_of_squares(size: int) -> tuple[float, float]:
    return (size + _POWERS) / 2, (size + _POWERS - 1) / 2


def _normalised(vectors: Array) -> Array:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-2, keepdims=True))
