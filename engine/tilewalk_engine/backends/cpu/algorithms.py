"""The primitives that are small programs: a continued fraction, a search and a factorisation."""

import math
from collections.abc import Callable

from tilewalk_engine.backends.cpu.code import REAL, Value, Variable
from tilewalk_engine.backends.cpu.memory import Memory, Rows
from tilewalk_engine.graph.operations import fraction


def beta_fraction(r: Value, x: Value, bx: Value, gap: Value) -> Value:
    """A lane that has converged keeps its result, so it does not depend on its neighbours."""
    code, first = r.code, fraction.first_term(r, gap)
    result, c, d = Variable(first), Variable(first), Variable(code.constant(code.reals, 0))
    m, going = Variable(code.constant(REAL, 1)), Variable(first.equals(first))
    with code.as_long_as(lambda: going.get().any() & (m.get() < fraction.MOST_TERMS)):
        ratios = fraction.next_ratios(m.get(), c.get(), d.get(), r, x, bx, gap)
        c.set(ratios[0])
        d.set(ratios[1])
        factor = ratios[0] * ratios[1]
        result.set(going.get().select(result.get() * factor, result.get()))
        going.set(going.get() & (abs(factor - 1) > fraction.TOLERANCE))
        m.set(m.get() + 1)
    return going.get().select(math.nan, result.get())


def beta_fraction_slope(*arguments: Value) -> Value:
    """Of the fraction's four arguments, and then their derivatives."""
    r, x, bx, gap = map(fraction.Dual, arguments[:4], arguments[4:])
    code, first = arguments[0].code, fraction.first_term(r, gap)
    pairs = [(Variable(n.value), Variable(n.slope)) for n in (first, first, first * 0)]
    m, going = Variable(code.constant(REAL, 1)), Variable(first.value.equals(first.value))
    with code.as_long_as(lambda: going.get().any() & (m.get() < fraction.MOST_TERMS)):
        result, c, d = (fraction.Dual(value.get(), slope.get()) for value, slope in pairs)
        c, d = fraction.next_ratios(
            fraction.Dual(m.get().spread(), 0 * x.slope), c, d, r, x, bx, gap
        )
        factor = c * d
        result = result * factor
        for (value, slope), new in zip(pairs, (result, c, d), strict=True):
            value.set(new.value)
            slope.set(going.get().select(new.slope, slope.get()))
        going.set(going.get() & fraction.is_changing(result, factor))
        m.set(m.get() + 1)
    return going.get().select(math.nan, pairs[0][1].get())


def search(element: Callable[[Value], Value], length: Value, x: Value) -> Value:
    """How many elements of a sorted vector are at most x. `element` picks one for each lane."""
    code = x.code
    base, span = Variable(code.constant(code.wholes, 0)), Variable(length)
    with code.as_long_as(lambda: span.get() > 1):
        half = span.get() >> 1
        middle = base.get() + half
        base.set((element(middle) <= x).select(middle, base.get()))
        span.set(span.get() - half)
    return base.get().to_real() + (element(base.get()) <= x).select(1, 0)


def cholesky(matrix: Memory, first: Value, rows: Value, columns: Value) -> None:
    """Factorise in place the matrix that begins at `first`, one column after another."""
    code = first.code
    with code.repeat(columns) as column:
        pivot_row = first + column * columns
        scale = Variable(code.constant(code.reals, 0))
        with code.repeat(rows) as row:
            own_row = first + row * columns
            rest = Variable(code.constant(code.reals, 0))
            with code.when(row >= column):
                rest.set(matrix.load(own_row + column))
                with code.when(column > 0), code.repeat(column) as k:
                    rest.set(rest.get() - matrix.load(own_row + k) * matrix.load(pivot_row + k))
                with code.when(row.equals(column)):
                    scale.set(1 / code.intrinsic("sqrt", rest.get()))
            matrix.store(own_row + column, rest.get() * scale.get())


def cholesky_adjoint(factor: Rows, rest: Rows, rows: Value, columns: Value) -> None:
    """Turn a factor's cotangent, in `rest`, into that of the matrix: the same steps in reverse."""
    code = rows.code
    zero = code.constant(code.reals, 0)
    with code.repeat(columns) as done:
        column = columns - 1 - done
        pivot_row, below = column * columns, rows - column - 1
        scale, pivot = 1 / factor.load(pivot_row + column), Variable(rest.load(pivot_row + column))

        def spread(own_row: Value, cotangent: Value) -> None:
            rest.store(own_row + column, cotangent)
            with code.when(column > 0), code.repeat(column) as k:
                rest.add(own_row + k, -cotangent * factor.load(pivot_row + k))
                rest.add(pivot_row + k, -cotangent * factor.load(own_row + k))

        with code.when(below > 0), code.repeat(below) as row:
            own_row = pivot_row + (row + 1) * columns
            cotangent = rest.load(own_row + column) * scale
            pivot.set(pivot.get() - cotangent * factor.load(own_row + column))
            spread(own_row, cotangent)
        spread(pivot_row, 0.5 * pivot.get() * scale)
        with code.when(column > 0), code.repeat(column) as row:
            rest.store(row * columns + column, zero)
