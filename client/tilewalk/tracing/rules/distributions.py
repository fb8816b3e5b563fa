"""The distributions of `scipy.stats`, as formulas on symbols."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewalk.tracing.graph import as_number
from tilewalk.tracing.paths import refuse
from tilewalk.tracing.rules import linear_algebra
from tilewalk.tracing.rules.elementwise import (
    INF,
    betainc,
    betaln,
    erf,
    erfc,
    expit,
    gammainc,
    gammaincc,
    gammaln,
    i0e,
    log_ndtr,
    ndtr,
    where,
    xlog1py,
    xlogy,
)
from tilewalk.tracing.rules.reductions import all_of, total
from tilewalk.tracing.symbol import lift, plain, unwrap, varies, wrap

PI = math.pi
LOG_ROOT_TWO_PI = 0.5 * math.log(2 * PI)
Formula = Callable[..., Any]


@dataclass(frozen=True)
class Family:
    """Formulas take the standardised value, and then SciPy's shape arguments."""

    log_density: Formula
    support: Formula = lambda *_: (-INF, INF)
    valid: Formula = lambda *shapes: _all_hold(shape > 0 for shape in shapes)
    cdf: Formula | None = None
    sf: Formula | None = None


def _all_hold(tests: Any) -> Any:
    result = np.True_
    for test in tests:
        result = result & test
    return result


def _positive(*_: Any) -> tuple[float, float]:
    return 0.0, INF


def _normal(z: Any) -> Any:
    return -0.5 * z**2 - LOG_ROOT_TWO_PI


def _student(z: Any, df: Any) -> Any:
    height = gammaln(0.5 * df + 0.5) - gammaln(0.5 * df) - 0.5 * np.log(PI * df)
    return height - (0.5 * df + 0.5) * np.log1p(z**2 / df)


def _student_below(z: Any, df: Any) -> Any:
    tail = 0.5 * betainc(0.5 * df, 0.5, df / (df + z**2))
    return where(z < 0, tail, 1 - tail)


def _truncated_normal(z: Any, a: Any, b: Any) -> Any:
    low, high = where(a > 0, -b, a), where(a > 0, -a, b)  # the lower tail keeps its digits
    return _normal(z) - (log_ndtr(high) + np.log(-np.expm1(log_ndtr(low) - log_ndtr(high))))


def _gamma(z: Any, a: Any) -> Any:
    return xlogy(a - 1, z) - z - gammaln(a)


def _binomial(k: Any, n: Any, p: Any) -> Any:
    ways = gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
    return ways + xlogy(k, p) + xlog1py(n - k, -p)


def _negative_binomial(k: Any, n: Any, p: Any) -> Any:
    return gammaln(n + k) - gammaln(k + 1) - gammaln(n) + n * np.log(p) + xlog1py(k, -p)


def _probability(*shapes: Any) -> Any:
    return (shapes[-1] >= 0) & (shapes[-1] <= 1)


_LOG_UNIFORM = Family(
    lambda z, a, b: -np.log(z) - np.log(np.log(b) - np.log(a)),
    lambda a, b: (a, b),
    lambda a, b: (a > 0) & (b > a),
)
FAMILIES = {
    "norm": Family(_normal, cdf=ndtr, sf=lambda z: ndtr(-z)),
    "halfnorm": Family(
        lambda z: _normal(z) + math.log(2),
        _positive,
        cdf=lambda z: erf(z / math.sqrt(2)),
        sf=lambda z: erfc(z / math.sqrt(2)),
    ),
    "truncnorm": Family(_truncated_normal, lambda a, b: (a, b), lambda a, b: a < b),
    "skewnorm": Family(
        lambda z, a: _normal(z) + log_ndtr(a * z) + math.log(2), valid=lambda a: True
    ),
    "lognorm": Family(
        lambda z, s: _normal(np.log(z) / s) - np.log(s * z),
        _positive,
        cdf=lambda z, s: ndtr(np.log(z) / s),
        sf=lambda z, s: ndtr(-np.log(z) / s),
    ),
    "uniform": Family(lambda z: 0.0, lambda: (0.0, 1.0), cdf=lambda z: z, sf=lambda z: 1 - z),
    "loguniform": _LOG_UNIFORM,
    "reciprocal": _LOG_UNIFORM,
    "t": Family(_student, cdf=_student_below, sf=lambda z, df: _student_below(-z, df)),
    "cauchy": Family(
        lambda z: -np.log1p(z**2) - math.log(PI),
        cdf=lambda z: np.arctan2(1, -z) / PI,
        sf=lambda z: np.arctan2(1, z) / PI,
    ),
    "halfcauchy": Family(lambda z: -np.log1p(z**2) - math.log(PI / 2), _positive),
    "laplace": Family(lambda z: -abs(z) - math.log(2)),
    "logistic": Family(
        lambda z: -abs(z) - 2 * np.log1p(np.exp(-abs(z))), cdf=expit, sf=lambda z: expit(-z)
    ),
    "expon": Family(lambda z: -z, _positive, cdf=lambda z: -np.expm1(-z), sf=lambda z: np.exp(-z)),
    "gamma": Family(
        _gamma, _positive, cdf=lambda z, a: gammainc(a, z), sf=lambda z, a: gammaincc(a, z)
    ),
    "chi2": Family(
        lambda z, df: _gamma(z / 2, df / 2) - math.log(2),
        _positive,
        cdf=lambda z, df: gammainc(df / 2, z / 2),
        sf=lambda z, df: gammaincc(df / 2, z / 2),
    ),
    "invgamma": Family(lambda z, a: -(a + 1) * np.log(z) - 1 / z - gammaln(a), _positive),
    "beta": Family(
        lambda z, a, b: xlogy(a - 1, z) + xlog1py(b - 1, -z) - betaln(a, b),
        lambda *_: (0.0, 1.0),
        cdf=lambda z, a, b: betainc(a, b, z),
        sf=lambda z, a, b: betainc(b, a, 1 - z),
    ),
    "weibull_min": Family(
        lambda z, c: np.log(c) + xlogy(c - 1, z) - z**c,
        _positive,
        cdf=lambda z, c: -np.expm1(-(z**c)),
        sf=lambda z, c: np.exp(-(z**c)),
    ),
    "rayleigh": Family(lambda z: np.log(z) - 0.5 * z**2, _positive),
    "maxwell": Family(lambda z: 2 * np.log(z) + _normal(z) + math.log(2), _positive),
    "pareto": Family(lambda z, b: np.log(b) - (b + 1) * np.log(z), lambda b: (1.0, INF)),
    "powerlaw": Family(lambda z, a: np.log(a) + xlogy(a - 1, z), lambda a: (0.0, 1.0)),
    "gumbel_r": Family(lambda z: -z - np.exp(-z), cdf=lambda z: np.exp(-np.exp(-z))),
    "gumbel_l": Family(lambda z: z - np.exp(z), sf=lambda z: np.exp(-np.exp(z))),
    "fisk": Family(
        lambda z, c: np.log(c) + xlogy(c - 1, z) - 2 * np.log1p(z**c),
        _positive,
        cdf=lambda z, c: 1 / (1 + z**-c),
        sf=lambda z, c: 1 / (1 + z**c),
    ),
    "invweibull": Family(
        lambda z, c: np.log(c) - (c + 1) * np.log(z) - z**-c,
        _positive,
        cdf=lambda z, c: np.exp(-(z**-c)),
    ),
    "lomax": Family(
        lambda z, c: np.log(c) - (c + 1) * np.log1p(z),
        _positive,
        sf=lambda z, c: np.exp(-c * np.log1p(z)),
    ),
    "exponnorm": Family(lambda z, k: (0.5 / k - z) / k + log_ndtr(z - 1 / k) - np.log(k)),
    "laplace_asymmetric": Family(lambda z, k: where(z < 0, z / k, -z * k) - np.log(k + 1 / k)),
    "rice": Family(
        lambda z, b: np.log(z * i0e(z * b)) - 0.5 * (z - b) ** 2, _positive, lambda b: b >= 0
    ),
    "vonmises": Family(
        lambda z, k: k * (np.cos(z) - 1) - np.log(2 * PI * i0e(k)), valid=lambda k: k >= 0
    ),
    "betabinom": Family(
        lambda k, n, a, b: (
            betaln(k + a, n - k + b) - betaln(a, b) - betaln(k + 1, n - k + 1) - np.log(n + 1)
        ),
        lambda n, a, b: (0.0, n),
        lambda n, a, b: (a > 0) & (b > 0),
    ),
    "poisson": Family(
        lambda k, mu: xlogy(k, mu) - mu - gammaln(k + 1),
        _positive,
        lambda mu: mu >= 0,
        cdf=lambda k, mu: gammaincc(np.floor(k) + 1, mu),
        sf=lambda k, mu: gammainc(np.floor(k) + 1, mu),
    ),
    "bernoulli": Family(
        lambda k, p: xlogy(k, p) + xlog1py(1 - k, -p), lambda p: (0.0, 1.0), _probability
    ),
    "binom": Family(_binomial, lambda n, p: (0.0, n), _probability),
    "nbinom": Family(_negative_binomial, _positive, lambda n, p: (n > 0) & _probability(p)),
    "geom": Family(lambda k, p: xlog1py(k - 1, -p) + np.log(p), lambda p: (1.0, INF), _probability),
}


def _number(value: Any) -> Any:
    symbol = lift(value)
    return wrap(as_number(symbol.node), symbol.mask)


def _unless(test: Any, value: Any, otherwise: Any) -> Any:
    """`where`, left out if the data alone show that the test always holds."""
    return value if not varies(test) and np.all(test) else where(test, value, otherwise)


def _log(value: Any) -> Any:
    """A tail that is an exponential keeps its logarithm where it would underflow."""
    x = lift(value)
    return wrap(x.node.arguments[0], x.mask) if x.node.operation == "exp" else np.log(value)


def univariate(distribution: Any, method: str, x: Any, /, *args: Any, **given: Any) -> Any:
    """`distribution.method(x, *args, **given)`."""
    name, discrete = distribution.name, hasattr(distribution, "pmf")
    words = (distribution.shapes or "").replace(",", " ").split()
    given |= dict(zip([*words, "loc", "scale"], args, strict=False))
    shapes = [_number(given[word]) for word in words]
    loc, scale, x = _number(given.get("loc", 0)), _number(given.get("scale", 1)), _number(x)
    family, kind = FAMILIES.get(name), method.removeprefix("log")
    if family is None or not (kind in ("pdf", "pmf") or getattr(family, kind, None)):
        refuse(
            f"`scipy.stats.{name}.{method}` cannot be traced where it depends on parameters.",
            "Write its formula with NumPy and scipy.special.",
        )
    z = (x - loc) / scale
    ends = [
        np.True_ if not varies(end) and np.all(np.isinf(end)) else inside(x, loc + end * scale)
        for end, inside in zip(family.support(*shapes), (np.greater_equal, np.less_equal))  # noqa: B905
    ]
    valid = family.valid(*shapes) & (scale > 0)
    if kind in ("cdf", "sf"):
        if name == "norm" and method != kind:
            return _unless(valid, log_ndtr(z if kind == "cdf" else -z), np.nan)
        share, none, whole = getattr(family, kind)(z, *shapes), 0.0, 1.0
        if method != kind:
            share, none, whole = _log(share), -INF, 0.0
        below, above = (none, whole) if kind == "cdf" else (whole, none)
        return _unless(valid, _unless(ends[1], _unless(ends[0], share, below), above), np.nan)
    inside = ends[0] & ends[1] & (np.floor(z) == z if discrete else True)
    value = _unless(inside, family.log_density(z, *shapes) - np.log(scale), -INF)
    value = _unless(valid, value, np.nan)
    if np.ndim(value) < np.ndim(z):
        value = value + np.zeros_like(z)
    return np.exp(value) if method == kind else value


def _distances(x: Any, mean: Any, cov: Any) -> tuple[Any, Any, int]:
    """Each point's squared Mahalanobis distance, the log determinant, and the dimensions."""
    spread = plain(cov)
    size = len(spread) if spread.ndim else 1 if mean is None else np.size(plain(mean))
    gaps = (plain(x) - (0.0 if mean is None else plain(mean))).reshape(-1, size)
    if spread.ndim < 2:
        log_determinant, squares = total(np.log(spread * np.ones(size))), gaps * (gaps / spread)
    elif spread.known:
        log_determinant = np.linalg.slogdet(unwrap(spread))[1]
        squares = gaps * (gaps @ np.linalg.inv(unwrap(spread)))
    else:
        factor = linear_algebra.cholesky(spread)
        log_determinant = 2 * total(np.log(factor.diagonal()))
        squares = linear_algebra.solve_triangular(factor, gaps.T, lower=True).T ** 2
    return total(squares, None if len(gaps) == 1 else -1), log_determinant, size


def multivariate_normal(x: Any, mean: Any = None, cov: Any = 1, allow_singular: Any = False) -> Any:
    squares, log_determinant, size = _distances(x, mean, cov)
    return -0.5 * (squares + log_determinant) - size * LOG_ROOT_TWO_PI


def multivariate_t(x: Any, loc: Any = None, shape: Any = 1, df: Any = 1) -> Any:
    squares, log_determinant, size = _distances(x, loc, shape)
    height = gammaln(0.5 * (df + size)) - gammaln(0.5 * df) - 0.5 * size * np.log(PI * df)
    return height - 0.5 * (log_determinant + (df + size) * np.log1p(squares / df))


def multinomial(x: Any, n: Any, p: Any) -> Any:
    counts, shares = plain(x), plain(p)
    value = gammaln(n + 1) + total(xlogy(counts, shares) - gammaln(1 + counts), -1)
    return _unless(total(counts, -1) == n, value, -INF)


def dirichlet(x: Any, alpha: Any) -> Any:
    shares: Any = plain(x)
    alpha = plain(alpha)
    if len(shares) < len(alpha):
        shares = np.append(shares, 1 - total(shares))
    value = gammaln(total(alpha)) - total(gammaln(alpha)) + total(xlogy(alpha - 1, shares))
    return where(all_of(shares >= 0), value, np.nan)
