"""`logcdf`, `logsf`, `truncated` and `mixture`, against SciPy and, far out, against mpmath."""

import itertools

import mpmath
import numpy as np
import pytest
from scipy import special, stats
from tilewalk_engine.model.distributions.table import FAMILIES

from tests.engine.language.models import build, fault
from tests.engine.language.references import (
    DISCRETE,
    REFERENCES,
    SUMMED,
    assert_agrees,
    cases,
    example,
    follows,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

POINTS = [-np.inf, -9, -2, -1, 0, 0.01, 0.125, 0.5, 1, 2, 2.5, 5, 9, 12, 13, 30, np.inf, np.nan]


def sides(compute, name, columns):
    parameters = {f"a{i}": column for i, column in enumerate(columns)}
    written = f"{name}({', '.join(list(parameters)[1:])})"
    return np.array(compute([f"logcdf({written}, a0)", f"logsf({written}, a0)"], parameters))


def test_every_distribution_of_one_variable_is_tested():
    assert {n for n, family in FAMILIES.items() if not family.joint} == {*REFERENCES, "von_mises"}


@pytest.mark.parametrize("name", cases(REFERENCES))
def test_tails_agree_with_scipy(name, compute):
    reference = example(name)[1]
    if name in SUMMED:
        written = [f"{tail}({example(name)[0]}, x) + zero" for tail in ("logcdf", "logsf")]
        found = np.array(compute(written, {"zero": [0]}, x=POINTS))[..., 0]
    else:
        found = sides(compute, name, np.broadcast_arrays(POINTS, *REFERENCES[name][1]))
    x = np.floor(POINTS) if name in DISCRETE else POINTS  # some of SciPy's do not round down
    assert_agrees(found, [reference.logcdf(x), reference.logsf(x)], floor=1e-15)


def logs(below=None, above=None):
    """From the mass on the smaller side."""
    if above is None or (below is not None and below < above):
        return [mpmath.log(below), mpmath.log1p(-below)]
    return [mpmath.log1p(-above), mpmath.log(above)]


def gamma(z, a):
    if z < a:
        return logs(below=z**a * mpmath.exp(-z) / mpmath.gamma(a + 1) * mpmath.hyp1f1(1, a + 1, z))
    return logs(above=mpmath.gammainc(a, z, regularized=True))


def beta(x, a, b, y=None):
    y = 1 - x if y is None else y
    if x > (a + 1) / (a + b + 2):
        return beta(y, b, a, x)[::-1]
    return logs(below=x**a * y**b / a / mpmath.beta(a, b) * mpmath.hyp2f1(a + b, 1, a + 1, x))


def student_t(x, nu, *_):
    tail = mpmath.exp(beta(nu / (nu + x * x), nu / 2, 0.5, x * x / (nu + x * x))[0]) / 2
    return logs(below=tail)[:: 1 if x < 0 else -1]


def von_mises(x, _, kappa):
    cuts = [min(abs(x) + step / (1 + kappa) ** 0.5, mpmath.pi) for step in (0, 0.1, 1, 4, 12, 1e9)]
    area = mpmath.quad(lambda t: mpmath.exp(kappa * (mpmath.cos(t) - mpmath.cos(x))), cuts)
    tail = area * mpmath.exp(kappa * mpmath.cos(x)) / (2 * mpmath.pi * mpmath.besseli(0, kappa))
    return logs(below=tail)[:: 1 if x < 0 else -1]


def skew_normal(x, _, __, alpha):
    """By Owen's integral over the slant, which the engine does not use."""
    if x > 0:
        return skew_normal(-x, 0, 1, -alpha)[::-1]
    a, width = abs(alpha), 1 / (x * x * abs(alpha) - x + 1)
    cuts = [0, *(width * 4**k for k in range(8)), mpmath.inf]
    area = mpmath.quad(lambda u: mpmath.exp(-x * x * u * (a + u / 2)) / (1 + (a + u) ** 2), cuts)
    short = area * mpmath.exp(-x * x * (1 + a * a) / 2) / mpmath.pi
    return logs(below=short if alpha >= 0 else 2 * mpmath.ncdf(x) - short)


def exp_mod_normal(x, _, __, rate):
    delayed = mpmath.exp(rate * (rate / 2 - x)) * mpmath.ncdf(x - rate)
    return logs(mpmath.ncdf(x) - delayed, mpmath.ncdf(-x) + delayed)


ZS = [-1e100, -1e4, -50, -7.3, -1e-9, 0.7, 3, 20, 50, 1e8]
SIZES, SHAPES = [1e-200, 1e-5, 0.009, 0.02, 1, 31, 50, 2000, 1e30], [1e-3, 0.5, 30, 2000]
CHANCES, COUNTS = [1e-200, 1e-9, 0.015, 0.5, 1 - 1e-12], [0, 1, 30, 1999]
FAR = {
    "normal": (lambda x, *_: logs(mpmath.ncdf(x), mpmath.ncdf(-x)), ZS, [0], [1]),
    "halfnormal": (lambda x, _: gamma(x * x / 2, mpmath.mpf(0.5)), SIZES, [1]),
    "student_t": (student_t, [*ZS, 1e200], [0.1, 1, 4.5, 300], [0], [1]),
    "cauchy": (lambda x, *_: student_t(x, mpmath.mpf(1)), ZS, [0], [1]),
    "weibull": (lambda x, k, _: gamma(x**k, 1), SIZES, [0.1, 3], [1]),
    "gamma": (lambda x, a, _: gamma(x, a), SIZES, SHAPES, [1]),
    "beta": (beta, CHANCES, SHAPES, SHAPES),
    "poisson": (lambda k, rate: gamma(rate, k + 1)[::-1], COUNTS, SIZES),
    "poisson_log": (lambda k, eta: gamma(mpmath.exp(eta), k + 1)[::-1], COUNTS, [-900, 2, 60]),
    "binomial": (lambda k, n, p: beta(p, k + 1, n - k)[::-1], COUNTS, [2000], CHANCES),
    "neg_binomial_2": (
        lambda k, mu, phi: beta(phi / (mu + phi), phi, k + 1, mu / (mu + phi)),
        *(COUNTS, [1e-9, 31], [0.1, 5, 300]),
    ),
    "skew_normal": (skew_normal, [-300, -9, -1e-9, 0, 0.7, 40], [0], [1], [-50, -1, 0, 0.02, 8]),
    "exp_mod_normal": (exp_mod_normal, [-300, -9, 0, 0.7, 40, 1e4], [0], [1], [1e-3, 1, 50, 1e5]),
    "von_mises": (von_mises, [-3.1, 0.01, 1.5], [0], [0, 2, 17, 1e4]),
}


@pytest.fixture(scope="module", params=cases(FAR))
def far(request):
    formula, *choices = FAR[request.param]
    rows = list(itertools.product(*choices))
    with mpmath.workdps(25 if request.param == "von_mises" else 40):
        expected = [list(map(float, formula(*map(mpmath.mpf, row)))) for row in rows]
    return request.param, np.transpose(rows), np.transpose(expected)


def test_far_tails_agree_with_mpmath(far, compute):
    name, columns, expected = far
    assert_agrees(sides(compute, name, columns), expected)


@pytest.mark.parametrize("rate", [1e4, 1e8])
def test_the_tail_of_a_large_count_is_the_sum_of_its_terms(rate, compute):
    counts, expected = np.floor(rate + np.array([-1, 0, 1, 6]) * rate**0.5), []
    for k in counts:
        with mpmath.workdps(40):
            first = float((k + 1) * mpmath.log(rate) - rate - mpmath.loggamma(k + 2))
        ratios = rate / (k + np.arange(2, 12 * rate**0.5))
        expected.append(first + np.log1p(np.cumprod(ratios).sum()))
    assert_agrees(compute(["logsf(poisson(r), k)"], {"k": counts}, r=rate)[0], expected)


def test_limits_of_families_are_reached(compute):
    x = np.array([-30, -2, 0.3, 8.0])
    found = compute(
        ["logsf(student_t(1e18, 0, 1), x)", "logcdf(neg_binomial_2(5, 1e15), abs(x))"], {"x": x}
    )
    assert_agrees(found, [stats.norm.logsf(x), stats.poisson.logcdf(abs(x), 5)], floor=1e-15)


def test_bad_arguments_give_minus_infinity_and_certain_outcomes_are_certain(compute):
    cases = {
        "logsf(normal(0, zero - 1), 1)": -np.inf,
        "logcdf(uniform(1, zero), 5)": -np.inf,
        "logcdf(poisson(zero), 0)": 0,
        "logsf(poisson(zero), 0)": -np.inf,
        "logcdf(binomial(3, 1 + zero), 2)": -np.inf,
        "logcdf(binomial(3, zero), 0)": 0,
        "logcdf(nbinom(3, 1 + zero), 0)": 0,
        "logsf(student_t(3, zero, 1), 0)": np.log(0.5),
        "logpdf(truncated(normal(0, 1), 1, zero), 0.5)": -np.inf,
        "logpdf(truncated(exponential(1), -2, zero), 0)": -np.inf,
        "logpdf(truncated(lognormal(0, 1), -2, 3), zero)": -np.inf,
        "logpdf(truncated(poisson(3), 2, 2 + zero), 2)": 0,
        "logpdf(mixture([0.5, 0.6 + zero], [normal(0, 1), normal(1, 1)]), 0)": -np.inf,
        "logpdf(mixture([0.5, 0.5], [normal(0, 1), normal(1, zero)]), 0)": -np.inf,
        "logpdf(mixture([zero, 1], [uniform(0, 1), uniform(1, 3)]), 2)": np.log(0.5),
        "logpdf(mixture([0.2, 0.3, 0.5], uniform([0, 2, 4], [1, 3, 5])), 1.5 + zero)": -np.inf,
    }
    for (case, expected), found in zip(cases.items(), compute(cases, {"zero": [0]}), strict=True):
        assert_agrees(found[0], expected, case, floor=1e-14)


def replicates(written, inside, shape=(3000,)):
    distribution = build(f"param a in (0, 1)\n{inside} ~ {written}").terms[0].distribution
    values = [argument.value[..., None] for argument in distribution.arguments]
    return distribution.draw(np.random.default_rng(3), shape, *values)


@pytest.mark.parametrize("name", cases(name for name in REFERENCES if name not in SUMMED))
def test_truncation_renormalises_and_is_drawn(name, compute):
    written, reference = example(name)
    low, x, high = reference.ppf([0.3, 0.6, 0.9])
    start = reference.cdf(low - (name in DISCRETE))
    mass = reference.cdf(high) - start
    density = reference.logpmf(x) if name in DISCRETE else reference.logpdf(x)
    cut = f"truncated({written}, low, high)"
    found = compute(
        [f"logpdf({cut}, [x, low - 1, high + 1])", f"[logcdf({cut}, x), logsf({cut}, x)] + 0"],
        {"low": [low], "high": [high]},
        x=x,
    )
    assert_agrees(found[0][:, 0], [density - np.log(mass), -np.inf, -np.inf], floor=1e-13)
    shares = [reference.cdf(x) - start, reference.cdf(high) - reference.cdf(x)]
    assert_agrees(np.exp(found[1][:, 0]), np.divide(shares, mass), floor=1e-13)
    drawn = replicates(f"truncated({written}, {low}, {high})", x)
    assert low <= drawn.min() <= drawn.max() <= high
    assert stats.binomtest(int(sum(drawn <= x)), len(drawn), min(shares[0] / mass, 1)).pvalue > 1e-6


def test_truncation_far_out_with_arrays_of_limits(compute):
    low, high = np.array([50, -np.inf, -60.5, -1]), np.array([np.inf, -40, -60, 2])
    x = np.array([50.1, -41, -60.2, 0])
    (found,) = compute(
        ["logpdf(truncated(normal(mu, 1), low, high), x)"], {"mu": [0]}, low=low, high=high, x=x
    )
    assert_agrees(found[:, 0], stats.truncnorm(low, high).logpdf(x))
    drawn = replicates("truncated(normal(0, 1), low=50)", 51)
    assert follows(drawn, stats.truncnorm(50, np.inf).cdf)
    counts = replicates("truncated(poisson(2), 40, 41)", 40)
    assert set(counts) == {40, 41}
    assert stats.binomtest(int(sum(counts == 41)), len(counts), 2 / 43).pvalue > 1e-6


def test_mixtures_weigh_their_components(compute):
    x, weights = np.array([-3, 0.5, 2, 60]), np.array([0.2, 0.3, 0.5])
    parts = [stats.norm(-1, 2), stats.expon(), stats.truncnorm(0, 3)]
    written = "mixture({}, [normal(-1, 2), exponential(1), truncated(normal(0, 1), 0, 3)])"
    kinds = ["logpdf", "logcdf", "logsf"]
    found = compute(
        [f"{kind}({written.format('w')}, x)" for kind in kinds], {"w": weights[:, None]}, x=x
    )
    for kind, ours in zip(kinds, found, strict=True):
        expected = special.logsumexp([getattr(p, kind)(x) for p in parts], 0, weights[:, None])
        assert_agrees(ours[:, 0], expected, kind, floor=1e-15)
    drawn = replicates(written.format(weights.tolist()), 1)
    assert follows(drawn, lambda x: weights @ [part.cdf(x) for part in parts])


def test_mixtures_take_a_row_of_weights_for_each_point_and_vectors(compute):
    p, y = np.array([0.1, 0.7]), np.array([[0.0, 3], [1, 1]])
    counts, vectors = compute(
        [
            "logpdf(mixture(stack([p, 1 - p], axis=1), [poisson(0), poisson(a)]), y[0])",
            "logpdf(mixture([0.3, 0.7], [multi_normal(a, unit), multi_normal(0, a * unit)]), y)",
        ],
        {"a": [2]},
        p=p,
        unit=np.eye(2),
        y=y,
    )
    assert_agrees(np.exp(counts[:, 0]), p * [1, 0] + (1 - p) * stats.poisson(2).pmf(y[0]))
    first, second = stats.multivariate_normal([2, 2]), stats.multivariate_normal([0, 0], 2)
    assert_agrees(np.exp(vectors[:, 0]), 0.3 * first.pdf(y) + 0.7 * second.pdf(y))
    written = "mixture([0.3, 0.7], [multi_normal(-50, eye(2)), multi_normal(50, eye(2))])"
    signs = replicates(written, [0, 0], (2, 3000)) > 0
    assert (signs[0] == signs[1]).all()
    assert stats.binomtest(int(signs[0].sum()), 3000, 0.7).pvalue > 1e-6


def test_von_mises_and_dirichlet(compute):
    kappa, x = np.array([1e-9, 0.3, 5, 17.9, 18.1, 700, 1e9]), np.array([[-7], [1], [1.0001], [3]])
    (found,) = compute(["logpdf(von_mises(1, kappa), x[:, 0])"], {"kappa": kappa}, x=x)
    expected = -2 * kappa * np.sin((x - 1) / 2) ** 2 - np.log(2 * np.pi * special.i0e(kappa))
    assert_agrees(found, expected)
    assert follows(replicates("von_mises(3, 2)", 1), stats.vonmises(2, 3).cdf)
    alpha, w = (
        np.array([0.3, 2, 40]),
        np.array([[0.2, 0.3, 0.5], [0.5, 0.6, -0.1], [0.2, 0.2, 0.2]]),
    )
    (found,) = compute(["logpdf(dirichlet(alpha), w)"], {"alpha": alpha[:, None]}, w=w)
    assert_agrees(found[:, 0], [stats.dirichlet(alpha).logpdf(w[0]), -np.inf, -np.inf])
    drawn = replicates("dirichlet([0.3, 2, 4])", [0.2, 0.3, 0.5], (3, 3000))
    assert follows(drawn[0], stats.beta(0.3, 6).cdf)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("y ~ truncated(normal(a, 1), 2, 5)", "`y[0]` is 1, but an observation of `truncated`"),
        ("y ~ truncated(normal(a, 1), 5, 0)", "above `low`"),
        ("y ~ truncated(a, 0, 1)", "A distribution is needed"),
        ("y ~ truncated(multi_normal(a, eye(2)), 0, 9)", "one variable"),
        ("target += logsf(dirichlet(y), a)", "one variable"),
        ("y ~ mixture([0.5, 0.6], [normal(a, 1), normal(0, 1)])", "is 1.1"),
        ("y ~ mixture(a, [normal(a, 1), normal(0, 1)])", "`[p, 1 - p]`"),
        ("y ~ mixture([0.5, 0.5], [normal(a, 1), normal(0, -1)])", "`sigma #2` is -1"),
        ("y ~ mixture([1], normal(a, 1))", "as a list"),
        ("y ~ dirichlet(a)", "at most 1"),
        ("y / 4 ~ dirichlet(a)", "1 in sum"),
        (f"y ~ {'truncated(' * 40}normal(a, 1){', 0, 9)' * 40}", "nested 3 deep"),
        ("param b ~ truncated(poisson(3), 1, 5)", "discrete"),
    ],
)
def test_faults(line, words):
    assert words in fault(f"param a in (0, 1)\n{line}", y=[1, 2]).message
