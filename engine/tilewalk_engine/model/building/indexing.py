"""`x[...]` as a model writes it: checks the subscripts, and says what is wrong with them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from types import EllipsisType

import numpy as np

from tilewalk_engine.common.array_types import AnyArray, Shape
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph import arrays, known, maths
from tilewalk_engine.graph.drawing import random_among
from tilewalk_engine.graph.node import (
    MAX_AXES,
    Node,
    as_number,
    broadcast_shape,
    check_shape,
    constant,
    make,
)
from tilewalk_engine.model import values
from tilewalk_engine.model.building.scope import Scope
from tilewalk_engine.model.values import Items, Text, Value

Written = Value | slice | EllipsisType  # a slice's parts are values


@dataclass
class _Picked:
    """Subscripts as NumPy takes them. One that changes with a loop's iterations stands at 0."""

    subscripts: list[arrays.Subscript] = field(default_factory=list)
    key: list[object] = field(default_factory=list)
    moving: list[tuple[int, int, Node]] = field(default_factory=list)  # subscript, axis and index


def subscript(target: Value, written: list[Written], scope: Scope) -> Value:
    if isinstance(target, Text):
        return replace(target, codes=values.array(subscript(target.codes, written, scope)))
    if isinstance(target, Items) and (item := _item(target, written, scope)) is not None:
        return item
    x = values.array(target)
    match [values.array(w) if isinstance(w, Items) else w for w in written]:
        case [Node(value=None, boolean=False) as index, *rest] if x.size and x.ndim:
            if (not rest or not index.ndim) and random_among([index]):
                row = _drawn_rows(x, index)
                return subscript(row, written[1:], scope) if rest else row
    picked = _pick(x, written, scope)
    is_part = x.operation == "take" and x.loop
    if not picked.moving and not is_part:
        return arrays.index(x, *picked.subscripts, key=tuple(picked.key))
    places = _places(x, picked)
    if is_part:  # `m[i][j]` needs no copy of the row
        x, places = x.arguments[0], _within(x.arguments[1], places)
    if x.operation == "put" and x.arguments[1] is places and places.size == 1:
        return x.arguments[2]
    return make("take", x, places)


def _item(items: Items, written: list[Written], scope: Scope) -> Value:
    """One item of a list, whose others may have any shapes."""
    match written:
        case [Node(shape=(), boolean=False) as index] if index.value is not None:
            item = items[int(_indices(index, len(items), scope))]
            is_mixed = len({isinstance(each, Node) and each.boolean for each in items}) > 1
            return as_number(item) if is_mixed and isinstance(item, Node) else item
    return None


def _drawn_rows(x: Node, index: Node) -> Node:
    """`x[index]`, where the index is from `draw`, and NaN where it is none of x's."""
    index = arrays.reshape(index, (*index.shape, *[1] * (x.ndim - 1)))
    fits = (
        (index >= 0) & (index < arrays.count(x.shape[0])) & maths.equal(maths.floor(index), index)
    )
    within = constant(np.arange(x.size // x.shape[0], dtype=float).reshape(x.shape[1:]))
    places = maths.where(fits, index, 0) * arrays.count(within.size) + within
    return maths.where(fits, make("gather", arrays.flatten(as_number(x)), places), math.nan)


def _within(outer: Node, inner: Node) -> Node:
    places = make("take", outer, inner)
    return make("places", places) if places.loop else places


def assigned(
    x: Node, path: list[list[Written]], value: Node, conditions: Sequence[Node], scope: Scope
) -> Node:
    """`x` after `x[...][...] = value`, if all the conditions hold."""
    places = _places(x, _pick(x, path[0], scope))
    for written in path[1:]:
        places = _within(places, _places(places, _pick(places, written, scope)))
    if broadcast_shape(places.shape, value.shape) != places.shape:
        message = f"A value of shape {value.shape} does not fit a place of shape {places.shape}."
        raise Fault("shapes", message)
    value = arrays.broadcast_to(value, places.shape)
    for test in reversed(conditions):
        value = maths.where(test, value, make("take", x, places))
    return arrays.replaced(x, places, value)


def _places(x: Node, picked: _Picked) -> Node:
    fixed = arrays.flat_places(x, tuple(picked.subscripts))
    flat = constant(fixed, ("places", x.shape, tuple(picked.key)))
    if not picked.moving or not fixed.size:
        return flat
    for place, axis, index in picked.moving:
        if index.ndim:  # find where NumPy puts each of its elements
            subscripts, shape = list(picked.subscripts), list(x.shape)
            subscripts[place], shape[axis] = np.arange(index.size).reshape(index.shape), index.size
            along = np.arange(index.size).reshape(-1, *[1] * (x.ndim - axis - 1))
            index = arrays.take(index, np.broadcast_to(along, shape)[tuple(subscripts)])
        stride = math.prod(x.shape[axis + 1 :])
        flat = flat + index * constant(float(stride), ("stride", x.shape, axis))
    return make("places", flat)


def _pick(x: Node, written: list[Written], scope: Scope) -> _Picked:
    items = [
        item.codes if isinstance(item, Text) else values.array(item)
        if isinstance(item, tuple | str) else item
        for item in written
    ]  # fmt: skip
    spanned = sum(_axes_spanned(item) for item in items)
    if spanned > x.ndim or sum(item is ... for item in items) > 1 or len(items) > MAX_AXES:
        what = f"an array of shape {x.shape}" if x.ndim else "a single number"
        raise Fault("index", f"There are too many indices for {what}.")
    result = _Picked()
    subscripts, key = result.subscripts, result.key
    kept: list[int] = []
    picked: list[Shape] = [()]
    axis = 0
    for item in items:
        span = x.ndim - spanned if item is ... else _axes_spanned(item)
        sizes = x.shape[axis : axis + span]
        if item is None or item is ...:
            subscripts.append(item)
            kept.extend(sizes)
        elif isinstance(item, slice) and _moves(item):
            start, length = _window(item, sizes[0], scope)
            result.moving.append((len(subscripts), axis, start))
            subscripts.append(slice(length))
            kept.append(length)
        elif isinstance(item, slice):
            subscripts.append(part := _slice(item))
            kept.append(len(range(sizes[0])[part]))
        elif (node := _mask_or_index(values.array(item), sizes)).boolean:
            subscripts.append(mask := _mask(node, sizes, scope))
            picked.append((int(mask.sum()),))
        elif node.loop:  # it is checked when all its values are known
            # It is used or not as often as its conditions change.
            counters = [test.loop.counter for test in scope.conditions if test.loop]
            index = make("index", node, *counters, detail=(sizes[0], scope.conditions))
            scope.indices.append((scope.span, index))
            if not sizes[0]:
                raise known.OutOfRange("index", "An empty array has no elements to pick.")
            result.moving.append((len(subscripts), axis, index))
            subscripts.append(np.zeros(node.shape, int))
            picked.append(node.shape)
        else:
            subscripts.append(_indices(node, sizes[0], scope))
            picked.append(node.shape)
        axis += span
        key.append((item.start, item.stop, item.step) if isinstance(item, slice) else item)
    check_shape((*broadcast_shape(*picked), *kept, *x.shape[axis:]))
    return result


def _axes_spanned(item: Written) -> int:
    if item is None or item is ...:
        return 0
    return max(item.ndim, 1) if isinstance(item, Node) and item.boolean else 1


def _slice(part: slice) -> slice:
    start, stop, step = (
        None if end is None else values.integer(end, "A slice's limit")
        for end in (part.start, part.stop, part.step)
    )
    if step == 0:
        raise Fault("index", "A slice's step cannot be 0.")
    return slice(start, stop, step)


def _moves(part: slice) -> bool:
    return any(end is not None and values.array(end).loop for end in (part.start, part.stop))


def _window(part: slice, size: int, scope: Scope) -> tuple[Node, int]:
    """The start in each iteration, and the length, of a slice that moves."""
    assert scope.open_loop is not None
    batching, loop = scope.open_loop
    reached = batching.reached(scope.conditions, loop)
    if part.step is not None and values.integer(part.step, "A slice's step") != 1:
        message = "A slice that moves has the step 1. Index by a list: `x[t - arange(3)]`."
        raise Fault("index", message)
    ends = [
        np.full(loop.iterations, default)
        if end is None
        else batching.whole_numbers(values.array(end), loop, "A slice's limit", reached)
        for end, default in ((part.start, 0), (part.stop, size))
    ]
    start, stop = (np.clip(end + size * (end < 0), 0, size) for end in ends)
    lengths = np.maximum(stop - start, 0)[reached]
    if lengths.min() < lengths.max():
        raise Fault(
            "shapes",
            f"This slice has from {lengths.min()} to {lengths.max()} elements, but every pass "
            "needs the same shapes. Use an inner loop, or `where(arange(len(x)) < t, x, 0)`.",
        )
    return loop.row(start * 1.0 * reached), int(lengths[0])


def _mask_or_index(node: Node, sizes: Shape) -> Node:
    """A column of flags that is too long to be a pair's mask picks one of the two for each row."""
    is_column = node.ndim == 1 and node.size > 2 and node.value is not None
    return as_number(node) if is_column and sizes == (2,) else node


def _mask(mask: Node, sizes: Shape, scope: Scope) -> AnyArray:
    if mask.loop:
        raise Fault(
            "mask",
            "A mask cannot change from pass to pass, since the array's length would. Use "
            "`where(condition, a, b)`, or drop the loop and index by group, as in `mu[group]`.",
        )
    if mask.value is None:
        raise Fault(
            "mask",
            "A mask cannot depend on parameters, since the array's length would change. "
            "Use `where(condition, a, b)`.",
        )
    if mask.shape != sizes:
        raise Fault("shapes", f"A mask of shape {mask.shape} cannot select from {sizes}.")
    if mask.missing is not None:
        scope.refuse_missing(mask.missing[mask.value])
        scope.gaps.leave_out(scope.line, mask.missing[~mask.value])
    return mask.value


def _indices(node: Node, size: int, scope: Scope) -> AnyArray:
    scope.refuse_missing(node.missing)
    indices = known.indices(node, size)
    is_column = node.uses_data and indices.shape == (size,) and size > 2
    if is_column and np.isin(indices, (0, 1)).all():
        scope.warn(
            "index_or_mask",
            "an index of zeros and ones picks elements 0 and 1 again and again. To select rows, "
            "write a mask such as `y[flag == 1]`.",
        )
    return indices
