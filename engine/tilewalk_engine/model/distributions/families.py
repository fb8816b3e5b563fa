"""The distributions of the language, with Stan's arguments, and densities that keep constants."""

import math

import numpy as np
from numpy.random import Generator
from scipy import special

from tilewalk_engine.common.array_types import AnyArray, Shape
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.logarithms import log_odds, log_of, times_log, times_log_complement
from tilewalk_engine.graph.maths import (
    exp,
    gammaln,
    log,
    log1p,
    log1p_square,
    log_rising,
    maximum,
    minimum,
    power,
    sin,
    sqrt,
    square,
    where,
    xlogy,
)
from tilewalk_engine.graph.node import Node
from tilewalk_engine.model.distributions import counts, tails
from tilewalk_engine.model.distributions.distribution import (
    NOT_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    REAL,
    Breach,
    Domain,
    Family,
    first_argument,
)

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def _between(low: Node, high: Node) -> Domain:
    return Domain("from `a` to `b`", low, high)


def _in_order(a: Node, b: Node) -> list[Breach]:
    return [Breach(b <= a, b, "b", "above `a`")]


def _last_two(*arguments: Node) -> tuple[Node, Node]:
    return arguments[-2], arguments[-1]


def log_ratio(b: Node, a: Node) -> Node:
    return where(b < 2 * a, log1p((b - a) / a), log(b) - log(a))  # close logarithms cancel


# The formulas multiply by 1 / scale, which is computed once, rather than divide each element.


def _normal(x: Node, mu: Node | float, sigma: Node) -> Node:
    return -0.5 * square((x - mu) * (1 / sigma)) - (log(sigma) + LOG_ROOT_TWO_PI)


def _student_t(x: Node, nu: Node, mu: Node, sigma: Node) -> Node:
    height = log_rising(0.5 * nu, 0.5) - 0.5 * log(math.pi * nu) - log(sigma)
    return height - 0.5 * (nu + 1) * log1p_square((x - mu) * (1 / (sigma * sqrt(nu))))


def _cauchy(x: Node, mu: Node | float, s: Node) -> Node:
    return -log1p_square((x - mu) * (1 / s)) - log(math.pi * s)


def _uniform(x: Node, a: Node, b: Node) -> Node:
    """The product has x's shape, and its NaN. The whole width could overflow."""
    return 0 * x - (log(0.5 * b - 0.5 * a) + math.log(2))


def _loguniform(x: Node, a: Node, b: Node) -> Node:
    return -log(x) - log(log_ratio(b, a))


def _gamma(x: Node, shape: Node, rate: Node) -> Node:
    return xlogy(shape - 1, x) - rate * x + (shape * log(rate) - gammaln(shape))


def _inv_gamma(x: Node, shape: Node, scale: Node) -> Node:
    return (shape * log(scale) - gammaln(shape)) - ((shape + 1) * log(x) + scale / x)


def _beta(x: Node, a: Node, b: Node) -> Node:
    larger, smaller = maximum(a, b), minimum(a, b)
    height = log_rising(larger, smaller) - gammaln(smaller)
    return times_log(a - 1, x) + times_log_complement(b - 1, x) + height


def _log_scaled(x: Node, scale: Node) -> Node:
    """The logarithm of data is taken once, and that of a regression's `exp(...)` not at all."""
    return log(x / scale) if x.value is None else log(x) - log_of(scale)


def _weibull(x: Node, shape: Node, scale: Node) -> Node:
    if x.value is not None and (x.value > 0).all():
        log_hazard = shape * _log_scaled(x, scale)
        return log_hazard - exp(log_hazard) - log(x) + log(shape)
    z = x * (1 / scale)
    return xlogy(shape - 1, z) - power(z, shape) + log(shape / scale)


def _von_mises(x: Node, mu: Node, kappa: Node) -> Node:
    area = tails.log_von_mises_tail(kappa, 0) + math.log(2)
    return -2 * kappa * square(sin(0.5 * (x - mu))) - area


def _draw_von_mises(generator: Generator, mu: AnyArray, kappa: AnyArray) -> AnyArray:
    return np.asarray(mu + generator.vonmises(0, kappa))


def _dirichlet(x: Node, alpha: Node) -> Node:
    if not x.ndim or x.shape[-1] < max(alpha.shape[-1:], default=1):
        message = f"`dirichlet` is of vectors as long as `alpha`, not of the shape {x.shape}."
        raise Fault("shapes", message)
    alpha = alpha + arrays.filled(x.shape[-1:], 0)
    height = gammaln(arrays.reduce("add", alpha, -1)) - arrays.reduce("add", gammaln(alpha), -1)
    return arrays.reduce("add", (alpha - 1) * log_of(x), -1) + height


def _draw_dirichlet(generator: Generator, shape: Shape, alpha: AnyArray) -> AnyArray:
    # In logarithms, since every gamma variate of a small `alpha` may round to 0.
    alpha = np.broadcast_to(np.where(alpha > 0, alpha, np.nan), shape)
    logarithms = np.log(generator.gamma(alpha + 1)) - generator.exponential(size=shape) / alpha
    return np.asarray(special.softmax(logarithms, axis=-2))


FAMILIES: dict[str, Family] = {
    "normal": Family(
        {"mu": REAL, "sigma": POSITIVE},
        REAL,
        _normal,
        Generator.normal,
        lambda x, mu, sigma: tails.normal((x - mu) / sigma),
        centre=first_argument,
        standard=_last_two,
    ),
    "halfnormal": Family(
        {"sigma": POSITIVE},
        NOT_NEGATIVE,
        lambda x, sigma: _normal(x, 0, sigma) + math.log(2),
        lambda generator, sigma: np.abs(generator.normal(0, sigma)),
        lambda x, sigma: tails.halfnormal(x / sigma),
    ),
    "lognormal": Family(
        {"mu": REAL, "sigma": POSITIVE},
        POSITIVE,
        lambda x, mu, sigma: _normal(log(x), mu, sigma) - log(x),
        Generator.lognormal,
        lambda x, mu, sigma: tails.normal((log(x) - mu) / sigma),
        centre=lambda mu, sigma: np.exp(mu),
        standard=_last_two,
    ),
    "student_t": Family(
        {"nu": POSITIVE, "mu": REAL, "sigma": POSITIVE},
        REAL,
        _student_t,
        lambda generator, nu, mu, sigma: mu + sigma * generator.standard_t(nu),
        lambda x, nu, mu, sigma: tails.student_t(nu, (x - mu) / sigma),
        location=1,
        centre=lambda nu, mu, sigma: mu,
        standard=_last_two,
    ),
    "cauchy": Family(
        {"mu": REAL, "s": POSITIVE},
        REAL,
        _cauchy,
        lambda generator, mu, s: mu + s * generator.standard_cauchy(s.shape),
        lambda x, mu, s: tails.cauchy((x - mu) / s),
        centre=first_argument,
        standard=_last_two,
    ),
    "halfcauchy": Family(
        {"s": POSITIVE},
        NOT_NEGATIVE,
        lambda x, s: _cauchy(x, 0, s) + math.log(2),
        lambda generator, s: s * np.abs(generator.standard_cauchy(s.shape)),
        tails.halfcauchy,
    ),
    "laplace": Family(
        {"mu": REAL, "s": POSITIVE},
        REAL,
        lambda x, mu, s: -(abs(x - mu) * (1 / s)) - log(2 * s),
        Generator.laplace,
        lambda x, mu, s: tails.laplace((x - mu) / s),
        centre=first_argument,
        standard=_last_two,
    ),
    "uniform": Family(
        {"a": REAL, "b": REAL},
        _between,
        _uniform,
        lambda generator, a, b: a + (b - a) * generator.random(a.shape),
        lambda x, a, b: tails.shares(x - a, b - x),
        rules=_in_order,
        location=None,
    ),
    "loguniform": Family(
        {"a": POSITIVE, "b": POSITIVE},
        _between,
        _loguniform,
        lambda generator, a, b: np.exp(generator.uniform(np.log(a), np.log(b))),
        lambda x, a, b: tails.shares(log_ratio(x, a), log_ratio(b, x)),
        rules=_in_order,
    ),
    "exponential": Family(
        {"rate": POSITIVE},
        NOT_NEGATIVE,
        lambda x, rate: log(rate) - rate * x,
        lambda generator, rate: generator.exponential(1 / rate),
        lambda x, rate: tails.exponential(x * rate),
    ),
    "gamma": Family(
        {"shape": POSITIVE, "rate": POSITIVE},
        NOT_NEGATIVE,
        _gamma,
        lambda generator, shape, rate: generator.gamma(shape) / rate,
        lambda x, shape, rate: tails.gamma(shape, x * rate),
        poles=(0,),
        standard=lambda shape, rate: (log(shape / rate), 1 / sqrt(shape)),
        location=None,
    ),
    "inv_gamma": Family(
        {"shape": POSITIVE, "scale": POSITIVE},
        POSITIVE,
        _inv_gamma,
        lambda generator, shape, scale: scale / generator.gamma(shape),
        lambda x, shape, scale: tails.gamma(shape, scale / x)[::-1],
        standard=lambda shape, scale: (log(scale / shape), 1 / sqrt(shape)),
        location=None,
    ),
    "beta": Family(
        {"a": POSITIVE, "b": POSITIVE},
        PROBABILITY,
        _beta,
        Generator.beta,
        lambda x, a, b: tails.beta(a, b, log_odds(x)),
        poles=(0, 1),
        standard=lambda a, b: (log(a / b), sqrt(1 / a + 1 / b)),
        location=None,
    ),
    "weibull": Family(
        {"shape": POSITIVE, "scale": POSITIVE},
        NOT_NEGATIVE,
        _weibull,
        lambda generator, shape, scale: scale * generator.weibull(shape),
        lambda x, shape, scale: tails.weibull(shape * _log_scaled(x, scale)),
        poles=(0,),
        standard=lambda shape, scale: (log(scale), 1 / shape),
        location=None,
        centre=lambda shape, scale: scale * math.log(2) ** (1 / shape),
    ),
    "von_mises": Family(
        {"mu": REAL, "kappa": NOT_NEGATIVE},
        Domain("a number", angle=True),
        _von_mises,
        _draw_von_mises,
        tails.von_mises,
    ),
    "dirichlet": Family(
        {"alpha": POSITIVE},
        Domain("above 0 and at most 1", 0, 1, open_low=True, simplex=True),
        _dirichlet,
        _draw_dirichlet,
        joint=True,
    ),
    **counts.FAMILIES,
}
