"""The model language in mpmath, written apart from the engine: the reference for gradients.

A model's expressions are Python's, so its text runs here on NumPy arrays of mpmath's numbers.
"""

import itertools
import re
from dataclasses import dataclass, replace
from functools import cache, partial, reduce

import mpmath as mp
import numpy as np

from tests.engine.gradient import precise_matrices

DIGITS = 70


@np.errstate(invalid="ignore")
def numbers(array):
    return np.frompyfunc(mp.mpf, 1, 1)(np.asarray(array, float))


def _each(function):
    return lambda *x: np.frompyfunc(function, len(x), 1)(*x)


def _xlogy(x, y):
    return x * mp.log(y) if x else mp.mpf(0)


def _expit(x):
    return 1 / (1 + mp.exp(-x))


def _kepler(m, e):
    return mp.findroot(lambda x: x - e * mp.sin(x) - m, (m - 1, m + 1), solver="anderson")


def _voigt(x, sigma, gamma):
    z = (x + 1j * gamma) / (sigma * mp.sqrt(2))
    return (mp.exp(-z * z) * mp.erfc(-1j * z)).real / (sigma * mp.sqrt(2 * mp.pi))


ELEMENTWISE = {
    **{name: getattr(mp, name) for name in "exp log log10 log1p expm1 sqrt floor erf".split()},  # noqa: SIM905
    **{name: getattr(mp, name) for name in "sin cos tan sinh cosh tanh erfc".split()},  # noqa: SIM905
    **{f"arc{name}": getattr(mp, f"a{name}") for name in ["sin", "cos", "tan", "tan2"]},
    "abs": abs,
    "gammaln": lambda x: mp.log(abs(mp.gamma(x))),
    "digamma": mp.digamma,
    **{f"j{n}": partial(mp.besselj, n) for n in (0, 1)},
    **{f"i{n}": partial(mp.besseli, n) for n in (0, 1)},
    **{f"i{n}e": lambda x, n=n: mp.besseli(n, x) * mp.exp(-abs(x)) for n in (0, 1)},
    "expit": _expit,
    "logit": lambda p: mp.log(p / (1 - p)),
    "logaddexp": lambda x, y: max(x, y) + mp.log1p(mp.exp(-abs(x - y))),
    "minimum": min,
    "maximum": max,
    "clip": lambda x, low, high: min(max(x, low), high),
    "kepler": _kepler,
    "voigt": _voigt,
}


@dataclass
class Distribution:
    log_density: object
    below: object  # the mass up to x
    above: object = None  # where 1 less the other would lose its digits
    low: object = -mp.inf
    high: object = mp.inf

    def mass_below(self, x):
        return self.below(x) if self.low < x < self.high else mp.mpf(x > self.low)

    def mass_above(self, x):
        inside = self.above and self.low < x < self.high
        return self.above(x) if inside else 1 - self.mass_below(x)


def _symmetric(log_density, below, mu, s):
    return Distribution(
        lambda x: log_density((x - mu) / s) - mp.log(s),
        lambda x: below((x - mu) / s),
        lambda x: below((mu - x) / s),
    )


def _folded(whole):
    return Distribution(
        lambda x: whole.log_density(x) + mp.log(2) if x >= 0 else -mp.inf,
        lambda x: 1 - 2 * whole.above(x),
        lambda x: 2 * whole.above(x),
        low=0,
    )


def _mapped(inner, forward, slope):
    """Of x, where `forward(x)` follows `inner`."""
    sides = [lambda x: inner.mass_below(forward(x)), lambda x: inner.mass_above(forward(x))]
    return Distribution(
        lambda x: inner.log_density(forward(x)) + mp.log(abs(slope(x))),
        *sides[:: 1 if slope(mp.mpf(1)) > 0 else -1],
        low=0,
    )


def _incomplete_beta(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True) if 0 <= x <= 1 else mp.nan


def _incomplete_gamma(a, z):
    """Both sides. mpmath's own upper one is slow near the peak of a large shape."""
    if z < 0:
        return mp.nan, mp.nan
    if z > 1.1 * a + 20:
        upper = mp.gammainc(a, z, regularized=True)
        return 1 - upper, upper
    lower = z**a * mp.exp(-z) / mp.gamma(a + 1) * mp.hyp1f1(1, a + 1, z, maxterms=10**5)
    return lower, 1 - lower


def normal(mu, sigma):
    return _symmetric(lambda z: -(z * z + mp.log(2 * mp.pi)) / 2, mp.ncdf, mu, sigma)


def student_t(nu, mu, sigma):
    def below(z):
        if abs(z) < 1:
            return (1 + mp.sign(z) * _incomplete_beta(0.5, nu / 2, z * z / (nu + z * z))) / 2
        tail = _incomplete_beta(nu / 2, 0.5, nu / (nu + z * z)) / 2
        return tail if z < 0 else 1 - tail

    peak = -mp.log(mp.beta(nu / 2, 0.5) * mp.sqrt(nu))
    return _symmetric(lambda z: peak - (nu + 1) / 2 * mp.log1p(z * z / nu), below, mu, sigma)


def laplace(mu, s):
    def below(z):
        return mp.exp(z) / 2 if z < 0 else 1 - mp.exp(-z) / 2

    return _symmetric(lambda z: -abs(z) - mp.log(2), below, mu, s)


def uniform(a, b):
    return Distribution(
        lambda x: -mp.log(b - a) if a <= x <= b else -mp.inf,
        lambda x: (x - a) / (b - a),
        low=a,
        high=b,
    )


def gamma(shape, rate):
    return Distribution(
        lambda x: (
            _xlogy(shape - 1, x) - rate * x + shape * mp.log(rate) - mp.loggamma(shape)
            if x >= 0
            else -mp.inf
        ),
        lambda x: _incomplete_gamma(shape, rate * x)[0],
        lambda x: _incomplete_gamma(shape, rate * x)[1],
        low=0,
    )


def beta(a, b):
    return Distribution(
        lambda x: (
            _xlogy(a - 1, x) + _xlogy(b - 1, 1 - x) - mp.log(mp.beta(a, b))
            if 0 <= x <= 1
            else -mp.inf
        ),
        lambda x: _incomplete_beta(a, b, x),
        lambda x: _incomplete_beta(b, a, 1 - x),
        low=0,
        high=1,
    )


def weibull(shape, scale):
    return Distribution(
        lambda x: (
            _xlogy(shape - 1, x / scale) - (x / scale) ** shape + mp.log(shape / scale)
            if x >= 0
            else -mp.inf
        ),
        lambda x: -mp.expm1(-((x / scale) ** shape)),
        lambda x: mp.exp(-((x / scale) ** shape)),
        low=0,
    )


_bessel = cache(mp.besseli)


def von_mises(mu, kappa):
    def below(z):  # its Fourier series
        terms = (_bessel(n, kappa) * mp.sin(n * z) / n for n in range(1, 40))
        inside = 0.5 + (z + 2 * mp.fsum(terms) / mp.besseli(0, kappa)) / (2 * mp.pi)
        return inside if abs(z) < mp.pi else mp.mpf(z > 0)

    area = 2 * mp.pi * mp.besseli(0, kappa)
    return _symmetric(lambda z: kappa * mp.cos(z) - mp.log(area), below, mu, 1)


def _binomial(n, p, q):
    def mass(k):
        return mp.binomial(n, k) * p**k * q ** (n - k) if min(p, q) >= 0 else mp.nan

    return Distribution(
        lambda k: mp.log(mass(k)),
        lambda k: mp.fsum(map(mass, range(int(min(k, n)) + 1))),
        lambda k: mp.fsum(map(mass, range(int(k) + 1, int(n) + 1))),
    )


def poisson(rate):
    return Distribution(
        lambda k: _xlogy(k, rate) - rate - mp.loggamma(k + 1) if rate >= 0 else mp.nan,
        lambda k: _incomplete_gamma(k + 1, rate)[1],
        lambda k: _incomplete_gamma(k + 1, rate)[0],
    )


def nbinom(n, p):
    return Distribution(
        lambda k: mp.log(mp.binomial(k + n - 1, k) * p**n) + _xlogy(k, 1 - p) if p <= 1 else mp.nan,
        lambda k: _incomplete_beta(n, k + 1, p),
        lambda k: _incomplete_beta(k + 1, n, 1 - p),
    )


def logistic(mu, s):
    return _symmetric(lambda z: -abs(z) - 2 * mp.log1p(mp.exp(-abs(z))), _expit, mu, s)


def gumbel(mu, s):
    def fall(x):
        return mp.exp(min((mu - x) / s, 1000))

    return Distribution(
        lambda x: (mu - x) / s - fall(x) - mp.log(s),
        lambda x: mp.exp(-fall(x)),
        lambda x: -mp.expm1(-fall(x)),
    )


def skew_normal(xi, omega, alpha):
    def below(z, alpha):  # Φ(z) less twice Owen's T, by its series where that keeps 50 digits
        if z * z * (1 + alpha * alpha) > 80:
            return mp.nan
        a = min(abs(alpha), 1 / abs(alpha)) if alpha else 0
        h = abs(z) * max(abs(alpha), 1)
        term = tail = mp.exp(-h * h / 2)
        power, t = a, mp.atan(a)
        for j in range(250):
            t -= power * (1 - tail) / (2 * j + 1)
            term *= h * h / (2 * j + 2)
            tail, power = tail + term, -power * a * a
        t /= 2 * mp.pi
        if abs(alpha) > 1:
            t = (mp.ncdf(abs(z)) + mp.ncdf(h)) / 2 - mp.ncdf(abs(z)) * mp.ncdf(h) - t
        return mp.ncdf(z) - 2 * mp.sign(alpha) * t

    return Distribution(
        lambda x: normal(xi, omega).log_density(x) + mp.log(2 * mp.ncdf(alpha * (x - xi) / omega)),
        lambda x: below((x - xi) / omega, alpha),
        lambda x: below((xi - x) / omega, -alpha),
    )


def skew_double_exponential(mu, sigma, tau):
    def fall(x):
        return 2 * (x - mu) / sigma * ((x < mu) - tau)

    return Distribution(
        lambda x: mp.log(2 * tau * (1 - tau) / sigma) + fall(x),
        lambda x: tau * mp.exp(fall(x)) if x < mu else 1 - (1 - tau) * mp.exp(fall(x)),
        lambda x: 1 - tau * mp.exp(fall(x)) if x < mu else (1 - tau) * mp.exp(fall(x)),
    )


def exp_mod_normal(mu, sigma, rate):
    def delayed(x):
        shifted = mu + rate * sigma**2
        return mp.exp(rate * ((mu + shifted) / 2 - x)) * mp.ncdf(x, shifted, sigma)

    return Distribution(
        lambda x: mp.log(rate * delayed(x)),
        lambda x: mp.ncdf(x, mu, sigma) - delayed(x),
        lambda x: mp.ncdf(-x, -mu, sigma) + delayed(x),
    )


def lomax(mu, scale, alpha):
    return Distribution(
        lambda x: (
            mp.log(alpha / scale) - (alpha + 1) * mp.log1p((x - mu) / scale) if x >= mu else -mp.inf
        ),
        lambda x: -mp.expm1(-alpha * mp.log1p((x - mu) / scale)),
        lambda x: mp.exp(-alpha * mp.log1p((x - mu) / scale)),
        low=mu,
    )


def inv_gamma(a, scale):
    return _mapped(gamma(a, scale), lambda x: 1 / x, lambda x: -1 / x**2)


def _counted(mass, first=0, last=mp.inf):
    def within(k):
        return mass(k) if first <= k <= last else mp.mpf(0)

    def below(k):
        return mp.fsum(map(within, range(int(first), int(k) + 1)))

    return Distribution(lambda k: mp.log(within(k)), below, low=first - 1, high=last)


def _categorical(p):
    return _counted(lambda k: p[int(k)], last=len(p) - 1)


def _ordinal(noise):
    def each(eta, cuts):
        return _categorical(np.diff([0, *(noise.below(cut - eta) for cut in cuts), 1]))

    return lambda eta, cuts: _each(lambda one: each(one, cuts))(eta)


def _softmax(x):
    return _each(mp.exp)(x) / np.sum(_each(mp.exp)(x), -1, keepdims=True)


def _counts(weight, total):
    """`weight(place, k)` and `total(n)` are the factors beside the multinomial coefficient."""
    return lambda x: mp.log(
        mp.factorial(sum(x))
        / total(sum(x))
        * mp.fprod(weight(place, k) / mp.factorial(k) for place, k in enumerate(x))
    )


def _multinomial(p):
    return _counts(lambda place, k: p[place] ** k, lambda n: 1)


def _censored(inner, low, high):
    def log_density(x):
        ends = {low: inner.mass_below, high: inner.mass_above}
        return mp.log(ends[x](x)) if x in ends else inner.log_density(x)

    return Distribution(log_density, inner.below, inner.above)


def _with_zeros(p, inner, kept):
    """Of counts. `kept` is whether the inner distribution keeps its own zeros."""
    lost = 0 if kept else mp.exp(inner.log_density(0))
    return _counted(
        lambda k: (
            p * (k == 0) + (1 - p) * (mp.exp(inner.log_density(k)) - lost * (k == 0)) / (1 - lost)
        )
    )


def _hmm(initial, transition, emissions):
    def chance(path, x):
        moves = (transition[i][j] for i, j in itertools.pairwise(path))
        seen = (emissions[k].log_density(y) for k, y in zip(path, x, strict=True))
        return initial[path[0]] * mp.fprod(moves) * mp.exp(mp.fsum(seen))

    def paths(x):
        return {p: chance(p, x) for p in itertools.product(range(len(initial)), repeat=len(x))}

    def log_density(x):
        return mp.log(mp.fsum(paths(x).values()))

    log_density.paths = paths
    return log_density


def _hidden_states(chain, x):
    return lambda path: mp.log(chain.paths(x)[tuple(path)]) - chain(x)


def _state_probabilities(chain, x):
    paths = chain.paths(x)
    states = np.arange(max(map(max, paths)) + 1)
    return sum((np.array(p)[:, None] == states) * w for p, w in paths.items()) / sum(paths.values())


FAMILIES = {
    "normal": normal,
    "halfnormal": lambda sigma: _folded(normal(0, sigma)),
    "lognormal": lambda mu, sigma: _mapped(normal(mu, sigma), mp.log, lambda x: 1 / x),
    "student_t": student_t,
    "cauchy": lambda mu, s: student_t(mp.mpf(1), mu, s),
    "halfcauchy": lambda s: _folded(student_t(mp.mpf(1), 0, s)),
    "laplace": laplace,
    "uniform": uniform,
    "loguniform": lambda a, b: _mapped(uniform(mp.log(a), mp.log(b)), mp.log, lambda x: 1 / x),
    "exponential": lambda rate: weibull(1, 1 / rate),
    "gamma": gamma,
    "inv_gamma": inv_gamma,
    "beta": beta,
    "weibull": weibull,
    "von_mises": von_mises,
    "bernoulli": lambda p: _binomial(1, p, 1 - p),
    "bernoulli_logit": lambda eta: _binomial(1, _expit(eta), _expit(-eta)),
    "binomial": lambda n, p: _binomial(n, p, 1 - p),
    "binomial_logit": lambda n, eta: _binomial(n, _expit(eta), _expit(-eta)),
    "poisson": poisson,
    "poisson_log": lambda eta: poisson(mp.exp(eta)),
    "neg_binomial_2": lambda mu, phi: nbinom(phi, phi / (mu + phi)),
    "nbinom": nbinom,
    "double_exponential": laplace,
    "logistic": logistic,
    "gumbel": gumbel,
    "skew_normal": skew_normal,
    "skew_double_exponential": skew_double_exponential,
    "exp_mod_normal": exp_mod_normal,
    "chi_square": lambda nu: gamma(nu / 2, mp.mpf(0.5)),
    "inv_chi_square": lambda nu: inv_gamma(nu / 2, mp.mpf(0.5)),
    "scaled_inv_chi_square": lambda nu, sigma: inv_gamma(nu / 2, nu * sigma**2 / 2),
    "rayleigh": lambda sigma: weibull(2, sigma * mp.sqrt(2)),
    "frechet": lambda a, s: _mapped(weibull(a, 1 / s), lambda x: 1 / x, lambda x: -1 / x**2),
    "loglogistic": lambda a, b: _mapped(logistic(mp.log(a), 1 / b), mp.log, lambda x: 1 / x),
    "pareto": lambda y_min, alpha: lomax(y_min, y_min, alpha),
    "pareto_type_2": lomax,
    "beta_proportion": lambda mu, kappa: beta(mu * kappa, (1 - mu) * kappa),
    "neg_binomial": lambda alpha, beta: nbinom(alpha, beta / (1 + beta)),
    "neg_binomial_2_log": lambda eta, phi: replace(
        nbinom(phi, _expit(mp.log(phi) - eta)),
        log_density=lambda k: (
            mp.log(mp.binomial(k + phi - 1, k) * (mp.exp(eta) / phi) ** k)
            - (k + phi) * mp.log1p(mp.exp(eta) / phi)
        ),
    ),
    "beta_binomial": lambda n, a, b: _counted(
        lambda k: mp.binomial(n, k) * mp.beta(k + a, n - k + b) / mp.beta(a, b), last=n
    ),
    "beta_neg_binomial": lambda r, a, b: _counted(
        lambda k: mp.binomial(r + k - 1, k) * mp.beta(a + r, b + k) / mp.beta(a, b)
    ),
    "hypergeometric": lambda n, a, b: _counted(
        lambda k: mp.binomial(a, k) * mp.binomial(b, n - k) / mp.binomial(a + b, n), last=n
    ),
    "discrete_range": lambda low, high: _counted(lambda k: 1 / (high - low + 1), low, high),
    "yule_simon": lambda alpha: _counted(lambda k: alpha * mp.beta(k, alpha + 1), 1),
}


def _truncated(inner, low, high):
    upper = inner.mass_below(low) > 0.5

    def between(a, b):
        return (
            inner.mass_above(a) - inner.mass_above(b)
            if upper
            else inner.mass_below(b) - inner.mass_below(a)
        )

    return Distribution(
        lambda x: inner.log_density(x) - mp.log(between(low, high)),
        lambda x: between(low, x) / between(low, high),
    )


def _mixture(weights, parts):
    def mixed(function):
        return lambda x: mp.fsum(w * function(p, x) for w, p in zip(weights, parts, strict=True))

    density = mixed(lambda part, x: mp.exp(part.log_density(x)))
    return Distribution(lambda x: mp.log(density(x)), mixed(lambda part, x: part.mass_below(x)))


def _dirichlet(alpha):
    def log_density(x):
        terms = (_xlogy(a - 1, each) - mp.loggamma(a) for a, each in zip(alpha, x, strict=True))
        return mp.fsum(terms) + mp.loggamma(sum(alpha))

    return log_density


def _log_of(side, other):
    """The logarithm of a mass near 1 comes from the mass on the other side."""
    return mp.log(side) if side < 0.5 else mp.log1p(-other)


def _interp(x, xp, fp):
    def one(point):
        k = min(max(sum(knot <= point for knot in xp) - 1, 0), len(xp) - 2)
        share = min(max((point - xp[k]) / (xp[k + 1] - xp[k]), 0), 1)
        return fp[k] + share * (fp[k + 1] - fp[k])

    return _each(one)(x)


def _interpn(axes, values, coordinates):
    """One axis after another, by the weight that each knot has in `_interp`."""

    def one(*point):
        table = np.asarray(values)
        for axis, x in zip(axes, point, strict=True):
            weights = [_interp(x, axis, unit) for unit in np.eye(len(axis))]
            table = sum(row * weight for row, weight in zip(table, weights, strict=True))
        return table

    points = np.broadcast(*coordinates)
    found = np.array([one(*point) for point in points])
    return found.reshape(points.shape + found.shape[1:])[()]


def _whole(function):
    return lambda *sizes: numbers(function(*(np.asarray(size, int).tolist() for size in sizes)))


def _strips(y, x):
    return (y[1:] + y[:-1]) * np.diff(x) / 2


NAMES = {
    **{name: _each(function) for name, function in {**ELEMENTWISE, **FAMILIES}.items()},
    **{name: getattr(np, name) for name in ["sum", "prod", "min", "max", "mean", "cumsum", "diff"]},
    **{name: getattr(np, name) for name in ["concatenate", "stack", "reshape", "transpose"]},
    **{name: _whole(getattr(np, name)) for name in ["zeros", "ones", "eye"]},
    **{name: getattr(np, name) for name in ["where", "diag", "convolve", "arange"]},
    "isnan": lambda x: np.asarray(_each(mp.isnan)(x), bool),
    "std": lambda x: mp.sqrt(np.mean((x - np.mean(x)) ** 2)),
    "logsumexp": lambda x, axis=None: _each(mp.log)(np.sum(_each(mp.exp)(x), axis)),
    "trapezoid": lambda y, x: np.sum(_strips(y, x)),
    "cumulative_trapezoid": lambda y, x: np.cumsum(_strips(y, x)),
    "linspace": lambda a, b, n: a + (b - a) * numbers(np.arange(n)) / (n - 1),
    "interp": _interp,
    "interpn": _interpn,
    "truncated": _each(_truncated),
    "mixture": lambda weights, parts: _each(lambda *each: _mixture(weights, each))(*parts),
    "dirichlet": _dirichlet,
    "softmax": _softmax,
    "log_softmax": lambda x: _each(mp.log)(_softmax(x)),
    "sort": np.sort,
    "argmax": np.argmax,
    "std_normal": lambda: normal(0, 1),
    "categorical": _categorical,
    "categorical_logit": lambda eta: _categorical(_softmax(eta)),
    "ordered_logistic": _ordinal(logistic(0, 1)),
    "ordered_probit": _ordinal(normal(0, 1)),
    "multinomial": _multinomial,
    "multinomial_logit": lambda eta: _multinomial(_softmax(eta)),
    "dirichlet_multinomial": lambda a: _counts(
        lambda i, k: mp.rf(a[i], k), lambda n: mp.rf(sum(a), n)
    ),
    "censored": _each(_censored),
    "zero_inflated": _each(lambda p, inner: _with_zeros(p, inner, kept=True)),
    "hurdle": _each(lambda p, inner: _with_zeros(p, inner, kept=False)),
    "hmm": _hmm,
    "hidden_states": _hidden_states,
    "state_probabilities": _state_probabilities,
    **precise_matrices.NAMES,
    "logpdf": lambda d, x: d(x) if callable(d) else _each(lambda a, b: a.log_density(b))(d, x),
    "logcdf": _each(lambda d, x: _log_of(d.mass_below(x), d.mass_above(x))),
    "logsf": _each(lambda d, x: _log_of(d.mass_above(x), d.mass_below(x))),
    "inf": mp.inf,
    "pi": mp.pi,
}


def total(program, values):
    """What the program adds to `target`."""
    lines = (line.replace("target += ", "target += sum(") for line in program.splitlines())
    text = "\n".join(line + ")" * ("target +=" in line) for line in lines)
    names = NAMES | values | {"target": 0}
    exec(re.sub(r"(\w+) // (\w+)", r"floor(\1 / \2)", text), names)  # mpmath has no `//`
    return names["target"]


def _is_real(number):
    return isinstance(number, mp.mpf | int) and mp.isfinite(number)


def slope(function, x):
    """The derivative, from the side that has one at an edge. NaN at a kink, a jump or a pole."""

    def difference(step):
        try:
            found = (function(x + step) - function(x)) / step
        except (ValueError, TypeError, ZeroDivisionError):
            return mp.nan
        return found if _is_real(found) else mp.nan

    step = (abs(x) or 1) * mp.mpf(10) ** -30
    slopes = [found for found in map(difference, [step, -step, 2 * step]) if not mp.isnan(found)]
    if len(slopes) == 1:
        slopes.append(difference(-2 * step))
    agree = reduce(
        lambda a, b: a if abs(a - b) <= 1e-12 * abs(a) + 1e-25 else mp.nan, slopes or [0]
    )
    return float(agree) if slopes else np.nan


def gradient(function, point):
    """Of a function of a vector."""
    with mp.workdps(DIGITS):
        centre = numbers(point)
        at_centre = {}

        def along(place):
            def moved(x):
                if x == centre[place] and at_centre:
                    return at_centre["value"]
                changed = centre.copy()
                changed[place] = x
                value = function(changed)
                if x == centre[place]:
                    at_centre["value"] = value
                return value

            return slope(moved, centre[place])

        return np.array([along(place) for place in range(len(centre))])
