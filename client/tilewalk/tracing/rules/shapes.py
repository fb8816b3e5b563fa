"""Making, joining and rearranging arrays.

A function that only moves elements needs no rule of its own: NumPy is run on the elements'
places, and the result says where each one comes from.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tilewalk.tracing import graph
from tilewalk.tracing.graph import Array, Node
from tilewalk.tracing.paths import refuse
from tilewalk.tracing.rules.elementwise import truncate, where
from tilewalk.tracing.rules.table import rule
from tilewalk.tracing.symbol import (
    USE_WHERE,
    Symbol,
    adopt,
    lift,
    node_of,
    plain,
    unwrap,
    varies,
    wrap,
)


@rule(".astype")
def converted(x: Any, dtype: Any = None, **_: Any) -> Any:
    symbol = lift(x)
    kind = symbol.dtype if dtype is None else np.dtype(unwrap(dtype))
    if kind.kind == "b":
        return wrap(graph.as_boolean(symbol.node), symbol.mask)
    if kind.kind == "c":
        refuse("Complex numbers cannot be traced.", "Compute the real and imaginary parts apart.")
    if kind.kind == "f" and kind.itemsize < 8:
        refuse(f"Rounding to {kind} cannot be traced.", "Use float64.")
    number = wrap(graph.as_number(symbol.node), symbol.mask)
    return truncate(number) if kind.kind in "iu" and not symbol.node.boolean else number


@rule("array")
def _array(object: Any, dtype: Any = None, *, ndmin: int = 0, **_: Any) -> Any:
    result = converted(object, dtype)
    return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result


@rule("asarray asanyarray ascontiguousarray asarray_chkfinite")
def _asarray(a: Any, dtype: Any = None, **_: Any) -> Any:
    if isinstance(a, Symbol) and (dtype is None or a.dtype == np.dtype(unwrap(dtype))):
        return a
    return converted(a, dtype) if varies(a) else Symbol(graph.constant(np.array(a, unwrap(dtype))))


rule("copy .copy")(lambda a, order=None: lift(a).__copy__())
rule("fromiter")(
    lambda iter, dtype, count=-1: converted(iter if count < 0 else iter[:count], dtype)
)
rule(".item")(lambda a, place=0: plain(a).ravel()[place])
rule(".tolist")(lambda a: [row.tolist() for row in a] if a.full_shape else a)
rule(".fill")(lambda a, value: a.__setitem__(..., value))
rule("copyto")(lambda dst, src: dst.__setitem__(..., src))
rule("shape")(lambda a: lift(a).shape)
rule("ndim")(lambda a: lift(a).ndim)
rule("size")(lambda a, axis=None: lift(a).size if axis is None else lift(a).shape[axis])
rule("isscalar")(lambda a: isinstance(a, Symbol) and not a.full_shape)
rule("iterable")(lambda a: not isinstance(a, Symbol) or bool(a.full_shape))
rule("diag_indices_from")(lambda a: adopt(np.diag_indices_from(plain(a).places)))
rule("triu_indices_from")(lambda a, k=0: adopt(np.triu_indices_from(plain(a).places, k)))
rule("tril_indices_from")(lambda a, k=0: adopt(np.tril_indices_from(plain(a).places, k)))
rule("iscomplexobj scipy.issparse")(lambda a: False)
rule("isrealobj")(lambda a: True)


@rule("full")
def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    return Symbol(graph.broadcast(node_of(converted(fill_value, dtype)), np.empty(shape).shape))


@rule("full_like")
def _full_like(a: Any, fill_value: Any, dtype: Any = None, shape: Any = None) -> Any:
    x = lift(a)
    zeros = np.zeros(x.full_shape if shape is None else shape, unwrap(dtype) or x.dtype)
    result = Symbol(graph.constant(zeros), x.mask)
    result.store.write(result.places, node_of(fill_value))
    return result


rule("zeros_like empty_like")(lambda a, *args, **options: _full_like(a, 0, *args, **options))
rule("ones_like")(lambda a, *args, **options: _full_like(a, 1, *args, **options))


@rule("where")
def _where(condition: Any, *choices: Any) -> Any:
    return where(condition, *choices) if choices else _nonzero(condition)


@rule("nonzero .nonzero")
def _nonzero(a: Any) -> tuple[Symbol]:
    test = node_of(a)
    if len(test.shape) != 1:
        refuse("The places where a test of parameters holds are traced in vectors only.", USE_WHERE)
    return (Symbol(graph.constant(np.arange(test.size)), graph.as_boolean(test)),)


rule("flatnonzero")(lambda a: _nonzero(a)[0])


@rule("piecewise")
def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **options: Any) -> Any:
    values = [part(lift(x), *args, **options) if callable(part) else part for part in funclist]
    result = values[len(condlist)] if len(values) > len(condlist) else 0.0
    for test, value in zip(condlist, values, strict=False):
        result = where(test, value, result)
    return _full_like(x, result)


def _gather(node: Node, sources: Array) -> Node:
    if len(node.shape) > 1 and np.array_equal(sources, np.arange(node.size).reshape(node.shape).T):
        return graph.call("transpose", node) if node.value is None else graph.take(node, sources)
    return graph.take(node, sources)


def _moved(function: Callable[..., Any], a: Any, *args: Any, **options: Any) -> Any:
    if varies((*args, *options.values())):
        refuse("The places or sizes here depend on parameters.", USE_WHERE)
    if lift(a).mask is not None and function in (np.ravel, np.ndarray.ravel, np.atleast_1d):
        return a  # what a mask selects is a vector already
    x, args = plain(a), unwrap(args)
    options = {word: unwrap(value) for word, value in options.items()}
    places = function(x.places, *args, **options)
    sources = function(np.arange(x.places.size).reshape(x.full_shape), *args, **options)

    def part(places: Array, sources: Array) -> Any:
        if not np.shape(sources):
            return wrap(graph.element(x.node, int(sources)))
        return x.view(places, partial(_gather, sources=sources))

    return list(map(part, places, sources)) if isinstance(places, list) else part(places, sources)


_MOVING = """reshape ravel transpose squeeze expand_dims swapaxes moveaxis flip flipud fliplr roll
repeat tile take delete diagonal broadcast_to atleast_1d atleast_2d split array_split hsplit"""
for _name in _MOVING.split():
    rule(_name)(partial(_moved, getattr(np, _name)))
for _name in [
    "reshape",
    "ravel",
    "flatten",
    "transpose",
    "squeeze",
    "swapaxes",
    "repeat",
    "take",
    "diagonal",
]:
    rule(f".{_name}")(partial(_moved, getattr(np.ndarray, _name)))
rule(".T")(partial(_moved, np.transpose))
rule(".flat")(partial(_moved, np.ravel))


def assembled(function: Callable[[list[Array]], Any], parts: Any) -> Any:
    """`function` arranges the parts' elements, and may add zeros."""
    nodes = list(map(node_of, parts))
    starts = np.cumsum([1, *(node.size for node in nodes)])
    numbers = [s + np.arange(n.size).reshape(n.shape) for s, n in zip(starts, nodes, strict=False)]
    arranged = function(numbers)
    flat = [graph.reshape(node, (node.size,)) for node in nodes if node.size]
    if all(node.operation == "list" or node.size == 1 for node in flat):
        pool = graph.listed([graph.element(n, place) for n in flat for place in range(n.size)])
    else:
        pool = graph.call("concatenate", *flat) if len(flat) > 1 else flat[0]

    def part(sources: Array) -> Any:
        picked = wrap(graph.take(pool, np.maximum(sources - 1, 0)))
        return picked if sources.all() else where(sources > 0, picked, 0.0)

    return list(map(part, arranged)) if isinstance(arranged, list | tuple) else part(arranged)


def _joined(function: Callable[..., Any], parts: Any, *args: Any, **options: Any) -> Any:
    return assembled(lambda numbers: function(numbers, *args, **options), parts)


def _of_several(function: Callable[..., Any], *parts: Any, **options: Any) -> Any:
    return assembled(lambda numbers: function(*numbers, **options), parts)


def _padded(function: Callable[..., Any], a: Any, *args: Any, **options: Any) -> Any:
    return assembled(lambda numbers: function(numbers[0], *args, **options), [a])


for _name in ("concatenate", "stack", "vstack", "hstack", "dstack", "column_stack"):
    rule(_name)(partial(_joined, getattr(np, _name)))
for _name in ("append", "meshgrid", "broadcast_arrays"):
    rule(_name)(partial(_of_several, getattr(np, _name)))
for _name in ("diag", "diagflat", "tril", "triu"):
    rule(_name)(partial(_padded, getattr(np, _name)))


@rule("insert")
def _insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    return assembled(lambda n: np.insert(n[0], unwrap(obj), n[1], axis), [arr, values])


@rule("pad")
def _pad(array: Any, pad_width: Any, mode: str = "constant", constant_values: Any = 0.0) -> Any:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap") or np.ndim(constant_values):
        refuse("This kind of padding cannot be traced.", "Join the ends on with np.concatenate.")
    padded = _padded(np.pad, array, pad_width, mode)
    inside = np.pad(np.ones(lift(array).full_shape, bool), pad_width)
    return where(inside, padded, constant_values) if mode == "constant" else padded


@rule("fill_diagonal")
def _fill_diagonal(a: Any, val: Any) -> None:
    a[np.diag_indices(min(a.shape))] = val


@rule("numpy.add.at")
def _add_at(a: Any, indices: Any, b: Any) -> None:
    a += _bincount(indices, lift(b) + np.zeros(np.shape(indices)), len(a))


@rule("bincount")
def _bincount(x: Any, weights: Any, minlength: int = 0) -> Any:
    if varies(x):
        refuse("The bins here depend on parameters.", USE_WHERE)
    bins = np.arange(max(np.max(unwrap(x)) + 1, minlength))
    return np.matmul(bins[:, None] == np.asarray(unwrap(x)), plain(weights) * 1.0)
