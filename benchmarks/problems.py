"""The benchmarks' models, with data that they simulate."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import expit

Data = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Problem:
    name: str
    model: str
    data: Data
    start: dict[str, Any] = field(default_factory=dict)  # for the samplers that need one
    stan: str | None = None  # the program, where `stan.PROGRAMS` has none of this name
    stan_data: Data | None = None  # where Stan needs it in another form
    language: str = "tw"  # of `model`


def gaussian(rows: int = 10_000) -> Problem:
    y = np.random.default_rng(1).normal(0.3, 1.4, rows)
    model = "param mu\nparam sigma in (0, inf)\ny ~ normal(mu, sigma)"
    return Problem("gaussian", model, {"y": y}, {"mu": 0.3, "sigma": 1.4})


def logistic(rows: int = 5_000, columns: int = 8) -> Problem:
    generator = np.random.default_rng(2)
    x = generator.standard_normal((rows, columns))
    beta = generator.standard_normal(columns) * 2 / np.sqrt(columns)
    y = (generator.random(rows) < expit(x @ beta)).astype(int)
    model = f"param beta[{columns}] ~ normal(0, 5)\ny ~ bernoulli_logit(X @ beta)"
    return Problem("logistic", model, {"X": x, "y": y}, {"beta": beta.tolist()})


def wide_logistic(rows: int, columns: int) -> Problem:
    """With the prior that drew the coefficients: so many columns can separate the outcomes."""
    data = logistic(rows, columns).data | {"N": rows, "K": columns}
    model = "param beta[K] ~ normal(0, 2 / sqrt(K))\ny ~ bernoulli_logit(X @ beta)"
    program = """
data { int N; int K; matrix[N, K] X; array[N] int y; }
parameters { vector[K] beta; }
model { beta ~ normal(0, 2 / sqrt(K)); y ~ bernoulli_logit_glm(X, 0, beta); }"""
    return Problem("wide_logistic", model, data, stan=program)


def sinusoid(rows: int = 2_000) -> Problem:
    generator = np.random.default_rng(3)
    t = np.sort(generator.uniform(0, 20, rows))
    y = 2 * np.sin(1.3 * t + 0.5) + 0.3 * generator.standard_t(4, rows)
    model = """param amplitude ~ uniform(0, 10)
param omega ~ uniform(1, 1.6)
param phase ~ uniform(-pi, pi)
param offset ~ normal(0, 5)
param scale ~ halfnormal(2)
y ~ student_t(4, offset + amplitude * sin(omega * t + phase), scale)"""
    start = {"amplitude": 2, "omega": 1.3, "phase": 0.5, "offset": 0, "scale": 0.3}
    program = """
data { int N; vector[N] t; vector[N] y; }
parameters {
  real<lower=0, upper=10> amplitude; real<lower=1, upper=1.6> omega;
  real<lower=-pi(), upper=pi()> phase; real level; real<lower=0> scale;
}
model {
  level ~ normal(0, 5); scale ~ normal(0, 2);
  y ~ student_t(4, level + amplitude * sin(omega * t + phase), scale);
}"""
    return Problem("sinusoid", model, {"N": rows, "t": t, "y": y}, start, program)


def diamonds() -> Problem:
    """A regression on 24 columns, some of them nearly collinear."""
    generator = np.random.default_rng(4)
    x = generator.standard_normal((5_000, 24)) * 0.3
    x[:, :4] = generator.normal(5, 1, (5_000, 1)) + 0.05 * generator.standard_normal((5_000, 4))
    y = 2 + x @ generator.normal(0.2, 0.5, 24) + generator.normal(0, 0.12, 5_000)
    model = """param b[K - 1] ~ normal(0, 1)
param Intercept ~ student_t(3, 8, 10)
param sigma in (0, inf) ~ student_t(3, 0, 10)
Y ~ normal(Intercept + (X[:, 1:] - mean(X[:, 1:], axis=0)) @ b, sigma)"""
    return Problem("diamonds", model, {"K": 25, "X": np.column_stack([np.ones(5_000), x]), "Y": y})


def eight_schools(groups: int = 8) -> Problem:
    """A non-centred hierarchy whose data says little about the groups' spread."""
    generator = np.random.default_rng(5)
    sigma = generator.uniform(9, 18, groups)
    y = generator.normal(generator.normal(6, 4, groups), sigma)
    model = """param mu ~ normal(0, 5)
param tau ~ halfcauchy(5)
param z[J] ~ normal(0, 1)
derived theta = mu + tau * z
y ~ normal(theta, sigma)"""
    return Problem("eight_schools", model, {"J": groups, "y": y, "sigma": sigma})


def garch() -> Problem:
    y, variance = [], 0.25
    for shock in np.random.default_rng(6).standard_normal(200):
        y.append(5 + np.sqrt(variance) * shock)
        variance = 1.5 + 0.5 * (y[-1] - 5) ** 2 + 0.3 * variance
    model = """param mu
param alpha0 in (0, inf)
param alpha1 in (0, 1)
param beta1 in (0, 1 - alpha1)
variance = sigma1**2
for t in range(T):
    y[t] ~ normal(mu, sqrt(variance))
    variance = alpha0 + alpha1 * (y[t] - mu)**2 + beta1 * variance"""
    return Problem("garch", model, {"T": 200, "y": np.array(y), "sigma1": 0.5})


def two_planets() -> Problem:
    """Radial velocities of two planets on circular orbits, with a trend and a jitter."""
    generator = np.random.default_rng(7)
    t, error = np.sort(generator.uniform(2365, 2465, 32)), generator.uniform(1.5, 2, 32)
    waves = [np.sin(2 * np.pi * (t - t0) / p) for t0, p in [(2072.8, 20.9), (2082.6, 42.4)]]
    velocity = generator.normal(-4 - 5 * waves[0] - 4 * waves[1], np.hypot(error, 3))
    model = """param K1
param K2
param gamma
param slope
param curve
param jitter in (0, 8)
dt = t - 2420
planets = (K1 * sin(2 * pi * (t - 2072.79438) / 20.885258)
           + K2 * sin(2 * pi * (t - 2082.62516) / 42.363011))
vel ~ normal(gamma + slope * dt + curve * dt**2 - planets, sqrt(errvel**2 + jitter**2))"""
    return Problem("k2-24", model, {"t": t, "vel": velocity, "errvel": error})


def kidiq() -> Problem:
    """A regression with an interaction, on columns that are not centred."""
    generator = np.random.default_rng(8)
    school, iq = (generator.random(434) < 0.8).astype(float), generator.normal(100, 15, 434)
    score = generator.normal(-11 + 51 * school + iq - 0.5 * school * iq, 18)
    model = """param beta[4]
param sigma ~ halfcauchy(2.5)
fit = beta[0] + beta[1] * mom_hs + beta[2] * mom_iq + beta[3] * mom_hs * mom_iq
kid_score ~ normal(fit, sigma)"""
    return Problem("kidiq", model, {"kid_score": score, "mom_hs": school, "mom_iq": iq})


THROUGHPUT: list[Callable[[], Problem]] = [gaussian, logistic, sinusoid]
POSTERIORS: list[Callable[[], Problem]] = [
    diamonds, eight_schools, garch, gaussian, two_planets, kidiq, logistic,
]  # fmt: skip
