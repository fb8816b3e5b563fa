"""Log densities: against SciPy at ordinary values and edges, and against mpmath at extremes."""

import itertools

import mpmath
import numpy as np
import pytest
from mpmath import exp, log, log1p, loggamma, pi
from scipy import stats
from tilewalk_engine.model.distributions.table import FAMILIES

from tests.engine.gradient import precise
from tests.engine.language.models import build
from tests.engine.language.references import (
    DISCRETE,
    REFERENCES,
    assert_agrees,
    cases,
    example,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# A log density near 0 is a difference, so it is held to 1e-10 of the density itself.
FLOOR = 1e-10
ORDINARY = [-np.inf, -40, -2, -1, 0, 1e-9, 0.125, 0.5, 1, 2, 2.5, 5, 9, 12, 13, 64, 300, np.nan]


def choose(n, k):
    return loggamma(n + 1) - loggamma(k + 1) - loggamma(n - k + 1)


def normal(x, mu, sigma):
    return -(((x - mu) / sigma) ** 2) / 2 - log(sigma) - log(2 * pi) / 2


def student_t(x, nu, mu, sigma):
    height = loggamma((nu + 1) / 2) - loggamma(nu / 2) - log(pi * nu) / 2 - log(sigma)
    return height - (nu + 1) / 2 * log1p(((x - mu) / sigma) ** 2 / nu)


def binomial_logit(k, n, eta):
    return choose(n, k) - k * log1p(exp(-eta)) - (n - k) * log1p(exp(eta))


def nbinom(k, n, p):
    return choose(k + n - 1, k) + n * log(p) + k * log(1 - p)


WIDE, SCALES = [-1e100, -3.0, 1e-100, 2459000.5, 1e30], [1e-30, 0.7, 1e30]
POSITIVE, SHAPES = [1e-100, 1e-5, 1.0, 40.0, 1e30], [1e-8, 0.5, 1.0, 30.0, 999.0, 5000.0]
CHANCES, ETAS = [1e-200, 1e-9, 0.5, 1 - 1e-12], [-800.0, -40.0, 0.0, 1e-9, 40.0, 700.0]
COUNTS = [0.0, 1.0, 17.0, 1000.0, 20000.0]

# The formula, and the values to try of the variable and of each argument.
EXTREMES = {
    "normal": (normal, WIDE, WIDE, SCALES),
    "halfnormal": (lambda x, s: normal(x, 0, s) + log(2), POSITIVE, SCALES),
    "lognormal": (lambda x, m, s: normal(log(x), m, s) - log(x), POSITIVE, [-300.0, 2.0], SCALES),
    "student_t": (student_t, [*WIDE, 1e200], [*SHAPES, 2001.0, 1e8, 1e15], [1.0], SCALES),
    "cauchy": (lambda x, m, s: student_t(x, mpmath.mpf(1), m, s), [*WIDE, 1e200], WIDE, SCALES),
    "halfcauchy": (lambda x, s: student_t(x, mpmath.mpf(1), 0, s) + log(2), POSITIVE, SCALES),
    "laplace": (lambda x, m, s: -abs(x - m) / s - log(2 * s), WIDE, WIDE, SCALES),
    "uniform": (lambda x, a, b: -log(b - a), [1.0], [-1e300, 1.0], [1 + 1e-15, 1e300]),
    "loguniform": (
        lambda x, a, b: -log(x * log(b / a)),
        [3.0],
        [1e-300, 3.0],
        [3 + 1e-9, 3 + 7e-13, 1e300],
    ),
    "exponential": (lambda x, rate: log(rate) - rate * x, POSITIVE, SCALES),
    "gamma": (
        lambda x, a, b: a * log(b) + (a - 1) * log(x) - b * x - loggamma(a),
        *(POSITIVE, SHAPES, [*SCALES, 5000.0]),
    ),
    "inv_gamma": (
        lambda x, a, b: a * log(b) - (a + 1) * log(x) - b / x - loggamma(a),
        *(POSITIVE, SHAPES, [*SCALES, 5000.0]),
    ),
    "beta": (
        lambda x, a, b: (a - 1) * log(x) + (b - 1) * log1p(-x) - log(mpmath.beta(a, b)),
        *(CHANCES, SHAPES, [*SHAPES, 1e9]),
    ),
    "weibull": (
        lambda x, k, s: log(k / s) + (k - 1) * log(x / s) - (x / s) ** k,
        *(POSITIVE, SHAPES[:4], SCALES),
    ),
    "bernoulli": (lambda k, p: log(p) if k else log1p(-p), [0.0, 1.0], CHANCES),
    "bernoulli_logit": (lambda k, eta: binomial_logit(k, 1, eta), [0.0, 1.0], ETAS),
    "binomial": (
        lambda k, n, p: choose(n, k) + k * log(p) + (n - k) * log1p(-p),
        *(COUNTS, [20000.0, 1e9], CHANCES),
    ),
    "binomial_logit": (binomial_logit, [*COUNTS, 1e9 - 2], [1e9], ETAS),
    "poisson": (lambda k, r: k * log(r) - r - loggamma(k + 1), COUNTS, [*POSITIVE, 2e4]),
    "poisson_log": (lambda k, eta: k * eta - exp(eta) - loggamma(k + 1), COUNTS, ETAS),
    "neg_binomial_2": (
        lambda k, mu, phi: nbinom(k, phi, phi / (mu + phi)),
        *(COUNTS, [1e-20, *POSITIVE[1:]], [*SHAPES, 1e8, 1e15]),
    ),
    "nbinom": (nbinom, COUNTS, [*SHAPES, 1e12], CHANCES),
}
ZS, FEW_SHAPES = [-600.0, -3.0, 0.0, 1e-9, 40.0, 1e8], [1e-8, 0.5, 30.0, 5000.0]
ARGUMENTS = {  # of those whose formula is the one in `precise.py`
    "double_exponential": (WIDE, WIDE, SCALES),
    "logistic": (WIDE, WIDE, SCALES),
    "gumbel": (ZS, [1.0], [1.0, 1e30]),
    "skew_normal": (ZS, [0.0], [0.7], [-50.0, 0.0, 2.0]),
    "skew_double_exponential": (WIDE, [1.0], SCALES, CHANCES[1:]),
    "exp_mod_normal": (ZS, [0.0], [1e-6, 0.7, 1e4], [1e-9, 1.0, 1e7]),
    "chi_square": (POSITIVE, SHAPES),
    "inv_chi_square": (POSITIVE, SHAPES),
    "scaled_inv_chi_square": (POSITIVE, SHAPES, SCALES),
    "rayleigh": (POSITIVE, SCALES),
    "frechet": (POSITIVE, [1e-8, 0.5, 2.0], SCALES),
    "loglogistic": (POSITIVE, SCALES, SHAPES),
    "pareto": ([3.0, 3 + 1e-9, 1e200], [1e-200, 3.0], [*SHAPES, 1e12]),
    "pareto_type_2": (POSITIVE, [0.0], SCALES, SHAPES),
    "beta_proportion": (CHANCES, CHANCES[1:], SHAPES),
    "neg_binomial": (COUNTS, [*SHAPES, 1e12], POSITIVE),
    "neg_binomial_2_log": (COUNTS, ETAS, [*SHAPES, 1e15]),
    "beta_binomial": (COUNTS[:4], [1000.0], FEW_SHAPES, [*FEW_SHAPES, 1e12]),
    "beta_neg_binomial": (COUNTS, FEW_SHAPES, FEW_SHAPES, FEW_SHAPES),
    "hypergeometric": (COUNTS, [20000.0], [20000.0, 5e8], [20000.0, 5e8]),
    "discrete_range": (COUNTS, [-1e15, 0.0], [20000.0]),
    "yule_simon": ([*COUNTS[1:], 1e15], SHAPES),
}
EXTREMES |= {
    name: (lambda x, *own, name=name: precise.FAMILIES[name](*own).log_density(x), *choices)
    for name, choices in ARGUMENTS.items()
}


def log_density(compute, name, columns):
    """Of the first column, given the others. All of them are parameters."""
    parameters = {f"a{i}": column for i, column in enumerate(columns)}
    return compute([f"logpdf({name}({', '.join(list(parameters)[1:])}), a0)"], parameters)[0]


def scipy_log_density(name, x, *arguments):
    reference = REFERENCES[name][0](*arguments)
    return reference.logpmf(x) if name in DISCRETE else reference.logpdf(x)


@pytest.mark.parametrize("name", cases(REFERENCES))
def test_ordinary_values_and_edges_agree_with_scipy(name, compute):
    columns = np.broadcast_arrays([*ORDINARY, np.inf], *REFERENCES[name][1])
    expected = scipy_log_density(name, *columns)
    expected[[0, -1]] = -np.inf  # some of SciPy's formulas give NaN at infinity
    assert_agrees(log_density(compute, name, columns), expected, floor=FLOOR)


@pytest.mark.parametrize("name", cases(REFERENCES))
def test_extremes_agree_with_mpmath(name, compute):
    formula, *choices = EXTREMES[name]
    rows = list(itertools.product(*choices))
    with mpmath.workdps(80):
        expected = [float(formula(*map(mpmath.mpf, row))) for row in rows]
    assert_agrees(log_density(compute, name, np.transpose(rows)), expected, floor=FLOOR)


@pytest.mark.parametrize("name", cases(REFERENCES))
def test_observations_add_up_and_bad_arguments_rule_a_point_out(name, read):
    arguments, domains = REFERENCES[name][1], FAMILIES[name].arguments.values()
    y = example(name)[1].ppf(np.linspace(0.01, 0.99, 37))
    # A bare parameter would be refused as a binomial's `n`.
    words = ", ".join(f"minimum(a[{i}], inf)" for i in range(len(arguments)))
    model = build(f"param a[{len(arguments)}]\ny ~ {name}({words})", y=y)
    points, expected = [arguments], [scipy_log_density(name, y, *arguments).sum()]
    for i, domain in enumerate(domains):
        outside = [domain.low - 0.5, domain.high + 0.5] if domain.low == 0 else []
        outside += [0] * domain.open_low + [12.5] * domain.whole
        for value in [*outside, np.nan]:
            points.append([*arguments[:i], value, *arguments[i + 1 :]])
            expected.append(np.nan if np.isnan(value) else -np.inf)
    (density,) = read([model.density], {model.position: np.transpose(points).copy()})
    assert_agrees(density[1], expected, floor=FLOOR)


def test_certain_and_impossible_outcomes(compute):
    cases = {
        "poisson(zero), [0, 1]": [0, -np.inf],
        "poisson_log(zero - inf), [0, 1]": [0, -np.inf],
        "poisson_log(zero + inf), [0, 1]": [-np.inf, -np.inf],
        "neg_binomial_2(zero, 2), [0, 1]": [0, -np.inf],
        "nbinom(2, 1 + zero), [0, 1]": [0, -np.inf],
        "bernoulli([zero, 1]), [[0], [1]]": [[0, -np.inf], [-np.inf, 0]],
        "bernoulli_logit(zero + inf), [0, 1]": [-np.inf, 0],
        "binomial(3, [zero, 1]), [[0], [3]]": [[0, -np.inf], [-np.inf, 0]],
        "binomial(zero, 0.5), [0, 1]": [0, -np.inf],
        "binomial_logit(3, zero - inf), [0, 1]": [0, -np.inf],
        "gamma([0.5, 1, 2], 3), zero": [np.inf, np.log(3), -np.inf],
        "weibull([0.5, 1, 2], 3), zero": [np.inf, -np.log(3), -np.inf],
        "beta([0.5, 1, 2], 3), zero": [np.inf, np.log(3), -np.inf],
        "beta(3, [0.5, 1, 2]), 1 + zero": [np.inf, np.log(3), -np.inf],
        "uniform(zero, [0, -1]), 0": [-np.inf, -np.inf],
        "loguniform(2 + zero, [2, 1]), 2": [-np.inf, -np.inf],
    }
    found = compute([f"logpdf({case})" for case in cases], {"zero": [0]})
    for (case, expected), density in zip(cases.items(), found, strict=True):
        assert_agrees(density[..., 0], expected, case, floor=FLOOR)


def test_multi_normal_broadcasts_over_leading_axes(compute):
    generator = np.random.default_rng(5)
    roots = generator.normal(size=(2, 4, 6))
    cov = roots @ roots.mT
    mean, x = generator.normal(size=(4, 3)), generator.normal(size=(5, 2, 4))
    widths = np.array([1e-20, 1, 1e3, 1e15])
    one, stacked, scaled = compute(
        [
            "logpdf(multi_normal(mean, cov[0]), x)",
            "logpdf(multi_normal(mean, cov), x)",
            "logpdf(multi_normal(mean * widths, cov[0] * widths * widths[:, None]), x * widths)",
        ],
        {"mean": mean},
        cov=cov,
        x=x,
        widths=widths,
    )
    expected = np.transpose(
        [[stats.multivariate_normal(m, c).logpdf(x) for m in mean.T] for c in cov], (0, 2, 3, 1)
    )
    assert_agrees(one, expected[0])
    assert_agrees(stacked, np.stack([expected[0, :, 0], expected[1, :, 1]], axis=1))
    assert_agrees(scaled, expected[0] - np.log(widths).sum())
