"""Cholesky's factorisation. Of [C; R], with C square, it gives [L; R inv(L)'], where C = L L'.

Only the lower triangle of C is read. If no L exists, the result has NaN.
"""

import numpy as np
from scipy import linalg

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.graph.node import Node, make
from tilewalk_engine.graph.operation import STRUCTURAL, Structural
from tilewalk_engine.graph.operations.backward import Backward

SMALL_MATRIX = 16  # up to this size, many matrices are quicker together than each by LAPACK


def _cholesky(_: None, tall: AnyArray) -> AnyArray:
    matrices, size = np.moveaxis(tall, -1, 0), tall.shape[-2]
    factor = np.zeros(matrices.shape)
    if size > SMALL_MATRIX:
        for place in np.ndindex(matrices.shape[:-2]):
            lower, failed = linalg.lapack.dpotrf(matrices[place][:size], lower=True)
            white = linalg.blas.dtrsm(1, lower, matrices[place][size:].T, lower=True).T
            factor[place] = np.nan if failed else np.concatenate([lower, white])
        return np.moveaxis(factor, 0, -1)
    for k in range(size):
        rest = matrices[..., k:, k] - (factor[..., k:, :k] * factor[..., k, None, :k]).sum(axis=-1)
        factor[..., k:, k] = rest / np.sqrt(rest[..., :1])
    return np.moveaxis(factor, 0, -1)


def _reversed(_: None, factor: AnyArray, cotangent: AnyArray) -> AnyArray:
    """The factorisation's steps in reverse, from the last column to the first."""
    factor, cotangent = (np.moveaxis(a, -1, 0) for a in np.broadcast_arrays(factor, cotangent))
    rest = np.tril(cotangent)
    for k in reversed(range(factor.shape[-1])):
        column, pivot = rest[..., k:, k, None], factor[..., k, None, k, None]
        column[..., :1, :] -= factor[..., None, k + 1 :, k] @ column[..., 1:, :] / pivot
        column[..., :1, :] *= 0.5
        column /= pivot
        rest[..., k, None, :k] -= column.mT @ factor[..., k:, :k]
        rest[..., k:, :k] -= column * factor[..., k, None, :k]
    return np.moveaxis(rest, 0, -1)


def _adjoint(back: Backward) -> Node:
    return back.finite(make("cholesky_adjoint", back.node, back.whole))


def _elements(node: Node) -> int:
    return node.size * (2 + node.shape[-1] // 3)


STRUCTURAL["cholesky"] = Structural(
    _cholesky,
    lambda _, tall: tall.shape,
    (_adjoint,),
    _elements,
    reach=lambda _, marks, __: marks[0].max(axis=(-2, -1), keepdims=True),
)
STRUCTURAL["cholesky_adjoint"] = Structural(
    _reversed, lambda _, factor, __: factor.shape, elements=_elements, cost=2
)
