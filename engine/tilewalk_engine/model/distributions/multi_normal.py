"""The multivariate normal and Student t. A fixed matrix is factorised once, at submission."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from tilewalk_engine.common.array_types import AnyArray, Shape
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph import arrays, matrices
from tilewalk_engine.graph.maths import log, log1p, log_rising, maximum, square
from tilewalk_engine.graph.node import Node, as_number, constant
from tilewalk_engine.graph.operation import compute
from tilewalk_engine.model.distributions.distribution import (
    POSITIVE,
    REAL,
    Distribution,
    Family,
    first_argument,
)
from tilewalk_engine.model.distributions.matrix_forms import COVARIANCE, FACTOR, Form

_LOG_TWO_PI = math.log(2 * math.pi)


@dataclass(frozen=True)
class _Spread:
    """An argument that gives the covariance. Whitening multiplies by the inverse of its factor."""

    name: str
    form: Form

    def factor(self, matrix: Node) -> Node:
        return self.form.factor(matrix)

    def whitening(self, matrix: Node) -> Node:
        return matrices.inverse(self.factor(matrix), "lower")

    def whitened(self, matrix: Node, residuals: Node) -> Node:
        return matrices.solve_vectors(self.factor(matrix), residuals, "lower")

    def log_width(self, matrix: Node) -> Node:
        return matrices.log_diagonal(self.factor(matrix))

    def drawn_factor(self, matrix: AnyArray) -> AnyArray:
        return self.form.drawn_factor(matrix)

    def guarded(self, density: Node, matrix: Node) -> Node:
        return self.form.guarded(density, matrix, f"`{self.name}`")


class _Precision(_Spread):
    """It is factorised from its last row up, so that the covariance's factor is a lower one."""

    def factor(self, matrix: Node) -> Node:
        return matrices.inverse(self.whitening(matrix), "lower")

    def whitening(self, matrix: Node) -> Node:
        return matrices.transposed(_flipped(matrices.cholesky(_flipped(matrix))))

    def whitened(self, matrix: Node, residuals: Node) -> Node:
        return matrices.times_vectors(self.whitening(matrix), residuals)

    def log_width(self, matrix: Node) -> Node:
        return -matrices.log_diagonal(self.whitening(matrix))

    def drawn_factor(self, matrix: AnyArray) -> AnyArray:
        upper = compute("cholesky", None, [matrix]).swapaxes(-3, -2)
        eye = np.broadcast_to(np.eye(matrix.shape[-2])[..., None], matrix.shape)
        return np.moveaxis(compute("solve", "upper", [upper, eye]), -1, -3)

    def guarded(self, density: Node, matrix: Node) -> Node:
        return super().guarded(density, _flipped(matrix))


def _flipped(x: Node) -> Node:
    return arrays.index(x, ..., slice(None, None, -1), slice(None, None, -1), key="flipped")


def _residuals(spread: _Spread, x: Node, mean: Node) -> Node:
    if x.shape[-1:] != mean.shape[-1:]:
        message = (
            f"The variable's last axis must have `{spread.name}`'s size, {mean.shape[-1]}; its "
            f"shape is {x.shape}."
        )
        raise Fault("shapes", message)
    return x - mean


def _squared_distance(spread: _Spread, x: Node, mean: Node, matrix: Node) -> Node:
    return arrays.reduce("add", square(spread.whitened(matrix, _residuals(spread, x, mean))), -1)


def _given_the_others(spread: _Spread, x: Node, mean: Node, matrix: Node) -> tuple[Node, Node]:
    """For each element under the normal, its squared z-score and its precision.

    See Bürkner, Gabry and Vehtari (2021), on leave-one-out for non-factorized models.
    """
    whitening = spread.whitening(matrix)
    white = spread.whitened(matrix, _residuals(spread, x, mean))
    precisions = arrays.reduce("add", square(whitening), -2)
    slopes = matrices.times_vectors(matrices.transposed(whitening), white)
    return square(slopes) / precisions, precisions


def _normal(spread: _Spread) -> Family:
    def log_density(x: Node, mean: Node, matrix: Node) -> Node:
        normaliser = spread.log_width(matrix) + arrays.count(mean.shape[-1]) * (0.5 * _LOG_TWO_PI)
        return spread.guarded(
            -0.5 * _squared_distance(spread, x, mean, matrix) - normaliser, matrix
        )

    def conditionals(x: Node, mean: Node, matrix: Node) -> Node:
        squares, precisions = _given_the_others(spread, x, mean, matrix)
        return 0.5 * (log(precisions) - _LOG_TWO_PI - squares)

    def draw(generator: Generator, shape: Shape, mean: AnyArray, matrix: AnyArray) -> AnyArray:
        normals, factor = generator.standard_normal(shape), spread.drawn_factor(matrix)
        if factor.shape[-3] == 1:
            return np.asarray(mean + factor[..., 0, :, :] @ normals)
        return np.asarray(mean + np.einsum("...wij,...jw->...iw", factor, normals))

    return Family(
        {"mean": REAL, spread.name: REAL},
        REAL,
        log_density,
        draw,
        joint=True,
        conditionals=conditionals,
        extra_axes=(0, 1),
        standard=lambda mean, matrix: (mean, spread.factor(matrix)),
        centre=first_argument,
    )


def _log_student_t(nu: Node, size: Node, squares: Node) -> Node:
    """Of so many elements, with unit scale."""
    peak = log_rising(0.5 * nu, 0.5 * size) - 0.5 * size * log(math.pi * nu)
    return peak - 0.5 * (nu + size) * log1p(squares / nu)


def _student_t(spread: _Spread) -> Family:
    normal = _normal(spread)

    def log_density(x: Node, nu: Node, mean: Node, matrix: Node) -> Node:
        squares, size = _squared_distance(spread, x, mean, matrix), arrays.count(mean.shape[-1])
        return spread.guarded(_log_student_t(nu, size, squares) - spread.log_width(matrix), matrix)

    def conditionals(x: Node, nu: Node, mean: Node, matrix: Node) -> Node:
        squares, precisions = _given_the_others(spread, x, mean, matrix)
        nu = arrays.index(nu, ..., None)
        others = arrays.index(_squared_distance(spread, x, mean, matrix), ..., None) - squares
        freedom = nu + arrays.count(mean.shape[-1] - 1)
        stretch = (nu + maximum(others, 0)) / freedom
        standard = _log_student_t(freedom, arrays.count(1), squares / stretch)
        return standard + 0.5 * log(precisions / stretch)

    def draw(
        generator: Generator, shape: Shape, nu: AnyArray, mean: AnyArray, matrix: AnyArray
    ) -> AnyArray:
        halves = np.where(nu > 0, nu / 2, np.nan)[..., None, :]
        weights = generator.standard_gamma(halves, (*shape[:-2], 1, shape[-1])) / halves
        return np.asarray(mean + normal.draw(generator, shape, 0, matrix) / np.sqrt(weights))

    return replace(
        normal,
        arguments={"nu": POSITIVE, **normal.arguments},
        log_density=log_density,
        draw=draw,
        conditionals=conditionals,
        extra_axes=(-1, 0, 1),
        standard=lambda nu, mean, matrix: (mean, spread.factor(matrix)),
        location=1,
        centre=lambda nu, mean, matrix: mean,
    )


def _member(name: str, spread: _Spread, mean: Node, matrix: Node, *nu: Node) -> Distribution:
    matrix = spread.form.checked(matrix, f"`{spread.name}`")
    centre = mean + constant(np.zeros(matrix.shape[:-1]))
    family = (_student_t if nu else _normal)(spread)
    return Distribution(name, family, (*map(as_number, nu), centre, matrix))


_COV, _FACTOR = _Spread("cov", COVARIANCE), _Spread("L", FACTOR)

VECTOR_DISTRIBUTIONS: dict[str, Callable[..., Distribution]] = {
    "multi_normal": lambda mean, cov: _member("multi_normal", _COV, mean, cov),
    "multi_normal_cholesky": lambda mean, L: _member("multi_normal_cholesky", _FACTOR, mean, L),
    "multi_normal_prec": lambda mean, precision: _member(
        "multi_normal_prec", _Precision("precision", COVARIANCE), mean, precision
    ),
    "multi_student_t": lambda nu, mean, cov: _member("multi_student_t", _COV, mean, cov, nu),
    "multi_student_t_cholesky": lambda nu, mean, L: _member(
        "multi_student_t_cholesky", _FACTOR, mean, L, nu
    ),
}
