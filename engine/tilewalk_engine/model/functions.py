"""The functions of the language. A function's Python signature is its signature in a model.

Arguments arrive as nodes, but for those named in `AS_WRITTEN`, which each function checks itself.
"""

import math
from collections.abc import Callable

import numpy as np

from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph import (
    arrays,
    bessel,
    choices,
    grids,
    logarithms,
    maths,
    matrices,
    signals,
    special,
)
from tilewalk_engine.graph.arrays import Axes
from tilewalk_engine.graph.node import (
    Node,
    as_node,
    check_shape,
    constant,
    remade,
    reserve,
)
from tilewalk_engine.model import random_values, text_functions, values
from tilewalk_engine.model.distributions import hmm
from tilewalk_engine.model.matrix_functions import MATRIX_FUNCTIONS
from tilewalk_engine.model.values import Items, Text, Value

AS_WRITTEN = {"axis", "axes", "shape", "parts", "dist", "text", "cells", "keepdims", "initial"}
AS_WRITTEN |= {"mode", "coordinates", "components", "observed"}
AS_WRITTEN |= {"date", "format", "labels"}


def _axes(axis: Value) -> Axes:
    return None if axis is None else values.integers(axis, "`axis`")


def _axis(axis: Value, default: int, ndim: int) -> int:
    return arrays.checked_axis(default if axis is None else values.integer(axis, "`axis`"), ndim)


def _flag(keepdims: Value) -> bool:
    return keepdims is not None and bool(values.integer(keepdims, "`keepdims`"))


def _reduction(operation: str) -> Callable[..., Node]:
    def function(x: Node, axis: Value = None, *, keepdims: Value = None) -> Node:
        return arrays.reduce(operation, x, _axes(axis), _flag(keepdims))

    return function


def _terms(x: Node, axis: Value) -> Node:
    return arrays.count(math.prod(x.shape[a] for a in arrays.checked_axes(_axes(axis), x.ndim)))


def _mean(x: Node, axis: Value = None, *, keepdims: Value = None) -> Node:
    return arrays.reduce("add", x, _axes(axis), _flag(keepdims)) / _terms(x, axis)


def _std(x: Node, axis: Value = None, *, ddof: Node | float = 0, keepdims: Value = None) -> Node:
    squares = maths.square(x - _mean(x, axis, keepdims=as_node(True)))
    summed = arrays.reduce("add", squares, _axes(axis), _flag(keepdims))
    return maths.sqrt(summed / (_terms(x, axis) - ddof))


def _logsumexp(x: Node, axis: Value = None, *, keepdims: Value = None) -> Node:
    return choices.logsumexp(x, _axes(axis), _flag(keepdims))


def _log_softmax(x: Node, axis: Value = None) -> Node:
    return choices.log_softmax(x, -1 if axis is None else _axes(axis))


def _argmax(x: Node, axis: Value = None) -> Node:
    x = arrays.flatten(x) if axis is None else x
    return choices.argmax(x, _axis(axis, 0, x.ndim))


def _cumsum(x: Node, axis: Value = None) -> Node:
    x = arrays.flatten(x) if axis is None else x
    return arrays.cumsum(x, _axis(axis, 0, x.ndim))


def _neighbours(x: Node, axis: int) -> tuple[Node, Node]:
    return arrays.along(x, axis, slice(None, -1)), arrays.along(x, axis, slice(1, None))


def _diff(x: Node, n: Node | None = None, axis: Value = None) -> Node:
    along = _axis(axis, -1, x.ndim)
    for _ in range(1 if n is None else min(values.sizes(n)[0], x.shape[along])):
        before, after = _neighbours(x, along)
        x = after - before
    return x


def _strips(y: Node, x: Node | None, dx: Node | float, axis: int) -> Node:
    if x is not None:
        if x.ndim == 1:
            x = arrays.reshape(x, (x.size, *[1] * (y.ndim - axis - 1)))
        before, after = _neighbours(x, arrays.checked_axis(axis - y.ndim, x.ndim))
        dx = after - before
    before, after = _neighbours(y, axis)
    return (before + after) * (0.5 * dx)


def _trapezoid(y: Node, x: Node | None = None, dx: Node | float = 1, axis: Value = None) -> Node:
    along = _axis(axis, -1, y.ndim)
    return arrays.reduce("add", _strips(y, x, dx, along), along - y.ndim)


def _cumulative_trapezoid(
    y: Node, x: Node | None = None, dx: Node | float = 1, axis: Value = None, initial: Value = None
) -> Node:
    from_end = _axis(axis, -1, y.ndim) - y.ndim
    running = arrays.cumsum(_strips(y, x, dx, from_end + y.ndim), from_end)
    if initial is None:
        return running
    if values.integer(initial, "`initial`") != 0:
        raise Fault("argument", "`initial` can only be 0. Add any other value to the result.")
    shape = list(running.shape)
    shape[from_end] = 1
    return arrays.concatenate([arrays.filled(tuple(shape), 0), running], from_end)


def _parts(parts: Value) -> list[Node]:
    if not isinstance(parts, tuple) or not parts:
        raise Fault("argument", "Give the arrays as one list, such as `[a, b]`.")
    return [values.array(part) for part in parts]


def _concatenate(parts: Value, axis: Value | int = 0) -> Node:
    nodes = _parts(parts)
    if axis is None:
        return arrays.concatenate([arrays.flatten(node) for node in nodes])
    along = axis if isinstance(axis, int) else values.integer(axis, "`axis`")
    return arrays.concatenate(nodes, along)


def _stack(parts: Value, axis: Value = None) -> Node:
    nodes = _parts(parts)
    return arrays.stack(nodes, _axis(axis, 0, nodes[0].ndim + 1))


def _len(cells: Value) -> Node:
    shape = values.cells(cells).shape
    if not shape:
        raise Fault("shapes", "A single number has no `len`. Give an array.")
    return arrays.count(shape[0])


def _levels(text: Value) -> Node:
    if not isinstance(text, Text):
        message = "`levels` counts the labels of text data. For numbers from 0, use `max(x) + 1`."
        raise Fault("argument", message)
    # A parameter of this size takes the detail as its elements' labels.
    return constant(float(len(text.labels)), detail=text.labels)


def _isnan(x: Node) -> Node:
    """True and false have no NaN, so their gaps are found by the marks of missing cells."""
    if x.boolean and x.missing is not None:
        return constant(x.missing > 0, uses_data=True)
    if x.boolean and x.loop and x.operation == "take":
        return remade(x, [_isnan(x.arguments[0]), x.arguments[1]])
    return maths.isnan(x)


def _arange(start: Node, stop: Node | None = None, step: Node | None = None) -> Node:
    limits = (as_node(0), start) if stop is None else (start, stop)
    first, last, stride = values.known(Items([*limits, step or as_node(1)]), "`arange`").astype(
        float
    )
    with np.errstate(all="ignore"):
        length = np.ceil((last - first) / stride)
    if np.ndim(length) or not np.isfinite(length):
        raise Fault("argument", "`arange` needs single finite numbers, and a step that is not 0.")
    check_shape((max(int(length), 0),))
    reserve(max(int(length), 0))
    return constant(np.arange(first, last, stride) if length > 0 else np.zeros(0))


def _linspace(start: Node, stop: Node, num: Node | None = None) -> Node:
    length = 50 if num is None else values.sizes(num)[0]
    check_shape((length,))
    reserve(length)
    span = stop - start
    fraction = constant(np.linspace(0, 1, length).reshape(length, *[1] * span.ndim))
    return maths.where(maths.equal(fraction, 1), stop, start + span * fraction)


def _reshape(x: Node, shape: Value) -> Node:
    wanted = values.integers(shape, "A size")
    try:
        return arrays.reshape(x, np.broadcast_to(0, x.size).reshape(wanted).shape)
    except ValueError:
        message = f"The {x.size} elements of shape {x.shape} do not fill the shape {wanted}."
        raise Fault("shapes", message) from None


def _transpose(x: Node, axes: Value = None) -> Node:
    if axes is None:
        return arrays.transpose(x, range(x.ndim)[::-1])
    order = [arrays.checked_axis(axis, x.ndim) for axis in values.integers(axes, "`axes`")]
    if sorted(order) != list(range(x.ndim)):
        raise Fault("axis", f"`axes` must name each of the {x.ndim} axes once.")
    return arrays.transpose(x, order)


def _diag(x: Node) -> Node:
    if x.ndim == 1:
        return maths.where(matrices.identity(x.size), x, 0)
    if x.ndim != 2:
        raise Fault("shapes", f"`diag` takes a vector or a matrix, not the shape {x.shape}.")
    return arrays.take(x, np.arange(min(x.shape)) * (x.shape[1] + 1), "diag")


def _listed(items: Value, word: str, ndim: int) -> list[Node]:
    """A list's items, or the rows of an array of `ndim` axes that is as short as a grid's lists."""
    if isinstance(items, tuple):
        return [values.array(item) for item in items]
    whole = values.array(items)
    if whole.ndim != ndim or whole.shape[0] > grids.MOST_AXES:
        message = f"`{word}` is a list, with an item for each axis of the grid"
        raise Fault("argument", f"{message}, as in `interpn([xs, ys], values, [x, y])`.")
    return [arrays.index(whole, row) for row in range(whole.shape[0])]


def _interpn(axes: Value, values: Node, coordinates: Value) -> Node:
    return grids.interpn(_listed(axes, "axes", 2), values, _listed(coordinates, "coordinates", 1))


def _convolve(a: Node, v: Node, mode: Value = "full") -> Node:
    return signals.convolve(a, v, mode if isinstance(mode, str) else "")


_PRIMITIVES = "exp expm1 sqrt abs floor sin cos arcsin arccos arctan sinh cosh erf erfc"

FUNCTIONS: dict[str, Callable[..., Node]] = {
    **{name: maths.unary(name) for name in _PRIMITIVES.split()},
    **{name: maths.binary(name) for name in ["arctan2", "minimum", "maximum"]},
    "gammaln": lambda x: maths.where(
        x > -math.inf, maths.gammaln(x), x
    ),  # C and SciPy differ there
    "digamma": lambda x: maths.where(
        (x < 0) & maths.equal(maths.floor(x), x), math.nan, maths.digamma(x)
    ),  # each side of those poles has its own sign
    **{name: getattr(bessel, name) for name in ["j0", "j1", "i0", "i1", "i0e", "i1e"]},
    "log": logarithms.log_of,
    "log1p": logarithms.log_one_plus,
    "log10": logarithms.log10,
    "tan": maths.tan,
    "tanh": maths.tanh,
    "expit": maths.expit,
    "logit": logarithms.log_odds,
    "logaddexp": maths.logaddexp,
    "clip": maths.clip,
    "where": maths.where,
    "isnan": lambda cells: _isnan(values.cells(cells)),
    "sum": _reduction("add"),
    "prod": _reduction("multiply"),
    "min": _reduction("minimum"),
    "max": _reduction("maximum"),
    "mean": _mean,
    "std": _std,
    "logsumexp": _logsumexp,
    "argmax": _argmax,
    "softmax": lambda x, axis=None: maths.exp(_log_softmax(x, axis)),
    "log_softmax": _log_softmax,
    "sort": lambda x, axis=None: choices.sort(x, _axis(axis, -1, x.ndim)),
    "cumsum": _cumsum,
    "diff": _diff,
    "trapezoid": _trapezoid,
    "cumulative_trapezoid": _cumulative_trapezoid,
    "concatenate": _concatenate,
    "stack": _stack,
    "len": _len,
    "levels": _levels,
    "zeros": lambda shape: arrays.filled(values.sizes(shape), 0),
    "ones": lambda shape: arrays.filled(values.sizes(shape), 1),
    "eye": lambda n: matrices.identity(values.sizes(n)[0]),
    "arange": _arange,
    "linspace": _linspace,
    "reshape": _reshape,
    "transpose": _transpose,
    "diag": _diag,
    **MATRIX_FUNCTIONS,
    "interp": signals.interp,
    "interpn": _interpn,
    "convolve": _convolve,
    "kepler": special.kepler,
    "voigt": special.voigt,
    "state_probabilities": lambda dist, observed: hmm.state_probabilities(
        *values.with_outcomes(dist, observed)
    ),
    "draw": random_values.draw,
    "days": text_functions.days,
    "codes": text_functions.codes,
    "logpdf": lambda dist, x: values.distribution(dist).logpdf(x),
    "logcdf": lambda dist, x: values.distribution(dist).log_tail(x, upper=False),
    "logsf": lambda dist, x: values.distribution(dist).log_tail(x, upper=True),
}
