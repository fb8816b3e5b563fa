"""Sorting and searching, by counting comparisons, since a model has no branches."""

from typing import Any

import numpy as np

from tilewalk.tracing.paths import refuse
from tilewalk.tracing.rules.elementwise import where
from tilewalk.tracing.rules.numerical import interp
from tilewalk.tracing.rules.reductions import reduced, total
from tilewalk.tracing.rules.table import rule
from tilewalk.tracing.symbol import lift, plain, unwrap

_LONGEST_SORTED = 1000  # every pair is compared


def _vector(a: Any, axis: Any) -> Any:
    x = plain(a).ravel() if axis is None else plain(a)
    if x.ndim != 1:
        refuse("Order is traced in vectors only.", "Take one row at a time.")
    return x


def _ranked(x: Any, values: Any) -> Any:
    """`values` in the order of `x`."""
    if len(x) > _LONGEST_SORTED:
        refuse(
            f"Values that depend on parameters are sorted up to {_LONGEST_SORTED:,} at a time.",
            "Sort the data beforehand, or use a statistic that needs no order.",
        )
    places = np.arange(len(x))
    is_before = (x < x[:, None]) | ((x == x[:, None]) & (places < places[:, None]))
    return total(where(total(is_before, 1) == places[:, None], values, 0.0), 1)


@rule("sort")
def _sort(a: Any, axis: int | None = -1, kind: Any = None) -> Any:
    return _ranked(x := _vector(a, axis), x)


@rule("argsort .argsort")
def _argsort(a: Any, axis: int | None = -1, kind: Any = None) -> Any:
    return _ranked(x := _vector(a, axis), np.arange(len(x)))


rule(".sort")(lambda a: a.__setitem__(..., _sort(a)))


@rule("quantile")
def _quantile(a: Any, q: Any, axis: int | None = None) -> Any:
    ordered = _sort(a, axis)
    return interp(q, np.linspace(0, 1, len(ordered)), ordered)


rule("percentile")(lambda a, q, axis=None: _quantile(a, np.divide(q, 100), axis))
rule("median")(lambda a, axis=None: _quantile(a, 0.5, axis))


def _first_extreme(how: str, a: Any, axis: int | None) -> Any:
    x = _vector(a, axis)
    return reduced("min", where(x == reduced(how, x), np.arange(len(x)), len(x)))


rule("argmax .argmax")(lambda a, axis=None: _first_extreme("max", a, axis))
rule("argmin .argmin")(lambda a, axis=None: _first_extreme("min", a, axis))


@rule("searchsorted .searchsorted")
def _searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    table: Any = plain(a)
    at: Any = lift(v)
    if not table.known or not np.all(np.diff(unwrap(table)) > 0):
        column = plain(at)[..., None]
        return total(table < column if side == "left" else table <= column, -1)
    place = interp(at, table, np.arange(len(table)))  # a binary search, on the server
    if side == "left":
        return where(at > table[-1], len(table), -np.floor(-place))
    return where(at < table[0], 0, np.floor(place) + 1)


rule("digitize")(lambda x, bins, right=False: _searchsorted(bins, x, "left" if right else "right"))
