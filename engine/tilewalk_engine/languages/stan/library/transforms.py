"""The `_constrain`, `_unconstrain` and `_jacobian` functions, with the maps of Stan's manual.

A `_jacobian` row gives the log Jacobian alone. The reader adds it, and takes the value from
`_constrain`.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.graph import arrays, matrices
from tilewalk_engine.graph.choices import log_softmax
from tilewalk_engine.graph.maths import (
    exp,
    expit,
    log,
    log1p,
    logit,
    softplus,
    sqrt,
    square,
    where,
)
from tilewalk_engine.graph.node import Node, as_node, check_shape, constant
from tilewalk_engine.languages.stan.library.constraints import KINDS, check
from tilewalk_engine.languages.stan.library.requirements import require, same_sizes, size_fault
from tilewalk_engine.languages.stan.library.table import row
from tilewalk_engine.languages.stan.types import REAL, Type
from tilewalk_engine.model.transforms import TRANSFORMS
from tilewalk_engine.model.transforms.rectangles import TallFactor

Mapped = tuple[Node, Node]  # the value, and the elements of the log Jacobian


def _between(y: Node, low: Node, high: Node) -> Mapped:
    """An infinite bound is none."""
    require(low < high, low, "A lower bound", "below the upper one")
    has_low, has_high = low > -math.inf, high < math.inf
    both = low + (high - low) * expit(y), log(high - low) - softplus(y) - softplus(-y)
    one = where(has_low, low + exp(y), where(has_high, high - exp(y), y))
    value = where(has_low & has_high, both[0], one)
    return value, where(has_low & has_high, both[1], where(has_low | has_high, y, 0))


def _from_between(x: Node, low: Node, high: Node) -> Node:
    require((x >= low) & (x <= high), x, "A value to unconstrain", "within its bounds")
    has_low, has_high = low > -math.inf, high < math.inf
    one = where(has_low, log(x - low), where(has_high, log(high - x), x))
    return where(has_low & has_high, logit((x - low) / (high - low)), one)


def _affine(y: Node, offset: Node, scale: Node) -> Mapped:
    require(scale > 0, scale, "A multiplier", "above 0")
    return offset + scale * y, arrays.broadcast_to(log(scale), y.shape)


def _first(x: Node) -> Node:
    return constant(np.arange(x.shape[-1]) == 0)


def _ordered(y: Node) -> Mapped:
    return arrays.cumsum(where(_first(y), y, exp(y)), -1), where(_first(y), 0, y)


def _steps(x: Node) -> Node:
    earlier = arrays.index(x, ..., np.maximum(np.arange(x.shape[-1]) - 1, 0))
    return where(_first(x), x, x - earlier)


def _weights(count: int) -> tuple[Node, Node]:
    """1, 2, 3 and so on, and the lengths of Helmert's contrasts."""
    numbers = np.arange(1.0, count + 1)
    return constant(numbers), constant(np.sqrt(numbers * (numbers + 1)))


def _zero_sum(y: Node) -> Node:
    numbers, lengths = _weights(y.shape[-1])
    parts, zero = y / lengths, arrays.filled((*y.shape[:-1], 1), 0)
    earlier = arrays.concatenate([zero, arrays.cumsum(parts, -1) + numbers * parts], -1)
    later = arrays.reduce("add", parts, -1, keepdims=True)
    return later - earlier


def _contrasts(x: Node) -> Node:
    """The inverse of `_zero_sum`, which is blind to a shift."""
    numbers, lengths = _weights(x.shape[-1] - 1)
    sums = arrays.cumsum(arrays.index(x, ..., slice(-1)), -1)
    return (sums - numbers * arrays.index(x, ..., slice(1, None))) / lengths


def _both_ways(function: Callable[[Node], Node], x: Node) -> Node:
    return matrices.transposed(function(matrices.transposed(function(x))))


def _rolled(steps: int, x: Node) -> Node:
    """Stan's map for matrices has as its last row and column what that for vectors has first."""
    return arrays.take(x, np.roll(np.arange(x.size).reshape(x.shape), steps, (-2, -1)))


def _simplex(y: Node) -> Mapped:
    logs = log_softmax(_zero_sum(y))
    return exp(logs), logs + 0.5 * math.log(logs.shape[-1]) / logs.shape[-1]


def _columns(y: Node) -> Mapped:
    value, jacobian = _simplex(matrices.transposed(y))
    return matrices.transposed(value), jacobian


def _unit(y: Node) -> Mapped:
    squares = arrays.reduce("add", square(y), -1, keepdims=True)
    require(squares > 0, squares, "A vector's squared length", "above 0")
    return y / sqrt(squares), -0.5 * squares


def _shared(name: str, y: Node, scales: AnyArray, rows: int, columns: int) -> Mapped:
    """The shared transform, whose coordinates are Stan's times those scales."""
    if y.shape[-1] != scales.size or rows < columns:
        raise size_fault(f"A matrix of {rows} by {columns} needs {scales.size} free values.")
    if not scales.size:
        return arrays.filled((*y.shape[:-1], rows, columns), 1), as_node(0)
    transform = TRANSFORMS[name] if rows == columns else TallFactor(rows, columns)
    value, jacobian = transform.forward(y * constant(scales), *transform.default_bounds())
    return value, jacobian + constant(np.log(scales).sum() * (y.size // scales.size))


def _triangle(rows: int, columns: int, *, strict: bool = False) -> tuple[AnyArray, ...]:
    check_shape((max(rows, 0), max(columns, 0)))
    return np.tril_indices(rows, -strict, columns)


def _correlation_factor(y: Node, size: int, name: str = "cholesky_correlation") -> Mapped:
    return _shared(name, y, np.full(_triangle(size, size, strict=True)[0].size, 2.0), size, size)


def _by_columns(size: int) -> AnyArray:
    """The order of a correlation matrix's coordinates, among those of its factor."""
    return np.argsort(_triangle(size, size, strict=True)[1], kind="stable")


def _correlation(y: Node, size: int) -> Mapped:
    order = np.argsort(_by_columns(size))
    own = arrays.index(y, ..., order) if y.shape[-1] == order.size else y
    return _correlation_factor(own, size, "correlation")


def _from_correlation_factor(x: Node) -> Node:
    partial_correlations = x / sqrt(1 - (arrays.cumsum(square(x), -1) - square(x)))
    own = arrays.index(partial_correlations, ..., *_triangle(*x.shape[-2:], strict=True))
    return 0.5 * (log1p(own) - log1p(-own))


def _from_correlation(x: Node) -> Node:
    own = _from_correlation_factor(matrices.cholesky(x))
    return arrays.index(own, ..., _by_columns(x.shape[-1]))


def _factor(y: Node, rows: int, columns: int) -> Mapped:
    return _shared(
        "cholesky_covariance", y, np.ones(_triangle(rows, columns)[0].size), rows, columns
    )


def _from_factor(x: Node) -> Node:
    rows, columns = _triangle(*x.shape[-2:])
    own = arrays.index(x, ..., rows, columns)
    return where(constant(rows == columns), log(own), own)


def _covariance(y: Node, size: int) -> Mapped:
    return _shared("covariance", y, 1.0 + np.equal(*_triangle(size, size)), size, size)


def _of(base: str, result: str) -> Callable[..., Type | None]:
    """Of that base, within any arrays."""
    return lambda given, *_: Type(result, given.depth) if given.base == base else None


def _add(
    name: str,
    others: str,
    types: tuple[Callable[..., Type | None], ...],
    forward: Callable[..., Mapped],
    inverse: Callable[..., Node],
) -> None:
    there, back = types
    row(f"{name}_constrain", f"any {others}", lambda *given: forward(*given)[0], there)
    row(
        f"{name}_jacobian",
        f"any {others}",
        lambda *given: arrays.total(forward(*given)[1]),
        lambda *given: there(*given) and REAL,
    )
    row(f"{name}_unconstrain", f"any {others.replace('size', '')}", inverse, back)


def _elementwise(name: str, count: int, *maps: Callable[..., Any]) -> None:
    def checked(function: Callable[..., Any], *given: Node) -> Any:
        same_sizes(name, *given)
        return function(*given)

    def result(first: Type, *others: Type) -> Type | None:
        fits = all(REAL.takes(each) or first.promoted.takes(each) for each in others)
        return first.promoted if fits else None

    _add(name, "any " * count, (result, result), *(partial(checked, each) for each in maps))


def _whole(name: str, kind: str, free: str, sizes: int, *maps: Callable[..., Any]) -> None:
    """`kind` is the declared type of its values, and `free` that of its coordinates."""
    base, (forward, inverse) = KINDS[kind].base, maps

    def checked(x: Node) -> Node:
        check("x", kind, x, {})
        found: Node = inverse(x)
        return found

    _add(name, "size " * sizes, (_of(free, base), _of(base, free)), forward, checked)


def _add_rows() -> None:
    for name, ends in {
        "lower_bound": lambda low: (low, as_node(math.inf)),
        "upper_bound": lambda high: (as_node(-math.inf), high),
    }.items():
        maps = (lambda x, end, f=f, ends=ends: f(x, *ends(end)) for f in (_between, _from_between))
        _elementwise(name, 1, *maps)
    _elementwise("lower_upper_bound", 2, _between, _from_between)
    _elementwise("offset_multiplier", 2, _affine, lambda x, offset, scale: (x - offset) / scale)
    of_vectors: dict[str, tuple[Callable[[Node], Mapped], Callable[[Node], Node]]] = {
        "ordered": (_ordered, lambda x: where(_first(x), x, log(_steps(x)))),
        "positive_ordered": (lambda y: (arrays.cumsum(exp(y), -1), y), lambda x: log(_steps(x))),
        "simplex": (_simplex, lambda x: _contrasts(log(x))),
        "unit_vector": (_unit, lambda x: x),
    }
    for name, own in of_vectors.items():
        _whole(name, name, "vector", 0, *own)
    _whole("stochastic_row", "row_stochastic_matrix", "matrix", 0, *of_vectors["simplex"])
    _whole(
        *("stochastic_column", "column_stochastic_matrix", "matrix", 0, _columns),
        lambda x: matrices.transposed(_contrasts(log(matrices.transposed(x)))),
    )
    _whole(
        *("sum_to_zero", "sum_to_zero_vector", "vector", 0),
        *(lambda y: (_zero_sum(y), as_node(0)), _contrasts),
    )
    _whole(
        *("sum_to_zero", "sum_to_zero_matrix", "matrix", 0),
        lambda y: (_rolled(-1, _both_ways(_zero_sum, y)), as_node(0)),
        lambda x: _both_ways(_contrasts, _rolled(1, x)),
    )
    of_matrices: dict[str, tuple[int, Callable[..., Mapped], Callable[[Node], Node]]] = {
        "cholesky_factor_corr": (1, _correlation_factor, _from_correlation_factor),
        "corr_matrix": (1, _correlation, _from_correlation),
        "cholesky_factor_cov": (2, _factor, _from_factor),
        "cov_matrix": (1, _covariance, lambda x: _from_factor(matrices.cholesky(x))),
    }
    for name, (sizes, forward, inverse) in of_matrices.items():
        _whole(name, name, "vector", sizes, forward, inverse)


_add_rows()
