"""Products, and linear systems whose matrix is fixed or is a covariance."""

from functools import reduce
from typing import Any

import numpy as np

from tilewalk.tracing import graph
from tilewalk.tracing.paths import refuse
from tilewalk.tracing.rules.elementwise import sign, where
from tilewalk.tracing.rules.reductions import total
from tilewalk.tracing.rules.table import rule
from tilewalk.tracing.symbol import adopt, lift, node_of, plain, unwrap, varies, wrap

_LARGEST_VARYING = 100  # elimination keeps a matrix for each row


@rule("matmul")
def _matmul(a: Any, b: Any) -> Any:
    left, right = lift(a), lift(b)
    if left.mask or right.mask:
        return total(left * right)
    if left.ndim > 2 or right.ndim > 2:
        rows = left[..., None, :] if left.ndim == 1 else left
        columns = right[..., None] if right.ndim == 1 else right
        product = total(rows[..., None] * columns[..., None, :, :], -2)
        return (
            product[..., 0, :]
            if left.ndim == 1
            else product[..., 0]
            if right.ndim == 1
            else product
        )
    return wrap(graph.call("@", left.node, right.node))


@rule("dot .dot")
def _dot(a: Any, b: Any) -> Any:
    left, right = lift(a), lift(b)
    if right.ndim > 2:
        return _tensordot(left, right, (-1, -2))
    return _matmul(left, right) if left.ndim and right.ndim else left * right


@rule("tensordot")
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    left: Any = plain(a)
    right: Any = plain(b)
    ours, theirs = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    summed = np.size(ours)
    left = np.moveaxis(left, np.atleast_1d(ours), np.arange(-summed, 0))
    right = np.moveaxis(right, np.atleast_1d(theirs), np.arange(summed))
    inner = int(np.prod(right.shape[:summed]))
    product = _matmul(left.reshape(-1, inner), right.reshape(inner, -1))
    return product.reshape(left.shape[: left.ndim - summed] + right.shape[summed:])


rule("inner")(lambda a, b: _tensordot(a, b, (-1, -1)) if np.ndim(a) and np.ndim(b) else a * b)
rule("vdot")(lambda a, b: _matmul(plain(a).ravel(), plain(b).ravel()))
rule("outer")(lambda a, b: plain(a).reshape(-1, 1) * plain(b).ravel())
rule("multi_dot")(lambda arrays: reduce(_matmul, arrays))
rule("trace .trace")(lambda a: total(plain(a).diagonal()))


def _enter_outer(ufunc: np.ufunc) -> None:
    rule(f"numpy.{ufunc.__name__}.outer")(
        lambda a, b: ufunc(plain(a)[(..., *[None] * plain(b).ndim)], b)
    )


for _ufunc in (np.add, np.subtract, np.multiply, np.divide):
    _enter_outer(_ufunc)


@rule("einsum")
def _einsum(subscripts: str, *operands: Any, optimize: Any = False) -> Any:
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if "." in subscripts or any(len(set(term)) < len(term) for term in terms):
        refuse("`einsum` is traced without `...` or diagonals.", "Name each axis once in a term.")
    letters = sorted(set(inputs) - {","})
    output = output if arrow else "".join(c for c in letters if inputs.count(c) == 1)
    order = [*output, *(letter for letter in letters if letter not in output)]
    product: Any = 1.0
    for term, operand in zip(terms, map(plain, operands), strict=True):
        if term:
            operand = operand.transpose([term.index(c) for c in order if c in term])
            operand = operand[tuple(slice(None) if c in term else None for c in order)]
        product = product * operand
    summed = tuple(range(len(output), len(order)))
    return total(product, summed) if summed else product


def _rows(matrix: Any) -> int:
    shape = plain(matrix).full_shape
    if len(shape) != 2 or shape[0] != shape[1] or shape[0] > _LARGEST_VARYING:
        refuse(
            f"A matrix that depends on parameters is factorised only if it is square, with at most "
            f"{_LARGEST_VARYING} rows. This one has the shape {shape}.",
            "Write the model in the .tw language, with `y ~ multi_normal(mean, cov)`.",
        )
    return shape[0]


def _eliminate(matrix: Any, right: Any) -> tuple[Any, Any]:
    """Return the pivots and the solution. Gauss-Jordan without exchanges suits a covariance."""
    size, pivots = _rows(matrix), []
    work = np.concatenate([plain(matrix), plain(right).reshape(size, -1)], axis=1)
    for row in range(size):
        pivots.append(work[row, 0])
        scaled = work[row, 1:] / pivots[-1]
        work = where((np.arange(size) == row)[:, None], scaled, work[:, 1:] - work[:, :1] * scaled)
    return lift(pivots), work.reshape(plain(right).full_shape)


@rule("solve")
def solve(a: Any, b: Any) -> Any:
    return _eliminate(a, b)[1] if varies(a) else _matmul(np.linalg.inv(unwrap(a)), b)


@rule("lstsq")
def _lstsq(a: Any, b: Any, rcond: float | None = None) -> Any:
    if varies(a):
        refuse(
            "`lstsq` is traced for a fixed matrix.",
            "Solve the normal equations: np.linalg.solve(A.T @ A, A.T @ y).",
        )
    matrix = np.asarray(unwrap(a), float)
    _, residuals, rank, singular = np.linalg.lstsq(matrix, np.zeros(len(matrix)), rcond)
    cutoff = np.finfo(float).eps * max(matrix.shape) if rcond is None else rcond
    solution = _matmul(np.linalg.pinv(matrix, cutoff), b)
    if residuals.size:
        residuals = np.atleast_1d(total((plain(b) - _matmul(matrix, solution)) ** 2, 0))
    return solution, residuals, rank, singular


@rule("scipy.solve")
def _scipy_solve(a: Any, b: Any, **options: Any) -> Any:
    from scipy import linalg

    if varies(a):
        return solve(a, b)
    return _matmul(linalg.solve(unwrap(a), np.eye(len(a)), **options), b)


rule("inv scipy.inv")(lambda a, **_: solve(a, np.eye(_rows(a))))


def _pivots(a: Any) -> Any:
    return _eliminate(a, np.zeros(_rows(a)))[0]


rule("det scipy.det")(lambda a: np.prod(_pivots(a)))


@rule("slogdet")
def slogdet(a: Any) -> Any:
    pivots = _pivots(a)
    return type(np.linalg.slogdet([[1.0]]))(np.prod(sign(pivots)), total(np.log(abs(pivots))))


@rule("cholesky")
def cholesky(a: Any, *, upper: bool = False) -> Any:
    """Where the matrix is not positive definite, NumPy raises. This gives NaN."""
    rest, columns = plain(a), []
    for row in range(_rows(a)):
        column = rest[:, 0] / np.sqrt(rest[0, 0])
        columns.append(np.concatenate([np.zeros(row), column]))
        rest = rest[1:, 1:] - column[1:, None] * column[1:]
    return np.stack(columns, axis=0 if upper else 1)


rule("scipy.cholesky")(lambda a, lower=False, **_: cholesky(a, upper=not lower))
rule("scipy.cho_factor")(lambda a, lower=False, **_: (cholesky(a, upper=not lower), lower))


@rule("scipy.solve_triangular")
def _solve_triangular(a: Any, b: Any, trans: Any = 0, lower: bool = False, **_: Any) -> Any:
    triangle = lift((np.tril if lower else np.triu)(adopt(a)))
    return solve(triangle if trans in (0, "N") else triangle.T, b)


@rule("scipy.cho_solve")
def _cho_solve(c_and_lower: Any, b: Any, **_: Any) -> Any:
    factor, lower = c_and_lower
    triangle = np.tril(factor) if lower else np.triu(factor).T
    if varies(factor):
        return solve(triangle.T, solve(triangle, b))
    inverse = np.linalg.inv(unwrap(triangle))
    return _matmul(inverse.T @ inverse, wrap(node_of(b)))
