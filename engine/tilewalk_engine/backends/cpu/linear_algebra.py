"""Solves, determinants and exponentials, one matrix of a stack after another."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tilewalk_engine.backends.cpu.code import REAL, Value, Variable
from tilewalk_engine.backends.cpu.emitter import Emitter
from tilewalk_engine.backends.cpu.memory import Rows
from tilewalk_engine.backends.cpu.operations import OPERATIONS
from tilewalk_engine.graph.node import Node
from tilewalk_engine.graph.operations import exponential

Place = tuple[Value, Value]


@dataclass(frozen=True)
class _Matrix:
    rows: Rows
    height: Value
    width: Value

    def __getitem__(self, place: Place) -> Value:
        return self.rows.load(place[0] * self.width + place[1])

    def __setitem__(self, place: Place, value: Value) -> None:
        self.rows.store(place[0] * self.width + place[1], value)

    def fill(self, element: Callable[[Place], Value]) -> None:
        with self.height.code.repeat(self.height) as i, self.width.code.repeat(self.width) as j:
            self[i, j] = element((i, j))


@contextmanager
def _between(first: Value, stop: Value) -> Iterator[Value]:
    with first.code.when(stop > first), first.code.repeat(stop - first) as step:
        yield first + step


def _number(like: Value, number: float) -> Value:
    return like.code.constant(like.code.reals, number)


def _copied(emitter: Emitter, node: Node) -> Rows:
    emitter.write(node, rows := emitter.allocate(node.size))
    return rows


def in_rows(emitter: Emitter, node: Node) -> Rows:
    """Memory that holds the node, and must not be changed."""
    rows = emitter.in_memory.get(node)
    return rows if isinstance(rows, Rows) else _copied(emitter, node)


@contextmanager
def _each(emitter: Emitter, *stacks: tuple[Node, Rows]) -> Iterator[tuple[Value, list[_Matrix]]]:
    """Each matrix's number in the stack, with that matrix of every stack."""
    first = stacks[0][0]
    shapes = [[emitter.length(node, node.ndim - k) for k in (2, 1)] for node, _ in stacks]
    with emitter.code.repeat(emitter.entry((first, "matrices"), math.prod(first.shape[:-2]))) as k:
        yield (
            k,
            [
                _Matrix(rows.onwards(k * height * width), height, width)
                for (_, rows), (height, width) in zip(stacks, shapes, strict=True)
            ],
        )


def _eliminate(left: _Matrix, right: _Matrix | None) -> Value:
    """Make `left` upper triangular, and return the sign of the swaps.

    Each lane has pivots of its own, so rows change places only in the lanes where that is a gain.
    """
    code, size = left.height.code, left.height
    sign = Variable(_number(size, 1))
    with code.repeat(size - 1) as k:
        parts = [(left, k), *([(right, code.whole(0))] if right else [])]
        with _between(k + 1, size) as i:
            is_larger = abs(left[i, k]) > abs(left[k, k])
            with code.when(is_larger.any()):
                sign.set(is_larger.select(-sign.get(), sign.get()))
                for matrix, first in parts:
                    with _between(first, matrix.width) as j:
                        own, other = matrix[k, j], matrix[i, j]
                        matrix[k, j] = is_larger.select(other, own)
                        matrix[i, j] = is_larger.select(own, other)
        scale = left[k, k].equals(0).select(0, 1 / left[k, k])
        with _between(k + 1, size) as i:
            share = left[i, k] * scale
            for matrix, first in parts:
                with _between(first, matrix.width) as j:
                    matrix[i, j] = matrix[i, j] - share * matrix[k, j]
    return sign.get()


def _substitute(left: _Matrix, right: _Matrix, is_lower: bool) -> None:
    code, size = left.height.code, left.height
    with code.repeat(size) as done:
        i = done if is_lower else size - 1 - done
        scale = 1 / left[i, i]
        with code.repeat(right.width) as j:
            rest = Variable(right[i, j])
            with _between(code.whole(0), i) if is_lower else _between(i + 1, size) as k:
                rest.set(rest.get() - left[i, k] * right[k, j])
            right[i, j] = rest.get() * scale


def solve(emitter: Emitter, node: Node, rows: Rows) -> None:
    matrix, is_full = node.arguments[0], node.detail == "all"
    memory = (_copied if is_full else in_rows)(emitter, matrix)
    emitter.write(node.arguments[1], rows)
    with _each(emitter, (matrix, memory), (node, rows)) as (_, (left, right)):
        if is_full:
            _eliminate(left, right)
        _substitute(left, right, node.detail == "lower")


def logdet(emitter: Emitter, node: Node, rows: Rows) -> None:
    (square,) = node.arguments
    with _each(emitter, (square, _copied(emitter, square))) as (number, (matrix,)):
        sign, total = Variable(_eliminate(matrix, None)), Variable(_number(number, 0))
        with emitter.code.repeat(matrix.height) as k:
            pivot = matrix[k, k]
            total.set(total.get() + OPERATIONS["log"](abs(pivot)))
            sign.set(sign.get() * (pivot < 0).select(-1, (pivot > 0).select(1, 0)))
        rows.store(2 * number, total.get())
        rows.store(2 * number + 1, sign.get())


def _multiply(into: Sequence[_Matrix], left: Sequence[_Matrix], right: Sequence[_Matrix]) -> None:
    """Each is a matrix, and perhaps its derivative."""
    code, size = into[0].height.code, into[0].height
    with code.repeat(size) as i, code.repeat(size) as j:
        totals = [Variable(_number(size, 0)) for _ in into]
        with code.repeat(size) as k:
            for total, other in zip(totals, right, strict=True):
                total.set(total.get() + left[0][i, k] * other[k, j])
            for total, slope in zip(totals[1:], left[1:], strict=True):
                total.set(total.get() + slope[i, k] * right[0][k, j])
        for matrix, total in zip(into, totals, strict=True):
            matrix[i, j] = total.get()


def _halvings(matrix: _Matrix) -> tuple[Value, Value]:
    """How many each lane needs, and the factor that they make."""
    code, zero = matrix.height.code, _number(matrix.height, 0)
    norm = Variable(zero)
    with code.repeat(matrix.height) as i:
        total = Variable(zero)
        with code.repeat(matrix.width) as j:
            total.set(total.get() + abs(matrix[i, j]))
        norm.set(OPERATIONS["maximum"](norm.get(), total.get()))
    fits = norm.get() <= exponential.SMALL_NORM * 2.0**exponential.MOST_HALVINGS
    count, scale = Variable(zero), Variable(fits.select(1, math.nan))

    def is_large() -> Value:
        return norm.get() * scale.get() > exponential.SMALL_NORM

    with code.as_long_as(lambda: is_large().any()):
        count.set(count.get() + is_large().select(1, 0))
        scale.set(scale.get() * is_large().select(0.5, 1))
    return count.get(), scale.get()


def expm(emitter: Emitter, node: Node, rows: Rows) -> None:
    """Or its derivative, by the steps of `graph/operations/exponential.py`."""
    code, stacks = emitter.code, [(x, in_rows(emitter, x)) for x in node.arguments]
    with _each(emitter, (node, rows), *stacks) as (_, (result, *given)):
        size, orders = result.height, range(len(given))
        small, square, power, product = (
            [_Matrix(emitter.allocate(node.shape[-1] ** 2), size, size) for _ in orders]
            for _ in range(4)
        )
        halvings, scale = _halvings(given[0])
        with code.repeat(size) as i, code.repeat(size) as j:
            for n in orders:
                small[n][i, j], power[n][i, j] = given[n][i, j] * scale, _number(size, 0)
        _multiply(square, small, small)
        with code.repeat(code.whole(exponential.TERM_PAIRS)) as done:
            k = (2 * (exponential.TERM_PAIRS - done)).to_real()
            inner, outer = 1 / k, 1 / (k - 1)
            _multiply(product, square, power)
            with code.repeat(size) as i, code.repeat(size) as j:
                for n in orders:
                    later = (square[n][i, j] + product[n][i, j]) * inner
                    power[n][i, j] = (small[n][i, j] + later) * outer
        ones = emitter.allocate(node.shape[-1])
        _square(power, product, ones, halvings)
        result.fill(power[-1].__getitem__)
        if len(given) == 1:
            with code.repeat(size) as i:
                result[i, i] = result[i, i] + ones.load(i)


def _square(power: list[_Matrix], product: list[_Matrix], ones: Rows, times: Value) -> None:
    """`ones` gets what the diagonal of `power` lacks."""
    code, size = times.code, power[0].height
    with code.repeat(size) as i:
        ones.store(i, _number(size, 1))
    done = Variable(code.constant(REAL, 0))
    with code.as_long_as(lambda: (times > done.get()).any()):
        is_due = times > done.get()
        with code.repeat(size) as i:
            restored = (is_due & (power[0][i, i] < -0.5)).select(ones.load(i), 0)
            power[0][i, i] = power[0][i, i] + restored
            ones.add(i, -restored)
        _multiply(product, power, power)
        with code.repeat(size) as i, code.repeat(size) as j:
            for own, squared in zip(power, product, strict=True):
                whole = squared[i, j] + (ones.load(i) + ones.load(j)) * own[i, j]
                own[i, j] = is_due.select(whole, own[i, j])
        done.set(done.get() + 1)
