"""Operations on the shapes of nodes, and along their axes, with NumPy's rules."""

import math
from collections.abc import Container, Hashable, Sequence
from types import EllipsisType

import numpy as np

from tilewalk_engine.common.array_types import AnyArray, Shape
from tilewalk_engine.common.faults import Fault, listing
from tilewalk_engine.graph.node import (
    Node,
    as_node,
    as_number,
    broadcast_shape,
    check_shape,
    constant,
    count_joined,
    make,
    require_room,
    reserve,
)

Axes = int | tuple[int, ...] | None
Subscript = int | slice | EllipsisType | None | AnyArray


def count(number: int) -> Node:
    """A size as a number. It is no literal, since new data may change it."""
    return constant(float(number))


def filled(shape: Shape, number: float) -> Node:
    check_shape(shape)
    reserve(math.prod(shape))
    return constant(np.full(shape, number, np.float64))


def reshape(x: Node, shape: Shape) -> Node:
    return x if shape == x.shape else make("reshape", x, detail=shape)


def flatten(x: Node) -> Node:
    return reshape(x, (x.size,))


def take(x: Node, flat_index: AnyArray, key: Hashable = None) -> Node:
    """Pick elements by their places in the flattened array. Takes with one `key` are shared."""
    require_room(3 * flat_index.size)  # with the caller's places, and the result
    reserve(flat_index.size)
    places = constant(flat_index.astype(np.int64), None if key is None else ("take", x, key))
    return make("take", x, places)


def _places(x: Node) -> AnyArray:
    return np.arange(x.size).reshape(x.shape)


def index(x: Node, *subscripts: Subscript, key: Hashable = None) -> Node:
    """`x[subscripts]`, where the subscripts are known to be in range."""
    if all(
        s is None or s is ... or (isinstance(s, slice) and s == slice(None)) for s in subscripts
    ):
        return reshape(x, np.broadcast_to(0, x.shape)[subscripts].shape)
    return take(x, flat_places(x, subscripts), key)


def flat_places(x: Node, subscripts: tuple[Subscript, ...]) -> AnyArray:
    """The places of `x[subscripts]` in the flattened `x`."""
    picks = [s for s in subscripts if isinstance(s, np.ndarray) and s.dtype != bool and not s.ndim]
    if len(picks) == len(subscripts) == x.ndim:  # one element, at a cost that x's size does not set
        return np.asarray(np.ravel_multi_index(picks, x.shape, mode="wrap"))
    reserve(sum(x.shape))
    # Adding each axis's share spares an array of x's size when only a few elements are picked.
    flat_index = np.zeros((), np.int64)
    for axis, size in enumerate(x.shape):
        steps = np.arange(size) * math.prod(x.shape[axis + 1 :])
        along_axis = steps.reshape(size, *[1] * (x.ndim - axis - 1))
        flat_index = flat_index + np.broadcast_to(along_axis, x.shape)[subscripts]
    return np.asarray(flat_index)


def replaced(x: Node, places: Node, value: Node) -> Node:
    """`x` with `value` at these places of it, flattened. Of equal places, the last counts."""
    if not (x.boolean and value.boolean):
        x, value = as_number(x), as_number(value)
    value = broadcast_to(value, places.shape)
    if not places.size:
        return x
    if places.value is None or x.recurs:
        return make("put", x, places, value)
    sources = _places(x)
    sources.flat[places.value.ravel()] = x.size + np.arange(value.size)
    return take(concatenate([flatten(x), flatten(value)]), sources)


def added_at(x: Node, places: Node, values: Node, shape: Shape) -> Node:
    """`x`, broadcast to `shape`, with each value added at its place in the flattened array."""
    values = broadcast_to(values, places.shape)
    if math.prod(shape) == 1:
        return reshape(x + reduce("add", values), shape)
    return make("add_at", x, places, values, detail=shape)


def along(x: Node, axis: int, part: slice) -> Node:
    return index(x, *[slice(None)] * axis, part, key=(axis, repr(part)))


def transpose(x: Node, order: Sequence[int]) -> Node:
    if list(order) == sorted(order):
        return x
    return take(x, _places(x).transpose(order), ("transpose", tuple(order)))


def broadcast_to(x: Node, shape: Shape) -> Node:
    if x.shape == shape:
        return x
    check_shape(shape)
    if x.size == math.prod(shape):
        return reshape(x, shape)
    return take(x, np.broadcast_to(_places(x), shape))


def checked_axis(axis: int, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        raise Fault("axis", f"There is no axis {axis}: this has {ndim}, counted from 0.")
    return axis % ndim


def checked_axes(axes: Axes, ndim: int) -> tuple[int, ...]:
    if axes is None:
        return tuple(range(ndim))
    listed = (axes,) if isinstance(axes, int) else axes
    return tuple(sorted({checked_axis(axis, ndim) for axis in listed}))


def reduce(operation: str, x: Node, axes: Axes = None, keepdims: bool = False) -> Node:
    """Combine elements with `add`, `multiply`, `minimum` or `maximum`."""
    x = as_number(x)
    reduced = checked_axes(axes, x.ndim)
    shape = tuple(size for axis, size in enumerate(x.shape) if axis not in reduced)
    if any(x.shape[axis] == 0 for axis in reduced):
        if operation in ("minimum", "maximum"):
            raise Fault("empty", f"An empty array has no {operation}. Check its mask or slice.")
        result = filled(shape, operation == "multiply")
    else:
        result = make("reduce", x, detail=(operation, reduced)) if reduced else x
    kept = tuple(1 if axis in reduced else size for axis, size in enumerate(x.shape))
    return reshape(result, kept) if keepdims else result


def cumsum(x: Node, axis: int) -> Node:
    return make("cumsum", as_number(x), detail=checked_axis(axis, x.ndim))


def concatenate(parts: Sequence[Node], axis: int = 0) -> Node:
    count_joined(len(parts))
    if any(part.ndim == 0 for part in parts):
        raise Fault("shapes", "A single number cannot be concatenated. Write it as `[x]`.")
    axis = checked_axis(axis, parts[0].ndim)
    if len({(p.ndim, p.shape[:axis], p.shape[axis + 1 :]) for p in parts}) > 1:
        shapes = listing(part.shape for part in parts)
        raise Fault("shapes", f"The shapes {shapes} may differ only in axis {axis} to be joined.")
    boolean = all(part.boolean for part in parts)
    kept = [part for part in parts if part.size] or parts
    return make("concatenate", *(kept if boolean else map(as_number, kept)), detail=axis)


def stack(parts: Sequence[Node], axis: int = 0) -> Node:
    shapes = dict.fromkeys(part.shape for part in parts)
    if len(shapes) > 1:
        raise Fault("shapes", f"These items must have one shape, but have {listing(shapes)}.")
    shape = parts[0].shape
    axis = checked_axis(axis, len(shape) + 1)
    return concatenate([reshape(p, (*shape[:axis], 1, *shape[axis:])) for p in parts], axis)


def matmul(left: Node, right: Node) -> Node:
    left, right = as_number(left), as_number(right)
    if not left.ndim or not right.ndim:
        raise Fault("shapes", "`@` needs arrays on both sides. Use `*` to scale by a number.")
    inner = left.shape[-1]
    if inner != right.shape[-min(2, right.ndim)]:
        raise Fault(
            "shapes",
            f"The shapes {left.shape} and {right.shape} do not fit for `@`: the left's last "
            "axis must be as long as the right's first. Is a `transpose` missing?",
        )
    if right.ndim > 2:  # a stack of matrices
        if left.ndim == 1:
            return reduce("add", index(left, slice(None), None) * right, -2)
        broadcast_shape(left.shape[:-2], right.shape[:-2])
        columns = index(right, ..., None, slice(None), slice(None))
        return reduce("add", index(left, ..., None) * columns, -2)
    shape = left.shape[:-1] + right.shape[1:]
    if inner == 0:
        return filled(shape, 0)
    rows, width = math.prod(left.shape[:-1]), math.prod(right.shape[1:])
    if left.value is not None and right.value is not None:
        reserve(rows * width * inner // 200)  # bounds the time that folding takes
    matrices = reshape(left, (rows, inner)), reshape(right, (inner, width))
    return reshape(make("matmul", *matrices), shape)


def total(x: Node, intact: Container[Node] = (), depth: int = 8) -> Node:
    """The sum of all elements, with what is the same for every element taken out of the loop.

    Nodes in `intact` are not taken apart, so that they can still be found in the sum, or given.
    """
    x = as_number(x)
    if x.ndim == 0 or x.value is not None or depth == 0 or x in intact:
        return reduce("add", x)

    def repeated(part: Node) -> Node:
        summed = total(part, intact, depth - 1)
        return summed if part.shape == x.shape else summed * count(x.size // part.size)

    def in_loop(part: Node) -> bool:
        return part.value is None and part.shape == x.shape

    match x.operation, x.arguments:
        case "negative", (inner,):
            return -repeated(inner)
        case "add" | "subtract", (left, right) if not (in_loop(left) and in_loop(right)):
            return make(x.operation, repeated(left), repeated(right))
        case "multiply", (factor, inner) if _is_finite_literal(factor):
            return factor * repeated(inner)
        case "where", (condition, first, second) if condition.ndim == 0:
            return make("where", condition, repeated(first), repeated(second))
        case "take", (whole, places) if whole not in intact and _shuffles_parts(whole, places):
            return add_all([total(part, intact, depth - 1) for part in whole.arguments])
    return reduce("add", x)


def _shuffles_parts(whole: Node, places: Node) -> bool:
    """As when some rows have one formula and the rest another, and all are put back in order."""
    if whole.operation != "concatenate" or places.value is None or places.size != whole.size:
        return False
    return all(part.size > 1 for part in whole.arguments) and bool(
        np.bincount(places.value.ravel(), minlength=whole.size).all()
    )


def _is_finite_literal(x: Node) -> bool:
    return x.literal and x.value is not None and bool(np.isfinite(x.value))


def add_all(terms: Sequence[Node]) -> Node:
    return sum(terms[1:], terms[0]) if terms else as_node(0)
