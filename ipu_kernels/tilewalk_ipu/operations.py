"""Each primitive of the graph, in the torch operations that PopTorch has a handler for.

Each operand has two more axes than its node, the last two: groups of walkers (one for each rung
of each ensemble), and the walkers of a group. Either has length 1 where the value is shared.
"""

from __future__ import annotations

import math
from typing import Callable

import torch
from torch import Tensor

from tilewalk_ipu import matrices, series


def _where(test: Tensor, x: Tensor, y: Tensor) -> Tensor:
    if x.dtype == torch.bool:
        otherwise = torch.logical_and(torch.logical_not(test), y)
        return torch.logical_or(torch.logical_and(test, x), otherwise)
    return torch.where(test, x, y)


# PopTorch does not say what its own minimum and maximum make of NaN, which must stay NaN.
def _minimum(x: Tensor, y: Tensor) -> Tensor:
    return torch.where(torch.logical_or(x < y, torch.isnan(x)), x, y)


def _maximum(x: Tensor, y: Tensor) -> Tensor:
    return torch.where(torch.logical_or(x > y, torch.isnan(x)), x, y)


ELEMENTWISE: dict[str, Callable[..., Tensor]] = {
    "add": torch.add,
    "subtract": torch.sub,
    "multiply": torch.mul,
    "divide": torch.div,
    "remainder": torch.remainder,
    "power": torch.pow,
    "negative": torch.neg,
    "minimum": _minimum,
    "maximum": _maximum,
    "abs": torch.abs,
    "floor": torch.floor,
    "sqrt": torch.sqrt,
    "exp": torch.exp,
    "expm1": torch.expm1,
    "log": torch.log,
    "log1p": torch.log1p,
    "softplus": lambda x: torch.nn.functional.softplus(x, threshold=40),
    "softplus_slope": torch.sigmoid,
    "sin": torch.sin,
    "cos": torch.cos,
    "arcsin": torch.asin,
    "arccos": torch.acos,
    # PopART's own is asin(x / sqrt(1 + x²)), which loses its digits as x grows.
    "arctan": lambda x: torch.atan2(x, torch.full_like(x, 1)),
    "arctan2": torch.atan2,
    "sinh": torch.sinh,
    "cosh": torch.cosh,
    "erf": torch.erf,
    "erfc": series.erfc,
    "gammaln": series.gammaln,
    "beta_fraction": series.beta_fraction,
    "less": torch.lt,
    "less_equal": torch.le,
    "equal": torch.eq,
    "not_equal": torch.ne,
    "isnan": torch.isnan,
    "and": torch.logical_and,
    "or": torch.logical_or,
    "not": torch.logical_not,
    "where": _where,
}


def _flat(x: Tensor) -> Tensor:
    return x.reshape(-1, *x.shape[-2:])


def _reduce(how: tuple[str, list[int]], x: Tensor) -> Tensor:
    operation, axes = how
    if operation == "add":
        return x.sum(axes)
    if operation == "multiply":
        for axis in sorted(axes, reverse=True):
            x = x.prod(axis)
        return x
    extreme = x.amax(axes) if operation == "maximum" else x.amin(axes)
    only_nan = torch.where(torch.isnan(x), x, torch.zeros_like(x))
    return extreme + only_nan.sum(axes)


def _concatenate(axis: int, *parts: Tensor) -> Tensor:
    batch = [max([part.shape[place] for part in parts]) for place in (-2, -1)]
    return torch.cat([part.expand(*part.shape[:-2], *batch) for part in parts], axis)


def _matmul(_: None, left: Tensor, right: Tensor) -> Tensor:
    """What walkers share takes part in one large product, and is never copied for each."""
    (rows, inner, groups, walkers), columns = left.shape, right.shape[1]
    if groups == walkers == 1:
        product = left.reshape(rows, inner) @ right.reshape(inner, -1)
        return product.reshape(rows, columns, *right.shape[2:])
    if right.shape[2] == right.shape[3] == 1:
        return _matmul(None, right.transpose(0, 1), left.transpose(0, 1)).transpose(0, 1)
    if walkers == 1 and right.shape[2] == groups:
        stacked = right.permute(2, 0, 1, 3).reshape(groups, inner, -1)
        product = left.reshape(rows, inner, groups).permute(2, 0, 1) @ stacked
        return product.reshape(groups, rows, columns, -1).permute(1, 2, 0, 3)
    return (left.permute(2, 3, 0, 1) @ right.permute(2, 3, 0, 1)).permute(2, 3, 0, 1)


def _gather(_: None, table: Tensor, places: Tensor) -> Tensor:
    """Torch's own `gather` needs int64, which an IPU lacks."""
    length, (groups, walkers) = table.shape[0], table.shape[-2:]
    own = torch.arange(groups * walkers, dtype=torch.int32, device=table.device)
    flat = _flat(places).to(torch.int32) * (groups * walkers) + own.reshape(groups, walkers)
    rows = table.reshape(length, -1, groups * walkers).transpose(1, 2)
    picked = rows.reshape(length * groups * walkers, -1).index_select(0, flat.reshape(-1))
    return picked.reshape(*flat.shape, -1).permute(0, 3, 1, 2)


def _updated(shape: list[int], x: Tensor, places: Tensor, values: Tensor, adds: bool) -> Tensor:
    """`x`, broadcast to (rows, *rest), with `values` at the `places` among its rows.

    CPU torch needs int64 places, which PopTorch takes as int32.
    """
    batch = [max([part.shape[axis] for part in (x, places, values)]) for axis in (-2, -1)]
    rows, rest = _flat(places).shape[0], math.prod(shape[1:])
    sources = values.reshape(rows, rest, *values.shape[-2:]).expand(rows, rest, *batch)
    index = _flat(places).long()[:, None].expand(rows, rest, *batch)
    table = x.reshape(shape[0], rest, *x.shape[-2:]).expand(shape[0], rest, *batch)
    return table.scatter_add(0, index, sources) if adds else table.scatter(0, index, sources)


def _add_at(shape: list[int], x: Tensor, places: Tensor, values: Tensor) -> Tensor:
    return _updated([math.prod(shape)], x.expand(*shape, -1, -1), places, values, adds=True)


def _scatter(shape: list[int], x: Tensor, places: Tensor, values: Tensor) -> Tensor:
    return _updated(shape, x.expand(*shape, -1, -1), places, values, adds=True)


def _put(_: None, x: Tensor, places: Tensor, values: Tensor) -> Tensor:
    """No two places are equal."""
    return _updated([math.prod(x.shape[:-2])], x, places, values, adds=False)


def _search(_: None, vector: Tensor, x: Tensor) -> Tensor:
    """By bisection, whose steps are written out."""
    x, span = _flat(x), vector.shape[0]
    base = torch.zeros_like(x)
    while span > 1:
        passed = _gather(None, vector, base + span // 2)[:, 0] <= x
        base, span = base + passed.to(x.dtype) * (span // 2), span - span // 2
    return base + (_gather(None, vector, base)[:, 0] <= x).to(x.dtype)


# These take the node's `detail` first. The reader gives the result the node's shape.
STRUCTURAL: dict[str, Callable[..., Tensor]] = {
    "reshape": lambda _, x: x,
    "slice": lambda ends, x: _flat(x)[ends[0] : ends[1]],
    "take": lambda _, x, indices: _flat(x).index_select(0, indices.reshape(-1)),
    "reduce": _reduce,
    "cumsum": lambda axis, x: x.cumsum(axis),
    "concatenate": _concatenate,
    "matmul": _matmul,
    "search": _search,
    "gather": _gather,
    "add_at": _add_at,
    "scatter": _scatter,
    "put": _put,
    "row": lambda _, table, counter: table.index_select(0, counter.to(torch.int32)),
    "cholesky": matrices.cholesky,
    "cholesky_adjoint": matrices.cholesky_adjoint,
    "solve": matrices.solve,
    "logdet": matrices.logdet,
}
