import math
import re

import numpy as np
import pytest
import tilewalk
from scipy import stats

from tests.tracing.comparing import assert_same_density
from tests.tracing.habits import ARGS, HABITS, START, X, Y


@pytest.mark.parametrize("name", HABITS)
def test_the_engine_computes_what_the_function_does(name):
    assert_same_density(HABITS[name], START, ARGS)


@pytest.mark.parametrize(
    "name", ["masks_of_parameters", "kalman_filter", "scipy_stats", "gaps_in_the_data"]
)
def test_so_does_the_compiled_sampler(client, name):
    result = client.submit(tilewalk.trace(HABITS[name], START, ARGS), steps=20, warmup=0, seed=1)
    with pytest.warns(tilewalk.TilewalkWarning):  # that it has not converged
        result = result.wait()
    expected = [HABITS[name](point, *ARGS) for point in result.get_chain()[-1]]
    np.testing.assert_allclose(result.get_log_prob()[-1], expected, rtol=1e-9)


def test_the_text_reads_like_the_function():
    function = HABITS["separate_prior_and_likelihood"]
    traced = tilewalk.trace(function, START, ARGS, names=["m", "b", r"$\log f$"])
    assert traced.model.splitlines() == [
        "# Traced from separate_prior_and_likelihood.",
        "param m in (-5, 2.5)",
        "param b in (0, 10)",
        "param log_f in (-10, 1)",
        "model = m * x + b",
        "sigma2 = yerr**2 + model**2 * exp(2 * log_f)",
        "target += -0.5 * sum((y - model)**2 / sigma2 + log(sigma2))",
    ]
    assert traced.data.keys() == {"x", "y", "yerr"}
    np.testing.assert_array_equal(traced.data["x"], X)


def test_names_may_clash_with_data_functions_and_keywords(client):
    traced = tilewalk.trace(HABITS["scipy_special"], START, ARGS, names=["x", "exp", "lambda"])
    assert [p["name"] for p in client.check(traced)["parameters"]] == ["x", "exp", "lambda_"]


LOW, HIGH = -np.arange(1.0, 13), np.arange(2.0, 14)


def _flat(value, low, high):
    return -math.log(high - low) if low <= value <= high else -np.inf


def _returns_in_a_loop(theta):
    for i in range(len(theta)):
        if theta[i] < LOW[i] or theta[i] > HIGH[i]:
            return -np.inf
    return 0


def _carries_on_in_a_loop(theta):
    total = 0.0
    for value, low, high in zip(theta, LOW, HIGH, strict=True):
        if not low < value < high:
            total = -np.inf
    return total


def _breaks_from_a_loop(theta):
    allowed = True
    for value, low, high in zip(theta, LOW, HIGH, strict=True):
        if not low < value < high:
            allowed = False
            break
    return 0.0 if allowed else -np.inf


def _all_of_a_list(theta):
    tests = [LOW[i] < theta[i] < HIGH[i] for i in range(12)]
    return 0 if all(tests) else -np.inf


class _Private:
    def __init__(self):
        self.__low = LOW

    def prior(self, theta):
        total = 0
        for value, low, high in zip(theta, self.__low, HIGH, strict=True):
            total += 0 if low < value < high else -np.inf
        return total


PRIORS = [
    _Private().prior,
    _returns_in_a_loop,
    _carries_on_in_a_loop,
    _breaks_from_a_loop,
    _all_of_a_list,
    lambda theta: sum(map(_flat, theta, LOW, HIGH)),
    lambda theta: 0 if np.all((theta > LOW) & (theta < HIGH)) else -np.inf,
    lambda theta: -np.inf if ((theta < LOW) | (theta > HIGH)).any() else 0,
    lambda theta: -np.inf if np.any(np.abs(theta - 0.5) > HIGH - 0.5) else 0,
    lambda theta: np.sum(np.where(np.logical_and(theta > LOW, theta < HIGH), 0, -np.inf)),
    lambda theta: stats.uniform(LOW, HIGH - LOW).logpdf(theta).sum(),
    lambda theta: np.log(np.all(theta > LOW) and np.all(theta < HIGH)),
]


@pytest.mark.parametrize("prior", PRIORS)
def test_a_box_becomes_bounds_however_it_is_written(prior):
    def log_prob(theta):
        lp = prior(theta)
        return lp - 0.5 * theta @ theta if np.isfinite(lp) else -np.inf

    traced = assert_same_density(log_prob, np.zeros(12))
    assert "param theta[12] in (low, high)" in traced.model
    np.testing.assert_array_equal([traced.data["low"], traced.data["high"]], [LOW, HIGH])
    assert "where" not in traced.model


def test_a_bound_on_one_path_only_is_not_a_bound():
    def log_prob(theta):
        if theta[0] > 0 and theta[1] > 1:
            return -np.inf
        return -theta @ theta

    assert "param theta[2]\n" in assert_same_density(log_prob, [0.1, 0.1]).model


@pytest.mark.parametrize(
    "name",
    [
        "loop_over_rows",
        "loop_that_fills_an_array",
        "if_in_a_loop_over_rows",
        "branching_helper_for_each_row",
    ],
)
def test_a_loop_over_rows_is_written_for_whole_arrays(name):
    few, many = (tilewalk.trace(HABITS[name], START, [a[:n] for a in ARGS]) for n in (12, 40))
    assert few.model.count("(") == many.model.count("(") < 20


@pytest.mark.parametrize("name", ["recurrence", "kalman_filter", "two_lags", "steps_of_an_ode"])
def test_a_recurrence_is_written_as_a_loop(name):
    many = tilewalk.trace(HABITS[name], START, ARGS).model
    assert "for i in range(3" in many
    assert len(many.splitlines()) < 60


def test_a_function_without_source_is_traced():
    names = {"np": np, "x": X, "y": Y}
    exec(
        "def prior(v): return 0 if -9 < v < 9 else -np.inf\n"
        "def log_prob(p):\n"
        "    model = np.zeros(len(x))\n"
        "    model[x > p[2]] = p[0] if p[1] > 0 else p[3]\n"
        "    return sum(prior(v) for v in p) - np.sum((y - model) ** 2)",
        names,
    )
    assert "in (-9, 9)" in assert_same_density(names["log_prob"], np.full(8, 0.5)).model


def test_keywords_lists_and_integer_data():
    def log_prob(theta, counts, *, exposure):
        rate = np.asarray(exposure) * theta[0] + counts // 2 * theta[1] ** 2
        return np.sum(counts * np.log(rate) - rate)

    traced = tilewalk.trace(log_prob, [1, 1], [np.arange(3)], {"exposure": [1, 2, 3]})
    assert re.search(r"counts \* log\(rate\)", traced.model)
