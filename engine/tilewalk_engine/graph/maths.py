"""Element-wise functions on nodes. Those that are not primitives are defined here, once."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tilewalk_engine.graph.composite import composite
from tilewalk_engine.graph.node import (
    Node,
    Operand,
    as_node,
    as_number,
    elementwise,
    make,
)

_DIGAMMA_FROM = 8
_DIGAMMA_SERIES = (0, 1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12)


def unary(operation: str) -> Callable[[Operand], Node]:
    return lambda x: elementwise(operation, x)


def binary(operation: str) -> Callable[[Operand, Operand], Node]:
    return lambda x, y: elementwise(operation, x, y)


exp, expm1, log, log1p = map(unary, ["exp", "expm1", "log", "log1p"])
sin, cos, sqrt, floor = map(unary, ["sin", "cos", "sqrt", "floor"])
gammaln, softplus, isnan = map(unary, ["gammaln", "softplus", "isnan"])
minimum, maximum, remainder = map(binary, ["minimum", "maximum", "remainder"])
equal, not_equal = map(binary, ["equal", "not_equal"])


def where(condition: Operand, if_true: Operand, if_false: Operand) -> Node:
    test, first, second = as_node(condition), as_node(if_true), as_node(if_false)
    if not test.boolean:
        test = not_equal(test, 0)
    if not (first.boolean and second.boolean):
        first, second = as_number(first), as_number(second)
    return make("where", test, first, second)


@composite(lambda _, x: where(x < 0, -1, 1), strict=(0,))
def magnitude(x: Node) -> Node:
    """`abs`, for a smooth function that is written in two halves, one of them for `x < 0`.

    Its slope at 0 is that of the other half, where `abs` would give 0.
    """
    return abs(x)


@composite(None)
def stop_gradient(x: Node) -> Node:
    """For a value that cancels from the result, such as the shift in `logsumexp`."""
    return x


@composite()
def opaque(x: Node) -> Node:
    """For a parameter's value, which must stay in the graph: no rewrite looks inside."""
    return x


@composite()
def fragile(x: Node) -> Node:
    """For a value that is compared with a limit of ours, which keeps rounding noise out.

    The check on rounding enlarges it, to learn whether walkers stand near that limit.
    """
    return x


def square(x: Node) -> Node:
    return x * x


def polynomial(x: Node, coefficients: Sequence[float]) -> Node:
    """The lowest power comes first."""
    total = as_node(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _is_known_above(x: Node, low: float) -> bool:
    return x.value is not None and bool(np.all((x.value > low) & (x.value < np.inf)))


def power(base: Node, exponent: Node) -> Node:
    if base.value is not None and exponent.value is not None:
        return elementwise("power", base, exponent)
    if exponent.literal and exponent.value is not None:
        number = float(exponent.value)
        if number == 0.5:
            return sqrt(base)
        if number.is_integer() and 1 <= abs(number) <= 16:
            return _whole_power(as_number(base) if number > 0 else 1 / base, int(abs(number)))
    if _is_known_above(base, 0):
        scaled = exponent * log(base)  # the logarithm folds
        never_one = base.literal and base.value != 1
        return exp(scaled if never_one else where(equal(base, 1), 0, scaled))  # as 1 ** inf is 1
    return elementwise("power", base, exponent)


def _whole_power(base: Node, exponent: int) -> Node:
    if exponent == 1:
        return base
    even_part = square(_whole_power(base, exponent // 2))
    return even_part * base if exponent % 2 else even_part


def floor_divide(x: Node, y: Node) -> Node:
    # floor(x / y) would give 1 // 0.1 as 10, where Python and NumPy give 9.
    rest = remainder(x, y)
    quotient = where(equal(abs(rest), math.inf), -1, floor((x - rest) / y + 0.5))  # -1 // inf
    return where(equal(y, 0), x / y, quotient)


def tan(x: Node) -> Node:
    return sin(x) / cos(x)


@composite(lambda _, x: 4 * _logistic_density(2 * x))
def tanh(x: Node) -> Node:
    grown = expm1(2 * minimum(x, 20))
    return grown / (grown + 2)


def _logistic_density(x: Node) -> Node:
    small = exp(-abs(x))
    return small / square(1 + small)


@composite(lambda _, x: _logistic_density(x))
def expit(x: Node) -> Node:
    small = exp(-abs(x))
    return where(x < 0, small, 1) / (1 + small)


@composite()
def softplus_slope(x: Node) -> Node:
    """Apart from `expit`, so that a back end can share its exponential with `softplus`."""
    return expit(x)


@composite(lambda _, p: 1 / (p * (1 - p)), strict=(0,))
def logit(p: Node) -> Node:
    # Near a half, the logarithm of the ratio would lose its leading digits.
    return where(p < 0.25, log(p / (1 - p)), log1p((2 * p - 1) / (1 - p)))


def _gap(x: Node, y: Node) -> Node:
    return where(equal(x, y), 0, x - y)  # equal infinities have no difference


def _share(x: Node, y: Node, of_first: bool) -> Node:
    """The two shares have one exponential and one division between them."""
    gap = _gap(x, y)
    small = exp(-abs(gap))
    return where(gap < 0 if of_first else gap > 0, small, 1) * (1 / (1 + small))


@composite(lambda _, x, y: _share(x, y, True), lambda _, x, y: _share(x, y, False))
def logaddexp(x: Node, y: Node) -> Node:
    return maximum(x, y) + softplus(-abs(_gap(x, y)))


def clip(x: Node, low: Node, high: Node) -> Node:
    return minimum(maximum(x, low), high)


def _is_far(z: Node) -> Node:
    return abs(z) > 1e18  # beyond this the square could overflow, in float32 too


@composite(
    lambda _, z: 2 * (where(_is_far(z), 1, z) / where(_is_far(z), z, 1 + square(z))), strict=(0,)
)
def log1p_square(z: Node) -> Node:
    return log1p(where(_is_far(z), abs(z), square(z))) * (1 + _is_far(z))


@composite(lambda _, x, y: log(y), lambda _, x, y: x / (y + equal(x, 0)), singular=True)
def _xlogy(x: Node, y: Node) -> Node:
    return x * log(y + equal(x, 0))


@composite(lambda _, x, y: log1p(y), lambda _, x, y: x / (1 + y + equal(x, 0)), singular=True)
def _xlog1py(x: Node, y: Node) -> Node:
    return x * log1p(y + equal(x, 0))


@composite(lambda _, weight, x: x, lambda _, weight, x: weight)
def weighted(weight: Node, x: Node) -> Node:
    """Their product, and 0 where the weight is 0 and x is infinite."""
    return weight * where(equal(weight, 0), 0, x)


def xlogy(x: Node, y: Node) -> Node:
    """x log(y), and 0 where x is 0."""
    return x * log(y) if _is_known_above(y, 0) else _xlogy(x, y)


def xlog1py(x: Node, y: Node) -> Node:
    """x log(1 + y), and 0 where x is 0."""
    return x * log1p(y) if _is_known_above(y, -1) else _xlog1py(x, y)


@composite()
def digamma(x: Node) -> Node:
    """The asymptotic series, after a small argument is raised by psi(x + 1) = psi(x) + 1 / x."""
    positive = where(x < 0, 1 - x, x)
    small = positive < _DIGAMMA_FROM
    product, slope = positive, as_node(1)  # their ratio is the sum of the reciprocals
    for step in range(1, _DIGAMMA_FROM):
        product, slope = product * (positive + step), slope * (positive + step) + product
    z = where(small, positive + _DIGAMMA_FROM, positive)
    series = polynomial(square(1 / z), _DIGAMMA_SERIES)
    direct = log(z) - 0.5 * (1 / z) - series - where(small, slope / product, 0)
    return where(x < 0, direct - math.pi / tan(math.pi * (x - floor(x + 0.5))), direct)


def log_rising(a: Node, n: Operand) -> Node:
    """gammaln(a + n) - gammaln(a), by Stirling's series where the two would cancel."""
    top = a + n
    series = (a - 0.5) * log1p(n / a) + n * (log(top) - 1) - n / (12 * a * top)
    return where(a > 1000, series, gammaln(top) - gammaln(a))
