"""Bessel functions of the first kind, ordinary and modified, of the orders 0 and 1.

Near 0 each is its power series. Further out, what is left after its oscillation or growth is smooth
in 1 / x, and is a polynomial through Chebyshev points.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.graph.composite import composite
from tilewalk_engine.graph.maths import (
    cos,
    exp,
    maximum,
    minimum,
    polynomial,
    sin,
    sqrt,
    square,
    where,
)
from tilewalk_engine.graph.node import Node, elementwise

# Where each series ends, and its terms. Further out, those of J would cancel.
_J_SERIES, _I_SERIES = (4, 17), (8, 23)
_DEGREE = 24
_OVERFLOWN = 720  # by here both I are infinite


def _series(order: int, x: Node, sign: int, terms: int) -> Node:
    weights = [sign**k / (math.factorial(k) * math.factorial(k + order)) for k in range(terms)]
    total = polynomial(square(0.5 * x), weights)
    return 0.5 * x * total if order else total


def _in_phase(order: int, x: AnyArray) -> AnyArray:
    return np.asarray(special.hankel1e(order, x).real)


def _in_quadrature(order: int, x: AnyArray) -> AnyArray:
    return np.asarray(special.hankel1e(order, x).imag)


@cache
def _coefficients(envelope: Callable[..., AnyArray], order: int, start: int) -> list[float]:
    def smooth(t: AnyArray) -> Any:
        x = 2 * start / (t + 1)
        return np.sqrt(x) * envelope(order, x)

    return [*map(float, chebyshev.cheb2poly(chebyshev.chebinterpolate(smooth, _DEGREE)))]


def _far(envelope: Callable[..., AnyArray], order: int, start: int, size: Node) -> Node:
    """An envelope that falls as 1 / sqrt(x), from `start` on."""
    inverse = 1 / maximum(size, start)
    return polynomial(2 * start * inverse - 1, _coefficients(envelope, order, start)) * sqrt(
        inverse
    )


def _with_parity(order: int, x: Node, value: Node) -> Node:
    return where(x < 0, -value, value) if order else value


def _ordinary(order: int, x: Node) -> Node:
    (end, terms), size = _J_SERIES, abs(x)
    # No phase is subtracted from x, so a large one loses no digits.
    far = _far(_in_phase, order, end, size) * cos(size)
    far = far - _far(_in_quadrature, order, end, size) * sin(size)
    return where(size < end, _series(order, x, -1, terms), _with_parity(order, x, far))


def _modified(order: int, x: Node) -> Node:
    (end, terms), size = _I_SERIES, minimum(abs(x), _OVERFLOWN)
    half = exp(0.5 * size)  # the whole would overflow before the result does
    far = _far(special.ive, order, end, size) * half * half
    return where(size < end, _series(order, x, 1, terms), _with_parity(order, x, far))


def _scaled(order: int, x: Node) -> Node:
    (end, terms), size = _I_SERIES, abs(x)
    far = _with_parity(order, x, _far(special.ive, order, end, size))
    return where(size < end, _series(order, x, 1, terms) * exp(-size), far)


def _over_x(first_order: Node, x: Node) -> Node:
    return where(abs(x) < 1e-8, 0.5, first_order / x)  # the next term is x² / 16


@composite(lambda _, x: -elementwise("j1", x))
def j0(x: Node) -> Node:
    return _ordinary(0, x)


@composite(lambda y, x: j0(x) - _over_x(y, x))
def j1(x: Node) -> Node:
    return _ordinary(1, x)


@composite(lambda _, x: elementwise("i1", x), strict=(0,))
def i0(x: Node) -> Node:
    return _modified(0, x)


@composite(lambda y, x: i0(x) - _over_x(y, x), strict=(0,))
def i1(x: Node) -> Node:
    return _modified(1, x)


# These are times exp(-|x|). Their formulas are differentiated, since the identities would cancel.


@composite()
def i0e(x: Node) -> Node:
    return _scaled(0, x)


@composite()
def i1e(x: Node) -> Node:
    return _scaled(1, x)
