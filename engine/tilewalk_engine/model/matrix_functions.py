"""The language's linear algebra. A matrix is the last two axes, and any before them broadcast."""

import math
from collections.abc import Callable

import numpy as np

from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph import arrays, matrices
from tilewalk_engine.graph.maths import exp, where
from tilewalk_engine.graph.node import Node, as_number
from tilewalk_engine.model import matrix_checks, values


def _cholesky(a: Node) -> Node:
    a = matrix_checks.square(a, "The argument of `cholesky`")
    matrix_checks.known_covariance(a, "The argument of `cholesky`")
    # Only one triangle is factorised. A matrix that is not symmetric is a mistake: NaN says so.
    is_symmetric = arrays.index(matrices.is_symmetric(a), ..., None, None)
    return matrices.cholesky(where(is_symmetric, a, math.nan))


def _solved(name: str, a: Node, b: Node, part: str) -> Node:
    """As in NumPy, `b` is one vector or else matrices."""
    a, b = matrix_checks.square(a, f"The first argument of `{name}`"), as_number(b)
    if not b.ndim or b.shape[-min(2, b.ndim)] != a.shape[-1]:
        message = (
            f"The shapes {a.shape} and {b.shape} do not fit for `{name}`: the second must be a "
            f"vector of {a.shape[-1]}, or matrices with {a.shape[-1]} rows. For a stack of "
            "vectors, write `b[..., None]`."
        )
        raise Fault("shapes", message)
    _refuse_singular(name, a, part)
    return (matrices.solve_vectors if b.ndim == 1 else matrices.solve)(a, b, part)


def _refuse_singular(name: str, a: Node, part: str) -> None:
    if (known := matrix_checks.complete(a)) is not None:
        sizes = np.linalg.slogdet(known).sign if part == "all" else known.diagonal(0, -2, -1)
        if not sizes.all():
            raise Fault("singular", f"`{name}`'s matrix is singular. Is a row 0, or repeated?")


def _solve_triangular(a: Node, b: Node, lower: Node | None = None) -> Node:
    """SciPy takes a matrix to be upper unless told, and would misread a Cholesky factor."""
    if lower is None:
        part = "lower" if a.operation == "cholesky" else "all"
    else:
        part = "lower" if values.integer(lower, "`lower`") else "upper"
    return _solved("solve_triangular", a, b, part)


def _inv(a: Node) -> Node:
    a = matrix_checks.square(a, "The argument of `inv`")
    _refuse_singular("inv", a, "all")
    return matrices.inverse(a)


def _logdet(a: Node) -> Node:
    return matrices.signed_logdet(matrix_checks.square(a, "The argument of `logdet`"))[0]


def _det(a: Node) -> Node:
    logarithm, sign = matrices.signed_logdet(matrix_checks.square(a, "The argument of `det`"))
    return sign * exp(logarithm)


def _outer(a: Node, b: Node) -> Node:
    if not a.ndim or not b.ndim:
        raise Fault("shapes", "`outer` needs two vectors. Use `*` to scale by a number.")
    return matrices.outer(a, b)


MATRIX_FUNCTIONS: dict[str, Callable[..., Node]] = {
    "cholesky": _cholesky,
    "solve": lambda a, b: _solved("solve", a, b, "all"),
    "solve_triangular": _solve_triangular,
    "inv": _inv,
    "logdet": _logdet,
    "det": _det,
    "expm": lambda a: matrices.expm(matrix_checks.square(a, "The argument of `expm`")),
    "outer": _outer,
}
