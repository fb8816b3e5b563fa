"""The mass on each side of a point that is inside a distribution's support.

Each function returns the logarithms of the mass up to the point and of the mass above it. The
smaller is computed directly, since only it holds its digits, and the larger from it.
"""

import math

import numpy as np

from tilewalk_engine.graph import arrays, special
from tilewalk_engine.graph.maths import (
    equal,
    exp,
    expm1,
    gammaln,
    log,
    log1p,
    log_rising,
    magnitude,
    maximum,
    minimum,
    polynomial,
    sin,
    softplus,
    sqrt,
    square,
    where,
)
from tilewalk_engine.graph.node import Node, Operand, as_node, constant, elementwise

Sides = tuple[Node, Node]

POINTS, WEIGHTS = np.polynomial.legendre.leggauss(32)
_LARGE_SHAPE = 3000  # from here Stirling's series keeps more digits than gammaln
_SMALL_SHAPE = 1e-3
_LOG_FACTORIAL = (-np.euler_gamma, math.pi**2 / 12, -0.400685634386531, math.pi**4 / 360)  # over x
_LINEAR_SHAPE = 1e-7  # below this, a beta's log tail is in proportion to its shape
NEGLIGIBLE = 36  # a fall in log density after which the rest of an integral does not count


def complement(log_mass: Node) -> Node:
    """log(1 - exp(log_mass))."""
    return where(log_mass < -0.7, log1p(-exp(log_mass)), log(-expm1(minimum(log_mass, 0))))


def from_tail(is_lower: Node, tail: Node, rest: Node | None = None) -> Sides:
    rest = log1p(-exp(tail)) if rest is None else rest
    return where(is_lower, tail, rest), where(is_lower, rest, tail)


def from_smaller(below: Node, above: Node) -> Sides:
    """Of two sides that were each computed directly."""
    other = complement(minimum(below, above))
    return where(below < above, below, other), where(below < above, other, above)


def normal(z: Node) -> Sides:
    return special.log_normal_sides(z)


def halfnormal(z: Node) -> Sides:
    above = special.log_normal_tail(z) + math.log(2)
    small = math.sqrt(2 / math.pi) * z * (1 - square(z) * (1 / 6 - square(z) / 40))
    above = where(z < 0.01, log1p(-small), above)
    return where(z < 0.01, log(small), complement(above)), above


def cauchy(z: Node) -> Sides:
    return from_tail(z < 0, log(elementwise("arctan2", 1, magnitude(z)) * (1 / math.pi)))


def halfcauchy(x: Node, s: Node) -> Sides:
    angle = elementwise("arctan2", minimum(x, s), maximum(x, s))
    return from_tail(x < s, log(angle * (2 / math.pi)))


def laplace(z: Node) -> Sides:
    return from_tail(z < 0, -magnitude(z) - math.log(2))


def shares(below: Node, above: Node) -> Sides:
    return from_tail(below < above, log(minimum(below, above) / (below + above)))


def exponential(z: Node) -> Sides:
    return complement(-z), -z


def weibull(log_z: Node) -> Sides:
    z = exp(log_z)
    return where(log_z < -40, log_z, complement(-z)), -z


def gamma(shape: Node, z: Node, log_z: Node | None = None) -> Sides:
    lower, inside = z < shape + 0.5, maximum(z, 0)  # below 0 the fraction would never converge
    fraction = elementwise(
        "beta_fraction",
        where(lower, 1 / shape, 0),
        where(lower, 0, 1),
        where(lower, inside, shape),
        where(lower, shape - inside, z - shape),
    )
    log_z = log_z or log(z)
    height = shape * log_z - z - gammaln(shape)
    if shape.value is None or (shape.value > _LARGE_SHAPE).any():
        excess = (z - shape) / shape
        peak = 0.5 * log(shape / (2 * math.pi)) - 1 / (12 * shape)
        cancels = (shape > _LARGE_SHAPE) & (abs(excess) < 0.5)
        height = where(cancels, shape * (log1p(excess) - excess) + peak, height)
    tail = where(z >= math.inf, -math.inf, height - log(fraction))
    if shape.value is None or (shape.value < _SMALL_SHAPE).any():
        tail = where(lower & (shape < _SMALL_SHAPE), _nearly_all(shape, z, log_z), tail)
    return from_tail(lower, tail, complement(tail))


def _nearly_all(shape: Node, z: Node, log_z: Node) -> Node:
    """The lower tail for a small shape, by series that keep the digits of its distance from 1."""
    series = as_node(0)
    for n in range(12, 0, -1):
        series = (series + 1 / (shape + n)) * z * (-1 / n)
    return shape * (log_z - polynomial(shape, _LOG_FACTORIAL)) + log1p(shape * series)


def beta(a: Node, b: Operand, log_odds: Node) -> Sides:
    """At the x whose log(x / (1 - x)) is given, which keeps the digits of both x and 1 - x."""
    b = as_node(b)
    log_x, log_y = -softplus(-log_odds), -softplus(log_odds)
    x, y = exp(log_x), exp(log_y)
    lower = (a + 1) * y > (b + 1) * x
    # A tail that is nearly 1 keeps no digits of the rest, so it is scaled from a larger shape's.
    shrink: Operand = 1
    if any(s.value is None or (s.value < _LINEAR_SHAPE).any() for s in (a, b)):
        own, other = where(lower, a, b), where(lower, b, a)
        larger = maximum(own, _LINEAR_SHAPE * minimum(other, 1))
        a, b, shrink = where(lower, larger, a), where(lower, b, larger), own / larger
    gap = a * y - b * x
    fraction = elementwise(
        "beta_fraction",
        where(lower, 1 / a, 1 / b),
        where(lower, x, y),
        where(lower, b * x, a * y),
        where(lower, gap, -gap),
    )
    larger, smaller = maximum(a, b), minimum(a, b)
    tail = a * log_x + b * log_y + (log_rising(larger, smaller) - gammaln(smaller)) - log(fraction)
    return from_tail(lower, tail * shrink, complement(tail * shrink))


def student_t(nu: Node, z: Node) -> Sides:
    both_tails, _ = beta(0.5 * nu, 0.5, log(nu) - 2 * log(abs(z)))
    # At 0 the logarithm has lost the slope, which is twice the density's peak.
    slope = 2 * exp(log_rising(0.5 * nu, 0.5)) / sqrt(math.pi * nu)
    return from_tail(z < 0, where(equal(z, 0), -slope * z, both_tails) - math.log(2))


def log_von_mises_tail(kappa: Node, angle: Operand) -> Node:
    """The log of the integral of exp(kappa (cos t - 1)) from `angle` to π, by Gauss's rule."""
    start = as_node(angle)
    depth = square(sin(0.5 * start))
    reach = depth + 0.5 * NEGLIGIBLE / kappa
    end = where(reach < 1, 2 * elementwise("arcsin", sqrt(reach)), math.pi)
    half = 0.5 * maximum(end - start, 0)
    kappas, starts, halves = (arrays.index(x, ..., None) for x in (kappa, start, half))
    onwards = halves * constant(0.5 * (POINTS + 1), "Gauss's points")
    heights = exp(-2 * kappas * sin(onwards) * sin(starts + onwards))
    area = half * arrays.reduce("add", heights * constant(WEIGHTS, "Gauss's weights"), -1)
    return log(area) - 2 * kappa * depth


def von_mises(x: Node, mu: Node, kappa: Node) -> Sides:
    """Of the turn from mu - π to mu + π, as in Stan."""
    tail = log_von_mises_tail(kappa, minimum(magnitude(x - mu), math.pi)) - log_von_mises_tail(
        kappa, 0
    )
    return from_tail(x < mu, tail - math.log(2))


def nearer(at_low: Sides, at_high: Sides) -> tuple[Node, Node]:
    """The larger and the smaller tail of two points, measured from the nearer end."""
    upper = at_low[1] < at_high[0]
    return where(upper, at_low[1], at_high[0]), where(upper, at_high[1], at_low[0])


def between(at_low: Sides, at_high: Sides) -> Node:
    """The log of the mass between two points."""
    larger, smaller = nearer(at_low, at_high)
    return where(larger <= -math.inf, -math.inf, larger + log(-expm1(minimum(smaller - larger, 0))))
