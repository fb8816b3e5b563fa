"""Choosing among the elements along an axis: softly, by size, or by a number that is given."""

import math
from collections.abc import Iterator

import numpy as np

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.arrays import Axes
from tilewalk_engine.graph.maths import equal, exp, floor, isnan, log, stop_gradient, where
from tilewalk_engine.graph.node import (
    Node,
    broadcast_shape,
    check_shape,
    constant,
    make,
    require_room,
    reserve,
)

_ARRAYS_TO_SORT = 4  # the places, their order, the two combined, and the result


def _shift(x: Node, axes: Axes) -> Node:
    largest = arrays.reduce("maximum", x, axes, keepdims=True)
    return stop_gradient(where(abs(largest) < math.inf, largest, 0))


def logsumexp(x: Node, axes: Axes, keepdims: bool = False) -> Node:
    shift = _shift(x, axes)
    summed = arrays.reduce("add", exp(x - shift), axes, keepdims)
    return log(summed) + arrays.reshape(shift, summed.shape)


def log_softmax(x: Node, axes: Axes = -1) -> Node:
    shifted = x - _shift(x, axes)
    return shifted - log(arrays.reduce("add", exp(shifted), axes, keepdims=True))


def numbers(count: int) -> Node:
    """0, 1, 2 and so on."""
    check_shape((count,))
    reserve(count)
    return constant(np.arange(count, dtype=float), ("numbers", count))


def argmax(x: Node, axis: int) -> Node:
    """The first of the largest, or the first NaN."""
    wins = equal(x, arrays.reduce("maximum", x, axis, keepdims=True)) | isnan(x)
    places = arrays.reshape(numbers(x.shape[axis]), (x.shape[axis], *[1] * (x.ndim - axis - 1)))
    # Rounding changes nothing, but shows that the result jumps.
    return floor(arrays.reduce("minimum", where(wins, places, math.inf), axis))


def sort(x: Node, axis: int) -> Node:
    """With NaN last. All walkers make the same comparisons: those of Batcher's bitonic network."""
    if x.value is not None:
        require_room(_ARRAYS_TO_SORT * x.size)
        places = np.arange(x.size).reshape(x.shape)
        return arrays.take(x, np.take_along_axis(places, np.argsort(x.value, axis), axis))
    own = np.arange(x.shape[axis])
    for partners in _partners(len(own)):
        other = arrays.index(x, *[slice(None)] * axis, partners)
        is_first = constant((own < partners).reshape(-1, *[1] * (x.ndim - axis - 1)))
        first, second = where(is_first, x, other), where(is_first, other, x)
        x = where((second < first) | isnan(first), other, x)
    return x


def _partners(length: int) -> Iterator[AnyArray]:
    """For each round. An element whose partner would be past the end has itself."""
    own = np.arange(length)
    for level in range(max(length - 1, 0).bit_length()):
        for bits in (2 ** (level + 1) - 1, *(2**lower for lower in reversed(range(level)))):
            yield np.where(own ^ bits < length, own ^ bits, own)


def picked(table: Node, k: Node) -> Node:
    """Element k along the last axis, where k broadcasts against the others and is in range."""
    count = table.shape[-1]
    if k.value is None:
        chosen = equal(arrays.index(k, ..., None), numbers(count))
        return arrays.reduce("add", where(chosen, table, 0), -1) + 0 * k  # NaN stays NaN
    check_shape(shape := broadcast_shape(table.shape[:-1], k.shape))
    reserve(math.prod(shape))
    starts = np.arange(0, table.size, count).reshape(table.shape[:-1])
    places = starts + np.clip(np.nan_to_num(k.value), 0, count - 1).astype(np.int64)
    element = make("take", table, constant(places, uses_data=k.uses_data))
    return element if k.missing is None and not np.isnan(k.value).any() else element + 0 * k
