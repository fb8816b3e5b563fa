"""Element-wise functions on nodes. Those that are not primitives are defined here, once."""

import math
from collections.abc import Callable

import numpy as np

from tilewalk_engine.graph.node import (
    Node,
    Operand,
    as_node,
    as_number,
    broadcast_shape,
    elementwise,
    is_literal,
    make,
)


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
    shape = broadcast_shape(test.shape, first.shape, second.shape)
    return make("where", (test, first, second), shape, None, first.boolean)


def square(x: Node) -> Node:
    return x * x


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


def log10(x: Node) -> Node:
    logarithm = log(x) / math.log(10)
    if x.value is None:
        return logarithm
    whole = floor(logarithm + 0.5)  # keep floor(log10(1000)) at 3
    return where(equal(elementwise("power", 10, whole), x), whole, logarithm)


def tan(x: Node) -> Node:
    return sin(x) / cos(x)


def tanh(x: Node) -> Node:
    grown = expm1(2 * minimum(x, 20))
    return grown / (grown + 2)


def expit(x: Node) -> Node:
    small = exp(-abs(x))
    return where(x < 0, small, 1) / (1 + small)


def logit(p: Node) -> Node:
    # Near a half, the logarithm of the ratio would lose its leading digits.
    return where(p < 0.25, log(p / (1 - p)), log1p((2 * p - 1) / (1 - p)))


def logaddexp(x: Node, y: Node) -> Node:
    gap = where(equal(x, y), 0, x - y)  # equal infinities have no difference
    return maximum(x, y) + softplus(-abs(gap))


def clip(x: Node, low: Node, high: Node) -> Node:
    return minimum(maximum(x, low), high)


def log1p_square(z: Node) -> Node:
    far = abs(z) > 1e18  # beyond this the square could overflow, in float32 too
    return log1p(where(far, abs(z), square(z))) * (1 + far)


def square_in_log1p(node: Node) -> Node | None:
    """The square, if `log1p_square` made this node. A sum has its own guard against overflow."""
    match node:
        case Node("multiply", _, (Node("log1p", _, (choice,)), Node("add", _, (one, flag)))):
            match choice:
                case Node("where", _, (far, Node("abs", _, (z,)) as size, squared)):
                    is_square = squared.operation == "multiply" and squared.arguments == (z, z)
                    is_far = far.operation == "less" and is_literal(far.arguments[0], 1e18)
                    doubled = is_literal(one, 1) and flag.arguments == (far,)
                    if is_square and is_far and far.arguments[1] is size and doubled:
                        return squared
    return None


def xlogy(x: Node, y: Node) -> Node:
    """x log(y), and 0 where x is 0."""
    return x * log(y if _is_known_above(y, 0) else y + equal(x, 0))


def xlog1py(x: Node, y: Node) -> Node:
    """x log(1 + y), and 0 where x is 0."""
    return x * log1p(y if _is_known_above(y, -1) else y + equal(x, 0))


def log_rising(a: Node, n: Operand) -> Node:
    """gammaln(a + n) - gammaln(a), by Stirling's series where the two would cancel."""
    top = a + n
    series = (a - 0.5) * log1p(n / a) + n * (log(top) - 1) - n / (12 * a * top)
    return where(a > 1000, series, gammaln(top) - gammaln(a))
