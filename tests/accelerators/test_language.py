"""Loops, tails and constrained parameters in the IPU's float32 program, against the CPU."""

import numpy as np
import pytest
from tilewalk_engine.run.devices import obstacle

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
MODELS = {
    "recurrence": RECURRENCE,
    "mixture": """
        param w[3] in simplex ~ dirichlet(3)
        param mu[2] in ordered ~ normal([-1, 1], 0.3)
        y ~ mixture(w, [normal(mu[0], 0.5), normal(mu[1], 0.5), truncated(cauchy(0, 1), -3, 3)])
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
    exact = {name: (theirs[name]["mean"], theirs[name]["sd"]) for name in ours.model.value_names}
    mean_error, sd_error = errors(ours, exact)
    assert mean_error < 0.11  # five times the error of two runs with an ESS of 4,000
    assert sd_error < 0.1


def test_what_is_too_long_to_write_out_is_known_at_submission():
    long = {"y": np.ones(5000)}
    assert "loops take" in obstacle(*prepare(RECURRENCE, long))
    assert not obstacle(*prepare("param a\nfor i in range(len(y)):\n  y[i] ~ normal(a, 1)", long))
    process = "param a in (0, 1)\ny[:600] ~ multi_normal(0, a * eye(600))"
    assert "600 rows" in obstacle(*prepare(process, long))
    assert "`expm`" in obstacle(*prepare("param a in (0, 1)\ntarget += expm(a * eye(2))"))
