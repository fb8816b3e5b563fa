"""`x[...]` as a model writes it: checks the subscripts, and says what is wrong with them."""

from dataclasses import replace
from types import EllipsisType

import numpy as np

from tilewalk_engine.array_types import AnyArray, Shape
from tilewalk_engine.faults import Fault
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.node import MAX_AXES, Node, broadcast_shape, check_shape
from tilewalk_engine.language import values
from tilewalk_engine.language.scope import Scope
from tilewalk_engine.language.values import Text, Value

Written = Value | slice | EllipsisType  # a slice's parts are values


def subscript(target: Value, written: list[Written], scope: Scope) -> Value:
    if isinstance(target, Text):
        return replace(target, codes=values.array(subscript(target.codes, written, scope)))
    x = values.array(target)
    items = [
        item.codes if isinstance(item, Text) else values.array(item)
        if isinstance(item, tuple | str) else item
        for item in written
    ]  # fmt: skip
    spanned = sum(_axes_spanned(item) for item in items)
    if spanned > x.ndim or sum(item is ... for item in items) > 1 or len(items) > MAX_AXES:
        what = f"an array of shape {x.shape}" if x.ndim else "a single number"
        raise Fault("index", f"There are too many indices for {what}.")
    subscripts: list[arrays.Subscript] = []
    key: list[object] = []
    kept: list[int] = []
    picked: list[Shape] = [()]
    axis = 0
    for item in items:
        span = x.ndim - spanned if item is ... else _axes_spanned(item)
        sizes = x.shape[axis : axis + span]
        axis += span
        if item is None or item is ...:
            subscripts.append(item)
            kept.extend(sizes)
        elif isinstance(item, slice):
            subscripts.append(part := _slice(item))
            kept.append(len(range(sizes[0])[part]))
        elif (node := values.array(item)).boolean:
            subscripts.append(mask := _mask(node, sizes, scope))
            picked.append((int(mask.sum()),))
        else:
            subscripts.append(_indices(node, sizes[0], scope))
            picked.append(node.shape)
        key.append((item.start, item.stop, item.step) if isinstance(item, slice) else item)
    check_shape((*broadcast_shape(*picked), *kept, *x.shape[axis:]))
    return arrays.index(x, *subscripts, key=tuple(key))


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


def _mask(mask: Node, sizes: Shape, scope: Scope) -> AnyArray:
    if mask.value is None:
        raise Fault(
            "mask",
            "A mask cannot depend on parameters, since the array's length would change. "
            "Use `where(condition, a, b)`.",
        )
    if mask.shape != sizes:
        raise Fault("shapes", f"A mask of shape {mask.shape} cannot select from {sizes}.")
    if mask.missing is not None:
        scope.refuse_missing(mask.missing[mask.value])  # a row that is left out does no harm
    return mask.value


def _indices(node: Node, size: int, scope: Scope) -> AnyArray:
    scope.refuse_missing(node.missing)
    indices = values.whole_numbers(node, "An index")
    outside = (indices < -size) | (indices >= size)
    if outside.any():
        first = indices[outside].flat[0]
        fix = " Subtract 1 from indices that count from 1." if first == size else ""
        raise Fault(
            "index",
            f"The index {first} is out of range for a length of {size}. Indices count from 0.{fix}",
        )
    is_column = node.uses_data and indices.shape == (size,) and size > 2
    if is_column and np.isin(indices, (0, 1)).all():
        scope.warn(
            "index_or_mask",
            "an index of zeros and ones picks elements 0 and 1 again and again. To select rows, "
            "write a mask such as `y[flag == 1]`.",
        )
    return indices
