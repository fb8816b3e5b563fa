from fractions import Fraction

import numpy as np
import pytest
from tilewalk_engine.cpu.kernel import Kernel
from tilewalk_engine.folding.rewrite import fold
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.graph.work import work_of
from tilewalk_engine.limits import Limits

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


def far_from_zero(generator, x):
    return np.column_stack([x * 0 + 1, x, x**2]), np.array([2459000.5, 1e-3, 0]), 1e-4


def far_predictor(generator, x):
    return np.column_stack([x * 0 + 1, x + 2459000, x**2]), np.array([-4918000, 2, 1]), 1e-2


def collinear(generator, x):
    return np.column_stack([x, x + 1e-9 * generator.normal(size=len(x)), x]), np.ones(3), 0.5


@pytest.mark.parametrize("design", [far_from_zero, far_predictor, collinear])
def test_as_accurate_as_the_plain_sum_or_the_parameters_last_digits(design):
    generator = np.random.default_rng(0)
    columns, truth, noise = design(generator, generator.normal(size=500))
    y = generator.normal(columns @ truth, noise)
    text = "param b[3]\ntarget += -((y - X @ b) * scale)**2"
    model = prepare(text, {"X": columns, "y": y, "scale": 1 / noise})[0]
    # Points of a posterior under a broad prior, which reach far along any weak direction.
    triangle = np.linalg.qr(np.vstack([columns / noise, np.eye(3) / 1e3]), mode="r")
    points = truth[:, None] + np.linalg.solve(triangle, generator.normal(size=(3, 12)))
    rational = np.vectorize(Fraction, otypes=[object])
    residuals = (rational(y)[:, None] - rational(columns) @ rational(points)) * Fraction(1 / noise)
    exact = -(residuals**2).sum(axis=0).astype(float)
    folded = fold(model.density, Limits())
    assert folded is not model.density
    plain_error, folded_error = (
        np.abs(Kernel([model.position], [density])(points)[0][1] - exact).max()
        for density in (model.density, folded)
    )
    # With fused multiplication the plain sum can be exact by luck, beyond what the parameters'
    # own last digits mean. The folded one is backward stable: it may cost those digits, no more.
    slopes = 2 * columns.T @ residuals.astype(float) / noise
    last_digits = np.abs(slopes * np.spacing(points)).sum(axis=0).max()
    assert folded_error <= 2 * (plain_error + last_digits)


def test_a_job_reports_folding_and_can_turn_it_off():
    job = "param mu\ny ~ normal(mu, 1)", {"y": [1, 2, 4]}
    assert fit(*job, steps=1).report.stats["folded"] is True
    assert fit(*job, steps=1, fold=False).report.stats["folded"] is False
