"""The graph's primitive operations, each with its meaning in NumPy.

Everything else is defined in terms of these, so a device needs one table of the same rows.
Each operand here has one more axis than its node, the last, which runs over walkers.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg, special

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.graph.fraction import beta_fraction

_SMALL_MATRIX = 16  # up to this size, many matrices are quicker together than each by LAPACK

ARITHMETIC: dict[str, Callable[..., AnyArray]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "remainder": np.remainder,
    "power": np.power,
    "negative": np.negative,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "abs": np.abs,
    "floor": np.floor,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "softplus": lambda x: np.logaddexp(0.0, x),
    "sin": np.sin,
    "cos": np.cos,
    "arcsin": np.arcsin,
    "arccos": np.arccos,
    "arctan": np.arctan,
    "arctan2": np.arctan2,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "erf": special.erf,
    "erfc": special.erfc,
    "gammaln": special.gammaln,
    "beta_fraction": beta_fraction,
}
COMPARISONS: dict[str, Callable[..., AnyArray]] = {
    "less": np.less,
    "less_equal": np.less_equal,
    "equal": np.equal,
    "not_equal": np.not_equal,
    "isnan": np.isnan,
}
LOGIC: dict[str, Callable[..., AnyArray]] = {
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
}
ELEMENTWISE: dict[str, Callable[..., AnyArray]] = {
    **ARITHMETIC,
    **COMPARISONS,
    **LOGIC,
    "where": np.where,
    "number": lambda flags: flags.astype(np.float64),
}


def _matmul(_: None, left: AnyArray, right: AnyArray) -> AnyArray:
    if left.shape[-1] == 1:  # one product for all walkers
        return np.tensordot(left[..., 0], right, 1)
    product = np.moveaxis(left, -1, 0) @ np.moveaxis(right, -1, 0)
    return np.moveaxis(product, 0, -1)


def _concatenate(axis: int, *parts: AnyArray) -> AnyArray:
    walkers = max(part.shape[-1] for part in parts)
    return np.concatenate([np.broadcast_to(p, (*p.shape[:-1], walkers)) for p in parts], axis)


def _search(_: None, vector: AnyArray, x: AnyArray) -> AnyArray:
    base = np.zeros((*x.shape[:-1], max(x.shape[-1], vector.shape[-1])), np.int64)
    span = len(vector)
    while span > 1:
        base += span // 2 * (_gather(None, vector, base + span // 2) <= x)
        span -= span // 2
    return np.asarray(base + (_gather(None, vector, base) <= x), np.float64)


def _gather(_: None, vector: AnyArray, places: AnyArray) -> AnyArray:
    return np.asarray(vector[places.astype(np.int64), np.arange(vector.shape[-1])])


def _cholesky(_: None, tall: AnyArray) -> AnyArray:
    matrices, size = np.moveaxis(tall, -1, 0), tall.shape[-2]
    factor = np.zeros(matrices.shape)
    if size > _SMALL_MATRIX:
        for place in np.ndindex(matrices.shape[:-2]):
            lower, failed = linalg.lapack.dpotrf(matrices[place][:size], lower=True)
            white = linalg.blas.dtrsm(1, lower, matrices[place][size:].T, lower=True).T
            factor[place] = np.nan if failed else np.concatenate([lower, white])
        return np.moveaxis(factor, 0, -1)
    for k in range(size):
        rest = matrices[..., k:, k] - (factor[..., k:, :k] * factor[..., k, None, :k]).sum(axis=-1)
        factor[..., k:, k] = rest / np.sqrt(rest[..., :1])
    return np.moveaxis(factor, 0, -1)


# These take the node's `detail` first: a shape, or an axis.
STRUCTURAL: dict[str, Callable[..., AnyArray]] = {
    "reshape": lambda shape, x: x.reshape(*shape, x.shape[-1]),
    "take": lambda _, x, flat_index: x.reshape(-1, x.shape[-1])[flat_index[..., 0]],
    "reduce": lambda how, x: ELEMENTWISE[how[0]].reduce(x, axis=how[1]),  # type: ignore[attr-defined]
    "cumsum": lambda axis, x: np.cumsum(x, axis),
    "concatenate": _concatenate,
    "matmul": _matmul,  # of two matrices
    "search": _search,  # how many elements of a sorted vector are at most x
    "gather": _gather,  # a vector's elements, at places that may differ between walkers
    # Of [C; R], with C square: [L; R inv(L)'], where C = L L'. If no L exists, it has NaN.
    "cholesky": _cholesky,
}


def compute(operation: str, detail: Any, operands: list[AnyArray]) -> AnyArray:
    """Apply one primitive. NaN and infinity are values here, not errors."""
    with np.errstate(all="ignore"):
        if operation in ELEMENTWISE:
            return ELEMENTWISE[operation](*operands)
        return STRUCTURAL[operation](detail, *operands)
