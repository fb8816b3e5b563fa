"""The distributions of the language, with Stan's arguments, and densities that keep constants."""

import math

import numpy as np
from numpy.random import Generator
from scipy import special

from tilewalk_engine.array_types import AnyArray
from tilewalk_engine.graph.maths import (
    exp,
    gammaln,
    log,
    log1p,
    log_rising,
    maximum,
    minimum,
    power,
    softplus,
    square,
    where,
    xlog1py,
    xlogy,
)
from tilewalk_engine.graph.node import Node
from tilewalk_engine.language import multi_normal, tails
from tilewalk_engine.language.distributions import Domain, Family

REAL = Domain("a number")
POSITIVE = Domain("above 0 and finite", 0, open_low=True)
NOT_NEGATIVE = Domain("0 or more, and finite", 0)
PROBABILITY = Domain("from 0 to 1", 0, 1)
COUNT = Domain("a whole number, 0 or more", 0, whole=True)
BINARY = Domain("0 or 1", 0, 1, whole=True)

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def _between(low: Node, high: Node) -> Domain:
    return Domain("from `a` to `b`", low, high)


def _successes(n: Node, _: Node) -> Domain:
    return Domain("a whole number from 0 to `n`", 0, n, whole=True)


# The formulas multiply by 1 / scale, which is computed once, rather than divide each element.


def _normal(x: Node, mu: Node | float, sigma: Node) -> Node:
    return -0.5 * square((x - mu) * (1 / sigma)) - (log(sigma) + LOG_ROOT_TWO_PI)


def _student_t(x: Node, nu: Node, mu: Node, sigma: Node) -> Node:
    height = log_rising(0.5 * nu, 0.5) - 0.5 * log(math.pi * nu) - log(sigma)
    return height - 0.5 * (nu + 1) * log1p(square((x - mu) * (1 / sigma)) * (1 / nu))


def _cauchy(x: Node, mu: Node | float, s: Node) -> Node:
    z = abs((x - mu) * (1 / s))
    far = z > 1e150  # where the square would overflow
    return -(log1p(where(far, z, square(z))) * (1 + far)) - log(math.pi * s)


def _loguniform(x: Node, a: Node, b: Node) -> Node:
    width = where(b < 2 * a, log1p((b - a) / a), log(b) - log(a))  # close logarithms cancel
    return -log(x) - log(width)


def _gamma(x: Node, shape: Node, rate: Node) -> Node:
    return xlogy(shape - 1, x) - rate * x + (shape * log(rate) - gammaln(shape))


def _inv_gamma(x: Node, shape: Node, scale: Node) -> Node:
    return (shape * log(scale) - gammaln(shape)) - ((shape + 1) * log(x) + scale / x)


def _beta(x: Node, a: Node, b: Node) -> Node:
    larger, smaller = maximum(a, b), minimum(a, b)
    return xlogy(a - 1, x) + xlog1py(b - 1, -x) + (log_rising(larger, smaller) - gammaln(smaller))


def _weibull(x: Node, shape: Node, scale: Node) -> Node:
    z = x * (1 / scale)
    return xlogy(shape - 1, z) - power(z, shape) + log(shape / scale)


def _log_choose(n: Node, k: Node) -> Node:
    fewer = minimum(k, n - k)  # with the other, two large terms would cancel
    return log_rising(n - fewer + 1, fewer) - gammaln(fewer + 1)


def _binomial(k: Node, n: Node, p: Node) -> Node:
    return xlogy(k, p) + xlog1py(n - k, -p) + _log_choose(n, k)


def _binomial_logit(k: Node, n: Node, eta: Node) -> Node:
    unlikely = where(eta > 0, n - k, k)  # trials that went against the sign of eta
    surprise = where(unlikely > 0, unlikely * abs(eta), 0)
    return _log_choose(n, k) - (surprise + n * softplus(-abs(eta)))


def _poisson_log(k: Node, eta: Node) -> Node:
    finite = where(k > 0, minimum(eta, 1000), 0)  # an infinite eta must not give NaN
    return k * finite - exp(eta) - gammaln(k + 1)


def _neg_binomial_2(k: Node, mu: Node, phi: Node) -> Node:
    odds = xlogy(k, mu / (mu + phi)) - phi * log1p(mu / phi)
    return odds + log_rising(phi, k) - gammaln(k + 1)


def _nbinom(k: Node, n: Node, p: Node) -> Node:
    return n * log(p) + xlog1py(k, -p) + log_rising(n, k) - gammaln(k + 1)


def _draw_poisson(generator: Generator, rate: AnyArray) -> AnyArray:
    # NumPy refuses rates near 2^63. There the normal limit is exact to a float's precision.
    huge = ~(rate < 1e18)
    limit = np.floor(rate + np.sqrt(rate) * generator.standard_normal(rate.shape))
    return np.where(huge, limit, generator.poisson(np.where(huge, 0, rate)))


def _draw_binomial(generator: Generator, n: AnyArray, p: AnyArray) -> AnyArray:
    return generator.binomial(np.minimum(n, 2.0**62).astype(np.int64), p)


def _draw_neg_binomial(generator: Generator, shape: AnyArray, scale: AnyArray) -> AnyArray:
    return _draw_poisson(generator, generator.gamma(shape) * scale)


FAMILIES: dict[str, Family] = {
    "normal": Family(
        {"mu": REAL, "sigma": POSITIVE},
        REAL,
        _normal,
        Generator.normal,
        lambda x, mu, sigma: tails.normal((x - mu) / sigma),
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
        lambda x, mu, sigma: tails.normal((np.log(x) - mu) / sigma),
    ),
    "student_t": Family(
        {"nu": POSITIVE, "mu": REAL, "sigma": POSITIVE},
        REAL,
        _student_t,
        lambda generator, nu, mu, sigma: mu + sigma * generator.standard_t(nu),
        lambda x, nu, mu, sigma: tails.student_t(nu, (x - mu) / sigma),
    ),
    "cauchy": Family(
        {"mu": REAL, "s": POSITIVE},
        REAL,
        _cauchy,
        lambda generator, mu, s: mu + s * generator.standard_cauchy(s.shape),
        lambda x, mu, s: tails.cauchy((x - mu) / s),
    ),
    "halfcauchy": Family(
        {"s": POSITIVE},
        NOT_NEGATIVE,
        lambda x, s: _cauchy(x, 0, s) + math.log(2),
        lambda generator, s: s * np.abs(generator.standard_cauchy(s.shape)),
        lambda x, s: tails.shares(np.arctan2(x, s), np.arctan2(s, x)),
    ),
    "laplace": Family(
        {"mu": REAL, "s": POSITIVE},
        REAL,
        lambda x, mu, s: -(abs(x - mu) * (1 / s)) - log(2 * s),
        Generator.laplace,
        lambda x, mu, s: tails.laplace((x - mu) / s),
    ),
    "uniform": Family(
        {"a": REAL, "b": REAL},
        _between,
        lambda x, a, b: 0 * x - log(b - a),  # the product has x's shape, and its NaN
        lambda generator, a, b: a + (b - a) * generator.random(a.shape),
        lambda x, a, b: tails.shares(x - a, b - x),
        above_first=True,
    ),
    "loguniform": Family(
        {"a": POSITIVE, "b": POSITIVE},
        _between,
        _loguniform,
        lambda generator, a, b: np.exp(generator.uniform(np.log(a), np.log(b))),
        lambda x, a, b: tails.shares(np.log(x) - np.log(a), np.log(b) - np.log(x)),
        above_first=True,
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
    ),
    "inv_gamma": Family(
        {"shape": POSITIVE, "scale": POSITIVE},
        POSITIVE,
        _inv_gamma,
        lambda generator, shape, scale: scale / generator.gamma(shape),
        lambda x, shape, scale: tails.gamma(shape, scale / x)[::-1],
    ),
    "beta": Family(
        {"a": POSITIVE, "b": POSITIVE}, PROBABILITY, _beta, Generator.beta, tails.beta, poles=(0, 1)
    ),
    "weibull": Family(
        {"shape": POSITIVE, "scale": POSITIVE},
        NOT_NEGATIVE,
        _weibull,
        lambda generator, shape, scale: scale * generator.weibull(shape),
        lambda x, shape, scale: tails.exponential((x / scale) ** shape),
        poles=(0,),
    ),
    "bernoulli": Family(
        {"p": PROBABILITY},
        BINARY,
        lambda k, p: xlogy(k, p) + xlog1py(1 - k, -p),
        lambda generator, p: generator.random(p.shape) < p,
    ),
    "bernoulli_logit": Family(
        {"eta": REAL},
        BINARY,
        lambda k, eta: -softplus((1 - 2 * k) * eta),
        lambda generator, eta: generator.random(eta.shape) < special.expit(eta),
    ),
    "binomial": Family({"n": COUNT, "p": PROBABILITY}, _successes, _binomial, _draw_binomial),
    "binomial_logit": Family(
        {"n": COUNT, "eta": REAL},
        _successes,
        _binomial_logit,
        lambda generator, n, eta: _draw_binomial(generator, n, np.asarray(special.expit(eta))),
    ),
    "poisson": Family(
        {"rate": NOT_NEGATIVE},
        COUNT,
        lambda k, rate: xlogy(k, rate) - rate - gammaln(k + 1),
        _draw_poisson,
    ),
    "poisson_log": Family(
        {"eta": REAL},
        COUNT,
        _poisson_log,
        lambda generator, eta: _draw_poisson(generator, np.exp(eta)),
    ),
    "neg_binomial_2": Family(
        {"mu": NOT_NEGATIVE, "phi": POSITIVE},
        COUNT,
        _neg_binomial_2,
        lambda generator, mu, phi: _draw_neg_binomial(generator, phi, mu / phi),
    ),
    "nbinom": Family(
        {"n": POSITIVE, "p": Domain("above 0 and at most 1", 0, 1, open_low=True)},
        COUNT,
        _nbinom,
        lambda generator, n, p: _draw_neg_binomial(generator, n, (1 - p) / p),
    ),
    "multi_normal": Family(
        {"mean": REAL, "cov": REAL},
        REAL,
        multi_normal.log_density,
        multi_normal.draw,
        prepare=multi_normal.factorise,
        joint=True,
        extra_axes=(0, 1, 1, -1),
    ),
}
