from fractions import Fraction

import numpy as np
import pytest
from tilewalk_engine.backends.cpu.kernel import Kernel
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.folding.rewrite import fold
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.graph.work import work_of

from tests.engine.fitting import fit, prepare

PARAMETERS = "param a ~ normal(0, 1)\nparam b[3] ~ normal(0, 1)\nparam s ~ halfnormal(1)\n"
FOLDING = [
    "y ~ normal(a, s)",
    "y ~ normal(a + X @ b, s)",
    "y ~ normal(b @ transpose(X) - a, error)",
    "y ~ normal(exp(a) * sin(X[:, 0]) + s * (b[0] + b[1] * y**2) / error, 2)",
    "y ~ normal(b[group] + b[group] * X[:, 1] + a, s)",
    "y[group > 0] ~ normal((a + X @ b)[group > 0], s)",
    "X ~ normal(b, s)",
    "error ~ lognormal(a * y, s)",
    "error ~ exponential(s)",
    "y ~ normal(a + X @ b, s * error)",
    "y ~ normal(a, sqrt(s / error))",
    "target += -((y - a) / (s * error))**2 - log(2 * pi * (s * error)**2)",
    "error ~ gamma(s, exp(a))",
    "error / 2 ~ beta(s, exp(a))",
    "group ~ poisson(s)",
    "group ~ poisson(s * error)",
    "group ~ binomial(2, expit(a))",
    "target += -0.5 * (y - a)**2 / error**2 - (X @ b - 1)**2 * s + a * y",
]
PLAIN = [
    "y ~ student_t(4, a + X @ b, s)",
    "y ~ normal(a, sqrt(error**2 + s**2))",
    "y ~ normal(exp(X @ b), s)",
    "target += y * (y - a)**2",
    "target += (y - a) * (y - s)",
]


def model_of(statement, rows):
    generator = np.random.default_rng(rows)
    data = {
        "y": generator.normal(size=rows),
        "X": generator.normal(size=(rows, 3)),
        "error": generator.uniform(0.5, 2, rows),
        "group": np.arange(rows) % 3,
    }
    return prepare(PARAMETERS + statement, data)[0]


@pytest.mark.parametrize("statement", FOLDING)
def test_a_folded_density_is_the_same_at_a_cost_that_rows_do_not_change(statement):
    models = [model_of(statement, rows) for rows in (60, 70_000)]
    folded = [fold(model.density, Limits()) for model in models]
    assert work_of(folded[0]) == work_of(folded[1])
    points = np.random.default_rng(0).normal(size=(5, 8))
    kernels = [Kernel([m.position], [f]) for m, f in zip(models, folded, strict=True)]
    assert kernels[1].was_cached
    for model, kernel in zip(models, kernels, strict=True):
        expected = evaluate([model.density], {model.position: points})
        np.testing.assert_allclose(kernel(points), expected, rtol=1e-11)


@pytest.mark.parametrize("statement", PLAIN)
def test_other_sums_are_left_alone(statement):
    model = model_of(statement, 60)
    assert fold(model.density, Limits()) is model.density


def test_fewer_rows_than_columns():
    model = model_of(FOLDING[1], 2)
    points = {model.position: np.random.default_rng(0).normal(size=(5, 8))}
    np.testing.assert_allclose(*evaluate([model.density, fold(model.density, Limits())], points))


def test_a_coefficient_that_no_row_picks_may_be_nan():
    model = model_of("y ~ normal(sqrt(b)[minimum(group, 1)], s)", 60)
    folded = fold(model.density, Limits())
    assert folded is not model.density
    points = {model.position: np.array([[0, 1, 2, -1, 0.0]]).T}
    found, expected = evaluate([folded, model.density], points)
    np.testing.assert_allclose(found, expected, equal_nan=False)


def far_from_zero(generator, x):
    return np.column_stack([x * 0 + 1, x, x**2]), np.array([2459000.5, 1e-3, 0]), 1e-4


def far_predictor(generator, x):
    return np.column_stack([x * 0 + 1, x + 2459000, x**2]), np.array([-4918000, 2, 1]), 1e-2


def collinear(generator, x):
    return np.column_stack([x, x + 1e-9 * generator.normal(size=len(x)), x]), np.ones(3), 0.5


def far_predictor_first(generator, x):
    return np.column_stack([x + 2459000, x * 0 + 1, x**2]), np.array([2, -4918000, 1]), 1e-2


def far_predictor_with_no_effect(generator, x):
    return np.column_stack([x * 0 + 1, x + 2459000, x**2]), np.array([3, 0, 1]), 1e-4


def all_far(generator, x):
    return np.column_stack([x * 0 + 1, x + 2459000, x**2 + 1e5]), np.array([1e9, 0, 1]), 1e-3


def held_far_from_the_best_fit(generator, x):
    columns = np.column_stack([1.7e9 + 0.01 * x, x * 0 + 1, x > 0])
    return columns, np.array([3e-9, 0, 0]), 1e-3, x


def with_an_empty_and_a_repeated_column(generator, x):
    t = 2459000 + 0.01 * x
    columns = np.column_stack([x > 0, t**2, 0 * x, x**2, x**2, 0 * x + 1, t - 2459000])
    return columns, np.array([0, 0, 0, 0, 0, 5, 1]), 1e-2


DESIGNS = [
    with_an_empty_and_a_repeated_column,
    held_far_from_the_best_fit,
    far_from_zero, far_predictor, far_predictor_first, far_predictor_with_no_effect, all_far,
    collinear,
]  # fmt: skip


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.slow
def test_as_accurate_as_the_plain_sum(design):
    generator = np.random.default_rng(0)
    columns, truth, noise, *misfit = design(generator, generator.normal(size=500))
    y = generator.normal(columns @ truth + sum(misfit), noise)
    text = f"param b[{len(truth)}]\ntarget += -((y - X @ b) * scale)**2"
    model = prepare(text, {"X": columns, "y": y, "scale": 1 / noise})[0]
    # Points of a posterior under a broad prior, which reach far along any weak direction.
    triangle = np.linalg.qr(np.vstack([columns / noise, np.eye(len(truth)) / 1e3]), mode="r")
    points = truth[:, None] + np.linalg.solve(triangle, generator.normal(size=(len(truth), 48)))
    rational = np.vectorize(Fraction, otypes=[object])
    residuals = (rational(y)[:, None] - rational(columns) @ rational(points)) * Fraction(1 / noise)
    exact = -(residuals**2).sum(axis=0).astype(float)
    folded = fold(model.density, Limits())
    assert folded is not model.density
    plain_error, folded_error = (
        np.linalg.norm(Kernel([model.position], [density])(points)[0][1] - exact)
        for density in (model.density, folded)
    )
    assert folded_error <= 2 * plain_error


@pytest.mark.parametrize(
    "statement",
    [
        "y ~ normal(0, s * y)",
        "y ~ normal(0, s * (y - 2.5))",
        "k ~ poisson(s * y)",
        "0 * k ~ poisson(s)",
        "k > 0 ~ bernoulli(s)",
        "k >= 0 ~ bernoulli(s)",
        "y ~ gamma(s, 1)",
        "target += where(s * (k / (k > 0)) < 1, -inf, -s * y)",
    ],
)
def test_arguments_at_and_past_the_edge_of_their_range(statement):
    model = prepare(f"param s\n{statement}", {"y": [1, 2, 4], "k": [0, 1, 3]})[0]
    folded = fold(model.density, Limits())
    points = {model.position: np.array([[-1, 0, 0.5, 1, 2, 1e308]])}
    np.testing.assert_allclose(*evaluate([folded, model.density], points), rtol=1e-12)


def test_a_job_reports_folding_and_can_turn_it_off():
    job = "param mu\ny ~ normal(mu, 1)", {"y": [1, 2, 4]}
    assert fit(*job, steps=1).report.stats["folded"] is True
    assert fit(*job, steps=1, fold=False).report.stats["folded"] is False
