"""Fits a metric to draws and their gradients together.

The metric under which draws and gradients look most alike is the geometric mean of the draws'
covariance and the inverse of the gradients'. For a Gaussian that is exact from any few points, even
from walkers that have not settled. See arXiv:2603.18845. Arrays have a row for each draw.
"""

import numpy as np

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.samplers.metric import Diagonal, LowRank

_FARTHEST_STRETCH = 1e5  # further on, the kinetic energy would lose its digits
_DIRECTION_WORK = 3  # for each coordinate, in each leap
_LEAP_WORK = 8
_GROUP = 8


def fit_diagonal(offsets: Array, gradients: Array, before: Array) -> Array:
    """Both are centred. A coordinate that shows nothing keeps the scale that it had."""
    spreads, slopes = (np.einsum("ij,ij->j", each, each) for each in (offsets, gradients))
    scales = (spreads / slopes) ** 0.25
    # Between walls, or on a straight slope, the gradient tells nothing of the width.
    scales = np.fmin(scales, np.maximum(np.sqrt(spreads / len(offsets)) * 10, before))
    return np.where((scales > 0) & (scales < np.inf), scales, before)


def leap_work(dimensions: int, rank: int) -> int:
    return dimensions * (_LEAP_WORK + _DIRECTION_WORK * rank)


def fit_low_rank(
    offsets: Array,
    gradients: Array,
    scales: Array,
    gradient_work: int,
    generator: np.random.Generator,
) -> Diagonal | LowRank:
    """With as many stretched directions as repay their work: all, for a dense metric."""
    count, dimensions = offsets.shape
    x, g = offsets / scales, gradients * scales
    try:
        if count >= policy.DRAWS_PER_DIMENSION * dimensions and dimensions <= policy.DENSE_METRIC:
            directions, stretches = _geometric_mean(x, g)
            typical = np.median(stretches)
            scales, stretches = scales * typical, stretches / typical
        else:
            directions, stretches = _in_a_subspace(x, g, generator)
            # A stiff direction inflates the gradients of all its coordinates, and hid their scales.
            x, g = (each - (each @ directions.T) @ directions for each in (x, g))
            scales = scales * fit_diagonal(x, g, np.ones(dimensions))
            directions, stretches = _in_a_subspace(offsets / scales, gradients * scales, generator)
    except np.linalg.LinAlgError:
        return Diagonal(scales)
    order = np.argsort(-np.abs(np.log(stretches)), kind="stable")
    kept = order[: _best_rank(stretches[order], dimensions, gradient_work)]
    return LowRank(scales, directions[kept], stretches[kept]) if len(kept) else Diagonal(scales)


def _geometric_mean(x: Array, g: Array) -> tuple[Array, Array]:
    """Its principal directions, as rows, and their sds. Covariances would lose digits."""
    spread, slope = (np.asarray(np.linalg.qr(each, mode="r")) for each in (x, g))
    _, sizes, turn = np.linalg.svd(slope @ spread.T)
    if not (len(sizes) and sizes[-1] > 0):  # there is no direction where the metric is exact
        raise np.linalg.LinAlgError
    _, stretches, directions = np.linalg.svd((turn @ spread) / np.sqrt(sizes)[:, None])
    return directions, np.clip(stretches, 1 / _FARTHEST_STRETCH, _FARTHEST_STRETCH)


def _in_a_subspace(x: Array, g: Array, generator: np.random.Generator) -> tuple[Array, Array]:
    """Half of the draws point out the widest and stiffest directions, and the rest measure them.

    The same draws would find noise, and confirm it.
    """
    half = len(x) // 2
    wanted = min(policy.CANDIDATE_DIRECTIONS, half // 4, x.shape[1] // 2)
    if not wanted:
        raise np.linalg.LinAlgError
    # Where the metric is right, the gradient cancels the offset. So this leaves what is wrong.
    misfits, weights = x[:half] + g[:half], generator.standard_normal((half, wanted))
    for _ in range(2):  # subspace iteration
        weights = np.linalg.qr(misfits @ (weights.T @ misfits).T)[0]
    basis = _orthonormal(weights.T @ misfits)
    directions, stretches = _geometric_mean(x[half:] @ basis.T, g[half:] @ basis.T)
    return directions @ basis, stretches


def _orthonormal(rows: Array) -> Array:
    rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    for _ in range(2):  # once leaves the square of their condition number in the error
        sizes, turn = np.linalg.eigh(rows @ rows.T)
        kept = sizes > 1e-6
        rows = (turn[:, kept] / np.sqrt(sizes[kept])).T @ rows
    return np.asarray(rows)


def _best_rank(stretches: Array, dimensions: int, gradient_work: int) -> int:
    """A trajectory is as long as the widest direction left, in steps that the stiff ones allow."""
    bulk = policy.BULK_STRETCH
    widest = np.maximum.accumulate(np.append(stretches, bulk)[::-1])[::-1]
    stiffness = np.cumsum(np.append(np.maximum(stretches**-6.0 - 1, 0), 0)[::-1])[::-1]
    work = gradient_work + leap_work(dimensions, np.arange(len(stretches) + 1))  # type: ignore[arg-type]
    costs = work * widest * (stiffness + dimensions**0.5 * bulk**6) ** (1 / 6)
    # Whole groups, as the kernel takes them; fewer ranks also mean fewer kernels to build.
    return min(len(stretches), -(-int(costs.argmin()) // _GROUP) * _GROUP)
