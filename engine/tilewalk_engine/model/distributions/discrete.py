"""The less common distributions of whole numbers, under Stan's names and with its arguments."""

import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.graph import arrays, choices
from tilewalk_engine.graph.known import known
from tilewalk_engine.graph.maths import (
    digamma,
    gammaln,
    log,
    log_rising,
    magnitude,
    maximum,
    minimum,
    softplus,
    where,
    xlog1py,
)
from tilewalk_engine.graph.node import Node
from tilewalk_engine.model.distributions import counts, tails
from tilewalk_engine.model.distributions.distribution import (
    COUNT,
    POSITIVE,
    REAL,
    Breach,
    Domain,
    Family,
)

_WHOLE = Domain("a whole number", whole=True)
_IN_URN = Domain("a whole number from 0 to 999,999,999", 0, 1e9 - 1, whole=True)  # as NumPy draws


def summed_tails(k: Node, log_masses: Node) -> tails.Sides:
    """From the masses of 0, 1, 2 and so on, along a last axis."""
    is_below = choices.numbers(log_masses.shape[-1]) <= arrays.index(k, ..., None)
    below, above = (
        choices.logsumexp(where(side, log_masses, -math.inf), -1) + 0 * k  # NaN stays NaN
        for side in (is_below, ~is_below)
    )
    return tails.from_smaller(below, above)


def _log_masses(log_density: Callable[..., Node], last: Node, what: str, *arguments: Node) -> Node:
    """Of each count up to `last`, along a new axis."""
    ends = known(last, f"These tails are added up count by count, so {what}")
    counted = choices.numbers(int(ends.max(initial=0, where=np.isfinite(ends))) + 1)
    masses = log_density(counted, *(arrays.index(a, ..., None) for a in arguments))
    return where(counted > arrays.index(last, ..., None), -math.inf, masses)


def _neg_binomial(k: Node, alpha: Node, beta: Node) -> Node:
    odds = -alpha * softplus(-log(beta)) - xlog1py(k, beta)
    return odds + log_rising(alpha, k) - gammaln(k + 1)


def _neg_binomial_2_log(k: Node, eta: Node, phi: Node) -> Node:
    log_odds = eta - log(phi)
    against = where(log_odds < 0, -k * maximum(log_odds, -1e300), phi * log_odds)
    odds = -against - (k + phi) * softplus(-magnitude(log_odds))
    return odds + log_rising(phi, k) - gammaln(k + 1)


def _beta_binomial(k: Node, n: Node, alpha: Node, beta: Node) -> Node:
    rises = log_rising(alpha, k) + log_rising(beta, n - k) - log_rising(alpha + beta, n)
    return rises + counts.log_choose(n, k)


def _beta_neg_binomial(k: Node, r: Node, alpha: Node, beta: Node) -> Node:
    r, beta = minimum(r, beta), maximum(r, beta)  # it is symmetric, and a large r would cancel
    rises = log_rising(alpha, r) + log_rising(beta, k) - log_rising(alpha + beta, r + k)
    return rises + log_rising(r, k) - gammaln(k + 1)


def _beta_neg_binomial_tails(k: Node, *arguments: Node) -> tails.Sides:
    masses = _log_masses(_beta_neg_binomial, maximum(k, 0), "the count", *arguments)
    below = minimum(choices.logsumexp(masses, -1), 0) + 0 * k
    return below, tails.complement(below)


def _draw_beta_neg_binomial(
    generator: Generator, r: AnyArray, alpha: AnyArray, beta: AnyArray
) -> AnyArray:
    return counts.draw_neg_binomial(generator, r, generator.gamma(beta) / generator.gamma(alpha))


def _hypergeometric(k: Node, n: Node, a: Node, b: Node) -> Node:
    ways = counts.log_choose(a, k) + counts.log_choose(b, n - k) - counts.log_choose(a + b, n)
    return where((k > a) | (n - k > b), -math.inf, ways)


def _log_beyond(k: Node, alpha: Node) -> Node:
    """The Yule-Simon mass above k."""
    fewer = minimum(k, alpha)  # with the other, two large terms would cancel
    whole = gammaln(fewer + 1) - log_rising(maximum(k, alpha) + 1, fewer)
    return where(alpha < 1e-8, -alpha * (digamma(k + 1) + np.euler_gamma), whole)


def _draw_yule_simon(generator: Generator, alpha: AnyArray) -> AnyArray:
    odds = np.expm1(generator.exponential(1 / alpha))
    return 1.0 + counts.draw_neg_binomial(generator, np.ones(alpha.shape), odds)


FAMILIES: dict[str, Family] = {
    "neg_binomial": Family(
        {"alpha": POSITIVE, "beta": POSITIVE},
        COUNT,
        _neg_binomial,
        lambda generator, alpha, beta: counts.draw_neg_binomial(generator, alpha, 1 / beta),
        lambda k, alpha, beta: tails.beta(alpha, k + 1, log(beta)),
        location=None,
        centre=np.divide,
    ),
    "neg_binomial_2_log": Family(
        {"eta": REAL, "phi": POSITIVE},
        COUNT,
        _neg_binomial_2_log,
        lambda generator, eta, phi: counts.draw_neg_binomial(generator, phi, np.exp(eta) / phi),
        lambda k, eta, phi: tails.beta(phi, k + 1, log(phi) - eta),
        centre=lambda eta, phi: np.exp(eta),
    ),
    "beta_binomial": Family(
        {"n": COUNT, "alpha": POSITIVE, "beta": POSITIVE},
        lambda n, *_: Domain("a whole number from 0 to `n`", 0, n, whole=True),
        _beta_binomial,
        lambda generator, n, a, b: counts.draw_binomial(generator, n, generator.beta(a, b)),
        lambda k, n, *rest: summed_tails(k, _log_masses(_beta_binomial, n, "`n`", n, *rest)),
        location=1,
        centre=lambda n, alpha, beta: n * alpha / (alpha + beta),
    ),
    "beta_neg_binomial": Family(
        {"r": POSITIVE, "alpha": POSITIVE, "beta": POSITIVE},
        COUNT,
        _beta_neg_binomial,
        _draw_beta_neg_binomial,
        _beta_neg_binomial_tails,
        location=None,
    ),
    "hypergeometric": Family(
        {"n": COUNT, "a": _IN_URN, "b": _IN_URN},
        lambda n, a, b: Domain(
            "a whole number from `max(n - b, 0)` to `min(n, a)`",
            maximum(n - b, 0),
            minimum(n, a),
            whole=True,
        ),
        _hypergeometric,
        lambda generator, n, a, b: generator.hypergeometric(*np.array([a, b, n], np.int64)),
        lambda k, n, *rest: summed_tails(k, _log_masses(_hypergeometric, n, "`n`", n, *rest)),
        rules=lambda n, a, b: [Breach(n > a + b, n, "n", "at most `a + b`")],
        location=None,
        centre=lambda n, a, b: n * a / (a + b),
    ),
    "discrete_range": Family(
        {"lower": _WHOLE, "upper": _WHOLE},
        lambda low, high: Domain("a whole number from `lower` to `upper`", low, high, whole=True),
        lambda k, low, high: 0 * k - log(high - low + 1),  # the product has k's shape, and its NaN
        lambda generator, low, high: low + np.floor((high - low + 1) * generator.random(low.shape)),
        lambda k, low, high: tails.shares(k - low + 1, high - k),
        rules=lambda low, high: [Breach(high < low, high, "upper", "`lower` or more")],
        location=None,
    ),
    "yule_simon": Family(
        {"alpha": POSITIVE},
        Domain("a whole number, 1 or more", 1, whole=True),
        lambda k, alpha: _log_beyond(k, alpha) + log(alpha) - log(k),
        _draw_yule_simon,
        lambda k, alpha: (tails.complement(_log_beyond(k, alpha)), _log_beyond(k, alpha)),
    ),
}
