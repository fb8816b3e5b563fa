"""The primitives that move elements, or combine them along an axis."""

from functools import partial
from typing import Any

import numpy as np

from tilewalk_engine.common.array_types import AnyArray, Shape
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.maths import equal, where
from tilewalk_engine.graph.node import Node, as_node, constant, make
from tilewalk_engine.graph.operation import ELEMENTWISE, STRUCTURAL, Structural, in_pieces
from tilewalk_engine.graph.operations.backward import Backward


def _shape_of(place: int) -> Any:
    return lambda _, *arguments: arguments[place].shape


def _as_first(first: Node, *_: Node) -> bool:
    return first.boolean


def _always(_: Any) -> bool:
    return True


def _for_all_walkers(x: AnyArray, shape: Shape, *others: AnyArray) -> AnyArray:
    return np.broadcast_to(x, (*shape, max(array.shape[-1] for array in (x, *others))))


def _reshape_adjoint(back: Backward) -> Node:
    if back.cotangent.size == 1:
        return arrays.reshape(back.cotangent, ())
    return arrays.reshape(back.whole, back.node.arguments[0].shape)


def _take_adjoint(back: Backward) -> Node:
    x, places = back.node.arguments
    return arrays.added_at(as_node(0), places, back.cotangent, x.shape)


def _put(x: AnyArray, places: AnyArray, values: AnyArray) -> AnyArray:
    x.reshape(-1, x.shape[-1])[places[..., 0]] = values
    return x


def _add_at(x: AnyArray, places: AnyArray, values: AnyArray) -> AnyArray:
    np.add.at(x.reshape(-1, x.shape[-1]), places[..., 0], values)
    return x


def _put_adjoint(back: Backward) -> Node:
    places = back.node.arguments[1]
    if back.place == 0:
        return arrays.replaced(back.whole, places, as_node(0))
    taken = make("take", back.whole, places)
    if places.size == 1:
        return taken
    table = places.arguments[0] if places.loop else places
    assert table.value is not None
    counts = constant(_is_last(table.value.reshape(-1, places.size)).reshape(table.shape))
    return where(places.loop.row(counts) if places.loop else counts, taken, 0)


def _is_last(rows: AnyArray) -> AnyArray:
    """Marks the entries that their row does not repeat further on."""
    order = np.argsort(rows, axis=1, kind="stable")
    marks = np.empty(rows.shape, bool)
    differs = np.diff(np.take_along_axis(rows, order, 1), axis=1, append=-1) != 0
    np.put_along_axis(marks, order, differs, 1)
    return marks


def _reduce_adjoint(back: Backward) -> Node:
    (operation, axes), (x,) = back.node.detail, back.node.arguments
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    one = back.cotangent.size == 1
    cotangent = arrays.reshape(back.cotangent, ()) if one else arrays.reshape(back.whole, kept)
    if operation == "add":
        return cotangent
    if operation == "multiply":  # the product of the others, which may be 0
        zero = equal(x, 0)
        rest, zeros = where(zero, 1, x), arrays.reduce("add", zero, axes, keepdims=True)
        others = arrays.reduce("multiply", rest, axes, keepdims=True) / rest
        return back.times(cotangent, where(zeros > zero, 0, others))
    wins = equal(x, arrays.reshape(back.node, kept))
    return where(wins, cotangent / arrays.reduce("add", wins, axes, keepdims=True), 0)


def _cumsum_adjoint(back: Backward) -> Node:
    axis, backwards = back.node.detail, slice(None, None, -1)
    summed = arrays.cumsum(arrays.along(back.whole, axis, backwards), axis)
    return arrays.along(summed, axis, backwards)


def _concatenate(axis: int, *parts: AnyArray) -> AnyArray:
    return np.concatenate([_for_all_walkers(p, p.shape[:-1], *parts) for p in parts], axis)


def _concatenated_shape(axis: int, *parts: Node) -> Shape:
    first = parts[0].shape
    return (*first[:axis], sum(part.shape[axis] for part in parts), *first[axis + 1 :])


def _concatenate_adjoint(back: Backward) -> Node:
    if back.cotangent.size == 1:
        return arrays.reshape(back.cotangent, ())
    axis, parts = back.node.detail, back.node.arguments
    first = sum(part.shape[axis] for part in parts[: back.place])
    return arrays.along(back.whole, axis, slice(first, first + parts[back.place].shape[axis]))


def _matmul(_: None, left: AnyArray, right: AnyArray) -> AnyArray:
    if left.shape[-1] == 1:  # one product for all walkers
        return np.tensordot(left[..., 0], right, 1)
    product = np.moveaxis(left, -1, 0) @ np.moveaxis(right, -1, 0)
    return np.moveaxis(product, 0, -1)


def _transposed(x: Node) -> Node:
    return arrays.reshape(x, x.shape[::-1]) if 1 in x.shape else arrays.transpose(x, (1, 0))


def _matmul_adjoint(back: Backward) -> Node:
    """Beside a vector, the vector is transposed, so that a matrix of data is never copied."""
    other, cotangent = back.finite(back.node.arguments[1 - back.place]), back.whole
    is_vector = cotangent.shape[back.place] == 1
    pair = [_transposed(cotangent), other] if is_vector else [_transposed(other), cotangent]
    product = make("matmul", *(pair if back.place else pair[::-1]))
    return _transposed(product) if is_vector else product


def _search(_: None, vector: AnyArray, x: AnyArray) -> AnyArray:
    if vector.shape[-1] == 1:  # all walkers share it, so any piece of x can be looked up in it
        return in_pieces(partial(_bisect, vector), [x])
    return _bisect(vector, x)


def _bisect(vector: AnyArray, x: AnyArray) -> AnyArray:
    base = np.zeros((*x.shape[:-1], max(x.shape[-1], vector.shape[-1])), np.int64)
    span = len(vector)
    while span > 1:
        base += span // 2 * (_gather(None, vector, base + span // 2) <= x)
        span -= span // 2
    return np.asarray(base + (_gather(None, vector, base) <= x), np.float64)


def _gather(_: None, table: AnyArray, places: AnyArray) -> AnyArray:
    rows = np.moveaxis(table, -1, 0)[np.arange(table.shape[-1]), places.astype(np.int64)]
    return np.moveaxis(rows, places.ndim - 1, -1)


def _gather_adjoint(back: Backward) -> Node:
    table, places = back.node.arguments
    return make("scatter", as_node(0), places, back.whole, detail=table.shape)


def _scatter(x: AnyArray, places: AnyArray, values: AnyArray) -> AnyArray:
    rows = np.moveaxis(values, -1, places.ndim - 1)
    np.add.at(np.moveaxis(x, -1, 0), (np.arange(x.shape[-1]), places.astype(np.int64)), rows)
    return x


def _by_table(_: None, marks: list[AnyArray], __: Any) -> AnyArray:
    table, places = marks
    return np.asarray(
        np.maximum(table.max(0), places.reshape(places.shape + (1,) * (table.ndim - 1)))
    )


STRUCTURAL |= {
    "reshape": Structural(
        lambda shape, x: x.reshape(*shape, x.shape[-1]),
        lambda shape, _: shape,
        (_reshape_adjoint,),
        is_boolean=_as_first,
        is_strict=_always,
        reach=lambda shape, marks, _: marks[0].reshape(shape),
    ),
    # The elements at these places of the flattened array. All walkers share the places.
    "take": Structural(
        lambda _, x, places: x.reshape(-1, x.shape[-1])[places[..., 0]],
        _shape_of(1),
        (_take_adjoint, None),
        is_boolean=_as_first,
        reach=lambda _, marks, values: marks[0].reshape(-1)[values[1]],
    ),
    # In a loop: an array with values at such places. Of equal places, the last counts.
    "put": Structural(
        lambda _, x, *rest: _put(_for_all_walkers(x, x.shape[:-1], *rest).copy(), *rest),
        _shape_of(0),
        (_put_adjoint, None, _put_adjoint),
        elements=lambda node: node.arguments[1].size,
        is_boolean=_as_first,
        update=_put,
    ),
    # The same with the values added, to an array that broadcasts to the detail.
    "add_at": Structural(
        lambda shape, x, *rest: _add_at(_for_all_walkers(x, shape, *rest).copy(), *rest),
        lambda shape, *_: shape,
        elements=lambda node: node.arguments[1].size,
        cost=2,
        update=_add_at,
    ),
    # The detail is `add`, `multiply`, `minimum` or `maximum`, and the axes.
    "reduce": Structural(
        lambda how, x: ELEMENTWISE[how[0]].meaning.reduce(x, axis=how[1]),  # type: ignore[attr-defined]
        lambda how, x: tuple(size for axis, size in enumerate(x.shape) if axis not in how[1]),
        (_reduce_adjoint,),
        elements=lambda node: node.arguments[0].size,
        is_strict=lambda how: how[0] in ("add", "multiply"),
        reach=lambda how, marks, _: marks[0].max(axis=how[1]),
    ),
    "cumsum": Structural(
        lambda axis, x: np.cumsum(x, axis),
        _shape_of(0),
        (_cumsum_adjoint,),
        is_strict=_always,
        reach=lambda axis, marks, _: np.maximum.accumulate(marks[0], axis=axis),
    ),
    "concatenate": Structural(
        _concatenate,
        _concatenated_shape,
        (_concatenate_adjoint,),  # the last adjoint serves all further arguments
        is_boolean=_as_first,
        is_strict=_always,
        reach=lambda axis, marks, _: np.concatenate(marks, axis),
    ),
    "matmul": Structural(
        _matmul,
        lambda _, left, right: (left.shape[0], right.shape[1]),
        (_matmul_adjoint,),
        elements=lambda node: node.size * node.arguments[0].shape[1],
        is_strict=_always,
        reach=lambda _, marks, __: np.maximum(marks[0].max(axis=1)[:, None], marks[1].max(axis=0)),
    ),
    # How many elements of a sorted vector are at most x.
    "search": Structural(_search, _shape_of(1), (None,), cost=150, reach=_by_table),
    # A table's rows at places that may differ between walkers, and `add_at` for such places.
    "gather": Structural(
        _gather,
        lambda _, table, places: (*places.shape, *table.shape[1:]),
        (_gather_adjoint, None),
        cost=15,
        reach=_by_table,
    ),
    "scatter": Structural(
        lambda shape, x, *rest: _scatter(_for_all_walkers(x, shape, *rest).copy(), *rest),
        lambda shape, *_: shape,
        elements=lambda node: node.arguments[2].size,
        cost=40,
        update=_scatter,
    ),
    # In a loop: this iteration's row of a table, given the loop's counter.
    "row": Structural(
        lambda _, table, number: table[number],
        lambda _, table, counter: table.shape[1:],
        is_boolean=_as_first,
    ),
    # In a loop: an index into an axis, and flat places made of such indices. Each is checked and
    # becomes a `row` once all its values are known. The detail is the axis's length, and the
    # conditions under which the index is used.
    "index": Structural(lambda axis, x, *_: x % axis[0], _shape_of(0), is_index=True),
    "places": Structural(lambda _, x: x.astype(np.int64), _shape_of(0)),
}
