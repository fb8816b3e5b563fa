"""Special functions, each a fixed formula in the graph's primitives, so every device has them."""

import math
from collections.abc import Callable

from tilewalk_engine.graph.composite import composite
from tilewalk_engine.graph.maths import (
    cos,
    equal,
    exp,
    floor,
    log,
    log1p,
    magnitude,
    minimum,
    polynomial,
    remainder,
    sin,
    sqrt,
    square,
    where,
)
from tilewalk_engine.graph.node import Node, as_node

# (1 + z) exp(z² / 2) times the normal's tail, in (z - 5) / (z + 5), at Chebyshev points.
_NORMAL_TAIL = (
    0.46151582985003764, -0.09155228183400914, 0.031030368425996862, 0.010002352385268561,
    -0.026401042967630357, 0.024536963242002205, -0.01517041538194447, 0.006522000694585162,
    -0.0016760725087475205, 7.791380510422396e-06, 0.00018233490984533469, -5.3606562714923135e-05,
    -9.898318575913656e-06, 9.056851908150505e-06, -6.620403698987988e-08, -1.301884245997781e-06,
    1.229141439739449e-07, 1.8959363906611324e-07, -2.259203483500774e-08, -2.5968687674955503e-08,
    2.073662750040497e-09, 2.3024606783118014e-09,
)  # fmt: skip
_VOIGT_STEP, _VOIGT_STEPS = 0.5, 12


def scaled_normal_tail(z: Node) -> Node:
    """exp(z² / 2) times the standard normal's mass above z, for z of 0 or more."""
    return polynomial(1 - 10 / (z + 5), _NORMAL_TAIL) / (1 + z)


@composite(lambda _, z: -(1 / math.sqrt(2 * math.pi)) / scaled_normal_tail(z), strict=(0,))
def log_normal_tail(z: Node) -> Node:
    """The log of the standard normal's mass above z, for z of 0 or more."""
    return log(scaled_normal_tail(z)) - 0.5 * z * z


def log_normal_sides(z: Node) -> tuple[Node, Node]:
    """The logs of the standard normal's mass below z, and above it."""
    tail = log_normal_tail(magnitude(z))
    rest = log1p(-exp(tail))
    return where(z < 0, tail, rest), where(z < 0, rest, tail)


def wrapped(angle: Node) -> Node:
    """The same angle, from -π to π."""
    return angle - floor(angle * (0.5 / math.pi) + 0.5) * (2 * math.pi)


def _kepler_slope(anomaly: Node, _: Node, e: Node) -> Node:
    return 1 / ((1 - e) + 2 * e * square(sin(0.5 * anomaly)))


@composite(_kepler_slope, lambda y, m, e: sin(y) * _kepler_slope(y, m, e), strict=(0, 1))
def kepler(mean_anomaly: Node, eccentricity: Node) -> Node:
    """Solve M = E - e sin(E) for E, with no iteration: Markley (1995), Celest. Mech. 63, 101."""
    e, signed = eccentricity, wrapped(mean_anomaly)
    m = abs(signed)
    alpha = (3 * math.pi**2 + 1.6 * math.pi / (1 + e) * (math.pi - m)) * (1 / (math.pi**2 - 6))
    d = 3 * (1 - e) + alpha * e
    q = 2 * (1 - e) * alpha * d - m * m
    r = (3 * alpha * d * (d - (1 - e)) + m * m) * m
    w = exp(log(r + sqrt(q * q * q + r * r)) * (2 / 3))
    guess = (2 * r * w / (w * (w + q) + q * q) + m) / d
    # The root of a cubic is good to 1e-4, and one correction of the fifth order follows.
    sine, cosine = e * sin(guess), e * cos(guess)
    error, slope = guess - sine - m, 1 - cosine
    step = -error * slope / (slope * slope - 0.5 * error * sine)
    step = -error / (slope + step * (0.5 * sine + step * cosine * (1 / 6)))
    step = -error / (
        slope + step * (0.5 * sine + step * (cosine * (1 / 6) - step * sine * (1 / 24)))
    )
    anomaly = (mean_anomaly - signed) + where(signed < 0, -1, 1) * (guess + step)
    return anomaly + where((e < 0) | (e >= 1), math.nan, 0)


class _Voigt:
    """The trapezoidal rule for the convolution, and its pole's residue (Matta and Reichel, 1971).

    The grid is laid so that x is midway between two points. Every term is then positive and
    finite, which keeps the digits of the far wings however small gamma is.
    """

    def __init__(self, x: Node, sigma: Node, gamma: Node) -> None:
        self.x, self.sigma, self.gamma = x, sigma, gamma
        self.scale = 1 / (sigma * math.sqrt(2))
        self.u, self.y = x * self.scale, gamma * self.scale
        self.radius = square(x) + square(gamma)
        self.is_lorentz = self.radius >= 1e16 * square(sigma)
        self.has_pole = self.y < math.pi / _VOIGT_STEP  # one further out adds nothing
        self.near = minimum(self.y, math.pi / _VOIGT_STEP)
        decay = self.near * (-2 * math.pi / _VOIGT_STEP)
        self.damping = 1 / (1 + exp(decay))
        self.residue = exp(square(self.near) + decay - square(self.u)) * (2 * self.damping)
        self.phase = 2 * self.u * self.near

    def _summed(self, term: Callable[[float, Node], Node]) -> Node:
        """`term` takes a grid point's weight, and its distance from x."""
        h = _VOIGT_STEP
        offset = remainder(self.u, h) - 0.5 * h
        centre, ratio, total = self.u - offset, exp(-2 * h * offset), as_node(0)
        for n in range(_VOIGT_STEPS, -_VOIGT_STEPS - 1, -1):
            total = term(math.exp(-((n * h) ** 2)), centre - n * h) + total * ratio
        return total * exp(offset * (2 * h * _VOIGT_STEPS - offset)) * (h / math.pi)

    def profile(self) -> Node:
        smooth = self._summed(lambda weight, gap: weight / (square(gap) + square(self.y))) * self.y
        pole = where(self.has_pole, self.residue * cos(self.phase), 0)
        profile = (smooth + pole) * (self.scale * (1 / math.sqrt(math.pi)))
        lorentz = where(equal(self.radius, 0), math.inf, self.gamma / (math.pi * self.radius))
        return where(self.is_lorentz, lorentz, profile)

    def _slope(self, numerator: Callable[[Node, Node], Node], pole: Node) -> Node:
        """The same rule for the derivative of the integrand, with the grid held still."""
        smooth = self._summed(
            lambda weight, gap: (
                weight * numerator(gap, self.y) * square(1 / (square(gap) + square(self.y)))
            )
        )
        slope = smooth + where(self.has_pole, self.residue * pole, 0)
        lorentz = numerator(self.x, self.gamma) / self.radius / (math.pi * self.radius)
        return where(self.is_lorentz, lorentz, slope * (square(self.scale) / math.sqrt(math.pi)))

    def _pole_slopes(self) -> tuple[Node, Node]:
        """The real and imaginary parts of the derivative of the residue's logarithm."""
        return -2 * self.u, (2 * math.pi / _VOIGT_STEP) * self.damping - 2 * self.y

    def by_x(self) -> Node:
        real, imaginary = self._pole_slopes()
        pole = real * cos(self.phase) + imaginary * sin(self.phase)
        return self._slope(lambda gap, width: -2 * gap * width, pole)

    def by_gamma(self) -> Node:
        real, imaginary = self._pole_slopes()
        pole = real * sin(self.phase) - imaginary * cos(self.phase)
        return self._slope(lambda gap, width: square(gap) - square(width), pole)

    def by_sigma(self, profile: Node) -> Node:
        """Scaling all three arguments by a factor divides the profile by it."""
        others = profile + self.x * self.by_x() + self.gamma * self.by_gamma()
        return where(self.is_lorentz, 0, -others / self.sigma)


@composite(
    lambda _, *arguments: _Voigt(*arguments).by_x(),
    lambda profile, *arguments: _Voigt(*arguments).by_sigma(profile),
    lambda _, *arguments: _Voigt(*arguments).by_gamma(),
)
def voigt(x: Node, sigma: Node, gamma: Node) -> Node:
    return where((sigma < 0) | (gamma < 0), math.nan, _Voigt(x, sigma, gamma).profile())
