"""Stan's indices: from 1, with ranges that include their end, and each list on its own axis."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilewalk_engine.common.array_types import AnyArray, Shape
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.choices import numbers
from tilewalk_engine.graph.loop import Loop
from tilewalk_engine.graph.maths import equal, where
from tilewalk_engine.graph.node import Node, check_shape, constant, make
from tilewalk_engine.languages.stan.execution.control import Control
from tilewalk_engine.languages.stan.execution.values import (
    Places,
    Value,
    node_of,
    settled,
    shape_of,
)
from tilewalk_engine.languages.stan.library.requirements import Failure, size_fault
from tilewalk_engine.model.tree import Span


class Selection(NamedTuple):
    places: Places  # in which the axes of the moving indices are whole
    moving: Node | None  # if any index depends on parameters: the places among those
    shape: Shape


def select(
    control: Control, span: Span, name: str, shape: Shape, indices: Sequence[Value | None]
) -> Selection:
    """None stands for the whole of an axis."""
    indices = [*indices, *[None] * (len(shape) - len(indices))]
    tables: list[Places] = []
    moving: list[Node | None] = []
    for size, index in zip(shape, indices, strict=True):
        message = f"An index of {name} must be from 1 to {size}, but{{place}} is {{value}}"
        own = index.loop if isinstance(index, Node) and control.loop else None
        if index is not None and not size and 0 not in shape_of(index):
            raise Fault("index", f"{name} is empty, so it has no elements to pick.")
        if index is None or (table := control.stacking.table(index, own)) is None:
            tables.append(Places(np.arange(size)[None]))
            moving.append(None if index is None else _clamped(control, span, index, size, message))
            continue
        if not (fits := (table >= 1) & (table <= size)).all():
            test = own.row(constant(~fits)) if own else constant(~fits[0])
            control.reject(span, Failure(test, message, node_of(index), "index"))
        tables.append(Places(np.where(fits, table, 1).astype(np.int64) - 1, own))
        moving.append(None)
    places = _crossed(tables, shape)
    if not any(moving):
        return Selection(places, None, places.shape)
    kept = [(t.shape[0], index) for t, index in zip(tables, moving, strict=True) if t.shape]
    inner = _moving_places(kept)
    return Selection(places, inner, inner.shape)


def _clamped(control: Control, span: Span, index: Value, size: int, message: str) -> Node:
    node = node_of(index)
    fits = (node >= 1) & (node <= arrays.count(size))
    control.reject(span, Failure(~fits, message, node, "index"))
    return where(fits, node - 1, 0)


def _crossed(tables: Sequence[Places], shape: Shape) -> Places:
    loops: list[Loop] = [table.loop for table in tables if table.loop]
    loop = max(loops, key=lambda each: each.depth, default=None)
    rows = loop.iterations if loop else 1
    check_shape((rows, *(size for table in tables for size in table.shape)))
    flat: AnyArray = np.zeros(rows, np.int64)
    for table, size in zip(tables, shape, strict=True):
        own = table.at(loop) if table.loop else table.table
        own = own.reshape(len(own), *[1] * (flat.ndim - 1), *table.shape)
        flat = (flat[..., None] if table.shape else flat) * size + own
    return Places(flat, loop)


def _moving_places(axes: Sequence[tuple[int, Node | None]]) -> Node:
    flat = constant(0.0)
    for size, index in axes:
        own = index or numbers(size)
        flat = (arrays.index(flat, ..., None) if own.ndim else flat) * arrays.count(size) + own
    return flat


def gathered(block: Node, places: Node) -> Node:
    return make("gather", arrays.flatten(block), places)


def scattered(block: Node, places: Node, value: Node) -> Node:
    """The block with these places given the value. Of equal places, the last counts."""
    own, order = numbers(block.size), numbers(places.size)
    if not places.ndim:
        return where(arrays.reshape(equal(own, places), block.shape), value, block)
    hits = equal(arrays.index(own, ..., None), arrays.flatten(places))
    last = arrays.reshape(arrays.reduce("maximum", where(hits, order, -1), -1), block.shape)
    return where(last < 0, block, gathered(value, where(last < 0, 0, last)))


def known_place(shape: Shape, indices: Sequence[Value | None]) -> tuple[int, ...]:
    """One element's index, from 0, or nothing if it is anything less simple."""
    pairs = zip(indices, shape, strict=False)
    place = tuple(int(i) - 1 for i, size in pairs if isinstance(i, float) and 1 <= i <= size)
    return place if len(place) == len(shape) else ()


def range_of(
    control: Control, size: int, start: Value | None, stop: Value | None, count: Value | None
) -> Value:
    """The indices that a `Range` with these parts picks from an axis."""
    if count is None:
        start = 1.0 if start is None else start
        gap = _added(float(size) if stop is None else stop, -start)
        length = max(control.size(gap, "A range's length") + 1, 0)
    elif (length := control.size(count, "A range's length")) < 0:
        raise size_fault(f"A number of elements cannot be {length}.")
    check_shape((length,))
    return _added(float(size - length + 1) if start is None else start, np.arange(float(length)))


def _added(first: Value, second: Value) -> Value:
    if isinstance(first, Node) or isinstance(second, Node):
        return settled(node_of(first) + node_of(second))
    return first + second
