"""A job whose density rounding has spoilt is told so, and a sound one is not."""

import numpy as np
import pytest
from tilewalk_engine.run.run import Run

from tests.engine.fitting import MemoryChain, assert_right, fit, prepare

TIMES = np.linspace(0, 1, 11)
CURVE = {"t": TIMES, "y": np.sin(2 * TIMES)}
DOSES = {"x": [-1, 1, 40], "k": [40, 360, 0], "n": [400, 400, 1]}
KERNEL = "param l ~ lognormal(0, 1)\nK = exp(-0.5 * ((t[:, None] - t) / l)**2)"
long = pytest.mark.long


@pytest.mark.parametrize(
    "line",
    [
        "y ~ multi_normal(0, K)",
        pytest.param("y ~ multi_normal_cholesky(0, cholesky(K))", marks=long),
        pytest.param("target += -0.5 * (y @ solve(K, y) + logdet(K))", marks=long),
    ],
)
def test_an_ill_conditioned_matrix_is_named(line):
    result = fit(f"{KERNEL}\n{line}", CURVE, steps=300, warmup=100)
    assert not result.report.converged
    assert "`K` on line 3" in result.warnings["ill_conditioned"]
    assert "`K + 1e-08 * eye(11)`" in result.warnings["ill_conditioned"]


@pytest.mark.parametrize(
    ("matrix", "codes"),
    [("K", ["no_draws", "ill_conditioned"]), ("K + 1e-8 * eye(11)", ["no_draws"])],
)
def test_a_job_that_ends_before_its_first_draw_is_told_of_the_matrix(matrix, codes):
    run = Run(*prepare(f"{KERNEL}\ny ~ multi_normal(0, {matrix})", CURVE), MemoryChain())
    run.advance(0)
    run.stop()
    assert [warning.code for warning in run.report().warnings] == codes


def test_the_jitter_that_is_advised_mends_it():
    result = fit(f"{KERNEL}\ny ~ multi_normal(0, K + 1e-8 * eye(11))", CURVE)
    assert (result.report.converged, result.warnings) == (True, {})


def test_a_fixed_covariance_is_watched_too():
    text = "param a\nK = exp(-0.5 * ((t[:, None] - t) / 0.7)**2)\ny ~ multi_normal(a * t**10, K)"
    assert "`K` on line 3" in fit(text, CURVE).warnings["ill_conditioned"]


@pytest.mark.parametrize(
    ("text", "data", "words"),
    [
        ("param b ~ normal(0, 5)\nk ~ binomial(n, abs(expit(b * x)))", DOSES, "rounds to 0 or 1"),
        ("param b ~ normal(3, 0.03)\ntarget += log(abs(exp(-300 * b)))", {}, "a wall"),
        # The density is smooth up to these walls, which are tests of a domain.
        ("param b ~ normal(37, 1)\n[expit(b), 1 - expit(b)] ~ dirichlet([2, 1.1])", {}, "a wall"),
        ("param b ~ normal(746, 1)\n1 ~ frechet(0.01, exp(-b))", {}, "a wall"),
        pytest.param("param m\ny ~ normal(m, 1)", {"y": [0, 1, 1e9]}, "wild values", marks=long),
        ("param u ~ normal(0, 30)\ny ~ truncated(poisson(exp(u)), 0, 5)", {"y": [5]}, "too little"),
    ],
)
def test_a_wall_or_noise_is_told_with_its_line(text, data, words):
    result = fit(text, data, steps=300, warmup=100)
    assert not result.report.converged
    assert "line 2" in result.warnings["rounding"]
    assert words in result.warnings["rounding"]


def test_a_saturated_probability_that_the_data_agrees_with_is_no_fault():
    data = DOSES | {"k": [40, 360, 1]}
    result = fit("param b ~ normal(0, 5)\nk ~ binomial(n, abs(expit(b * x)))", data)
    assert_right(result, {"b": (2.202, 0.1181)})


@pytest.mark.parametrize(
    "line", ["1 ~ bernoulli(abs(c + (1 - c) * expit(b)))", "target += sqrt(2 * c - (c + c))"]
)
def test_what_only_jostling_takes_out_of_a_domain_is_no_wall(line):
    text = f"param c ~ beta(2, 2)\nparam b ~ normal(35, 2)\n{line}"
    assert_right(fit(text), {"b": (35, 2), "c": (0.5, 0.05**0.5)})


def test_a_likelihood_that_is_left_out_is_not_judged():
    result = fit("param m ~ normal(0, 1)\ny ~ normal(m, 1)", {"y": [1e9]}, prior_only=True)
    assert_right(result, {"m": (0, 1)})
