"""A metric: a covariance L Lᵀ, held by its factor L, in a form that suits the model's size.

Vectors are rows, under any leading axes. The covariance is never formed, since that would square
its range. A new form is a class here, and a member of `AnyMetric`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Protocol, Self

import numpy as np
from scipy.linalg import qr, solve_triangular

from tilewalk_engine.common.array_types import Array


class Metric(Protocol):
    def colour(self, whitened: Array) -> Array:
        """L w, which turns standard normal draws into offsets with this covariance."""

    def whiten(self, offsets: Array) -> Array:
        """L⁻¹ x"""

    def whiten_gradient(self, gradients: Array) -> Array:
        """Lᵀ g, the gradient in whitened coordinates."""

    def scaled(self, factors: Array | float) -> Self:
        """With each coordinate multiplied by its factor."""

    @property
    def log_volume(self) -> float:
        """log det L"""

    @property
    def conditional_sds(self) -> Array:
        """Of each coordinate, with all the others held."""

    @property
    def dense(self) -> "Dense":
        """The same covariance. This alone may take memory that is quadratic in the dimensions."""


@dataclass(frozen=True)
class Diagonal(Metric):
    scales: Array
    form: Literal["diagonal"] = "diagonal"  # tells the forms apart in a checkpoint

    def colour(self, whitened: Array) -> Array:
        return whitened * self.scales

    def whiten(self, offsets: Array) -> Array:
        return offsets / self.scales

    def whiten_gradient(self, gradients: Array) -> Array:
        return gradients * self.scales

    def scaled(self, factors: Array | float) -> "Diagonal":
        return Diagonal(self.scales * factors)

    @property
    def log_volume(self) -> float:
        return float(np.log(self.scales).sum())

    @property
    def conditional_sds(self) -> Array:
        return self.scales

    @cached_property
    def dense(self) -> "Dense":
        return Dense(np.diag(self.scales))


@dataclass(frozen=True)
class LowRank(Metric):
    """L stretches a few directions, and then scales each coordinate."""

    scales: Array
    directions: Array  # orthonormal rows
    stretches: Array  # of the sd, one for each direction
    form: Literal["low_rank"] = "low_rank"

    def _stretched(self, vectors: Array, stretches: Array) -> Array:
        return vectors + ((vectors @ self.directions.T) * (stretches - 1)) @ self.directions

    def colour(self, whitened: Array) -> Array:
        return self._stretched(whitened, self.stretches) * self.scales

    def whiten(self, offsets: Array) -> Array:
        return self._stretched(offsets / self.scales, 1 / self.stretches)

    def whiten_gradient(self, gradients: Array) -> Array:
        return self._stretched(gradients * self.scales, self.stretches)

    def scaled(self, factors: Array | float) -> "LowRank":
        return LowRank(self.scales * factors, self.directions, self.stretches)

    @cached_property
    def log_volume(self) -> float:
        return float(np.log(self.scales).sum() + np.log(self.stretches).sum())

    @property
    def conditional_sds(self) -> Array:
        shares = self.directions**2
        unstretched = np.maximum(0, 1 - shares.sum(axis=0))
        return np.asarray(self.scales / np.sqrt(unstretched + self.stretches**-2 @ shares))

    @cached_property
    def dense(self) -> "Dense":
        return Dense.from_axes(self.colour(np.eye(len(self.scales))).T)


@dataclass(frozen=True)
class Dense(Metric):
    factor: Array  # lower triangular
    form: Literal["dense"] = "dense"

    @staticmethod
    def from_axes(axes: Array) -> "Dense":
        """The metric of covariance `axes @ axes.T`."""
        factor = qr(axes.T, mode="r", check_finite=False)[0][: len(axes)].T
        least = np.maximum(1e-15 * np.abs(factor).max(axis=1), 1e-300)  # keeps it invertible
        factor = factor * np.where(factor.diagonal() < 0, -1.0, 1.0)
        np.fill_diagonal(factor, np.maximum(factor.diagonal(), least))
        return Dense(np.ascontiguousarray(factor))

    @cached_property
    def whitener(self) -> Array:
        identity = np.eye(len(self.factor))
        inverse = solve_triangular(self.factor, identity, lower=True, check_finite=False)
        return np.ascontiguousarray(inverse, np.float64)

    def colour(self, whitened: Array) -> Array:
        return whitened @ self.factor.T

    def whiten(self, offsets: Array) -> Array:
        return offsets @ self.whitener.T

    def whiten_gradient(self, gradients: Array) -> Array:
        return gradients @ self.factor

    def scaled(self, factors: Array | float) -> "Dense":
        return Dense(self.factor * np.reshape(factors, (-1, 1)))

    @cached_property
    def log_volume(self) -> float:
        return float(np.log(self.factor.diagonal()).sum())

    @property
    def conditional_sds(self) -> Array:
        return np.asarray(1 / np.linalg.norm(self.whitener, axis=0))

    @property
    def dense(self) -> "Dense":
        return self


AnyMetric = Diagonal | LowRank | Dense  # for a field of a checkpoint
