"""Linear algebra, and the distributions of vectors and matrices, against NumPy and SciPy."""

import mpmath as mp
import numpy as np
import pytest
from scipy import linalg, stats
from tilewalk_engine.graph.node import building
from tilewalk_engine.graph.numpy_reader import evaluate

from tests.engine.language.models import build, fault
from tests.engine.language.references import assert_agrees, follows

GENERATOR = np.random.default_rng(5)
COV = np.array([[2, 0.6, -0.3], [0.6, 1, 0.2], [-0.3, 0.2, 0.5]])


def walkers_last(x):
    return np.moveaxis(np.asarray(x), 0, -1)


@pytest.mark.parametrize("size", [1, 2, 19])
def test_each_walker_has_its_own_pivots_and_squarings(size, compute):
    a = GENERATOR.normal(size=(9, 2, size, size)) * np.geomspace(0.01, 3, 9)[:, None, None, None]
    a[3, :, 0, 0] *= size == 1
    b, fixed = GENERATOR.normal(size=(9, 2, size, 3)), GENERATOR.normal(size=(size, size))
    heavy = a + 20 * np.eye(size)
    expected = {
        "solve(a, b)": np.linalg.solve(a, b),
        "solve(a[0], b)": np.linalg.solve(a[:, :1], b),
        "solve(a, fixed[0])": np.linalg.solve(a, fixed[0]),
        "solve(fixed, b)": np.linalg.solve(fixed, b),
        "solve_triangular(a + 20 * eye(n), b, lower=True)": np.linalg.solve(np.tril(heavy), b),
        "solve_triangular(a + 20 * eye(n), b, lower=False)": np.linalg.solve(np.triu(heavy), b),
        "inv(a)": np.linalg.inv(a),
        "logdet(a)": np.linalg.slogdet(a).logabsdet,
        "det(a)": np.linalg.det(a),
        "outer(a[0, 0], b[1, 0])": a[:, 0, 0, :, None] * b[:, 1, 0, None, :],
        "expm(a)": linalg.expm(a),
        "cholesky(a @ transpose(a, [0, 2, 1]) + eye(n))": np.linalg.cholesky(
            a @ a.mT + np.eye(size)
        ),
    }
    given = {"a": walkers_last(a), "b": walkers_last(b)}
    for text, found in zip(expected, compute(expected, given, fixed=fixed, n=size), strict=True):
        assert_agrees(found, walkers_last(expected[text]), text, floor=1e-11)


def test_a_singular_or_unfit_matrix_spoils_only_its_own_walker(compute):
    texts = ["solve([[1, r], [r, 1]], [1, 2])", "logdet([[1, r, 0], [r, 1, 0], [0, 0, 1]])"]
    texts += ["cholesky([[1, r], [0, 1]])", "expm([[r, 0], [1, r]])"]
    solved, logdet, lopsided, grown = compute(texts, {"r": [0, 1, np.inf, np.nan]})
    assert_agrees(solved[:, 0], [1, 2])
    assert not np.isfinite(solved[:, [1, 3]]).any()
    assert_agrees(logdet[[0, 1, 3]], [0, -np.inf, np.nan])
    assert_agrees(lopsided[1, 1], [1, np.nan, np.nan, np.nan])
    assert_agrees(grown[1, 0], [1, np.e, np.nan, np.nan])


def test_a_triangular_matrix_need_not_be_called_lower_or_upper(compute):
    factor, b = np.linalg.cholesky(COV), np.array([1.0, -2, 3])
    texts = [f"solve_triangular({a}, b)" for a in ("cholesky(s * c)", "s * f", "s * transpose(f)")]
    found = compute(texts, {"s": [1]}, c=COV, f=factor, b=b)
    assert_agrees(np.squeeze(found), [np.linalg.solve(a, b) for a in (factor, factor, factor.T)])


def test_a_stiff_exponential_keeps_the_digits_of_slow_and_decayed_elements(compute):
    rates = [[-1e9, 0, 0], [1e9, -0.3, 0], [0, 0.3, -60]]
    (found,) = compute(["expm(t * rates)"], {"t": [1]}, rates=rates)
    with mp.workdps(60):
        assert_agrees(found[..., 0], mp.expm(mp.matrix(rates)).tolist())


def test_a_loop_of_solves_and_exponentials_needs_no_scan():
    text = """param a[2, 2] ~ normal(0, 1)
for i in range(3):
    y[i] ~ normal(solve(a, expm(a * t[i]) @ [1, 0]), exp(logdet(a * t[i])))"""
    t, y, a = np.array([0.5, 1, 2]), GENERATOR.normal(size=(3, 2)), np.array([[0.3, 1], [-1, 2]])
    model = build(text, t=t, y=y)
    means = np.linalg.solve(a, linalg.expm(a * t[:, None, None])[..., :1])[..., 0]
    expected = stats.norm(means, np.linalg.det(a) * t[:, None] ** 2).logpdf(y).sum()
    assert_agrees(evaluate([model.totals[1]], {model.position: a.reshape(4, 1)})[0], [expected])


VECTORS = {
    "multi_normal(m, s * c)": lambda m, c: stats.multivariate_normal(m, c),
    "multi_normal_cholesky(m, sqrt(s) * f)": lambda m, c: stats.multivariate_normal(m, c),
    "multi_normal_prec(m, inv(c) / s)": lambda m, c: stats.multivariate_normal(m, c),
    "multi_student_t(4.5, m, s * c)": lambda m, c: stats.multivariate_t(m, c, 4.5),
    "multi_student_t_cholesky(4.5, m, sqrt(s) * f)": lambda m, c: stats.multivariate_t(m, c, 4.5),
}
KNOWN = {"c": COV, "f": np.linalg.cholesky(COV), "m": np.array([1.0, -2, 0.5])}


def observation(written, y, is_fixed):
    """The term, and the values of nodes where `s` is 2."""
    head = "param unused ~ normal(0, 1)\ns = 2" if is_fixed else "param s ~ normal(0, 1)"
    model = build(f"{head}\ny ~ {written}", y=y, **KNOWN)
    return model.terms[-1], lambda nodes: evaluate(nodes, {model.position: np.array([[2.0]])})


def drawn(distribution, values, shape):
    return np.moveaxis(
        distribution.draw(GENERATOR, (*shape, 4000), *values(distribution.arguments)), -1, 0
    )


@pytest.mark.parametrize("is_fixed", [False, True])
@pytest.mark.parametrize("written", VECTORS)
def test_a_distribution_of_vectors(written, is_fixed):
    y, mean, cov = GENERATOR.normal(size=(4, 3)), KNOWN["m"], 2 * COV
    (term, values), exact = observation(written, y, is_fixed), VECTORS[written]
    with building():
        conditionals = term.distribution.log_conditionals(term.left)
    density, conditionals = values([term.elements, conditionals])
    assert_agrees(density[..., 0], exact(mean, cov).logpdf(y))
    for left_out, rest in enumerate([[1, 2], [0, 2], [0, 1]]):
        others = exact(mean[rest], cov[np.ix_(rest, rest)]).logpdf(y[:, rest])
        assert_agrees(conditionals[:, left_out, 0], density[..., 0] - others)
    residuals = drawn(term.distribution, values, (3,)) - mean
    squares = np.sum(residuals @ np.linalg.inv(cov) * residuals, axis=1)
    assert follows(squares / 3, stats.f(3, 4.5 if "student" in written else 1e9).cdf)


@pytest.mark.parametrize("is_fixed", [False, True])
@pytest.mark.parametrize("is_factor", [False, True])
@pytest.mark.parametrize("name", ["wishart", "inv_wishart"])
def test_a_distribution_of_covariances(name, is_factor, is_fixed):
    exact = getattr(stats, name.replace("_", ""))(5.5, 2 * COV)
    y = exact.rvs(2, GENERATOR)
    expected, written = exact.logpdf(walkers_last(y)), f"{name}(5.5, s * c)"
    if is_factor:
        y, written = np.linalg.cholesky(y), f"{name}_cholesky(5.5, sqrt(s) * f)"
        expected += np.log(8 * np.prod(y.diagonal(0, 1, 2) ** [3, 2, 1], axis=1))
    term, values = observation(written, y, is_fixed)
    assert_agrees(values([term.elements])[0][..., 0], expected)
    draws, direction = drawn(term.distribution, values, (3, 3)), np.array([1, -2, 3])
    draws = draws @ draws.mT if is_factor else draws
    ratio = direction @ draws @ direction / (direction @ (2 * COV) @ direction)
    chi2 = (1 / ratio, stats.chi2(3.5)) if name == "inv_wishart" else (ratio, stats.chi2(5.5))
    assert follows(chi2[0], chi2[1].cdf)


@pytest.mark.parametrize("name", ["lkj_corr", "lkj_corr_cholesky"])
def test_a_distribution_of_correlations(name):
    is_factor, r = name.endswith("cholesky"), np.array([-0.9, 0.3])
    y = np.eye(2) + r[:, None, None] * (1 - np.eye(2))
    term, values = observation(f"{name}(s)", np.linalg.cholesky(y) if is_factor else y, False)
    assert_agrees(values([term.elements])[0][..., 0], stats.beta(2, 2, -1, 2).logpdf(r))
    draws = drawn(term.distribution, values, (4, 4))
    draws = draws @ draws.mT if is_factor else draws
    for row, column in [(1, 0), (3, 2)]:
        assert follows(draws[:, row, column], stats.beta(3, 3, -1, 2).cdf)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("target += solve(a * eye(3), [1, 2])", "a vector of 3"),
        ("target += inv([a, a])", "square matrix"),
        ("target += a * inv([[1, 2], [2, 4]])", "singular"),
        ("target += a * cholesky([[1, 2], [2, 1]])", "positive definite"),
        ("target += outer(a, a)", "two vectors"),
        ("m ~ multi_normal_cholesky(a, c)", "`cholesky(cov)`"),
        ("m ~ multi_normal_cholesky(a, -f)", "positive diagonal"),
        ("m ~ multi_student_t(0, a, c)", "`nu`"),
        ("m ~ multi_normal(a, [c, -c])", "at [1] is not positive definite"),
        ("c ~ lkj_corr(exp(a))", "1 on its diagonal"),
        ("f ~ wishart(4, exp(a) * c)", "symmetric"),
        ("c ~ wishart(1.5, exp(a) * c)", "above 2"),
        ("c ~ wishart(4, exp(a) * eye(2))", "broadcast"),
        ("param w ~ wishart(4, c)", "square matrices"),
        ("param w[3, 3]\nw ~ lkj_corr(2)", "`in correlation`"),
        ("param w[3, 3] in correlation ~ lkj_corr_cholesky(2)", "`in cholesky_correlation`"),
        ("param w in unit_vector", "vectors of two or more"),
        ("c ~ mixture([0.5, 0.5], [wishart(4, c), wishart(exp(a), c)])", "vectors"),
    ],
)
def test_a_fault_names_its_cause(text, words):
    assert words in fault(f"param a ~ normal(0, 1)\n{text}", **KNOWN).message
