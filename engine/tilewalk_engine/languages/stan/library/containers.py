"""Making, measuring, joining and reducing arrays, vectors and matrices."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tilewalk_engine.common.array_types import Shape
from tilewalk_engine.graph import arrays, choices, matrices
from tilewalk_engine.graph.maths import exp, maximum, sqrt, square, where
from tilewalk_engine.graph.node import Node, as_node, check_shape, constant
from tilewalk_engine.languages.stan.library.arithmetic import on_data
from tilewalk_engine.languages.stan.library.requirements import (
    fail_if,
    same_sizes,
    size_fault,
    sizes_text,
)
from tilewalk_engine.languages.stan.library.table import row
from tilewalk_engine.languages.stan.types import MATRIX, REAL, ROW_VECTOR, Type, common

_LISTS = {"int_array": "int[]", "array": "real[]", "vector": "vector", "row_vector": "row_vector"}


def _sizes(*sizes: int) -> Shape:
    if min(sizes, default=0) < 0:
        raise size_fault(f"A size cannot be negative, as {min(sizes)} is.")
    check_shape(sizes)
    return sizes


def _filled(name: str, x: Node) -> Node:
    if not x.size:
        raise size_fault(f"`{name}` needs at least one element.")
    return x


def column(x: Node) -> Node:
    return arrays.reshape(x, (x.size, 1))


def line(x: Node) -> Node:
    return arrays.reshape(x, (1, x.size))


def by_columns(x: Node) -> Node:
    return arrays.take(x, np.arange(x.size).reshape(x.shape).ravel("F"), "by columns")


def _as_matrix(x: Node, rows: int, columns: int, order: str = "F") -> Node:
    if math.prod(_sizes(rows, columns)) != x.size:
        raise size_fault(f"{x.size} elements do not fill a matrix of {rows} by {columns}.")
    places = np.arange(x.size).reshape(x.shape).ravel("F")
    return arrays.take(x, places.reshape(rows, columns, order="F" if order == "F" else "C"))


def _stacked(*items: Node) -> Node:
    if len({item.shape for item in items}) > 1:
        raise size_fault(f"These items must have one size, and have {sizes_text(*items)}.")
    return arrays.stack(items) if items else constant(np.zeros(0))


def _array_of(*given: Type) -> Type | None:
    return (found := common(given)) and found.deeper(1)


def _row_of(*given: Type) -> Type | None:
    if all(map(REAL.takes, given)):
        return ROW_VECTOR
    return MATRIX if set(given) == {ROW_VECTOR} else None


def _joined(axis: int, shaped: tuple[Callable[[Node], Node], ...]) -> Callable[..., Node]:
    def build(*parts: Node) -> Node:
        parts = tuple(shape(part) for shape, part in zip(shaped, parts, strict=True))
        if len({part.shape[:axis] + part.shape[axis + 1 :] for part in parts}) > 1:
            raise size_fault(f"The sizes {sizes_text(*parts)} do not fit to be appended.")
        return arrays.concatenate(parts, axis)

    return build


def _append_array(first: Node, second: Node) -> Node:
    if not (first.shape[0] and second.shape[0]):
        return first if first.shape[0] else second
    return _joined(0, (_same, _same))(first, second)


def _same(x: Node) -> Node:
    return x


def _extreme(operation: str, *, whole: bool) -> Callable[[Node], Node]:
    def build(x: Node) -> Node:
        if x.size or whole:
            return arrays.reduce(operation, _filled(operation[:3], x))
        return as_node(math.inf if operation == "minimum" else -math.inf)

    return build


def _mean(x: Node) -> Node:
    return arrays.reduce("add", _filled("mean", x)) / arrays.count(x.size)


def _variance(x: Node) -> Node:
    return arrays.reduce("add", square(x - _mean(x))) / arrays.count(max(x.size - 1, 1))


def _squared_distance(x: Node, y: Node) -> Node:
    same_sizes("distance", x, y)
    return arrays.reduce("add", square(x - y))


def _quantile(x: Node, p: Node) -> Node:
    """Between the two nearest of the sorted values, as R's default is."""
    fail_if(~((p >= 0) & (p <= 1)), "`quantile` needs a share from 0 to 1")
    ranks = arrays.index(p, ..., None) * arrays.count(_filled("quantile", x).size - 1)
    weights = maximum(1 - abs(ranks - choices.numbers(x.size)), 0)
    return arrays.reduce("add", where(weights > 0, weights * choices.sort(x, 0), 0), -1)


def _sort_indices(x: Node) -> Node:
    if x.value is not None:
        return constant(np.argsort(x.value, kind="stable") + 1.0)
    places, others = choices.numbers(x.size), column(x)
    before = (others < x) | ((others <= x) & (column(places) < places))
    ranks = arrays.reduce("add", before, 0)
    return arrays.reduce("add", where(abs(ranks - column(places)) < 0.5, places + 1, 0), 1)


def _rank(x: Node, place: int) -> Node:
    if not 1 <= place <= x.size:
        raise size_fault(f"`rank` needs a place from 1 to {x.size}, not {place}.")
    return arrays.reduce("add", x < arrays.take(x, np.array(place - 1)))


def _linspaced(size: int, low: Node, high: Node) -> Node:
    fail_if(~(low <= high), "`linspaced` needs its lower end first")
    steps = constant(np.linspace(0, 1, _sizes(size)[0]) if size != 1 else np.ones(1))
    return where(steps < 1, low + (high - low) * steps, high)


def _linspaced_integers(size: int, low: int, high: int) -> Node:
    """The largest even steps that stay within the ends, or else each integer as often."""
    if low > high:
        raise size_fault("`linspaced_int_array` needs its lower end first.")
    places, span = np.arange(*_sizes(size), dtype=float), high - low
    if size <= span + 1:
        return constant(low + places * (span // (size - 1)) if size > 1 else places + high)
    return constant(low + places // math.ceil(size / (span + 1)))


def _one_hot(size: int, place: Node) -> Node:
    fail_if((place < 1) | (place > size), f"`one_hot` needs a place from 1 to {size}")
    return where(abs(choices.numbers(*_sizes(size)) + 1 - place) < 0.5, 1, 0)


def _repeated(x: Node, *sizes: int) -> Node:
    return arrays.broadcast_to(x, (*_sizes(*sizes), *x.shape))


def _deeper(levels: int) -> Callable[..., Type]:
    return lambda item, *_: item.deeper(levels)


def _sparse_product(rows: int, columns: int, w: Node, v: Node, u: Node, b: Node) -> Node:
    """Each row's terms are padded to the longest's number."""
    places, real = _sparse_rows(rows, columns, w, v, u)
    if b.size != columns:
        raise size_fault(f"The matrix has {columns} columns, and the vector {b.size} elements.")
    assert v.value is not None
    terms = arrays.take(w, places) * arrays.take(b, v.value[places] - 1)
    return arrays.reduce("add", terms if real.all() else where(constant(real), terms, 0), 1)


def _sparse_rows(rows: int, columns: int, w: Node, v: Node, u: Node) -> tuple[Any, Any]:
    starts, own = (np.asarray(on_data("csr", lambda x: x)(part).value, np.int64) for part in (u, v))
    counts = np.diff(starts)
    is_valid = starts.size == rows + 1 and own.size == w.size and starts[-1] <= w.size + 1
    if not is_valid or starts[0] < 1 or (counts < 0).any() or ((own < 1) | (own > columns)).any():
        raise size_fault(f"These are not the parts of a sparse matrix of {rows} by {columns}.")
    steps = np.arange(_sizes(rows, counts.max(initial=0))[1])
    real = steps < counts[:, None]
    return np.where(real, starts[:-1, None] - 1 + steps, 0), real


def _dense(rows: int, columns: int, w: Node, v: Node, u: Node) -> Node:
    places, real = _sparse_rows(rows, columns, w, v, u)
    assert v.value is not None
    cells = real.nonzero()[0] * columns + v.value[places[real]].astype(np.int64) - 1
    zeros = arrays.filled(_sizes(rows, columns), 0)
    return arrays.replaced(zeros, constant(cells), arrays.take(w, places[real]))


def _measures() -> None:
    row("size", "array -> int", lambda x: float(x.shape[0]))
    row("size num_elements", "any -> int", lambda x: float(x.size))
    row("rows", "row_vector -> int", lambda _: 1.0)
    row("rows", "linear -> int", lambda x: float(x.shape[0]))
    row("cols", "vector -> int", lambda _: 1.0)
    row("cols", "linear -> int", lambda x: float(x.shape[-1]))
    for base, place in (("vector", 0), ("row_vector", 1), ("", None)):

        def dims(x: Node, place: int | None = place) -> Node:
            shape = x.shape if place is None else np.insert(x.shape, x.ndim - place, 1)
            return constant(np.array(shape, float))

        row("dims", "any", dims, lambda x, b=base: Type("int", 1) if b in (x.base, "") else None)


def _reductions() -> None:
    for name, operation in (("sum", "add"), ("prod", "multiply")):
        row(name, "int[] -> int; flat -> real", lambda x, o=operation: arrays.reduce(o, x))
    for operation in ("minimum", "maximum"):
        row(operation[:3], "int[] -> int", _extreme(operation, whole=True))
        row(operation[:3], "flat -> real", _extreme(operation, whole=False))
    row(
        "log_sum_exp",
        "flat -> real",
        lambda x: choices.logsumexp(x, None) if x.size else as_node(-math.inf),
    )
    row("mean", "flat -> real", _mean)
    row("variance", "flat -> real", _variance)
    row("sd", "flat -> real", lambda x: sqrt(_variance(x)))
    row("norm1", "list -> real", lambda x: arrays.reduce("add", abs(x)))
    row("norm2", "list -> real", lambda x: sqrt(arrays.reduce("add", square(x))))
    row("squared_distance", "reals, reals -> real", _squared_distance)
    row("distance", "reals, reals -> real", lambda x, y: sqrt(_squared_distance(x, y)))
    row("quantile", "list, real -> real; list, real[] -> real[]", _quantile)
    row("cumulative_sum", "list -> #0", lambda x: arrays.cumsum(x, 0))
    row("softmax", "lines -> #0", lambda x: exp(choices.log_softmax(x)) if x.size else x)
    row("log_softmax", "lines -> #0", lambda x: choices.log_softmax(_filled("log_softmax", x)))


def _orders() -> None:
    row("sort_asc", "list -> #0", lambda x: choices.sort(x, 0))
    row("sort_desc", "list -> #0", lambda x: -choices.sort(-x, 0))
    row("sort_indices_asc", "list -> int[]", _sort_indices)
    row("sort_indices_desc", "list -> int[]", lambda x: _sort_indices(-x))
    row("rank", "list, size -> int", _rank)
    row("reverse", "array|line -> #0", lambda x: arrays.along(x, 0, slice(None, None, -1)))


def _makers() -> None:
    row("{}", "...", _stacked, _array_of)
    row("[]", "...", _stacked, _row_of)
    for levels in (1, 2, 3):
        row("rep_array", "any" + ", size" * levels, _repeated, _deeper(levels))
    row("rep_vector", "real, size -> vector", _repeated)
    row("rep_row_vector", "real, size -> row_vector", _repeated)
    row("rep_matrix", "real, size, size -> matrix; row_vector, size -> matrix", _repeated)
    row("rep_matrix", "vector, size -> matrix", lambda x, n: matrices.transposed(_repeated(x, n)))
    row("identity_matrix", "size -> matrix", lambda n: matrices.identity(*_sizes(n)))
    row("uniform_simplex", "size -> vector", lambda n: _repeated(1 / arrays.count(n), n))
    row("linspaced_int_array", "size, size, size -> int[]", _linspaced_integers)
    for word, result in _LISTS.items():
        row(f"zeros_{word}", f"size -> {result}", lambda n: _repeated(as_node(0), n))
        row(f"ones_{word}", f"size -> {result}", lambda n: _repeated(as_node(1), n))
        row(f"one_hot_{word}", f"size, int -> {result}", _one_hot)
        if word != "int_array":
            row(f"linspaced_{word}", f"size, real, real -> {result}", _linspaced)


def _conversions() -> None:
    for result in ("vector", "row_vector"):
        row(f"to_{result}", f"list -> {result}", _same)
        row(f"to_{result}", f"matrix -> {result}", by_columns)
    row("to_array_1d", "line -> real[]", _same)
    row("to_array_1d", "matrix -> real[]", by_columns)
    row(
        "to_array_1d",
        "array",
        arrays.flatten,
        lambda x: Type("int" if x.base == "int" else "real", 1),
    )
    row("to_array_2d", "matrix -> real[][]", _same)
    row("to_matrix", "matrix|real[][]|row_vector[] -> matrix", _same)
    row("to_matrix", "vector -> matrix", column)
    row("to_matrix", "row_vector -> matrix", line)
    row("to_matrix", "flat, size, size -> matrix", _as_matrix)
    row(
        "to_matrix",
        "flat, size, size, size -> matrix",
        lambda x, m, n, by_column: _as_matrix(x, m, n, "F" if by_column else "C"),
    )
    row("transpose", "vector -> row_vector; row_vector -> vector", _same)
    row("transpose", "matrix -> matrix", matrices.transposed)


def _joins() -> None:
    row("append_array", "array, array", _append_array, lambda *given: common(given))
    flat = (arrays.flatten, arrays.flatten)
    row("append_row", "real|vector, real|vector -> vector", _joined(0, flat))
    row("append_col", "real|row_vector, real|row_vector -> row_vector", _joined(0, flat))
    for name, axis, kinds in (
        ("append_row", 0, {"matrix": _same, "row_vector": line}),
        ("append_col", 1, {"matrix": _same, "vector": column}),
    ):
        for first in kinds:
            for second in kinds:
                row(
                    name,
                    f"{first}, {second} -> matrix",
                    _joined(axis, (kinds[first], kinds[second])),
                )


def _sparse() -> None:
    parts = "size, size, vector, int[], int[]"
    row("csr_matrix_times_vector", f"{parts}, vector -> vector", _sparse_product)
    row("csr_to_dense_matrix", f"{parts} -> matrix", _dense)
    extracts: dict[str, tuple[str, Callable[..., Any]]] = {
        "w": ("vector", lambda x: x[x != 0]),
        "v": ("int[]", lambda x: x.nonzero()[1] + 1),
        "u": ("int[]", lambda x: np.r_[0, np.cumsum((x != 0).sum(1))] + 1),
    }
    for letter, (result, function) in extracts.items():
        name = f"csr_extract_{letter}"
        row(name, f"matrix -> {result}", on_data(name, function))


for _add_rows in (_measures, _reductions, _orders, _makers, _conversions, _joins, _sparse):
    _add_rows()
