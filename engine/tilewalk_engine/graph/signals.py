"""Interpolation and convolution, as NumPy has them."""

import math

import numpy as np

from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph import arrays, maths
from tilewalk_engine.graph.node import Node, as_number, check_shape, make, require_room

_ARRAYS_FOR_WINDOWS = 4  # their places, plain and padded, the graph's copy, and the elements
_LARGEST_WINDOWS = 2**20


def interp(
    x: Node, xp: Node, fp: Node, left: Node | None = None, right: Node | None = None
) -> Node:
    x, xp, fp = map(as_number, (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        message = f"`xp` and `fp` must be vectors of one length, not {xp.shape} and {fp.shape}."
        raise Fault("shapes", message)
    if xp.value is not None and not np.all(xp.value[1:] >= xp.value[:-1]):
        raise Fault("argument", "`xp` must increase, with no missing cell. Sort it and `fp`.")
    passed = make("search", xp, x) if xp.size > 1 else 0 * (x > 0) + 1
    below, above = maths.maximum(passed - 1, 0), maths.minimum(passed, arrays.count(xp.size - 1))
    x_below, f_below = gather(xp, below), gather(fp, below)
    width = gather(xp, above) - x_below
    fraction = maths.where((above > below) | maths.isnan(x), (x - x_below) / width, 0)
    rise, on_a_knot = gather(fp, above) - f_below, maths.equal(fraction, 0)
    if fraction.value is None:  # keep the slope there, unless the next value would spoil this one
        on_a_knot &= ~(abs(rise) < math.inf)
    result = maths.where(on_a_knot, f_below, f_below + fraction * rise)
    if left is not None:
        result = maths.where(x < arrays.take(xp, np.array(0)), left, result)
    if right is not None:
        result = maths.where(x > arrays.take(xp, np.array(xp.size - 1)), right, result)
    if xp.value is None and xp.size > 1:  # out of order, the search means nothing
        result = maths.where(is_in_order(xp), result, math.nan)
    return result


def is_in_order(knots: Node) -> Node:
    steps = arrays.along(knots, 0, slice(1, None)) - arrays.along(knots, 0, slice(-1))
    return arrays.reduce("minimum", steps) >= 0


def gather(table: Node, places: Node) -> Node:
    """The table's rows at these places, which must exist."""
    if table.shape[0] == 1:
        return arrays.index(table, np.zeros(places.shape, int))
    if places.value is not None:
        return arrays.index(table, places.value.astype(int))
    return make("gather", table, places)


def convolve(a: Node, v: Node, mode: str) -> Node:
    if a.ndim > 1 or v.ndim > 1 or not a.size or not v.size:
        message = f"`convolve` takes two vectors that are not empty, not {a.shape} and {v.shape}."
        raise Fault("shapes", message)
    kernel, signal = sorted((arrays.flatten(as_number(x)) for x in (a, v)), key=lambda x: x.size)
    n, m = signal.size, kernel.size
    spans = {"full": (0, n + m - 1), "same": ((m - 1) // 2, n), "valid": (m - 1, n - m + 1)}
    if mode not in spans:
        raise Fault("argument", '`mode` must be "full", "same" or "valid".')
    first, length = spans[mode]
    # Windows of the signal, times the kernel. Where one window for each result would take too
    # much memory, a longer one serves a block of results, with the kernel shifted for each.
    block = 1 if length * m <= _LARGEST_WINDOWS else max(1, min(math.isqrt(length), m // 4))
    check_shape(shape := (-(-length // block), m + block - 1))
    require_room(_ARRAYS_FOR_WINDOWS * math.prod(shape))
    within = np.arange(m + block - 1)
    windows = _padded(signal, np.arange(first, first + length, block)[:, None] + within - (m - 1))
    shifted = _padded(kernel, np.arange(block) + (m - 1) - within[:, None])
    result = arrays.flatten(arrays.matmul(windows, shifted))
    return result if block == 1 else arrays.along(result, 0, slice(length))


def _padded(vector: Node, places: np.ndarray) -> Node:
    """The vector's elements, with 0 beyond its ends."""
    inside = (places >= 0) & (places < vector.size)
    if not inside.all():
        places = np.where(inside, places, vector.size)
        vector = arrays.concatenate([vector, arrays.filled((1,), 0)])
    return arrays.take(vector, places)
