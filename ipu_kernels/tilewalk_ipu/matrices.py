"""Linear algebra, of which PopTorch has none, written out one column after another.

A matrix's rows and columns are the axes -4 and -3, before those of the walkers.
"""

from __future__ import annotations

import torch
from torch import Tensor


def cholesky(_: None, tall: Tensor) -> Tensor:
    rest, columns = tall, []
    for done in range(tall.shape[-3]):
        column = rest[..., :1, :, :] / torch.sqrt(rest[..., :1, :1, :, :])
        above = [torch.zeros_like(tall[..., :done, :1, :, :])] if done else []
        columns.append(torch.cat([*above, column], -4))
        if rest.shape[-3] > 1:
            row = column[..., 1 : rest.shape[-3], :, :, :].transpose(-4, -3)
            rest = rest[..., 1:, 1:, :, :] - column[..., 1:, :, :, :] * row
    return torch.cat(columns, -3)


def cholesky_adjoint(_: None, factor: Tensor, cotangent: Tensor) -> Tensor:
    """The steps of `cholesky` in reverse, from the last column to the first."""
    shape = [max(sizes) for sizes in zip(factor.shape, cotangent.shape)]
    factor, rest, columns = factor.expand(shape), cotangent.expand(shape), []
    for k in reversed(range(factor.shape[-3])):
        known, own = factor[..., k:, k : k + 1, :, :], rest[..., k:, k:, :, :]
        pivot, top = known[..., :1, :, :, :], own[..., :1, :, :, :]
        if own.shape[-4] > 1:
            below = (known[..., 1:, :, :, :] * own[..., 1:, :, :, :]).sum(-4, keepdim=True)
            column = torch.cat([0.5 * (top - below / pivot), own[..., 1:, :, :, :]], -4) / pivot
        else:
            column = 0.5 * top / pivot
        if k:
            left = factor[..., k:, :k, :, :]
            later = rest[..., k:, :k, :, :] - column * left[..., :1, :, :, :]
            row = later[..., :1, :, :, :] - (column * left).sum(-4, keepdim=True)
            others = [later[..., 1:, :, :, :]] if later.shape[-4] > 1 else []
            rest = torch.cat([rest[..., :k, :k, :, :], row, *others], -4)
            column = torch.cat([torch.zeros_like(factor[..., :k, :1, :, :]), column], -4)
        columns.append(column)
    return torch.cat(columns[::-1], -3)


def _substitute(left: Tensor, right: Tensor, is_lower: bool) -> Tensor:
    own, others = (slice(1), slice(1, None)) if is_lower else (slice(-1, None), slice(-1))
    rows = []
    for remaining in range(left.shape[-3], 0, -1):
        rows.append(right[..., own, :, :, :] / left[..., own, own, :, :])
        if remaining > 1:
            right = right[..., others, :, :, :] - left[..., others, own, :, :] * rows[-1]
            left = left[..., others, others, :, :]
    return torch.cat(rows if is_lower else rows[::-1], -4)


def _eliminate(wide: Tensor) -> tuple[Tensor, Tensor]:
    """Make the square on the left upper triangular. Returns the sign of the swaps too."""
    rest, rows, sign = wide, [], torch.zeros_like(wide[..., :1, :1, :, :]) + 1
    for done in range(wide.shape[-4]):
        sizes, first = rest[..., :1, :, :].abs(), rest[..., :1, :, :, :]
        is_largest = (sizes == sizes.amax(-4, keepdim=True)).to(wide.dtype)
        chosen = is_largest * (is_largest.cumsum(-4) < 1.5).to(wide.dtype)  # the first of equals
        row = (chosen * rest).sum(-4, keepdim=True)
        sign = sign * (2 * chosen[..., :1, :, :, :] - 1)
        before = [torch.zeros_like(wide[..., :1, :done, :, :])] if done else []
        rows.append(torch.cat([*before, row], -3))
        if rest.shape[-4] > 1:
            below = torch.where(chosen > 0.5, first, rest)[..., 1:, :, :, :]
            pivot = row[..., :1, :, :]
            shares = below[..., :1, :, :] / (pivot + (pivot == 0).to(wide.dtype))
            rest = below[..., 1:, :, :] - shares * row[..., 1:, :, :]
    return torch.cat(rows, -4), sign


def solve(part: str, left: Tensor, right: Tensor) -> Tensor:
    if part == "all":
        walkers = [max(left.shape[place], right.shape[place]) for place in (-2, -1)]
        wide = torch.cat([x.expand(*x.shape[:-2], *walkers) for x in (left, right)], -3)
        wide, size = _eliminate(wide)[0], left.shape[-3]
        left, right = wide[..., :size, :, :], wide[..., size:, :, :]
    return _substitute(left, right, part == "lower")


def logdet(_: None, square: Tensor) -> Tensor:
    upper, sign = _eliminate(square)
    pivots = torch.cat([upper[..., k : k + 1, k : k + 1, :, :] for k in range(upper.shape[-3])], -3)
    signs = (pivots > 0).to(square.dtype) - (pivots < 0).to(square.dtype)
    both = [pivots.abs().log().sum(-3, keepdim=True), sign * signs.prod(-3, keepdim=True)]
    return torch.cat(both, -3)
