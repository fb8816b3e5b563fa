"""Linear algebra on nodes. The last two axes are a matrix, and any others broadcast."""

import math

import numpy as np

from tilewalk_engine.common.array_types import Shape
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.maths import exp, log, sqrt, square, where
from tilewalk_engine.graph.node import (
    Node,
    as_number,
    broadcast_shape,
    check_shape,
    constant,
    make,
    reserve,
)

ROUNDING = 1e-5  # of a correlation: wide enough for float32, and for numbers saved with six digits


def identity(size: int) -> Node:
    check_shape((size, size))
    reserve(size * size)
    return constant(np.eye(size))


def transposed(x: Node) -> Node:
    if 1 in x.shape[-2:]:
        return arrays.reshape(x, (*x.shape[:-2], x.shape[-1], x.shape[-2]))
    return arrays.transpose(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def diagonal(x: Node) -> Node:
    places = np.arange(min(x.shape[-2:]))
    return arrays.index(x, ..., places, places, key="diagonal")


def outer(left: Node, right: Node) -> Node:
    """Of the vectors along the last axes."""
    return arrays.index(left, ..., None) * arrays.index(right, ..., None, slice(None))


def times_vectors(matrix: Node, vectors: Node) -> Node:
    if matrix.ndim > 2:
        return arrays.reduce("add", matrix * arrays.index(vectors, ..., None, slice(None)), -1)
    if vectors.ndim == 1:  # this way round, the matrix is read along its rows
        return arrays.matmul(matrix, vectors)
    return arrays.matmul(vectors, transposed(matrix))


def _make(operation: str, matrix: Node, *others: Node, detail: str | None = None) -> Node:
    if matrix.value is not None:  # bounds the time that folding takes
        speed = 10 if operation == "expm" else 200 if detail == "all" else 600
        reserve(matrix.size * matrix.shape[-1] // speed)
    return make(operation, as_number(matrix), *map(as_number, others), detail=detail)


def cholesky(x: Node) -> Node:
    """Of the lower triangle. It has NaN on its diagonal unless `x` is positive definite."""
    if x.shape[-1] == 1:
        return where(x > 0, sqrt(x), math.nan)
    return _make("cholesky", x)


def is_symmetric(x: Node) -> Node:
    """False for NaN. The test does not depend on the units of the rows."""
    allowed = outer(abs(diagonal(x)) * ROUNDING**2, abs(diagonal(x)))
    return arrays.reduce("maximum", square(x - transposed(x)) - allowed, (-2, -1)) <= 0


def log_diagonal(factor: Node) -> Node:
    """The log determinant of a triangular matrix."""
    return arrays.reduce("add", log(diagonal(factor)), -1)


def _spread(x: Node, batch: Shape) -> Node:
    return arrays.broadcast_to(x, (*batch, *x.shape[-2:]))


def inverse(x: Node, part: str = "all") -> Node:
    if x.shape[-1] == 1:
        return 1 / x
    return _make("solve", x, _spread(identity(x.shape[-1]), x.shape[:-2]), detail=part)


def solve(left: Node, right: Node, part: str = "all") -> Node:
    """`inv(left) @ right`. With the `part` "lower" or "upper", only that triangle is read."""
    if left.shape[-1] == 1:
        return right / left
    if left.value is not None and right.value is None:
        return arrays.matmul(inverse(left, part), right)
    if left.ndim == 2 < right.ndim:  # one elimination serves them all
        return transposed(solve_vectors(left, transposed(right), part))
    batch = broadcast_shape(left.shape[:-2], right.shape[:-2])
    return _make("solve", _spread(left, batch), _spread(right, batch), detail=part)


def solve_vectors(left: Node, vectors: Node, part: str = "all") -> Node:
    """The same, for each vector along the last axis."""
    if left.value is not None and vectors.value is None:
        return times_vectors(inverse(left, part), vectors)
    if left.ndim > 2:
        found = solve(left, arrays.index(vectors, ..., None), part)
        return arrays.reshape(found, found.shape[:-1])
    rows = arrays.reshape(vectors, (math.prod(vectors.shape[:-1]), vectors.shape[-1]))
    return arrays.reshape(transposed(solve(left, transposed(rows), part)), vectors.shape)


def signed_logdet(x: Node) -> tuple[Node, Node]:
    """The log of the determinant's size, and its sign."""
    if x.shape[-1] == 1:
        x = arrays.reshape(x, x.shape[:-2])
        return log(abs(x)), where(x < 0, -1, x > 0)
    both = _make("logdet", x)
    return arrays.index(both, ..., 0, key="size"), arrays.index(both, ..., 1, key="sign")


def expm(x: Node) -> Node:
    return exp(x) if x.shape[-1] == 1 else _make("expm", x)
