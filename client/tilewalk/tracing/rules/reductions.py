"""Sums and their kin."""

import math
from functools import partial, reduce
from typing import Any

import numpy as np

from tilewalk.tracing import graph
from tilewalk.tracing.paths import refuse
from tilewalk.tracing.rules.elementwise import where
from tilewalk.tracing.rules.table import rule
from tilewalk.tracing.symbol import USE_WHERE, Symbol, lift, node_of, plain, wrap

_NEUTRAL = {"sum": 0.0, "prod": 1.0, "min": math.inf, "max": -math.inf, "logsumexp": -math.inf}
choose = where  # `where` is also an argument of NumPy's reductions


def reduced(
    how: str,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    where: Any = True,
) -> Any:
    x = lift(a)
    node = x.node
    if x.mask is not None:
        if axis not in (None, 0, -1) or keepdims:
            refuse("This needs an array of fixed shape, but parameters chose it.", USE_WHERE)
        node, axis = graph.apply("where", x.mask, node, graph.constant(_NEUTRAL[how])), None
    if where is not True:
        node = node_of(choose(where, Symbol(node), _NEUTRAL[how]))
    if not node.shape:
        return wrap(graph.as_number(node))
    options: dict[str, Any] = {"keepdims": True} if keepdims else {}
    if axis is not None and len(node.shape) > 1:
        options["axis"] = tuple(map(int, axis)) if isinstance(axis, tuple) else int(axis)
    return wrap(graph.call(how, node, **options))


total = rule("sum .sum math.fsum")(partial(reduced, "sum"))
rule("prod .prod math.prod")(partial(reduced, "prod"))
rule("min amin .min")(partial(reduced, "min"))
rule("max amax .max")(partial(reduced, "max"))


def _enter_ufunc(name: str, function: Any) -> None:
    rule(f"numpy.{name}.reduce")(lambda a, axis=0, **options: function(a, axis, **options))


def _skipping_nan(how: str, a: Any, axis: Any = None, **options: Any) -> Any:
    return reduced(how, where(np.isnan(lift(a)), _NEUTRAL[how], a), axis, **options)


for _how in ("sum", "prod", "min", "max"):
    rule(f"nan{_how}")(partial(_skipping_nan, _how))


@rule("count_nonzero")
def _count(a: Any, axis: Any = None, **options: Any) -> Any:
    x = lift(a)
    return total(Symbol(graph.as_boolean(x.node), x.mask), axis, **options)


@rule("any .any")
def any_of(a: Any, axis: Any = None, **options: Any) -> Any:
    x = lift(a)
    return _count(x, axis, **options) > 0 if x.full_shape else wrap(graph.as_boolean(x.node))


@rule("all .all")
def all_of(a: Any, axis: Any = None, **options: Any) -> Any:
    return np.logical_not(any_of(np.logical_not(lift(a)), axis, **options))


for _name, _how in {"add": "sum", "multiply": "prod", "logaddexp": "logsumexp"}.items():
    _enter_ufunc(_name, partial(reduced, _how))
_enter_ufunc("minimum", partial(reduced, "min"))
_enter_ufunc("maximum", partial(reduced, "max"))
_enter_ufunc("logical_and", all_of)
_enter_ufunc("logical_or", any_of)


def _terms(x: Symbol, axis: Any) -> Any:
    return x.size if axis is None or x.mask else int(np.prod(np.take(x.full_shape, axis)))


@rule("mean .mean")
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    if lift(a).mask is None:
        return reduced("mean", a, axis, keepdims=keepdims)
    return total(a, axis, keepdims=keepdims) / a.size


@rule("nanmean")
def _nanmean(a: Any, axis: Any = None, **options: Any) -> Any:
    return _skipping_nan("sum", a, axis, **options) / total(~np.isnan(lift(a)), axis, **options)


@rule("average")
def _average(a: Any, axis: Any = None, weights: Any = None) -> Any:
    if weights is None:
        return mean(a, axis)
    x, w = lift(a), lift(weights)
    if w.ndim < x.ndim:
        w = w.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))
    return total(x * w, axis) / total(w + np.zeros_like(x), axis)


@rule("var .var")
def _variance(a: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    x = lift(a)
    squares = (x - mean(x, axis, keepdims=axis is not None and not x.mask)) ** 2
    return total(squares, axis, keepdims=keepdims) / (_terms(x, axis) - ddof)


rule("std .std")(lambda *args, **options: np.sqrt(_variance(*args, **options)))
rule("ptp")(lambda a, axis=None: reduced("max", a, axis) - reduced("min", a, axis))
rule("allclose")(lambda *args, **options: all_of(np.isclose(*args, **options)))
rule("array_equal")(lambda a1, a2: np.shape(a1) == np.shape(a2) and all_of(lift(a1) == a2))


@rule("scipy.logsumexp")
def _logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: bool = False) -> Any:
    if b is None:
        return reduced("logsumexp", a, axis, keepdims=keepdims)
    shift = reduced("max", plain(a) + np.zeros_like(plain(b)), axis, keepdims=True)
    summed = total(plain(b) * np.exp(plain(a) - shift), axis, keepdims=keepdims)
    return np.log(summed) + wrap(graph.reshape(node_of(shift), np.shape(summed)))


@rule("scipy.log_softmax")
def _log_softmax(x: Any, axis: Any = None) -> Any:
    return plain(x) - _logsumexp(x, axis, keepdims=True)


rule("scipy.softmax")(lambda x, axis=None: np.exp(_log_softmax(x, axis)))


@rule("cumsum .cumsum")
def _cumsum(a: Any, axis: int | None = None) -> Any:
    return wrap(graph.call("cumsum", node_of(a), **({} if axis is None else {"axis": int(axis)})))


@rule("cumprod .cumprod")
def _cumprod(a: Any, axis: int | None = None) -> Any:
    x = plain(a)
    return (1 - 2 * (_cumsum(x < 0, axis) % 2)) * np.exp(_cumsum(np.log(abs(x)), axis))


@rule("norm scipy.norm")
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = lift(x)
    if ord not in (None, "fro") and x.ndim > 1 and not isinstance(axis, int):
        refuse("Of a matrix's norms, only Frobenius's can be traced.", "Write it as a sum.")
    if ord in (None, "fro", 2):
        return np.sqrt(total(x**2, axis, keepdims=keepdims))
    if ord == math.inf:
        return reduced("max", abs(x), axis, keepdims=keepdims)
    return total(abs(x) ** ord, axis, keepdims=keepdims) ** (1 / ord)


def extreme(how: str, values: list[Any]) -> Any:
    """Python's `min` and `max`, which keep the earlier value unless a later one beats it."""
    beats = np.less if how == "min" else np.greater
    if len(values) > 8:
        return reduced(how, values)
    return reduce(lambda best, value: where(beats(value, best), value, best), values)
