"""The less common distributions of real numbers, under Stan's names and with its arguments."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.logarithms import log_complement, log_of
from tilewalk_engine.graph.maths import (
    exp,
    log,
    log1p,
    logaddexp,
    magnitude,
    maximum,
    softplus,
    sqrt,
    square,
    where,
)
from tilewalk_engine.graph.node import Node, constant
from tilewalk_engine.graph.special import scaled_normal_tail
from tilewalk_engine.model.distributions import families, tails
from tilewalk_engine.model.distributions.distribution import (
    POSITIVE,
    REAL,
    Domain,
    Family,
    first_argument,
)
from tilewalk_engine.model.distributions.families import LOG_ROOT_TWO_PI

_SHARE = Domain("above 0 and below 1", 0, 1, open_low=True, open_high=True)


def reparametrised(
    base: Family, arguments: dict[str, Domain], convert: Callable[..., Any], **changes: Any
) -> Family:
    """`convert` gives the base's arguments from the new ones, whether nodes or arrays."""
    sides, standard = base.tails, base.standard
    assert sides is not None
    changes.setdefault("standard", standard and (lambda *own: standard(*convert(*own))))
    return replace(
        base,
        arguments=arguments,
        log_density=lambda x, *own: base.log_density(x, *convert(*own)),
        draw=lambda generator, *own: base.draw(generator, *convert(*own)),
        tails=lambda x, *own: sides(x, *convert(*own)),
        **changes,
    )


def _first_two(location: Node, scale: Node, *_: Node) -> tuple[Node, Node]:
    return location, scale


def _chi_square(nu: Any, sigma: Any = None) -> tuple[Any, Any]:
    return 0.5 * nu, 0.5 + 0 * nu if sigma is None else 0.5 * nu * sigma * sigma


# Of a variable that is centred and scaled.


def _logistic(z: Node) -> Node:
    return -magnitude(z) - 2 * softplus(-magnitude(z))


def logistic_tails(z: Node) -> tails.Sides:
    return -softplus(-z), -softplus(z)


def _gumbel(z: Node) -> Node:
    return -maximum(z, -1000) - exp(-z)  # far to the left, two infinities would meet


def _skew_laplace_fall(z: Node, tau: Node) -> Node:
    return -2 * abs(z) * where(z < 0, 1 - tau, tau)


def _skew_laplace_tails(x: Node, mu: Node, sigma: Node, tau: Node) -> tails.Sides:
    z = (x - mu) / sigma
    tail = where(z < 0, log_of(tau) + 2 * (1 - tau) * z, log_complement(tau) - 2 * tau * z)
    return tails.from_tail(z < 0, tail, tails.complement(tail))


def _draw_skew_laplace(
    generator: Generator, mu: AnyArray, sigma: AnyArray, tau: AnyArray
) -> AnyArray:
    right, left = generator.exponential(size=(2, *mu.shape))
    return np.asarray(mu + 0.5 * sigma * (right / tau - left / (1 - tau)))


def _skew_normal(x: Node, xi: Node, omega: Node, alpha: Node) -> Node:
    z = (x - xi) * (1 / omega)
    tilt = tails.normal(where(abs(z) < math.inf, alpha * z, 0))[0]
    return -0.5 * square(z) + tilt - (log(omega) + (LOG_ROOT_TWO_PI - math.log(2)))


def _short_tail(h: Node, a: Node) -> Node:
    """The log of the integral of 2 φ(u) Φ(-a u) from h on, for h and a of 0 or more.

    It is a normal curve in u sqrt(1 + a²), times a factor that changes slowly: Gauss's rule fits.
    """
    stretch = sqrt(1 + square(a))
    start = stretch * h
    half = tails.NEGLIGIBLE / (start + sqrt(square(start) + 2 * tails.NEGLIGIBLE))
    starts, halves, slants = (arrays.index(x, ..., None) for x in (start, half, a / stretch))
    onwards = halves * constant(tails.POINTS + 1, "Gauss's points, from 0")
    heights = exp(-onwards * (starts + 0.5 * onwards))
    heights = heights * scaled_normal_tail(slants * (starts + onwards))
    area = arrays.reduce("add", heights * constant(tails.WEIGHTS, "Gauss's weights"), -1)
    return log(2 * half / stretch) + log(area) - 0.5 * square(start) - LOG_ROOT_TWO_PI


def _skew_normal_tails(x: Node, xi: Node, omega: Node, alpha: Node) -> tails.Sides:
    z = (x - xi) / omega
    h, away = magnitude(z), where(z < 0, alpha, -alpha)  # the skew away from this tail
    short, both = _short_tail(h, magnitude(away)), tails.normal(h)[1] + math.log(2)
    tail = where(away < 0, both + log1p(-exp(short - both)), short)
    return tails.from_tail(z < 0, tail, tails.complement(tail))


def _draw_skew_normal(
    generator: Generator, xi: AnyArray, omega: AnyArray, alpha: AnyArray
) -> AnyArray:
    folded, plain = generator.standard_normal((2, *xi.shape))
    return np.asarray(xi + omega * (alpha * np.abs(folded) + plain) / np.hypot(1, alpha))


def _delayed(z: Node, k: Node) -> Node:
    """The log of the mass that the exponential part carries past z, at the rate k."""
    near = log(scaled_normal_tail(magnitude(k - z))) - 0.5 * square(z)
    return where(k - z < 0, k * (0.5 * k - z) + tails.normal(z - k)[0], near)


def _exp_mod_normal_tails(x: Node, mu: Node, sigma: Node, rate: Node) -> tails.Sides:
    z, k = (x - mu) / sigma, rate * sigma
    (below, above), delayed = tails.normal(z), _delayed(z, k)
    # To the left both terms have the factor exp(-z² / 2), whose logarithm would swamp their ratio.
    ratio = log(scaled_normal_tail(k + magnitude(z)) / scaled_normal_tail(magnitude(z)))
    # With a slow rate the two are nearly equal, and the ratio is its slope in k, times k.
    t = 0.5 * k - z
    hazard = where(
        t < 0,
        exp(-0.5 * square(t) - LOG_ROOT_TWO_PI - tails.normal(t)[1]),
        math.exp(-LOG_ROOT_TWO_PI) / scaled_normal_tail(magnitude(t)),
    )
    slow = -k * where(t < 1e4, hazard - t, 1 / t)
    below = below + tails.complement(where(k < 1e-4, slow, where(z < 0, ratio, delayed - below)))
    return tails.from_smaller(below, logaddexp(above, delayed))


def _pareto(x: Node, y_min: Node, alpha: Node) -> Node:
    return log(alpha) - log(x) - alpha * families.log_ratio(x, y_min)


FAMILIES: dict[str, Family] = {
    "double_exponential": replace(
        families.FAMILIES["laplace"], arguments={"mu": REAL, "sigma": POSITIVE}
    ),
    "logistic": Family(
        {"mu": REAL, "sigma": POSITIVE},
        REAL,
        lambda x, mu, sigma: _logistic((x - mu) * (1 / sigma)) - log(sigma),
        Generator.logistic,
        lambda x, mu, sigma: logistic_tails((x - mu) / sigma),
        centre=first_argument,
        standard=_first_two,
    ),
    "gumbel": Family(
        {"mu": REAL, "beta": POSITIVE},
        REAL,
        lambda x, mu, beta: _gumbel((x - mu) * (1 / beta)) - log(beta),
        Generator.gumbel,
        lambda x, mu, beta: tails.weibull((mu - x) / beta)[::-1],
        centre=lambda mu, beta: mu - beta * math.log(math.log(2)),
        standard=_first_two,
    ),
    "skew_normal": Family(
        {"xi": REAL, "omega": POSITIVE, "alpha": REAL},
        REAL,
        _skew_normal,
        _draw_skew_normal,
        _skew_normal_tails,
        centre=lambda xi, omega, a: xi + omega * math.sqrt(2 / math.pi) * a / np.hypot(1, a),
        standard=_first_two,
    ),
    "skew_double_exponential": Family(
        {"mu": REAL, "sigma": POSITIVE, "tau": _SHARE},
        REAL,
        lambda x, mu, sigma, tau: (
            _skew_laplace_fall((x - mu) * (1 / sigma), tau) + log(2 * tau * (1 - tau) / sigma)
        ),
        _draw_skew_laplace,
        _skew_laplace_tails,
        centre=first_argument,
        standard=_first_two,
    ),
    "exp_mod_normal": Family(
        {"mu": REAL, "sigma": POSITIVE, "lambda_": POSITIVE},
        REAL,
        lambda x, mu, sigma, rate: _delayed((x - mu) * (1 / sigma), rate * sigma) + log(rate),
        lambda generator, mu, s, rate: generator.normal(mu, s) + generator.exponential(1 / rate),
        _exp_mod_normal_tails,
        centre=lambda mu, sigma, rate: mu + 1 / rate,
    ),
    "chi_square": reparametrised(
        families.FAMILIES["gamma"], {"nu": POSITIVE}, _chi_square, support=POSITIVE, poles=()
    ),
    "inv_chi_square": reparametrised(families.FAMILIES["inv_gamma"], {"nu": POSITIVE}, _chi_square),
    "scaled_inv_chi_square": reparametrised(
        families.FAMILIES["inv_gamma"], {"nu": POSITIVE, "sigma": POSITIVE}, _chi_square
    ),
    "rayleigh": Family(
        {"sigma": POSITIVE},
        POSITIVE,
        lambda x, sigma: log(x) - 0.5 * square(x * (1 / sigma)) - 2 * log(sigma),
        Generator.rayleigh,
        lambda x, sigma: tails.weibull(2 * log(x / sigma) - math.log(2)),
        centre=lambda sigma: sigma * math.sqrt(math.log(4)),
    ),
    # The logarithms of these two are a Gumbel and a logistic variable.
    "frechet": Family(
        {"alpha": POSITIVE, "sigma": POSITIVE},
        POSITIVE,
        lambda x, alpha, sigma: _gumbel(alpha * (log(x) - log_of(sigma))) + log(alpha) - log(x),
        lambda generator, alpha, sigma: sigma / generator.weibull(alpha),
        lambda x, alpha, sigma: tails.weibull(alpha * (log_of(sigma) - log(x)))[::-1],
        location=1,
        centre=lambda alpha, sigma: sigma * math.log(2) ** (-1 / alpha),
        standard=lambda alpha, sigma: (log_of(sigma), 1 / alpha),
    ),
    "loglogistic": Family(
        {"alpha": POSITIVE, "beta": POSITIVE},
        POSITIVE,
        lambda x, alpha, beta: _logistic(beta * (log(x) - log_of(alpha))) + log(beta) - log(x),
        lambda generator, alpha, beta: alpha * np.exp(generator.logistic(0, 1 / beta)),
        lambda x, alpha, beta: logistic_tails(beta * (log(x) - log_of(alpha))),
        centre=first_argument,
        standard=lambda alpha, beta: (log_of(alpha), 1 / beta),
    ),
    "pareto": Family(
        {"y_min": POSITIVE, "alpha": POSITIVE},
        lambda y_min, _: Domain("`y_min` or more, and finite", y_min),
        _pareto,
        lambda generator, y_min, alpha: y_min * np.exp(generator.exponential(1 / alpha)),
        lambda x, y_min, alpha: tails.exponential(alpha * families.log_ratio(x, y_min)),
        location=None,
    ),
    "pareto_type_2": Family(
        {"mu": REAL, "lambda_": POSITIVE, "alpha": POSITIVE},
        lambda mu, *_: Domain("`mu` or more, and finite", mu),
        lambda x, mu, s, alpha: log(alpha / s) - (alpha + 1) * log1p((x - mu) * (1 / s)),
        lambda generator, mu, s, alpha: mu + s * generator.pareto(alpha),
        lambda x, mu, s, alpha: tails.exponential(alpha * log1p((x - mu) / s)),
        location=None,
    ),
    "beta_proportion": reparametrised(
        families.FAMILIES["beta"],
        {"mu": _SHARE, "kappa": POSITIVE},
        lambda mu, kappa: (mu * kappa, (1 - mu) * kappa),
        support=_SHARE,
        poles=(),
        location=0,
        centre=first_argument,
    ),
}
