"""Linear systems and determinants, of stacks of square matrices with two rows or more.

`solve` gives inv(A) B. Its detail says whether all of A is read, or its `lower` or `upper`
triangle. `logdet` gives the log of the determinant's size, and its sign.
"""

import numpy as np
from scipy import linalg

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.graph import arrays, matrices
from tilewalk_engine.graph.maths import where
from tilewalk_engine.graph.node import Node, constant, make
from tilewalk_engine.graph.operation import STRUCTURAL, Structural
from tilewalk_engine.graph.operations.backward import Backward
from tilewalk_engine.graph.operations.cholesky import SMALL_MATRIX

_TRANSPOSED = {"all": "all", "lower": "upper", "upper": "lower"}


def _substitute(lower: AnyArray, right: AnyArray) -> AnyArray:
    found = np.empty(right.shape)
    if lower.shape[-1] > SMALL_MATRIX:
        for place in np.ndindex(right.shape[:-2]):
            found[place] = linalg.blas.dtrsm(1, lower[place], right[place], lower=True)
        return found
    for k in range(lower.shape[-1]):
        known = (lower[..., k, :k, None] * found[..., :k, :]).sum(axis=-2)
        found[..., k, :] = (right[..., k, :] - known) / lower[..., k, k, None]
    return found


def _eliminate(left: AnyArray, right: AnyArray) -> AnyArray:
    try:
        return np.linalg.solve(left, right)
    except np.linalg.LinAlgError:  # one singular matrix must not spoil the others
        singular = ~np.isfinite(np.linalg.slogdet(left).logabsdet)[..., None, None]
        found = np.linalg.solve(np.where(singular, np.eye(left.shape[-1]), left), right)
        return np.where(singular, np.nan, found)


def _solve(part: str, *operands: AnyArray) -> AnyArray:
    walkers = max(x.shape[-1] for x in operands)
    left, right = (
        np.moveaxis(np.broadcast_to(x, (*x.shape[:-1], walkers)), -1, 0) for x in operands
    )
    if part == "upper":
        found = _substitute(left[..., ::-1, ::-1], right[..., ::-1, :])[..., ::-1, :]
    else:
        found = (_substitute if part == "lower" else _eliminate)(left, right)
    return np.moveaxis(found, 0, -1)


def _solve_adjoint(back: Backward) -> Node:
    part, left = back.node.detail, back.node.arguments[0]
    by_right = make("solve", matrices.transposed(left), back.whole, detail=_TRANSPOSED[part])
    if back.place:
        return back.finite(by_right)
    by_left = -arrays.matmul(back.finite(by_right), matrices.transposed(back.finite(back.node)))
    if part == "all":
        return by_left
    read = np.tri(left.shape[-1], dtype=bool)
    return where(constant(read if part == "lower" else read.T), by_left, 0)


def _logdet(_: None, square: AnyArray) -> AnyArray:
    sign, logarithm = np.linalg.slogdet(np.moveaxis(square, -1, 0))
    return np.moveaxis(np.stack([logarithm, sign], axis=-1), 0, -1)


def _logdet_adjoint(back: Backward) -> Node:
    inverse = matrices.inverse(matrices.transposed(back.node.arguments[0]))
    return back.times(arrays.index(back.whole, ..., slice(1), None), inverse)


def _solve_elements(node: Node) -> int:
    left, size = node.arguments[0], node.shape[-2]
    if node.detail == "all":
        return left.size * (2 + size) + node.size * 2 * size
    return node.size * (2 + size)


def _solve_reach(_: str, marks: list[AnyArray], __: object) -> AnyArray:
    left, right = marks[0].max(axis=(-2, -1), keepdims=True), marks[1].max(axis=-2, keepdims=True)
    return np.asarray(np.maximum(left, right))


STRUCTURAL["solve"] = Structural(
    _solve,
    lambda _, left, right: right.shape,
    (_solve_adjoint,),
    _solve_elements,
    reach=_solve_reach,
)
STRUCTURAL["logdet"] = Structural(
    _logdet,
    lambda _, square: (*square.shape[:-2], 2),
    (_logdet_adjoint,),
    lambda node: node.arguments[0].size * (8 + node.arguments[0].shape[-1]),
    reach=lambda _, marks, __: marks[0].max(axis=(-2, -1))[..., None],
)
