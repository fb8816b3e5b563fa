"""Products, linear systems and factors."""

from functools import reduce
from typing import Any

import numpy as np

from tilewalk.tracing import graph
from tilewalk.tracing.paths import refuse
from tilewalk.tracing.rules.elementwise import sign, where
from tilewalk.tracing.rules.reductions import total
from tilewalk.tracing.rules.table import rule
from tilewalk.tracing.symbol import lift, node_of, plain, unwrap, varies, wrap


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


def _of_matrices(name: str, *operands: Any, **options: Any) -> Any:
    """Where NumPy raises, as for a singular matrix, this gives NaN."""
    shape = plain(operands[0]).full_shape
    if len(shape) < 2 or shape[-1] != shape[-2]:
        raise np.linalg.LinAlgError("the last two axes must be square")
    return wrap(graph.call(name, *map(node_of, operands), **options))


@rule("solve")
def solve(a: Any, b: Any) -> Any:
    if varies(a) or np.ndim(a) > 2:
        return _of_matrices("solve", a, b)
    return _matmul(np.linalg.inv(unwrap(a)), b)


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


rule("inv scipy.inv")(lambda a, **_: _of_matrices("inv", a))
rule("det scipy.det")(lambda a, **_: _of_matrices("det", a))
rule("scipy.expm")(lambda a: _of_matrices("expm", a))


@rule("slogdet")
def _slogdet(a: Any) -> Any:
    logarithm = _of_matrices("logdet", a)
    unit = np.exp(lift(logarithm) * (-1 / np.shape(a)[-1]))[
        ..., None, None
    ]  # so that none underflows
    return type(np.linalg.slogdet([[1.0]]))(sign(_of_matrices("det", unit * a)), logarithm)


@rule("cholesky")
def cholesky(a: Any, *, upper: bool = False) -> Any:
    """NumPy reads one triangle, where a model needs a symmetric matrix."""
    matrix: Any = plain(a)
    pair = matrix, np.swapaxes(matrix, -1, -2)
    below = np.tri(matrix.shape[-1], dtype=bool)
    factor = _of_matrices("cholesky", where(below, *pair[:: -1 if upper else 1]))
    return np.swapaxes(factor, -1, -2) if upper else factor


rule("scipy.cholesky")(lambda a, lower=False, **_: cholesky(a, upper=not lower))
rule("scipy.cho_factor")(lambda a, lower=False, **_: (cholesky(a, upper=not lower), lower))


@rule("scipy.solve_triangular")
def solve_triangular(a: Any, b: Any, trans: Any = 0, lower: bool = False, **_: Any) -> Any:
    if trans not in (0, "N"):
        a, lower = plain(a).T, not lower
    if varies(a):
        return _of_matrices("solve_triangular", a, b, lower=bool(lower))
    return solve((np.tril if lower else np.triu)(unwrap(a)), b)


@rule("scipy.cho_solve")
def _cho_solve(c_and_lower: Any, b: Any, **_: Any) -> Any:
    factor, lower = c_and_lower
    if varies(factor):
        half = solve_triangular(factor, b, int(not lower), lower)
        return solve_triangular(factor, half, int(lower), lower)
    triangle = np.tril(factor) if lower else np.triu(factor).T
    inverse = np.linalg.inv(unwrap(triangle))
    return _matmul(inverse.T @ inverse, wrap(node_of(b)))
