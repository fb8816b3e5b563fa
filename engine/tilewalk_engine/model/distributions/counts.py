"""The distributions of whole numbers."""

import numpy as np
from numpy.random import Generator
from scipy import special

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.graph.logarithms import (
    inside_expit,
    log_complement,
    log_odds,
    log_of,
    times_log,
    times_log_complement,
)
from tilewalk_engine.graph.maths import (
    equal,
    exp,
    gammaln,
    log,
    log1p,
    log_rising,
    magnitude,
    minimum,
    softplus,
    where,
    xlogy,
)
from tilewalk_engine.graph.node import Node
from tilewalk_engine.model.distributions import tails
from tilewalk_engine.model.distributions.distribution import (
    BINARY,
    COUNT,
    NOT_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    REAL,
    Breach,
    Domain,
    Family,
    first_argument,
)

_SOME_CHANCE = "above 0 and at most 1"


def _successes(n: Node, _: Node) -> Domain:
    return Domain("a whole number from 0 to `n`", 0, n, whole=True)


def log_choose(n: Node, k: Node) -> Node:
    fewer = minimum(k, n - k)  # with the other, two large terms would cancel
    return log_rising(n - fewer + 1, fewer) - gammaln(fewer + 1)


def _own_log_odds(k: Node, p: Node) -> Node | None:
    """Where each count has its own, the logit's formula is quicker. A shared p folds instead."""
    return inside_expit(p) if p.size >= k.size else None


def _bernoulli(k: Node, p: Node) -> Node:
    if eta := _own_log_odds(k, p):
        return _bernoulli_logit(k, eta)
    return times_log(k, p) + times_log_complement(1 - k, p)


def _bernoulli_logit(k: Node, eta: Node) -> Node:
    return -softplus((1 - 2 * k) * eta)


def _binomial(k: Node, n: Node, p: Node) -> Node:
    if eta := _own_log_odds(k, p):
        return _binomial_logit(k, n, eta)
    return times_log(k, p) + times_log_complement(n - k, p) + log_choose(n, k)


def _binomial_logit(k: Node, n: Node, eta: Node) -> Node:
    unlikely = where(eta < 0, k, n - k)  # trials that went against the sign of eta
    surprise = where(unlikely > 0, unlikely * magnitude(eta), 0)
    return log_choose(n, k) - (surprise + n * softplus(-magnitude(eta)))


def _poisson(k: Node, rate: Node) -> Node:
    """A sum's exponentials are needed anyway, and its logarithm would take them all again."""
    log_term = xlogy if rate.operation in ("add", "reduce") else times_log
    return log_term(k, rate) - rate - gammaln(k + 1)


def _poisson_log(k: Node, eta: Node) -> Node:
    finite = where(k > 0, minimum(eta, 1000), 0)  # an infinite eta must not give NaN
    return k * finite - exp(eta) - gammaln(k + 1)


def _neg_binomial_2(k: Node, mu: Node, phi: Node) -> Node:
    odds = times_log(k, mu / (mu + phi)) - phi * log1p(mu / phi)
    return odds + log_rising(phi, k) - gammaln(k + 1)


def _nbinom(k: Node, n: Node, p: Node) -> Node:
    return n * log_of(p) + times_log_complement(k, p) + log_rising(n, k) - gammaln(k + 1)


def _draw_poisson(generator: Generator, rate: AnyArray) -> AnyArray:
    # NumPy refuses rates near 2^63. There the normal limit is exact to a float's precision.
    huge = ~(rate < 1e18)
    limit = np.floor(rate + np.sqrt(rate) * generator.standard_normal(rate.shape))
    return np.where(huge, limit, generator.poisson(np.where(huge, 0, rate)))


def draw_binomial(generator: Generator, n: AnyArray, p: AnyArray) -> AnyArray:
    return generator.binomial(np.minimum(n, 2.0**62).astype(np.int64), p)


def draw_neg_binomial(generator: Generator, shape: AnyArray, scale: AnyArray) -> AnyArray:
    return _draw_poisson(generator, generator.gamma(shape) * scale)


FAMILIES: dict[str, Family] = {
    "bernoulli": Family(
        {"p": PROBABILITY},
        BINARY,
        _bernoulli,
        lambda generator, p: generator.random(p.shape) < p,
        lambda k, p: (log_complement(p) + 0 * k, log_of(p) + 0 * k),  # with k's shape, and its NaN
        centre=first_argument,
    ),
    "bernoulli_logit": Family(
        {"eta": REAL},
        BINARY,
        _bernoulli_logit,
        lambda generator, eta: generator.random(eta.shape) < special.expit(eta),
        lambda k, eta: (0 * k - softplus(eta), 0 * k - softplus(-eta)),
        centre=special.expit,
    ),
    "binomial": Family(
        {"n": COUNT, "p": PROBABILITY},
        _successes,
        _binomial,
        draw_binomial,
        lambda k, n, p: tails.beta(n - k, k + 1, -log_odds(p)),
        location=1,
        centre=np.multiply,
    ),
    "binomial_logit": Family(
        {"n": COUNT, "eta": REAL},
        _successes,
        _binomial_logit,
        lambda generator, n, eta: draw_binomial(generator, n, np.asarray(special.expit(eta))),
        lambda k, n, eta: tails.beta(n - k, k + 1, -eta),
        location=1,
        centre=lambda n, eta: n * special.expit(eta),
    ),
    "poisson": Family(
        {"rate": NOT_NEGATIVE},
        COUNT,
        _poisson,
        _draw_poisson,
        lambda k, rate: tails.gamma(k + 1, rate, log_of(rate))[::-1],
        centre=first_argument,
    ),
    "poisson_log": Family(
        {"eta": REAL},
        COUNT,
        _poisson_log,
        lambda generator, eta: _draw_poisson(generator, np.exp(eta)),
        lambda k, eta: tails.gamma(k + 1, exp(eta), eta)[::-1],
        centre=np.exp,
    ),
    "neg_binomial_2": Family(
        {"mu": NOT_NEGATIVE, "phi": POSITIVE},
        COUNT,
        _neg_binomial_2,
        lambda generator, mu, phi: draw_neg_binomial(generator, phi, mu / phi),
        lambda k, mu, phi: tails.beta(phi, k + 1, log(phi / mu)),
        centre=first_argument,
    ),
    "nbinom": Family(
        {"n": POSITIVE, "p": Domain(_SOME_CHANCE, 0, 1)},
        COUNT,
        _nbinom,
        lambda generator, n, p: draw_neg_binomial(generator, n, (1 - p) / p),
        lambda k, n, p: tails.beta(n, k + 1, log_odds(p)),
        # By its logarithm, since a `p` that has only rounded to 0 has a density.
        rules=lambda _, p: [Breach(equal(log_of(p), -np.inf), p, "p", _SOME_CHANCE)],
        location=None,
    ),
}
