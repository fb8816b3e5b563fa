"""Makes a model from a seed, with its answer by quadrature over SciPy's densities.

The answer is worked out in units in which all is near 1. The model is written in others.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special, stats

from tests.engine.generated import quadrature
from tests.engine.generated.quadrature import POSITIVE, REAL, SHAPE, SHARE
from tests.engine.language.references import DISCRETE, REFERENCES

# Each argument is a location, a scale, a rate, the log of a scale, a positive number with no unit,
# a real one, a share, or data.
ROLES = {
    **dict.fromkeys(
        ["normal", "cauchy", "laplace", "double_exponential", "logistic", "gumbel"], "ls"
    ),
    **dict.fromkeys(["halfnormal", "halfcauchy", "rayleigh"], "s"),
    **dict.fromkeys(["inv_gamma", "weibull", "frechet"], "ps"),
    **dict.fromkeys(["beta", "neg_binomial_2", "neg_binomial", "scaled_inv_chi_square"], "pp"),
    **dict.fromkeys(["poisson", "chi_square", "inv_chi_square", "yule_simon"], "p"),
    **dict.fromkeys(["bernoulli_logit", "poisson_log"], "x"),
    **dict.fromkeys(["loglogistic", "pareto"], "sp"),
    **{"lognormal": "gp", "student_t": "pls", "uniform": "ll", "loguniform": "ss"},
    **{"exponential": "r", "gamma": "pr", "skew_normal": "lsx", "exp_mod_normal": "lsr"},
    **{"skew_double_exponential": "lsu", "pareto_type_2": "lsp", "beta_proportion": "up"},
    **{"bernoulli": "u", "binomial": "du", "binomial_logit": "dx", "nbinom": "pu"},
    **{"neg_binomial_2_log": "xp", "beta_binomial": "dpp", "beta_neg_binomial": "ppp"},
}
AXES = dict.fromkeys("lgx", REAL) | dict.fromkeys("rp", SHAPE) | {"s": POSITIVE, "u": SHARE}
LOGARITHMS = {
    "lognormal": stats.norm,
    "loglogistic": lambda alpha, beta: stats.logistic(np.log(alpha), 1 / beta),
    "frechet": lambda alpha, sigma: stats.gumbel_r(np.log(sigma), 1 / alpha),
}
WALLED = {"uniform", "loguniform", "pareto", "pareto_type_2"}  # their supports move
HEAVY = {"cauchy", "halfcauchy", "student_t", "inv_gamma", "frechet", "loglogistic", "lognormal"}


def _probit(x):
    return special.log_ndtr(x), special.log_ndtr(-x)


def _logit(x):
    return special.log_expit(x), special.log_expit(-x)


def _hazard(z):
    return np.log(-np.expm1(-z)), -z


def _cloglog(x):
    return np.where(x < -40, x, _hazard(np.exp(x))[0]), -np.exp(x)


def _guessing(sides):
    return np.logaddexp(np.log(0.25), np.log(0.75) + sides[0]), np.log(0.75) + sides[1]


def _either(first, second):
    return np.logaddexp(first[0], first[1] + second[0]), first[1] + second[1]


# How each is written, its log p and log(1 - p), and how far out its outlier may lie.
LINKS = {
    "expit(z)": (_logit, 1000),
    "1 / (1 + exp(-z))": (_logit, 1000),
    "exp(z) / (1 + exp(z))": (_logit, 1000),
    "0.5 * (1 + tanh(z / 2))": (_logit, 1000),
    "1 - expit(z)": (lambda z: _logit(-z), 1000),
    "0.5 * (1 + erf(z / sqrt(2)))": (_probit, 40),
    "0.5 * erfc(-z / sqrt(2))": (_probit, 40),
    "exp(logcdf(normal(0, 1), z))": (_probit, 40),
    "1 - exp(-exp(z))": (_cloglog, 7),
    "exp(-exp(-z))": (lambda z: _cloglog(-z)[::-1], 7),
    "0.5 + arctan(z) / pi": (lambda z: np.log(np.arctan2(1, [-z, z]) / np.pi), 1e20),
    "0.25 + 0.75 * expit(z)": (lambda z: _guessing(_logit(z)), 1000),
    "c + (1 - c) * 0.5 * (1 + erf(z / sqrt(2)))": (lambda z: _guessing(_probit(z)), 40),
    "expit(z) * expit(2 * z)": (lambda z: _either(_logit(-z), _logit(-2 * z))[::-1], 1000),
    "1 - (1 - expit(z)) ** 2": (lambda z: _either(_logit(z), _logit(z)), 1000),
}
DOSE_LINKS = {
    "1 - exp(-z)": (_hazard, 1000),
    "-expm1(-z)": (_hazard, 1000),
    "exp(-z)": (lambda z: _hazard(z)[::-1], 1000),
    "erf(z)": (lambda z: (np.log(special.erf(z)), np.log(2) + _probit(z * 2**0.5)[1]), 30),
    "z**2 / (z**2 + 1)": (lambda z: _logit(2 * np.log(z)), 1e12),
    "1 - 0.75 * exp(-z)": (lambda z: _guessing(_hazard(z)), 1000),
}


@dataclass(frozen=True)
class Unknown:
    """Its value in the model is `shift + unit * ` its value here."""

    name: str
    axis: quadrature.Axis
    unit: float = 1
    shift: float = 0
    lines: str = ""
    log_prior: Callable = lambda _: 0
    is_logarithm: bool = False  # the parameter is its logarithm

    def as_stored(self, values):
        values = self.shift + self.unit * values
        return np.log(values) if self.is_logarithm else values


@dataclass(frozen=True)
class Case:
    text: str
    data: dict
    reference: dict | None  # None if there is no posterior


def _with_prior(unknown, random, must_be_proper=False):
    name, unit, shift = unknown.name, float(unknown.unit), float(unknown.shift)
    far = float(10.0 ** random.choice([32, 40, 100, 300]) * max(unit, 1) ** 0.1 * 1e3)
    near = 1.0 if unit < 1e-12 else far
    if unknown.axis is SHARE:
        options = [("~ beta(2, 3)", stats.beta(2, 3).logpdf), ("in (0, 1)", None)]
    elif unknown.axis is REAL:
        options = [
            (f"~ normal({shift}, {10 * unit})", stats.norm(0, 10).logpdf),
            (f"in (-{far}, inf) ~ normal({shift}, {10 * unit})", stats.norm(0, 10).logpdf),
            (f"~ cauchy({shift}, {unit})", stats.cauchy.logpdf),
            *((flat, None) for flat in ("", f"in (-{near}, inf)", f"in (-{far}, {near})")),
            *((flat, None) for flat in (f"~ uniform(-{far}, {far})", f"~ normal(0, {far})")),
        ]
    else:
        options = [
            (f"~ lognormal({np.log(unit)}, 2)", stats.lognorm(2).logpdf),
            (f"~ exponential({0.1 / unit})", stats.expon(0, 10).logpdf),
            (f"~ halfcauchy({unit})", stats.halfcauchy.logpdf),
            (None, stats.lognorm(10).logpdf),
            *((flat, None) for flat in ("in (0, inf)", f"in (0, {far})", f"~ halfnormal({far})")),
        ]
    options = options[:2] if must_be_proper else options
    written, log_prior = options[random.integers(len(options))]
    lines = f"param {name} {written}"
    if written is None:
        lines = f"param log_{name} ~ normal({np.log(unit)}, 10)\n{name} = exp(log_{name})"
    log_prior = log_prior or unknown.log_prior
    return replace(unknown, lines=lines, log_prior=log_prior, is_logarithm=written is None)


def _solved(unknowns, lines, data, log_likelihood):
    """None if the mass reaches beyond the grid, though there may be a posterior."""

    def log_density(*values):
        priors = sum(u.log_prior(x[..., 0]) for u, x in zip(unknowns, values, strict=True))
        return log_likelihood(*values).sum(axis=-1) + priors

    text = "\n".join([*(unknown.lines for unknown in unknowns), lines])
    marginals = quadrature.posterior(log_density, [unknown.axis for unknown in unknowns])
    if not marginals:
        is_flat = len(unknowns) == 1 and unknowns[0].lines.endswith(("inf)", " "))
        return Case(text, data, None) if is_flat and marginals is None else None
    reference = {
        "log_" * u.is_logarithm + u.name: quadrature.summary(u.as_stored(values), weights)
        for u, (values, weights) in zip(unknowns, marginals, strict=True)
    }
    return Case(text, data, reference)


def _unit(random):
    return 10.0 ** random.integers(-30, 31)


def _frozen(name, arguments):
    """With a log density that does not underflow, where SciPy's does."""
    frozen = REFERENCES[name][0](*arguments)
    if of_logarithm := LOGARITHMS.get(name):
        frozen.logpdf = lambda x: of_logarithm(*arguments).logpdf(np.log(x)) - np.log(x)
    if name in ("laplace", "double_exponential"):
        frozen.logpdf = lambda x: (
            -np.abs(x - arguments[0]) / arguments[1] - np.log(2 * arguments[1])
        )
    return frozen


def _window(name, true, random):
    """Limits, and how the shares of the data lie between them."""
    shares = [(0.2, 0.9), (0, 0.6), (0.5, 1), (0.999, 1), (0.4, 0.4001), (1e-4, 1e-3), (0.05, 0.3)]
    first, last = shares[random.integers(3 if name in DISCRETE else len(shares))]
    if name in DISCRETE:
        low, high = max(true.ppf(first), 0), true.ppf(min(last, 0.99)) + 1
        return low, high, true.cdf(low - 1), true.cdf(high)
    return (
        true.ppf(first) if first else -np.inf,
        true.ppf(last) if last < 1 else np.inf,
        first,
        last,
    )


def _of_a_family(name, random):
    roles, truth = ROLES[name], REFERENCES[name][1]
    unit = _unit(random) if set(roles) & set("lsrg") else 1.0
    units = [{"l": unit, "s": unit, "r": 1 / unit}.get(role, 1.0) for role in roles]
    shifts = [np.log(unit) * (role == "g") for role in roles]
    open_places = [place for place, role in enumerate(roles) if role != "d"]
    is_cut = random.random() < 0.4 and not name.startswith("bernoulli")
    is_pair = len(open_places) > 1 and not is_cut and name not in WALLED and random.random() < 0.4
    places = sorted(random.choice(open_places, 1 + is_pair, replace=False))
    axes = AXES | {"s": SHAPE} if name == "exp_mod_normal" else AXES
    is_weak = is_pair and any(roles[place] not in "lsg" for place in places)
    unknowns = [
        _with_prior(Unknown(word, axes[roles[p]], units[p], shifts[p]), random, is_weak)
        for word, p in zip("ab", places, strict=False)
    ]
    words = [str(float(s + u * x)) for s, u, x in zip(shifts, units, truth, strict=True)]
    for unknown, place in zip(unknowns, places, strict=True):
        words[place] = unknown.name
    written, true = f"{name}({', '.join(words)})", _frozen(name, truth)
    low, high, first, last = _window(name, true, random) if is_cut else (-np.inf, np.inf, 0, 1)
    y = true.ppf(random.uniform(first, last, 30 if is_pair else random.choice([5, 20, 60])))
    if random.random() < 0.3 and not is_pair and min(high, true.support()[1]) == np.inf:
        y[0] = np.ceil(abs(y).max() * random.choice([3, 30, 1e6 if name in HEAVY else 10]))
        y[0] = min(y[0], 300) if name in DISCRETE else y[0]
    if is_cut:
        written = f"truncated({written}, {low * unit}, {high * unit})"

    def log_likelihood(*values):
        own = dict(zip(places, values, strict=True))
        frozen = _frozen(name, [own.get(place, x) for place, x in enumerate(truth)])
        heights = frozen.logpmf(y) if name in DISCRETE else frozen.logpdf(y)
        if not is_cut:
            return heights
        if name in DISCRETE:
            mass = special.logsumexp(frozen.logpmf(np.arange(low, high + 1)), -1, keepdims=True)
        else:
            mass = quadrature.log_mass(frozen, low, high)
        return np.where(mass > -1e12, heights - mass, -np.inf)  # beyond, they cancel to noise

    return _solved(unknowns, f"y ~ {written}", {"y": y * unit}, log_likelihood)


def _of_a_link(link, random):
    """A dose response with one outlier, where the probability has saturated."""
    is_dose, unit = link in DOSE_LINKS, _unit(random)
    sides, farthest = (LINKS | DOSE_LINKS)[link]
    x = np.array([0.3, 0.6, 1.2] if is_dose else [-1, 0.5, 1])
    n = np.full(3, random.choice([400, 20_000]))
    k = random.binomial(n, np.exp(sides(x)[0]))
    x = np.append(
        x, farthest ** random.uniform(0.5, 1) * (1 if is_dose else random.choice([-1, 1]))
    )
    n, k = np.append(n, 2), np.append(k, 1)
    unknowns = [Unknown("b", POSITIVE if is_dose else REAL, 1 / unit)]
    if not is_dose and random.random() < 0.3:
        unknowns.append(Unknown("a", REAL))
    line = random.choice(
        [
            "k ~ binomial(n, p)",
            "target += k * log(p) + (n - k) * log(1 - p)",
            "target += (n - k) * logpdf(bernoulli(p), 0) + k * logpdf(bernoulli(p), 1)",
            "n - k ~ binomial(n, 1 - p)",
        ]
    )

    def log_likelihood(b, a=0):
        log_p, log_q = sides(a + b * x)
        return k * log_p + (n - k) * log_q

    lines = f"z = {'a + ' * (len(unknowns) - 1)}b * x\np = {link}\n{line}"
    data = {"x": x * unit, "n": n, "k": k, "c": 0.25}
    return _solved([_with_prior(u, random) for u in unknowns], lines, data, log_likelihood)


def _counts(rate, y):
    return stats.poisson.logpmf(y, rate)


def _ordered(sides, z, y):
    """Three categories, with cuts at -1 and 1."""
    (below, _), (_, above), centre = sides(-1 - z), sides(1 - z), -np.abs(z)
    near, far = sides(centre + 1)[0], sides(centre - 1)[0]
    return np.choose(y, [below, near + np.log(-np.expm1(far - near)), above])


# Of a count from 0 to 2, where z is the slope times x.
OTHERS = {
    "poisson(exp(-z))": lambda z, y: -y * z - np.exp(-z),
    "neg_binomial_2(exp(-z), 3)": lambda z, y: -y * z - (y + 3) * np.logaddexp(-z, np.log(3)),
    "mixture(stack([expit(z), 1 - expit(z)], axis=1), [poisson(0), poisson(2)])": lambda z, y: (
        np.logaddexp(_logit(z)[0] + _counts(0, y), _logit(z)[1] + _counts(2, y))
    ),
    "zero_inflated(expit(z), poisson(2))": lambda z, y: np.logaddexp(
        _logit(z)[0] + _counts(0, y), _logit(z)[1] + _counts(2, y)
    ),
    "hurdle(1 / (1 + exp(-z)), poisson(2))": lambda z, y: np.where(y == 0, *_logit(z)),
    "censored(poisson_log(-z), high=2)": lambda z, y: np.where(
        y < 2,
        -y * z - np.exp(-z),
        np.where(z > 30, -2 * z - np.log(2), stats.poisson.logsf(1, np.exp(-z))),
    ),
    "categorical_logit(z[:, None] * [0, -1, -2])": lambda z, y: (
        -y * z - np.logaddexp(0, np.logaddexp(-z, -2 * z))
    ),
    "categorical(softmax(z[:, None] * [0, -1, -2], axis=1))": lambda z, y: (
        -y * z - np.logaddexp(0, np.logaddexp(-z, -2 * z))
    ),
    "ordered_logistic(-z, [-1, 1])": lambda z, y: _ordered(_logit, -z, y),
    "ordered_probit(-z / 20, [-1, 1])": lambda z, y: _ordered(_probit, -z / 20, y),
    "von_mises(arctan(z), 2)": lambda z, y: 2 * np.cos(y - np.arctan(z)),
}


def _of_another(written, random):
    """The last row is an outlier."""
    unit, x = _unit(random), np.append(np.repeat([-1, 0, 1], 600), random.choice([45, 300, 800]))
    chances = special.softmax(OTHERS[written](x[:-1, None], np.arange(3)), axis=1)
    y = np.append((random.random((len(chances), 1)) > chances.cumsum(axis=1)[:, :2]).sum(axis=1), 1)
    rows, repeats = np.unique([x, y], axis=1, return_counts=True)
    unknown = _with_prior(Unknown("b", REAL, 1 / unit), random)
    return _solved(
        [unknown],
        f"z = b * x\ntarget += repeats * logpdf({written}, y)",
        {"x": rows[0] * unit, "y": rows[1], "repeats": repeats},
        lambda b: repeats * OTHERS[written](b * rows[0], rows[1]),
    )


KINDS = [
    *((_of_a_family, name) for name in [*ROLES, *ROLES]),
    *((_of_a_link, link) for link in LINKS | DOSE_LINKS),
    *((_of_another, written) for written in OTHERS),
]


def generated(seed):
    """Consecutive seeds take each kind in turn."""
    make, name = KINDS[seed % len(KINDS)]
    random = np.random.default_rng(seed)
    while not (case := make(name, random)):
        pass
    return case
