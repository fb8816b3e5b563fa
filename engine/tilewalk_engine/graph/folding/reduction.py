"""Reduces a linear form's data to a few numbers, as accurately as the plain sum would treat it.

Sums of products of columns would square their condition number, and lose a small residual beside
a large offset. So squares go through a QR factor. A column that those before it nearly explain,
such as a date beside an intercept, is first replaced by what they leave of it, in extended
precision. Coefficients are measured from their least-squares values, where that is safe.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import qr, solve_triangular

from tilewalk_engine.common.array_types import AnyArray, Array, Shape
from tilewalk_engine.graph.folding.linear import Linear

_CHUNK_NUMBERS = 2**17
_SIGNIFICANT = 10  # standard errors
_NEARLY_EXPLAINED, _WHOLLY_EXPLAINED = 1e-2, 1e-13  # the part of a column that is left
_MOST_PRECISE_PRODUCTS = 5 * 10**8  # a few seconds


@dataclass(frozen=True)
class Reduced:
    """With d = (coefficients - centre, 1), the rows' squares add up as `triangle @ shear @ d`'s do.

    The rows themselves add up to `totals @ shear @ d`.
    """

    centre: Array  # (columns,)
    shear: Array  # (columns + 1, columns + 1), upper triangular with a diagonal of ones
    totals: Array  # (columns + 1,)
    triangle: Array  # (columns + 1, columns + 1)


def _chunks(form: Linear, shape: Shape, weight: AnyArray) -> Iterator[tuple[Array, Array]]:
    """A few rows at a time: the columns with the offset last, and their weights."""
    length = max(_CHUNK_NUMBERS // (form.columns + 1), 4 * form.columns)

    for first in range(0, math.prod(shape), length):

        def part(array: AnyArray, some: slice = slice(first, first + length)) -> AnyArray:
            return np.asarray(np.broadcast_to(array, shape).flat[some])

        columns = [
            (np.eye(term.coefficients.size) if term.matrix is None else term.matrix)[
                part(term.rows)
            ]
            * part(term.multiplier)[:, None]
            for term in form.terms
        ]
        yield np.column_stack([*columns, part(form.offset)]), part(weight)[:, None]


def _factorise(
    chunks: Iterator[tuple[Array, Array]], width: int, change: Callable[[Array], Array]
) -> tuple[Array, Array]:
    triangle, totals = np.zeros((width, width)), np.zeros(width, np.longdouble)
    for columns, weights in chunks:
        chunk = change(columns) * weights
        triangle = qr(np.vstack([triangle, chunk]), mode="r", check_finite=False)[0][:width]
        totals += chunk.sum(axis=0, dtype=np.longdouble)
    return triangle, totals.astype(np.float64)


def _centre(triangle: Array, rows: int) -> Array:
    """The least-squares values, with 0 for any whose subtraction could round digits away.

    Those are the values that may as well be 0, and those whose terms are larger than the data and
    cancel each other: a prior may hold the coefficient far below such a value.
    """
    lengths = np.abs(triangle[:, :-1]).max(axis=0, initial=0)
    lengths[lengths == 0] = 1
    left, sizes, right = np.linalg.svd(triangle[:-1, :-1] / lengths)
    inverse = right.T / np.maximum(sizes, _WHOLLY_EXPLAINED)
    values = inverse @ np.where(sizes > _WHOLLY_EXPLAINED, left.T @ triangle[:-1, -1], 0)
    errors = np.linalg.norm(inverse, axis=1) * abs(triangle[-1, -1]) / math.sqrt(rows)
    modest = np.abs(values) < 2 * np.abs(triangle[:, -1]).max()
    return np.where(modest & (np.abs(values) > _SIGNIFICANT * errors), -values / lengths, 0)


def _shear(triangle: Array, centre: Array, rows: int) -> Array:
    """Each replaced column's regression on those before it, as they stand after their own turn.

    This is Gram-Schmidt, since Householder's factor hides what follows a repeated column.
    """
    columns = np.column_stack([triangle[:, :-1], triangle @ np.append(centre, 1)]).T
    width = len(columns)
    shear, basis, factor = np.eye(width), np.zeros((width, width)), np.eye(width)
    affordable = _MOST_PRECISE_PRODUCTS // (rows * width)
    for place, column in enumerate(columns):
        explained = basis @ column
        explained += basis @ (column - explained @ basis)  # twice is enough, even with cancellation
        left = column - explained @ basis
        size, whole = math.hypot(*left), math.hypot(*column)
        if size < _NEARLY_EXPLAINED * whole and affordable:
            shear[:, place] += solve_triangular(factor, explained, check_finite=False)
            explained[:], affordable = 0, affordable - 1
        if size > _WHOLLY_EXPLAINED * whole:
            explained[place] = size
            basis[place], factor[:, place] = left / size, explained
    return shear


def _precise_product(matrix: Array, vector: Array) -> Array:
    """The leading halves of two numbers multiply exactly, and the rest is too small to matter.

    Where `longdouble` is only a double, the additions round as the plain sum's would.
    """
    rows, factors = ((x.view(np.int64) & -(2**27)).view(np.float64) for x in (matrix, vector))
    rest = rows @ (vector - factors) + (matrix - rows) @ vector
    return np.asarray((rows * factors).sum(axis=1, dtype=np.longdouble) + rest, np.float64)


def reduce_data(form: Linear, shape: Shape, weight: AnyArray) -> Reduced | None:
    """None where the data is not finite, or too large to factorise."""
    width, rows = form.columns + 1, math.prod(shape)
    triangle, _ = _factorise(_chunks(form, shape, weight), width, lambda chunk: chunk)
    if not np.isfinite(triangle).all():
        return None
    centre = _centre(triangle, rows)
    shear = _shear(triangle, centre, rows) if form.columns > 1 else np.eye(width)

    def remainders(chunk: Array) -> Array:
        chunk[:, -1] = _precise_product(chunk, np.append(centre, 1))
        for column in np.flatnonzero(np.triu(shear, 1).any(axis=0)):
            factors = np.append(-shear[:column, column], 1)
            chunk[:, column] = _precise_product(chunk[:, : column + 1], factors)
        return chunk

    triangle, totals = _factorise(_chunks(form, shape, weight), width, remainders)
    return Reduced(centre, shear, totals, triangle) if np.isfinite(triangle).all() else None
