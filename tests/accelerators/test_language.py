"""Loops, tails and constrained parameters in the IPU's float32 program, against the CPU."""

import numpy as np
import pytest
from tilewalk_engine.run.devices import obstacle

from tests.accelerators.comparing import warmed_up
from tests.engine.fitting import errors, finish, prepare

GENERATOR = np.random.default_rng(4)
T = np.sort(GENERATOR.uniform(0, 20, 12))
DATA = {"t": T, "y": -np.sin(T) + 0.3 * GENERATOR.normal(size=12)}
RECURRENCE = """
    param a in (0, 1)
    param b in (0.05, 2)
    variance = 1
    for i in range(len(y)):
        y[i] ~ normal(0, sqrt(variance))
        variance = b + a * (y[i]**2 + variance) / 2
"""
CHAIN = "param a ~ normal(0, 1)\ny ~ hmm([1, 0], ones((2, 2)) / 2, normal([a, 0], 1))"
MODELS = {
    "recurrence": RECURRENCE,
    "mixture": """
        param w[3] in simplex ~ dirichlet(3)
        param mu[2] in ordered ~ normal([-1, 1], 0.3)
        y ~ mixture(w, [normal(mu[0], 0.5), normal(mu[1], 0.5), truncated(cauchy(0, 1), -3, 3)])
    """,
    "matrices": """
        param shape[2, 2] ~ lkj_corr(3)
        param spread[2, 2] ~ inv_wishart(12, 4 * eye(2))
        param heading[2] in unit_vector
        reshape(y, (6, 2)) ~ multi_student_t(5, solve(shape + eye(2), heading), spread)
    """,
    "orbit": """
        param phase in circle(-pi, pi)
        param e in (0, 0.8)
        y ~ normal(sin(kepler(t + phase, e)), 0.3)
    """,
    "censored": """
        param shape ~ lognormal(0, 0.5)
        param rate ~ lognormal(-2, 0.5)
        t[:8] ~ gamma(shape, rate)
        target += logsf(gamma(shape, rate), t[8:]) + logcdf(normal(shape, 1), 2)
    """,
    "categories": """
        param cuts[2] in ordered ~ normal([-1, 1], 1)
        param b[3] ~ normal(0, 1)
        grade = (y > -0.5) + (y > 0.5)
        grade ~ ordered_logistic(b[0] * sin(t), cuts)
        2 - grade ~ ordered_probit(b[1] * sin(t), cuts)
        grade[::-1] ~ categorical(softmax(b * cos(t)[:, None]))
        [3, 0, 2] ~ multinomial_logit(sort(b) / 4)
    """,
    "atoms": """
        param shape ~ lognormal(0, 0.5)
        param rate ~ lognormal(-2, 0.5)
        param empty ~ beta(2, 2)
        clip(t, 3, 15) ~ censored(weibull(shape, 1 / rate), 3, 15)
        floor(t / 5) ~ hurdle(empty, neg_binomial_2_log(log(shape), 3))
        clip(y, -1, 1) ~ censored(skew_normal(rate, 1, shape), -1, 1)
    """,
    "states": """
        param stay[2] ~ beta(5, 2)
        param mu[2] in ordered ~ normal([-1, 1], 0.3)
        y ~ hmm([0.5, 0.5], [[stay[0], 1 - stay[0]], [1 - stay[1], stay[1]]], normal(mu, 0.5))
        sin(t) ~ hmm([1, 0], [[stay[0], 1 - stay[0]], [0, 1]], logistic(mu, 1))
    """,
    "process": """
        param scale in (0.2, 3)
        param shift in (-1, 1)
        trend = interp(t - shift, t, y) * voigt(shift, 0.5, scale)
        y ~ multi_normal(trend, exp(-abs(t - t[:, None]) / scale) + 0.1 * eye(12))
    """,
}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.long] * (n != "recurrence")) for n in MODELS]
)
def test_float32_gives_the_cpus_posterior(name, link):
    theirs, ours = (finish(*prepare(MODELS[name], DATA), link=each) for each in (None, link))
    assert ours.report.converged
    exact = {
        name: (theirs[name]["mean"], theirs[name]["sd"])
        for name in ours.model.value_names
        if theirs[name]["sd"]
    }
    mean_error, sd_error = errors(ours, exact)
    assert mean_error < 0.11  # five times the error of two runs with an ESS of 4,000
    assert sd_error < 0.1


@pytest.mark.long
@pytest.mark.parametrize("text", [RECURRENCE, CHAIN])
def test_a_loop_too_long_to_write_out_is_the_devices_own(text, link, ipu_link):
    data = {"y": GENERATOR.normal(size=2000)}
    job = prepare(text, data, steps=1, warmup=48, walkers=8)
    assert "room for 10,000" in obstacle(*job, "cuda")
    checkpoint = warmed_up(*job)
    cpu, *devices = (
        finish(*job, checkpoint=checkpoint, link=way) for way in (None, link, ipu_link)
    )
    for device in devices:
        np.testing.assert_allclose(device.chain.draws, cpu.chain.draws, atol=0.01)


def test_what_is_too_long_is_known_at_submission():
    def why(text, kind="ipu", rows=5000):
        return obstacle(*prepare(text, {"y": np.ones(rows)}), kind)

    for text in (RECURRENCE, CHAIN):
        assert ("loops take" in why(text, "cuda"), why(text)) == (True, None)
    assert "room for 100,000" in why(RECURRENCE, rows=50_000)
    nested = (
        "param a\nv = a\nfor i in range(99):\n  for j in range(99):\n    v = sin(v)\ntarget += v"
    )
    assert "inside another" in why(nested)
    assert not why("param a\nfor i in range(len(y)):\n  y[i] ~ normal(a, 1)", "cuda")
    assert "600 rows" in why("param a in (0, 1)\ny[:600] ~ multi_normal(0, a * eye(600))")
    assert "`expm`" in why("param a in (0, 1)\ntarget += expm(a * eye(2))")
