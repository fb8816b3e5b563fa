"""Special functions, each a fixed formula in the graph's primitives, so every device has them."""

import math

from tilewalk_engine.graph.maths import (
    cos,
    equal,
    exp,
    floor,
    log,
    minimum,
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


def log_normal_tail(z: Node) -> Node:
    """The log of the standard normal's mass above z, for z of 0 or more."""
    place, total = 1 - 10 / (z + 5), as_node(_NORMAL_TAIL[-1])
    for coefficient in _NORMAL_TAIL[-2::-1]:
        total = total * place + coefficient
    return log(total / (1 + z)) - 0.5 * z * z


def wrapped(angle: Node) -> Node:
    """The same angle, from -π to π."""
    return angle - floor(angle * (0.5 / math.pi) + 0.5) * (2 * math.pi)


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


def voigt(x: Node, sigma: Node, gamma: Node) -> Node:
    """The trapezoidal rule for the convolution, and its pole's residue (Matta and Reichel, 1971).

    The grid is laid so that x is midway between two points. Every term is then positive and
    finite, which keeps the digits of the far wings however small gamma is.
    """
    h, scale = _VOIGT_STEP, 1 / (sigma * math.sqrt(2))
    u, y = x * scale, gamma * scale
    offset = remainder(u, h) - 0.5 * h
    centre, ratio, width = u - offset, exp(-2 * h * offset), square(y)
    total = as_node(0)
    for n in range(_VOIGT_STEPS, -_VOIGT_STEPS - 1, -1):
        total = math.exp(-((n * h) ** 2)) / (square(centre - n * h) + width) + total * ratio
    smooth = total * exp(offset * (2 * h * _VOIGT_STEPS - offset)) * (y * (h / math.pi))
    near = minimum(y, math.pi / h)  # a pole further out adds nothing
    decay = near * (-2 * math.pi / h)
    pole = exp(square(near) + decay - square(u)) * cos(2 * u * near) * (2 / (1 + exp(decay)))
    profile = (smooth + where(y < math.pi / h, pole, 0)) * (scale * (1 / math.sqrt(math.pi)))
    radius = square(x) + square(gamma)
    lorentz = where(equal(radius, 0), math.inf, gamma / (math.pi * radius))
    profile = where(radius >= 1e16 * square(sigma), lorentz, profile)
    return where((sigma < 0) | (gamma < 0), math.nan, profile)
