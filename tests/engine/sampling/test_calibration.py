"""Simulation-based calibration (Talts et al. 2018), and hard targets over many seeds."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from tests.engine import targets
from tests.engine.fitting import errors, fit

pytestmark = pytest.mark.long
RUNS = 200


def regression(generator):
    x = np.linspace(10, 12, 12)
    a, b, sigma = generator.normal(0, 5), generator.normal(0, 1), generator.lognormal(0, 0.5)
    text = """param a ~ normal(0, 5)
param b ~ normal(0, 1)
param sigma ~ lognormal(0, 0.5)
y ~ normal(a + b * x, sigma)"""
    return text, {"x": x, "y": generator.normal(a + b * x, sigma)}, [a, b, sigma]


def classification(generator):
    x, beta = generator.normal(size=(40, 4)), generator.normal(0, 1.5, 4)
    y = (generator.random(40) < expit(x @ beta)).astype(int)
    return "param beta[4] ~ normal(0, 1.5)\ny ~ bernoulli_logit(x @ beta)", {"x": x, "y": y}, beta


def hierarchy(generator):
    mu, tau, z = generator.normal(1, 0.5), abs(generator.normal(0, 0.4)), generator.normal(size=5)
    text = """param mu ~ normal(1, 0.5)
param tau ~ halfnormal(0.4)
param z[5] ~ normal(0, 1)
y ~ poisson_log(mu + tau * z)"""
    return text, {"y": generator.poisson(np.exp(mu + tau * z))}, [mu, tau, *z]


@pytest.mark.parametrize("simulate", [regression, classification, hierarchy])
def test_ranks_are_uniform_and_the_mcse_matches_the_scatter(simulate):
    generator, ranks, scores = np.random.default_rng(0), [], []
    for run in range(RUNS):
        text, data, truth = simulate(generator)
        result, twin = (fit(text, data, seed=2 * run + n) for n in range(2))
        assert result.report.converged, result.warnings
        ranks.append(np.mean(result.samples < truth, axis=0))
        # Each run has its own posterior, so the scatter is taken between two seeds on it.
        pairs = [(result[name], twin[name]) for name in result.model.value_names]
        scores.append([(a["mean"] - b["mean"]) / np.hypot(a["mcse"], b["mcse"]) for a, b in pairs])
    p_values = stats.kstest(ranks, "uniform").pvalue
    ratios = np.sqrt(np.mean(np.square(scores), axis=0))
    print(f"{simulate.__name__}: p {p_values.round(3)}, scatter / MCSE {ratios.round(2)}")
    assert p_values.min() > 0.01 / len(p_values)
    assert np.all((ratios > 1 / 1.3) & (ratios < 1.3))


SEEDS = 20
# The table in docs/diagnostics.md: each target, and how many of the seeds converge on it.
HARD = {
    "centred schools": (targets.centred_schools, 20),
    "funnel": (targets.funnel, 20),
    "banana": (targets.banana, 20),
    "bent arm": (targets.bent_arm, 18),
    "saturation": (targets.saturation, 20),
    "100 dimensions": (lambda: targets.correlated(100), 20),
    "50 dimensions": (lambda: targets.correlated(50), 20),
}


def least_converged(claimed):
    """The fewest that are consistent with the table, where its count holds any failures.

    Any change to the sampler redraws every chain, so the count is binomial. At the table's rate
    of 18 in 20, fewer than 18 would come in one run of three, and fewer than 14 in one of 400.
    A claim of none or all has no such scatter, and stands as it is.
    """
    return int(stats.binom.ppf(0.01, SEEDS, claimed / SEEDS))


@pytest.mark.parametrize("name", HARD)
def test_hard_targets_converge_as_claimed_and_never_wrongly(name):
    make, claimed = HARD[name]
    text, data, exact = make()
    seeds = range(1, SEEDS + 1)
    results = (fit(text, data, seed=seed, max_seconds=30, threads=2) for seed in seeds)
    worst = [errors(result, exact) for result in results if result.report.converged]
    largest = np.max([(0, 0), *worst], axis=0)
    print(f"{name}: {len(worst)} of {SEEDS} converged, worst errors {largest}")
    assert np.all(np.less(worst, 0.1))
    assert len(worst) >= least_converged(claimed)


TRAPS = {
    "hidden funnel": targets.hidden_funnel,
    "hidden funnel in two dimensions": lambda: targets.hidden_funnel(1),
    "ring": targets.ring,
    "two far modes": targets.far_modes,
    "step": targets.step,
    "banana": targets.banana,
    "bent arm": targets.bent_arm,
    "saturation": targets.saturation,
}


@pytest.mark.parametrize("name", TRAPS)
def test_hmc_is_right_or_says_that_it_has_not_converged(name):
    text, data, exact = TRAPS[name]()
    seeds = range(1, SEEDS + 1)
    results = [fit(text, data, seed=s, moves="hmc", max_seconds=3, threads=2) for s in seeds]
    worst = [errors(result, exact) for result in results if result.report.converged]
    largest = np.max([(0, 0), *worst], axis=0)
    print(f"{name}, by hmc: {len(worst)} of {SEEDS} converged, worst errors {largest}")
    assert np.all(np.less(worst, 0.1))
    assert all(result.warnings for result in results if not result.report.converged)


def test_hmc_gives_uniform_ranks_on_a_large_hierarchy():
    generator, ranks = np.random.default_rng(0), []
    first, second, x = (
        np.arange(600) % 100,
        generator.integers(0, 20, 600),
        generator.normal(size=600),
    )
    text = """param mu ~ normal(0, 1)
param slope ~ normal(0, 1)
param tau ~ halfnormal(1)
param omega ~ halfnormal(0.5)
param b[20] ~ student_t(5, 0, omega)
param a[100] ~ normal(mu, tau)
y ~ bernoulli_logit(a[first] + b[second] + slope * x)"""
    for run in range(RUNS):
        mu, slope, tau, omega = generator.normal(0, [1, 1, 1, 0.5])
        b, a = abs(omega) * generator.standard_t(5, 20), generator.normal(mu, abs(tau), 100)
        y = generator.random(600) < expit(a[first] + b[second] + slope * x)
        data = {"first": first, "second": second, "x": x, "y": y.astype(int)}
        result = fit(text, data, seed=run, steps=100, threads=2)
        assert result.report.sampler["moves"] == "hmc"
        ranks.append(np.mean(result.samples < [mu, slope, abs(tau), abs(omega), *b, *a], axis=0))
    p_values = stats.kstest(ranks, "uniform").pvalue
    print(f"large hierarchy: p {p_values[:4].round(3)}, least of all {p_values.min():.4f}")
    assert p_values.min() > 0.01 / len(p_values)
    assert p_values[:4].min() > 0.01 / 4
