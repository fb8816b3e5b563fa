"""Correlation and covariance matrices, and their Cholesky factors.

Each element of the lower triangle has a coordinate, row by row, but for a correlation's diagonal.
A correlation's coordinate sets a partial correlation (Lewandowski, Kurowicka and Joe 2009).
"""

import math

import numpy as np
from numpy.random import Generator
from scipy.special import gammaln

from tilewalk_engine.common.array_types import AnyArray, Array, Shape
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph import arrays, matrices
from tilewalk_engine.graph.maths import exp, softplus, tanh, where
from tilewalk_engine.graph.node import Node, constant
from tilewalk_engine.graph.operation import compute
from tilewalk_engine.model.distributions.distribution import Distribution, Domain
from tilewalk_engine.model.transforms.intervals import unconstrain
from tilewalk_engine.model.transforms.transform import TYPED_TOLERANCE, Transform


def _eye(matrix: AnyArray) -> AnyArray:
    return np.eye(matrix.shape[-2], dtype=bool)[..., None]


def _mirrored(matrix: AnyArray) -> AnyArray:
    return matrix.swapaxes(-3, -2)


def _diagonal(matrix: Array) -> Array:
    """As a row."""
    return np.asarray(np.where(_eye(matrix), matrix, 0).sum(axis=-3, keepdims=True))


def _earlier_squares(factor: Array) -> Array:
    """For each element, their sum over those to its left."""
    squares = np.zeros(factor.shape)
    squares[..., 1:, :] = np.cumsum(factor[..., :-1, :] ** 2, axis=-2)
    return squares


def _times_its_transpose(factor: Node) -> Node:
    """Symmetric to the last digit."""
    places = np.indices(factor.shape[-2:])
    product = arrays.matmul(factor, matrices.transposed(factor))
    return arrays.index(product, ..., places.max(axis=0), places.min(axis=0))


class _Triangle(Transform):
    is_correlation: bool

    def _places(self, size: int) -> tuple[AnyArray, ...]:
        return np.tril_indices(size, -self.is_correlation)

    def _size(self, coordinates: int) -> int:
        return math.isqrt(2 * coordinates) + self.is_correlation

    def _spread(self, elements: Node, rest: Node | float) -> Node:
        """A matrix of those that have a coordinate."""
        size = self._size(elements.shape[-1])
        sources = np.full((size, size), -1)
        sources[self._places(size)] = np.arange(elements.shape[-1])
        picked = arrays.index(elements, ..., np.maximum(sources, 0))
        return where(constant(sources >= 0), picked, rest)

    def _factor(self, value: Array) -> Array:
        return compute("cholesky", None, [value]) if self.is_symmetric else value

    def free_shape(self, shape: Shape) -> Shape:
        size = shape[-1] - self.is_correlation
        return (*shape[:-2], size * (size + 1) // 2)

    def free_part(self, value: AnyArray) -> AnyArray:
        rows, columns = self._places(value.shape[-2])
        return value[..., rows, columns, :]

    def completed(self, part: Array) -> Array:
        size = self._size(part.shape[-2])
        rows, columns = self._places(size)
        value = np.zeros((*part.shape[:-2], size, size, part.shape[-1]))
        value[..., rows, columns, :] = part
        if self.is_symmetric:
            value[..., columns, rows, :] = part
        if not self.is_correlation:
            return value
        with np.errstate(invalid="ignore"):
            diagonal = 1 if self.is_symmetric else np.sqrt(1 - _earlier_squares(value))
        return np.where(_eye(value), diagonal, value)

    def redundant(self, shape: Shape) -> AnyArray:
        marks = ~np.tri(shape[-1], k=-(self.is_correlation and self.is_symmetric), dtype=bool)
        marks[0, 0] = self.is_correlation
        return np.broadcast_to(marks, shape)

    def is_implied_by(self, support: Domain) -> bool:
        return support.matrix == self.name

    def checked_bounds(
        self, name: str, shape: Shape, low: Node, high: Node, prior: Distribution | None
    ) -> tuple[Node, Node]:
        if len(shape) < 2 or shape[-1] != shape[-2] or shape[-1] <= self.is_correlation:
            message = (
                f"`in {self.name}` is for square matrices"
                f"{' of two rows or more' * self.is_correlation}. Declare it as `{name}[3, 3]`."
            )
            raise Fault("shapes", message)
        return low, high

    @np.errstate(all="ignore")
    def tidied(self, name: str, typed: Array) -> Array:
        value = self.completed(self.free_part(typed))
        widths = np.sqrt(np.abs(_diagonal(value)))
        if self.is_correlation and not self.is_symmetric:  # a small diagonal magnifies rounding
            squares = np.sum(typed**2, axis=-2, keepdims=True)
            errors = np.where(_eye(value), np.copysign(squares, typed) - 1, typed - value)
        elif self.is_symmetric:
            errors = (typed - value) / (widths * _mirrored(widths))
        else:
            errors = (typed - value) / np.linalg.norm(value, axis=-2, keepdims=True)
        if (np.abs(errors) > TYPED_TOLERANCE).any():
            raise Fault("start", f"`{name}` is `in {self.name}`, for {self.description}.")
        return value


class CholeskyCorrelation(_Triangle):
    name = "cholesky_correlation"
    is_factor = True
    description = "lower triangular matrices with a positive diagonal, and rows of length 1"
    is_correlation = is_compact = True

    def forward(self, free: Node, low: Node, high: Node) -> tuple[Node, Node]:
        size = self._size(free.shape[-1])
        rows, columns = self._places(size)
        shrinkage = (free + math.log(4)) - 2 * softplus(free)  # log(1 - partial correlation²)
        each = self._spread(shrinkage, 0)
        lengths = exp(0.5 * (arrays.cumsum(each, -1) - each))  # that are left of each row
        factor = self._spread(tanh(0.5 * free), matrices.identity(size)) * lengths
        powers = (size - columns if self.is_symmetric else 1 + rows - columns) / 2
        return factor, arrays.total(constant(powers) * shrinkage - math.log(2))

    def intervals(self, value: Array, low: Array, high: Array) -> tuple[Array, Array]:
        with np.errstate(invalid="ignore"):
            lengths = self.free_part(np.sqrt(1 - _earlier_squares(value)))
        return -lengths, lengths

    def _freedoms(self, size: int) -> AnyArray:
        """Under a flat prior, each row of the factor is a direction: that of normals, and on the
        diagonal the root of a chi-square with so many degrees of freedom."""
        return size + 1 - np.arange(size) if self.is_symmetric else np.full(size, 2)

    def arranged(self, drawn: Array, generator: Generator, *, has_prior: bool) -> Array:
        if has_prior:
            return drawn
        size = drawn.shape[-2]
        roots = np.sqrt(generator.chisquare(self._freedoms(size)[:, None], drawn.shape))
        normals = generator.standard_normal(drawn.shape) * np.tri(size)[..., None]
        factor: Array = np.where(_eye(drawn), roots, normals)
        factor /= np.linalg.norm(factor, axis=-2, keepdims=True)
        return np.einsum("...ikw,...jkw->...ijw", factor, factor) if self.is_symmetric else factor

    def log_share(self, shape: Shape, *, is_flat: bool, is_alike: bool = True) -> float | None:
        halves, rows = self._freedoms(shape[-1]) / 2, np.arange(shape[-1]) / 2
        volume = np.sum(rows * math.log(math.pi) + gammaln(halves) - gammaln(halves + rows))
        return math.prod(shape[:-2]) * float(volume) if is_flat else None


class Correlation(CholeskyCorrelation):
    name = "correlation"
    is_factor = False
    description = "symmetric, positive definite matrices with 1 on the diagonal"
    is_symmetric = True
    within = "covariance"

    def forward(self, free: Node, low: Node, high: Node) -> tuple[Node, Node]:
        factor, jacobian = super().forward(free, low, high)
        return where(matrices.identity(factor.shape[-1]), 1, _times_its_transpose(factor)), jacobian

    @np.errstate(all="ignore")
    def intervals(self, value: Array, low: Array, high: Array) -> tuple[Array, Array]:
        factor = self._factor(value)
        pivots = _diagonal(factor)
        centres = self.free_part(value - factor * pivots)
        halves = self.free_part(pivots * np.sqrt(1 - _earlier_squares(factor)))
        return centres - halves, centres + halves


class CholeskyCovariance(_Triangle):
    name = "cholesky_covariance"
    is_factor = True
    description = "lower triangular matrices with a positive diagonal"
    is_correlation = False

    def forward(self, free: Node, low: Node, high: Node) -> tuple[Node, Node]:
        on_diagonal = constant(np.equal(*self._places(self._size(free.shape[-1]))))
        elements = where(on_diagonal, exp(free), free)
        jacobian = where(on_diagonal, where(elements <= 0, -math.inf, free), 0)
        return self._spread(elements, 0), arrays.total(jacobian)

    def intervals(self, value: Array, low: Array, high: Array) -> tuple[Array, Array]:
        return self.free_part(np.where(_eye(value), 0, low)), self.free_part(high)


class Covariance(_Triangle):
    """The coordinates are the factor's elements, and the logs of its diagonal's squares."""

    name = "covariance"
    description = "symmetric, positive definite matrices"
    is_correlation, is_symmetric = False, True

    def forward(self, free: Node, low: Node, high: Node) -> tuple[Node, Node]:
        size = self._size(free.shape[-1])
        rows, columns = self._places(size)
        factor = self._spread(where(constant(rows == columns), exp(0.5 * free), free), 0)
        powers = np.where(rows == columns, (size + 1 - columns) / 2, 0)
        return _times_its_transpose(factor), arrays.total(constant(powers) * free)

    def inverse(self, value: Array, low: Array, high: Array) -> Array:
        factor = self._factor(value)
        with np.errstate(all="ignore"):
            free = self.free_part(np.where(_eye(value), 2 * np.log(factor), factor))
        return unconstrain(free, self.free_part(low), self.free_part(high))

    def intervals(self, value: Array, low: Array, high: Array) -> tuple[Array, Array]:
        least = np.where(_eye(value), _earlier_squares(self._factor(value)), low)
        return self.free_part(least), self.free_part(high)
