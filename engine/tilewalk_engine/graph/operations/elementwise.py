"""The element-wise primitives. A partial derivative takes the result y, and then the arguments."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from tilewalk_engine.graph.node import Node, Operand
from tilewalk_engine.graph.node import elementwise as apply
from tilewalk_engine.graph.operation import ELEMENTWISE, Elementwise

_FIRST, _BOTH = (0,), (0, 1)
_DIVISION, _SERIES, _BY_LANE = 8, 25, 500  # costs; the last is a call of the C library


def _constant(number: float) -> Callable[..., float]:
    return lambda *_: number


def _where(test: Node, x: Operand, y: Operand) -> Node:
    return apply("where", test, x, y)


def _by_base(y: Node, base: Node, exponent: Node) -> Node:
    # The first power is taken to be 0 and not -1 at an exponent of 0, or 0 ** 0 would give NaN.
    return exponent * apply("power", base, exponent - apply("not_equal", exponent, 0))


def _by_exponent(y: Node, base: Node, _: Node) -> Node:
    return y * apply("log", base + apply("equal", y, 0))


def _arcsin_slope(_: Node, x: Node) -> Node:
    return 1 / apply("sqrt", (1 - x) * (1 + x))


def _over_radius(top: Node, x: Node, y: Node) -> Node:
    """top / (x² + y²), where the squares may overflow."""
    unit = 1 / apply("maximum", abs(x), abs(y))
    return top * unit / ((x * unit) * (x * unit) + (y * unit) * (y * unit)) * unit


def _erf_slope(_: Node, x: Node) -> Node:
    return (2 / math.sqrt(math.pi)) * apply("exp", -(x * x))


def _test(meaning: Callable[..., Any], takes_booleans: bool = False) -> Elementwise:
    return Elementwise(meaning, is_boolean=lambda *_: True, takes_booleans=takes_booleans)


ELEMENTWISE |= {
    "add": Elementwise(np.add, (_constant(1), _constant(1)), strict=_BOTH),
    "subtract": Elementwise(np.subtract, (_constant(1), _constant(-1)), strict=_BOTH),
    "multiply": Elementwise(np.multiply, (lambda _, a, b: b, lambda _, a, b: a), strict=_BOTH),
    "divide": Elementwise(
        np.divide,
        (lambda y, a, b: 1 / b, lambda y, a, b: -(y * (1 / b))),
        _DIVISION,
        strict=_FIRST,
    ),
    "remainder": Elementwise(
        np.remainder,
        (_constant(1), lambda y, a, b: -apply("floor", (a - y) / b + 0.5)),
        _DIVISION,
        strict=_FIRST,
    ),
    "power": Elementwise(np.power, (_by_base, _by_exponent), 45, singular=True),
    "negative": Elementwise(np.negative, (_constant(-1),), strict=_FIRST),
    # At a tie these two pick different arguments, and as `a < b` would: a smooth function that is
    # written with them has its right derivative there.
    "minimum": Elementwise(np.minimum, (lambda _, a, b: a < b, lambda _, a, b: ~(a < b))),
    "maximum": Elementwise(np.maximum, (lambda _, a, b: ~(a < b), lambda _, a, b: a < b)),
    "abs": Elementwise(np.abs, (lambda _, x: _where(x < 0, -1, 0) + (x > 0),), strict=_FIRST),
    "floor": Elementwise(np.floor, (None,), strict=_FIRST),
    "sqrt": Elementwise(
        np.sqrt, (lambda y, _: 0.5 * (1 / y),), _DIVISION, strict=_FIRST, singular=True
    ),
    "exp": Elementwise(np.exp, (lambda y, _: y,), _SERIES),
    "expm1": Elementwise(np.expm1, (lambda _, x: apply("exp", x),), _SERIES),
    "log": Elementwise(np.log, (lambda _, x: 1 / x,), _SERIES, strict=_FIRST),
    "log1p": Elementwise(np.log1p, (lambda _, x: 1 / (1 + x),), _SERIES, strict=_FIRST),
    "softplus": Elementwise(
        lambda x: np.logaddexp(0.0, x), (lambda _, x: apply("softplus_slope", x),), 45
    ),
    "sin": Elementwise(np.sin, (lambda _, x: apply("cos", x),), _SERIES, strict=_FIRST),
    "cos": Elementwise(np.cos, (lambda _, x: -apply("sin", x),), _SERIES, strict=_FIRST),
    "arcsin": Elementwise(np.arcsin, (_arcsin_slope,), _BY_LANE, strict=_FIRST, singular=True),
    "arccos": Elementwise(
        np.arccos, (lambda y, x: -_arcsin_slope(y, x),), _BY_LANE, strict=_FIRST, singular=True
    ),
    "arctan": Elementwise(np.arctan, (lambda _, x: 1 / (1 + x * x),), _BY_LANE),
    "arctan2": Elementwise(
        np.arctan2,
        (lambda _, y, x: _over_radius(x, x, y), lambda _, y, x: -_over_radius(y, x, y)),
        _BY_LANE,
    ),
    "sinh": Elementwise(np.sinh, (lambda _, x: apply("cosh", x),), _BY_LANE, strict=_FIRST),
    "cosh": Elementwise(np.cosh, (lambda _, x: apply("sinh", x),), _BY_LANE, strict=_FIRST),
    "erf": Elementwise(special.erf, (_erf_slope,), _BY_LANE),
    "erfc": Elementwise(special.erfc, (lambda y, x: -_erf_slope(y, x),), _BY_LANE),
    "gammaln": Elementwise(
        special.gammaln, (lambda _, x: apply("digamma", x),), 100, strict=_FIRST
    ),
    "less": _test(np.less),
    "less_equal": _test(np.less_equal),
    "equal": _test(np.equal),
    "not_equal": _test(np.not_equal),
    "isnan": _test(np.isnan),
    "and": _test(np.logical_and, takes_booleans=True),
    "or": _test(np.logical_or, takes_booleans=True),
    "not": _test(np.logical_not, takes_booleans=True),
    "where": Elementwise(
        np.where,
        (None, lambda _, test, a, b: test, lambda _, test, a, b: ~test),
        is_boolean=lambda _, a, b: bool(a.boolean),
        takes_booleans=True,
    ),
    "number": Elementwise(lambda flags: flags.astype(np.float64), (None,), takes_booleans=True),
}
