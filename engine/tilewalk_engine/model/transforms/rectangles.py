"""Constraints on matrices of any shape, which only Stan's programs declare."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from tilewalk_engine.common.array_types import AnyArray, Array, Shape
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph import arrays, matrices
from tilewalk_engine.graph.maths import exp, where
from tilewalk_engine.graph.node import Node, as_node, constant
from tilewalk_engine.model.distributions.distribution import Distribution
from tilewalk_engine.model.transforms.simplex import Simplex
from tilewalk_engine.model.transforms.transform import Transform
from tilewalk_engine.model.transforms.vectors import SumToZero

_ROWS, _SUMS = Simplex(), SumToZero()


def _turned(matrix: AnyArray) -> AnyArray:
    return matrix.swapaxes(-3, -2)


def _swapped(shape: Shape) -> Shape:
    return (*shape[:-2], shape[-1], shape[-2])


class ColumnSimplex(Transform):
    """Its coordinates are those of its transpose."""

    name = "column_simplex"
    description = "matrices whose columns are weights that sum to 1"

    def forward(self, free: Node, low: Node, high: Node) -> tuple[Node, Node]:
        value, jacobian = _ROWS.forward(free, low, high)
        return matrices.transposed(value), jacobian

    def intervals(self, value: Array, low: Array, high: Array) -> tuple[Array, Array]:
        return _ROWS.intervals(*map(_turned, (value, low, high)))

    def free_shape(self, shape: Shape) -> Shape:
        return _ROWS.free_shape(_swapped(shape))

    def free_part(self, value: AnyArray) -> AnyArray:
        return _ROWS.free_part(_turned(value))

    def completed(self, part: Array) -> Array:
        return _turned(_ROWS.completed(part))

    def default_bounds(self) -> tuple[Node, Node]:
        return as_node(0), as_node(1)

    def arranged(self, drawn: Array, generator: Generator, *, has_prior: bool) -> Array:
        return _turned(_ROWS.arranged(_turned(drawn), generator, has_prior=has_prior))

    def log_share(self, shape: Shape, *, is_flat: bool, is_alike: bool = True) -> float | None:
        return _ROWS.log_share(_swapped(shape), is_flat=is_flat)

    def tidied(self, name: str, typed: Array) -> Array:
        return _turned(_ROWS.tidied(name, _turned(typed)))


class SumToZeroMatrix(Transform):
    """The vectors' map, along the rows and then down the columns."""

    name = "sum_to_zero_matrix"
    description = "matrices whose rows and columns sum to 0"
    has_fewer_dimensions = True

    def forward(self, free: Node, low: Node, high: Node) -> tuple[Node, Node]:
        (rows, columns), count = free.shape[-2:], math.prod(free.shape[:-2])
        for _ in range(2):
            free = matrices.transposed(_SUMS.forward(free, low, high)[0])
        logarithm = rows * math.log(columns + 1) + columns * math.log(rows + 1)
        return free, constant(-0.5 * count * logarithm)

    def inverse(self, value: Array, low: Array, high: Array) -> Array:
        for _ in range(2):
            value = _turned(_SUMS.inverse(value, low, high))
        return value

    def intervals(self, value: Array, low: Array, high: Array) -> tuple[Array, Array]:
        return self.free_part(low), self.free_part(high)

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], shape[-2] - 1, shape[-1] - 1)

    def free_part(self, value: AnyArray) -> AnyArray:
        return value[..., :-1, :-1, :]

    def completed(self, part: Array) -> Array:
        return _turned(_SUMS.completed(_turned(_SUMS.completed(part))))

    def arranged(self, drawn: Array, generator: Generator, *, has_prior: bool) -> Array:
        for axis in (-2, -3):
            drawn = drawn - drawn.mean(axis=axis, keepdims=True)
        return drawn

    def tidied(self, name: str, typed: Array) -> Array:
        return _turned(_SUMS.tidied(name, _turned(_SUMS.tidied(name, typed))))


@dataclass(frozen=True)
class TallFactor(Transform):
    """A Cholesky factor with more rows than columns, as the loadings of a factor model are."""

    rows: int
    columns: int
    name = "tall_factor"
    description = "matrices with a positive diagonal, and 0 above it"

    def _places(self) -> tuple[AnyArray, ...]:
        return np.tril_indices(self.rows, 0, self.columns)

    def forward(self, free: Node, low: Node, high: Node) -> tuple[Node, Node]:
        on_diagonal = constant(np.equal(*self._places()))
        elements = where(on_diagonal, exp(free), free)
        sources = np.full((self.rows, self.columns), -1)
        sources[self._places()] = np.arange(free.shape[-1])
        picked = arrays.index(elements, ..., np.maximum(sources, 0))
        jacobian = where(on_diagonal, where(elements <= 0, -math.inf, free), 0)
        return where(constant(sources >= 0), picked, 0), arrays.total(jacobian)

    def intervals(self, value: Array, low: Array, high: Array) -> tuple[Array, Array]:
        diagonal = np.eye(self.rows, self.columns, dtype=bool)[..., None]
        return self.free_part(np.where(diagonal, 0, low)), self.free_part(high)

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], self.columns * (2 * self.rows - self.columns + 1) // 2)

    def free_part(self, value: AnyArray) -> AnyArray:
        rows, columns = self._places()
        return value[..., rows, columns, :]

    def completed(self, part: Array) -> Array:
        (rows, columns), shape = self._places(), (self.rows, self.columns)
        value = np.zeros((*part.shape[:-2], *shape, part.shape[-1]))
        value[..., rows, columns, :] = part
        return value

    def redundant(self, shape: Shape) -> AnyArray:
        return np.broadcast_to(~np.tri(self.rows, self.columns, dtype=bool), shape)

    def checked_bounds(
        self, name: str, shape: Shape, low: Node, high: Node, prior: Distribution | None
    ) -> tuple[Node, Node]:
        if self.rows < self.columns:
            raise Fault("shapes", f"`{name}` is a factor, and needs no fewer rows than columns.")
        return low, high

    def tidied(self, name: str, typed: Array) -> Array:
        if np.nan_to_num(typed[self.redundant(typed.shape[:-1])]).any():
            raise Fault("start", f"`{name}` is for {self.description}.")
        return self.completed(self.free_part(typed))
