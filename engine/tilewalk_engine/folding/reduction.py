"""Reduces a linear form's data to a few numbers, as accurately as the plain sum would treat it.

Sums of products of columns would square their condition number, and lose a small residual beside
a large offset. So the coefficients are measured from their least-squares values, whose residual
is taken in extended precision, and squares go through a QR factor.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import qr

from tilewalk_engine.array_types import AnyArray, Array, Shape
from tilewalk_engine.folding.linear import Linear

_CHUNK_NUMBERS = 2**17
_SIGNIFICANT = 10  # times the residuals' scatter


@dataclass(frozen=True)
class Reduced:
    """The last column of each is that of the residual, whose coefficient is 1."""

    centre: Array  # (columns,)
    totals: Array  # (columns + 1,)
    triangle: Array  # (columns + 1, columns + 1): R of the weighted columns


def _chunks(form: Linear, shape: Shape, weight: AnyArray, centre: Array | None) -> Iterator[Array]:
    """Rows of the weighted columns and the residual at `centre`, a few at a time."""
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
        chunk = np.column_stack([*columns, part(form.offset)])
        if centre is not None:
            chunk[:, -1] = chunk.astype(np.longdouble) @ np.append(centre, 1)
        yield chunk * part(weight)[:, None]


def _factorise(chunks: Iterator[Array], width: int) -> tuple[Array, Array]:
    triangle, totals = np.zeros((width, width)), np.zeros(width, np.longdouble)
    for chunk in chunks:
        triangle = qr(np.vstack([triangle, chunk]), mode="r", check_finite=False)[0][:width]
        totals += chunk.sum(axis=0, dtype=np.longdouble)
    return triangle, totals.astype(np.float64)


def _least_squares(triangle: Array, rows: int) -> Array:
    """Without the directions that only fit noise: nearly collinear columns would make them huge."""
    lengths = np.abs(triangle[:, :-1]).max(axis=0, initial=0)
    lengths[lengths == 0] = 1
    left, sizes, right = np.linalg.svd(triangle[:-1, :-1] / lengths)
    signals = left.T @ triangle[:-1, -1]
    noise = abs(triangle[-1, -1]) / math.sqrt(rows)
    kept = (sizes > 1e-13) & (np.abs(signals) > _SIGNIFICANT * noise)
    return np.asarray(-(signals[kept] / sizes[kept]) @ right[kept] / lengths)


def reduce_data(form: Linear, shape: Shape, weight: AnyArray) -> Reduced | None:
    """None where the data is not finite, or too large to factorise."""
    width = form.columns + 1
    triangle, _ = _factorise(_chunks(form, shape, weight, None), width)
    if not np.isfinite(triangle).all():
        return None
    centre = _least_squares(triangle, math.prod(shape))
    triangle, totals = _factorise(_chunks(form, shape, weight, centre), width)
    return Reduced(centre, totals, triangle) if np.isfinite(triangle).all() else None
