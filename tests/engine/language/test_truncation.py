"""`truncated` at every scale: in windows that hold a sliver of the mass, and far out in a tail.

The reference is each density in mpmath, normalised by quadrature, so it uses no tail's formula.
"""

import mpmath as mp
import numpy as np
import pytest
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.folding.rewrite import fold
from tilewalk_engine.graph.gradient.reverse import value_and_gradient
from tilewalk_engine.graph.node import building, in_order
from tilewalk_engine.graph.numpy_reader import evaluate

from tests.engine.fitting import assert_right, fit
from tests.engine.gradient import precise
from tests.engine.language.models import build
from tests.engine.language.references import follows
from tests.engine.language.test_tails import replicates

LOW, X, HIGH = 0.25, 0.375, 0.875
SCALES = [1.0, 1e2, 1e4, 1e5, 1e7, 1e9, 1e12, 1e16, 1e30]
WIDE = [
    *("normal(0.5, s)", "normal(-s, s**0.5)", "normal(s, s**0.5)", "normal(-s, s)"),
    *("lognormal(0, s)", "lognormal(-s, s**0.5)", "laplace(0.5, s)", "laplace(-s, 1)"),
    *("cauchy(0.5, s)", "cauchy(s, 1)", "student_t(3, 0.5, s)", "gamma(1 / s, 1 / s)"),
    *("gamma(2, 1 / s)", "inv_gamma(1 / s, 1)", "inv_gamma(2, 1 / s)", "weibull(1 / s, 1)"),
    *(
        "weibull(2, s)",
        "beta(1 / s, 1 / s)",
        "beta(1 / s, 3)",
        "beta(0.5, 1 / s)",
        "exponential(1 / s)",
        "halfnormal(s)",
    ),
    *("halfcauchy(s)", "halfcauchy(1 / s)", "uniform(-s, s)", "loguniform(0.1 / s, s)"),
    *("logistic(0.5, s)", "logistic(s, 1)", "gumbel(0.5, s)", "gumbel(-s, 1)"),
    *("gumbel(s * log(s), s)", "skew_normal(-s, s**0.5, 2)", "skew_normal(0, s, 2)"),
    *("exp_mod_normal(-s, 1, 2)", "exp_mod_normal(0, s, 1)", "exp_mod_normal(0, 1, 1 / s)"),
    *("frechet(1 / s, 1)", "loglogistic(1, 1 / s)", "pareto(0.1, 1 / s)", "rayleigh(s)"),
    *("pareto_type_2(-s, 1, 2)", "skew_double_exponential(s, 1, 0.3)", "chi_square(1 / s)"),
    "mixture([0.5, 0.5], [normal(0, s), normal(30, 1)])",
]
QUICK = {"normal(0.5, s)", "normal(-s, s**0.5)", "lognormal(-s, s**0.5)", "beta(1 / s, 1 / s)"}


def exact(written, s):
    """The log density at X, and the log of the share below it."""
    with mp.workdps(90):
        inner = eval(written, precise.NAMES | {"s": mp.mpf(s)})
        top = inner.log_density(mp.mpf(X))
        below, above = (
            mp.quad(
                lambda x: mp.exp(inner.log_density(x) - top),
                ends,
                method="gauss-legendre",
                maxdegree=3,
            )
            for ends in ([LOW, X], [X, 0.5, HIGH])
        )
        return -mp.log(below + above), mp.log(below / (below + above))


@pytest.mark.parametrize(
    "written", [pytest.param(w, marks=[pytest.mark.long] * (w not in QUICK)) for w in WIDE]
)
def test_a_window_is_normalised_at_every_scale(written, compute):
    cut = f"truncated({written}, {LOW}, {HIGH})"
    found = compute([f"logpdf({cut}, {X})", f"logcdf({cut}, {X})"], {"s": SCALES})
    expected = np.array([exact(written, s) for s in SCALES], float).T
    np.testing.assert_allclose(found, expected, 0, 1e-6)


@pytest.mark.parametrize(
    "written", ["normal(0.5, s)", "normal(-s, s**0.5 * 2)", "gamma(1 / s, 1 / s)"]
)
def test_its_gradient_is_right_too(written):
    text = f"param u\ns = exp(u)\n{X} ~ truncated({written}, {LOW}, {HIGH})"
    model, logs = build(text), np.log([1, 1e4, 1e9, 1e30])
    with building():
        _, gradient = value_and_gradient(model.totals[1], [model.position])
    sides = [[exact(written, np.exp(u + step))[0] for u in logs] for step in (1e-4, -1e-4)]
    expected = np.array(np.subtract(*sides) / 2e-4, float)
    np.testing.assert_allclose(
        evaluate(gradient, {model.position: logs[None]})[0][0], expected, 0, 1e-6
    )


def test_a_far_tail_is_exponential_and_points_deep_in_it_are_exact(compute):
    mu = -np.logspace(2, 40, 77)
    near, deep = compute(
        [f"logpdf(truncated(normal(mu, 0.3), 0, inf), {x})" for x in ("1 / -mu", "-mu")], {"mu": mu}
    )
    np.testing.assert_allclose(near[mu < -1e3], np.log(-mu / 0.09)[mu < -1e3] - 1 / 0.09, 0, 1e-5)
    np.testing.assert_allclose(deep, np.log(-mu / 0.09) - 1.5 * mu**2 / 0.09, 1e-9)


def test_no_window_gives_a_false_peak(compute):
    s = np.logspace(0, 40, 81)
    spiky, deep = compute(
        [
            f"logpdf(truncated({d}, 0, 1), 0.75)"
            for d in ("student_t(1 / s, 0.1, 1)", "normal(-s, 1)")
        ],
        {"s": s},
    )
    assert spiky.max() < 0
    np.testing.assert_allclose(deep[s > 100], (np.log(s) - 0.75 * s - 0.75**2 / 2)[s > 100], 1e-6)


def test_draws_fill_a_narrow_window_and_a_far_one():
    assert follows(replicates("truncated(normal(0, 1e20), 1, 2)", 1), lambda x: x - 1)
    assert follows(replicates("truncated(normal(-1e20, 1e10), 0)", 1), lambda x: -np.expm1(-x))
    assert follows(
        replicates("truncated(lognormal(0, 1e20), 1, 100)", 1), lambda x: np.log10(x) / 2
    )


def test_shared_arguments_still_fold():
    model = build(
        "param m\nparam s in (0, inf)\ny ~ truncated(normal(m, s), 0, 1)", y=np.linspace(0, 1, 500)
    )
    folded = fold(model.density, Limits())
    points = {model.position: np.array([[0.3, 0, -1e20, 1e20], [0, 60, 23, 23]])}
    assert max(node.size for node in in_order([folded])) < 10
    np.testing.assert_allclose(*evaluate([folded, model.density], points), 1e-9, 1e-9)


def test_a_huge_scale_gives_no_false_mode_and_no_false_posterior():
    y, grid = np.random.default_rng(7).random(20), np.linspace(-5, 70, 7501)
    nodes, weights = np.polynomial.legendre.leggauss(200)
    falls = 0.5 / np.exp(2 * grid)
    masses = np.exp(-falls[:, None] * (nodes / 2) ** 2) @ weights / 2
    density = np.exp(-falls * np.sum((y - 0.5) ** 2) - 20 * np.log(masses) - grid**2 / 200)
    mean = np.average(grid, weights=density)
    result = fit("param ls ~ normal(0, 10)\ny ~ truncated(normal(0.5, exp(ls)), 0, 1)", {"y": y})
    assert_right(result, {"ls": (mean, np.average((grid - mean) ** 2, weights=density) ** 0.5)})
    result = fit("param s in (0, inf)\ny ~ truncated(normal(0.5, s), 0, 1)", {"y": y})
    assert not result.report.converged
    assert "`s`" in result.warnings["free_direction"]


@pytest.mark.parametrize(
    "written",
    [
        "neg_binomial_2(3, 1 / s)",
        "neg_binomial_2(s, 2)",
        "poisson(1 / s)",
        "yule_simon(1 / s)",
        "yule_simon(s)",
        "binomial(9, 0.5 / s)",
    ],
)
def test_counts_in_a_window_add_up_to_one(written, compute):
    (found,) = compute([f"logpdf(truncated({written}, 1, 6), arange(1, 7))"], {"s": SCALES})
    np.testing.assert_allclose(np.exp(found).sum(axis=0), 1, 1e-6)
