"""Products, solves, decompositions, and the covariances of Gaussian processes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tilewalk_engine.graph import arrays, matrices
from tilewalk_engine.graph.eigen import symmetric_eigen
from tilewalk_engine.graph.maths import equal, exp, sin, sqrt, square, where
from tilewalk_engine.graph.node import Node, constant
from tilewalk_engine.languages.stan.library import requirements
from tilewalk_engine.languages.stan.library.arithmetic import exact_on_data, on_data
from tilewalk_engine.languages.stan.library.containers import column, line
from tilewalk_engine.languages.stan.library.requirements import (
    TOLERANCE,
    fail_if,
    require,
    same_sizes,
    size_fault,
    sizes_text,
)
from tilewalk_engine.languages.stan.library.table import row

Formula = Callable[..., Node]


def product(left: Node, right: Node) -> Node:
    if left.shape[-1] != right.shape[0]:
        raise size_fault(f"The sizes {sizes_text(left, right)} do not fit to be multiplied.")
    if left.ndim == right.ndim == 1 and left.value is None and right.value is None:
        return arrays.reduce("add", left * right)
    return arrays.matmul(left, right)


def _flipped(x: Node) -> Node:
    return matrices.transposed(x) if x.ndim > 1 else x


def _sum_of_products(axis: int | None) -> Formula:
    def build(left: Node, right: Node | None = None) -> Node:
        same_sizes("dot_product", left, right or left)
        return arrays.reduce("add", left * (right or left), axis)

    return build


def _dot_product(left: Node, right: Node) -> Node:
    same_sizes("dot_product", left, right)
    return product(left, right)


def _triangle(x: Node) -> Node:
    return constant(np.tri(*x.shape[-2:], dtype=bool), ("lower triangle", x.shape[-2:]))


def symmetric(what: str, x: Node) -> Node:
    gap = abs(requirements.square(what.strip("`"), x) - matrices.transposed(x))
    if x.size:
        fail_if(
            ~(arrays.reduce("maximum", gap, (-2, -1)) <= TOLERANCE), f"{what} must be symmetric"
        )
    return x


def factor(what: str, x: Node) -> Node:
    if not symmetric(what, x).size:
        return x
    lower = matrices.cholesky(x)
    fail_if(~(matrices.diagonal(lower) > 0), f"{what} must be positive definite")
    return lower


def _solved(left: Node, right: Node, part: str = "all") -> Node:
    if requirements.square("mdivide", left).shape[0] != right.shape[0]:
        raise size_fault(f"The sizes {sizes_text(left, right)} do not fit to be divided.")
    if not right.size:
        return right
    return (matrices.solve_vectors if right.ndim == 1 else matrices.solve)(left, right, part)


def _solved_definite(left: Node, right: Node) -> Node:
    lower = factor("The matrix of an `_spd` function", left)
    return _solved(matrices.transposed(lower), _solved(lower, right, "lower"), "upper")


def _from_the_right(solve: Formula) -> Formula:
    return lambda left, right: _flipped(solve(matrices.transposed(right), _flipped(left)))


def _identity(x: Node) -> Node:
    return matrices.identity(x.shape[0])


def _scaled_rows(scales: Node, x: Node) -> Node:
    if scales.size != x.shape[0]:
        raise size_fault(f"The sizes {sizes_text(scales, x)} do not fit to be multiplied.")
    return column(scales) * x


def _scaled_columns(x: Node, scales: Node) -> Node:
    if scales.size != x.shape[1]:
        raise size_fault(f"The sizes {sizes_text(x, scales)} do not fit to be multiplied.")
    return x * scales


def _quadratic(a: Node, b: Node) -> Node:
    return product(_flipped(b), product(requirements.square("quad_form", a), b))


def _symmetric_quadratic(a: Node, b: Node) -> Node:
    form = _quadratic(symmetric("The matrix of `quad_form_sym`", a), b)
    return 0.5 * (form + _flipped(form))


def _trace(x: Node) -> Node:
    return arrays.reduce("add", matrices.diagonal(x) if x.ndim else x)


def _gram(x: Node) -> Node:
    return product(x, matrices.transposed(x))


def _add_diagonal(x: Node, added: Node) -> Node:
    size = min(x.shape)
    if added.ndim and added.size != size:
        raise size_fault(f"`add_diag` needs {size} elements, and has {added.size}.")
    spread = (
        arrays.take(added, np.minimum(np.arange(x.shape[1]), size - 1)) if added.ndim else added
    )
    return x + where(constant(np.eye(*x.shape, dtype=bool)), spread, 0)


def _power(x: Node, exponent: int) -> Node:
    if exponent < 0:
        raise size_fault("`matrix_power` needs an exponent that is not negative.")
    if exponent < 2:
        return x if exponent else _identity(x)
    even = _power(product(x, x), exponent // 2)
    return product(even, x) if exponent % 2 else even


def _determinant(x: Node) -> Node:
    logarithm, sign = matrices.signed_logdet(x)
    return sign * exp(logarithm)


def _pseudoinverse(x: Node) -> Node:
    if x.shape[0] < x.shape[1]:
        return matrices.transposed(_solved_definite(_gram(x), x))
    tall = matrices.transposed(x)
    return _solved_definite(_gram(tall), tall) if x.shape[0] > x.shape[1] else matrices.inverse(x)


def _of_square(name: str, result: str, formula: Formula, if_empty: float | None = None) -> None:
    def build(x: Node) -> Node | float:
        if requirements.square(name, x).size:
            return formula(x)
        return x if if_empty is None else if_empty

    row(name, f"matrix -> {result}", build)


def _qr(mode: Any, which: int) -> Callable[[Any], Any]:
    def function(x: Any) -> Any:
        q, r = np.linalg.qr(x, mode)
        signs = np.ones(len(r))
        signs[: min(r.shape)] = np.where(np.diagonal(r) < 0, -1, 1)  # Stan's R has no negative
        return (q * signs, r * signs[:, None])[which]

    return function


def _thin_qr(x: Node) -> tuple[Node, Node]:
    """By Cholesky's factor of the columns' products, twice, which restores the lost digits."""
    rows = matrices.transposed(arrays.along(x, 1, slice(x.shape[0])))
    for _ in range(2):
        rows = _solved(matrices.cholesky(_gram(rows)), rows, "lower")
    upper = constant(~np.tri(min(x.shape), x.shape[1], -1, dtype=bool))
    return matrices.transposed(rows), where(upper, product(rows, x), 0)


def _svd(x: Node) -> tuple[Node, ...]:
    """From the eigenvectors of the smaller of its two products with itself."""
    if x.shape[0] < x.shape[1]:
        return _svd(matrices.transposed(x))[::-1]
    right = symmetric_eigen(_gram(matrices.transposed(x)))[1]
    right = arrays.along(right, 1, slice(None, None, -1))
    scaled = product(x, right)
    values = sqrt(arrays.reduce("add", square(scaled), 0))
    return scaled / values, values, right


def _products() -> None:
    pairs = "row_vector, vector -> real; matrix, vector -> vector; matrix, matrix -> matrix"
    row("* multiply", f"{pairs}; row_vector, matrix -> row_vector", product)
    row("* multiply", "vector, row_vector -> matrix", matrices.outer)
    row("dot_product", "list, list -> real", _dot_product)
    row("dot_self", "list -> real", _sum_of_products(None))
    for word, axis, result in (("columns", 0, "row_vector"), ("rows", 1, "vector")):
        for kind, shaped in (("matrix", lambda x: x), ("vector", column), ("row_vector", line)):

            def build(*given: Node, axis: int = axis, shaped: Formula = shaped) -> Node:
                return _sum_of_products(axis)(*map(shaped, given))

            row(f"{word}_dot_product", f"{kind}, {kind} -> {result}", build)
            row(f"{word}_dot_self", f"{kind} -> {result}", build)
    row("tcrossprod", "matrix -> matrix", _gram)
    row("crossprod", "matrix -> matrix", lambda x: _gram(matrices.transposed(x)))
    row(
        "multiply_lower_tri_self_transpose",
        "matrix -> matrix",
        lambda x: _gram(where(_triangle(x), x, 0)),
    )
    row("diag_pre_multiply", "line, matrix -> matrix", _scaled_rows)
    row("diag_post_multiply", "matrix, line -> matrix", _scaled_columns)
    forms = "matrix, matrix -> matrix; matrix, vector -> real"
    row("quad_form", forms, _quadratic)
    row("quad_form_sym", forms, _symmetric_quadratic)
    row(
        "quad_form_diag",
        "matrix, line -> matrix",
        lambda x, v: _scaled_rows(v, _scaled_columns(x, v)),
    )
    row("trace", "matrix -> real", _trace)
    row("trace_dot", "matrix, matrix -> real", lambda a, b: _sum_of_products(None)(a, _flipped(b)))
    row("trace_quad_form", "matrix, matrix|vector -> real", lambda a, b: _trace(_quadratic(a, b)))
    row(
        "trace_gen_quad_form",
        "matrix, matrix, matrix -> real",
        lambda d, a, b: _trace(product(d, _quadratic(a, b))),
    )
    row("diagonal", "matrix -> vector", matrices.diagonal)
    row("diag_matrix", "vector -> matrix", lambda v: where(_identity(v), v, 0))
    row("add_diag", "matrix, real|line -> matrix", _add_diagonal)
    row(
        "matrix_power",
        "matrix, size -> matrix",
        lambda x, n: _power(requirements.square("matrix_power", x), n),
    )


def _solves() -> None:
    left, right = "matrix, vector|matrix -> #1", "row_vector|matrix, matrix -> #0"
    row("\\ mdivide_left", left, _solved)
    row("/ mdivide_right", right, _from_the_right(_solved))
    row("mdivide_left_tri_low", left, lambda a, b: _solved(a, b, "lower"))
    row("mdivide_right_tri_low", right, _from_the_right(lambda a, b: _solved(a, b, "upper")))
    row("mdivide_left_spd", left, _solved_definite)
    row("mdivide_right_spd", right, _from_the_right(_solved_definite))
    _of_square("inverse", "matrix", matrices.inverse)
    _of_square("inverse_spd", "matrix", lambda x: _solved_definite(x, _identity(x)))
    _of_square("chol2inv", "matrix", lambda x: _gram(_flipped(matrices.inverse(x, "lower"))))
    _of_square("determinant", "real", _determinant, 1)
    _of_square("log_determinant", "real", lambda x: matrices.signed_logdet(x)[0], 0)
    _of_square(
        "log_determinant_spd",
        "real",
        lambda x: 2 * matrices.log_diagonal(factor("The matrix of `log_determinant_spd`", x)),
        0,
    )
    _of_square("matrix_exp", "matrix", matrices.expm)
    _of_square(
        "cholesky_decompose", "matrix", lambda x: factor("The matrix of `cholesky_decompose`", x)
    )
    _of_square("symmetrize_from_lower_tri", "matrix", lambda x: where(_triangle(x), x, _flipped(x)))
    row("generalized_inverse", "matrix -> matrix", _pseudoinverse)

    def exponential_times(t: Node | float, a: Node, b: Node) -> Node:
        return product(matrices.expm(t * requirements.square("matrix_exp", a)), b)

    row("matrix_exp_multiply", "matrix, matrix -> matrix", lambda a, b: exponential_times(1, a, b))
    row("scale_matrix_exp_multiply", "real, matrix, matrix -> matrix", exponential_times)


def _decompositions() -> None:
    for which, (name, result) in enumerate((("values", "vector"), ("vectors", "matrix"))):

        def build(x: Node, which: int = which) -> Node:
            return symmetric_eigen(symmetric("The matrix of an `eigen` function", x))[which]

        row(f"eigen{name}_sym", f"matrix -> {result}", build)
    for name, which in (("qr_Q", 0), ("qr_R", 1)):
        row(name, "matrix -> matrix", on_data(name, _qr("complete", which)))
    thin: dict[str, tuple[Callable[[Any], Any], Formula]] = {
        "qr_thin_Q": (_qr("reduced", 0), lambda x: _thin_qr(x)[0]),
        "qr_thin_R": (_qr("reduced", 1), lambda x: _thin_qr(x)[1]),
        "svd_U": (lambda x: np.linalg.svd(x, full_matrices=False).U, lambda x: _svd(x)[0]),
        "singular_values": (np.linalg.svdvals, lambda x: _svd(x)[1]),
        "svd_V": (lambda x: np.linalg.svd(x, full_matrices=False).Vh.T, lambda x: _svd(x)[2]),
    }
    for name, own in thin.items():
        result = "vector" if name == "singular_values" else "matrix"
        row(name, f"matrix -> {result}", exact_on_data(name, *own))


def _points(x: Node) -> Node:
    return column(x) if x.ndim == 1 else x


def _distances(first: Node, second: Node, lengths: Node | None, power: int) -> Node:
    """Between each two points, in units of the length scales, to the power 1 or 2."""
    first, second = _points(first), _points(second)
    if first.shape[1] != second.shape[1] or (
        lengths and lengths.ndim and lengths.size != first.shape[1]
    ):
        raise size_fault("The points and the length scales must have one dimension.")
    gaps = arrays.index(first, slice(None), None) - second
    squares = arrays.reduce("add", square(gaps / lengths if lengths and lengths.ndim else gaps), -1)
    if power == 1:  # at 0 the root has no slope
        squares = where(equal(squares, 0), 0, sqrt(squares + equal(squares, 0)))
    if not lengths or lengths.ndim:
        return squares
    return squares * (1 / (lengths if power == 1 else square(lengths)))


def _matern(r: Node, *coefficients: float) -> Node:
    return (1 + r * (1 + r * sum(coefficients))) * exp(-r)


def _positive(name: str, *scales: Node) -> None:
    for scale in scales:
        require(scale > 0, scale, f"A scale of `{name}`", "above 0")


def _stationary(name: str, power: int, correlation: Formula) -> Formula:
    def build(first: Node, second: Node, sigma: Node, lengths: Node) -> Node:
        _positive(name, sigma, lengths)
        return square(sigma) * correlation(_distances(first, second, lengths, power))

    return build


def _periodic(first: Node, second: Node, sigma: Node, length: Node, period: Node) -> Node:
    _positive("gp_periodic_cov", sigma, length, period)
    waves = sin(_distances(first, second, None, 1) * (math.pi / period))
    return square(sigma) * exp(square(waves) * (-2 / square(length)))


def _linear(first: Node, second: Node, sigma: Node) -> Node:
    require(sigma >= 0, sigma, "The scale of `gp_dot_prod_cov`", "0 or more")
    return square(sigma) + product(_points(first), matrices.transposed(_points(second)))


def _covariances() -> None:
    shapes: dict[str, tuple[int, Formula]] = {
        "gp_exp_quad_cov cov_exp_quad": (2, lambda squares: exp(-0.5 * squares)),
        "gp_exponential_cov": (1, lambda r: exp(-r)),
        "gp_matern32_cov": (1, lambda r: _matern(math.sqrt(3) * r)),
        "gp_matern52_cov": (1, lambda r: _matern(math.sqrt(5) * r, 1 / 3)),
    }
    kernels: dict[str, tuple[str, Formula]] = {
        **{n: ("real, real|real[]", _stationary(n.split()[0], *own)) for n, own in shapes.items()},
        "gp_periodic_cov": ("real, real, real", _periodic),
        "gp_dot_prod_cov": ("real", _linear),
    }
    points = "real[]|vector[]|row_vector[]"
    for names, (scales, build) in kernels.items():
        row(names, f"{points}, {scales} -> matrix", lambda x, *rest, b=build: b(x, x, *rest))
        row(names, f"{points}, {points}, {scales} -> matrix", build)


for _add_rows in (_products, _solves, _decompositions, _covariances):
    _add_rows()
