"""A centre and a shape in the unconstrained space: a mode's extent, or a fitted proposal."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import qr, solve_triangular

from tilewalk_engine.common.array_types import Array


@dataclass(frozen=True)
class Ellipsoid:
    """Points are rows here. The covariance is never formed, since that would square its range."""

    centre: Array
    factor: Array  # the covariance's lower Cholesky factor

    @staticmethod
    def from_axes(centre: Array, axes: Array) -> "Ellipsoid":
        """The ellipsoid of covariance `axes @ axes.T`."""
        factor = qr(axes.T, mode="r", check_finite=False)[0][: len(centre)].T
        least = np.maximum(1e-15 * np.abs(factor).max(axis=1), 1e-300)  # keeps it invertible
        factor = factor * np.where(factor.diagonal() < 0, -1.0, 1.0)
        np.fill_diagonal(factor, np.maximum(factor.diagonal(), least))
        return Ellipsoid(centre.copy(), np.ascontiguousarray(factor))

    @cached_property
    def whitener(self) -> Array:
        identity = np.eye(len(self.centre))
        inverse = solve_triangular(self.factor, identity, lower=True, check_finite=False)
        return np.ascontiguousarray(inverse, np.float64)

    @cached_property
    def log_volume(self) -> float:
        return float(np.log(self.factor.diagonal()).sum())

    @property
    def log_normaliser(self) -> float:
        """Of the Gaussian of this shape."""
        return self.log_volume + 0.5 * len(self.centre) * math.log(2 * math.pi)

    def whiten(self, points: Array) -> Array:
        return (points - self.centre) @ self.whitener.T

    def place(self, whitened: Array) -> Array:
        return self.centre + whitened @ self.factor.T

    def squared_distance(self, points: Array) -> Array:
        whitened = self.whiten(points)
        return np.asarray(np.einsum("...i,...i", whitened, whitened))
