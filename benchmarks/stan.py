"""Stan's NUTS, through stanli, with each model in its fastest form."""

import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing import TimeoutError, get_context
from typing import Any

import numpy as np

from benchmarks.judging import SEEDS
from benchmarks.problems import Problem

PROGRAMS = {
    "diamonds": """
data { int N; int K; matrix[N, K] X; vector[N] Y; }
transformed data {
  matrix[N, K - 1] centred;
  for (k in 2:K) centred[, k - 1] = X[, k] - mean(X[, k]);
}
parameters { vector[K - 1] b; real Intercept; real<lower=0> sigma; }
model {
  b ~ std_normal(); Intercept ~ student_t(3, 8, 10); sigma ~ student_t(3, 0, 10);
  Y ~ normal_id_glm(centred, Intercept, b, sigma);
}""",
    "eight_schools": """
data { int J; vector[J] y; vector[J] sigma; }
parameters { real mu; real<lower=0> tau; vector[J] z; }
model { mu ~ normal(0, 5); tau ~ cauchy(0, 5); z ~ std_normal(); y ~ normal(mu + tau * z, sigma); }
""",
    "garch": """
data { int T; vector[T] y; real sigma1; }
parameters {
  real mu; real<lower=0> alpha0; real<lower=0, upper=1> alpha1;
  real<lower=0, upper=1 - alpha1> beta1;
}
model {
  vector[T] variance;
  variance[1] = square(sigma1);
  for (t in 2:T) variance[t] = alpha0 + alpha1 * square(y[t - 1] - mu) + beta1 * variance[t - 1];
  y ~ normal(mu, sqrt(variance));
}""",
    "gaussian": """
data { int N; vector[N] y; }
parameters { real mu; real<lower=0> sigma; }
model { y ~ normal(mu, sigma); }""",
    "k2-24": """
data { int N; vector[N] t; vector[N] vel; vector[N] errvel; }
transformed data {
  matrix[N, 5] design;
  design[, 1] = -sin(2 * pi() * (t - 2072.79438) / 20.885258);
  design[, 2] = -sin(2 * pi() * (t - 2082.62516) / 42.363011);
  design[, 3] = rep_vector(1, N);
  design[, 4] = t - 2420;
  design[, 5] = square(t - 2420);
  vector[N] variance = square(errvel);
}
parameters { vector[5] b; real<lower=0, upper=8> jitter; }
model { vel ~ normal_id_glm(design, 0, b, sqrt(variance + square(jitter))); }""",
    "kidiq": """
data { int N; vector[N] kid_score; vector[N] mom_hs; vector[N] mom_iq; }
transformed data { matrix[N, 3] design = append_col(append_col(mom_hs, mom_iq), mom_hs .* mom_iq); }
parameters { real a; vector[3] b; real<lower=0> sigma; }
model { sigma ~ cauchy(0, 2.5); kid_score ~ normal_id_glm(design, a, b, sigma); }""",
    "logistic": """
data { int N; int K; matrix[N, K] X; array[N] int y; }
parameters { vector[K] beta; }
model { beta ~ normal(0, 5); y ~ bernoulli_logit_glm(X, 0, beta); }""",
}
METRICS = ("dense_e", "diag_e")
_PATIENCE = 2  # a metric that takes this many times longer than the other is not waited for
_STEADY_SECONDS = 5  # a longer run is not repeated


@dataclass(frozen=True)
class Fit:
    seconds: float  # from the source to the draws
    draws: Any  # (chains, draws, parameters)


def _load_stan() -> None:
    import stanli

    stanli.Model(stan_code="parameters { real x; } model { x ~ std_normal(); }")


def _sample(problem: Problem, metric: str, samples: int, fast_math: bool, seed: int) -> Fit:
    import stanli

    data = {name: np.asarray(value).tolist() for name, value in problem.data.items()}
    if not problem.stan:  # the sizes that `PROGRAMS` declare
        shapes = [np.shape(value) for value in data.values() if np.ndim(value)]
        data = {"N": shapes[0][0], "K": max(shapes, key=len)[-1]} | data
    begun = time.perf_counter()
    model = stanli.Model(
        stan_code=problem.stan or PROGRAMS[problem.name], data=data, fast_math=fast_math
    )
    fit = model.sample(seed=seed, samples=samples, metric=metric, refresh=0)
    seconds = time.perf_counter() - begun
    arrays = [np.asarray(fit.draws(name)) for name in fit.keys()]  # noqa: SIM118
    return Fit(seconds, np.concatenate([a.reshape(4, samples, -1) for a in arrays], axis=2))


def fits(
    problem: Problem, samples: int, fast_math: bool, metrics: tuple[str, ...] = METRICS
) -> Iterator[list[Fit]]:
    """For each metric that ends in good time, runs of four chains with 1,000 steps of warm-up."""
    patience = None
    for metric in metrics:
        runs: list[Fit] = []
        for seed in SEEDS:
            with get_context("spawn").Pool(1) as process:  # so that nothing is cached
                process.apply(_load_stan)  # this takes seconds, which must not use up the patience
                run = process.apply_async(_sample, (problem, metric, samples, fast_math, seed))
                try:
                    runs.append(run.get(patience))
                except TimeoutError:
                    mode = f"{metric}, fast_math={fast_math}"
                    print(f"Stopped {problem.name} ({mode}) at {patience:.1f} s", file=sys.stderr)
                    break
            if runs[0].seconds > _STEADY_SECONDS:
                break
        if runs:
            patience = 2 + _PATIENCE * runs[0].seconds
            yield runs
