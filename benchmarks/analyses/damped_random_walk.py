"""A quasar's light curve as a damped random walk, at 10,000 uneven times."""

import numpy as np

from benchmarks.analyses.analysis import Analysis, Truth
from benchmarks.problems import Data

_TIMES = 10_000
_STAN = """
functions {
  real walk_lpdf(vector y, vector t, vector yerr, real mu, real sigma, real tau) {
    int N = rows(y);
    vector[N] keep = exp(-(t - append_row(t[1], t[:N - 1])) / tau);
    vector[N] expected;
    vector[N] spread;
    real level = 0;
    real variance = square(sigma);
    real stationary = square(sigma);
    for (i in 1:N) {
      level *= keep[i];
      variance = stationary + square(keep[i]) * (variance - stationary);
      expected[i] = mu + level;
      spread[i] = variance + square(yerr[i]);
      real gain = variance / spread[i];
      level += gain * (y[i] - expected[i]);
      variance *= 1 - gain;
    }
    return normal_lpdf(y | expected, sqrt(spread));
  }
}
data {
  int N;
  vector[N] t;
  vector[N] y;
  vector[N] yerr;
}
parameters {
  real mu;
  real<lower=0> sigma;
  real<lower=0> tau;
}
model {
  mu ~ normal(20, 5);
  sigma ~ lognormal(-1, 1);
  tau ~ lognormal(4, 2);
  y ~ walk(t, yerr, mu, sigma, tau);
}
"""


def simulate(generator: np.random.Generator) -> tuple[Data, Truth]:
    mu, sigma, tau = 19.0, 0.2, 50.0
    t = np.sort(generator.uniform(0, 7300, _TIMES))
    walk = sigma * generator.standard_normal(_TIMES)
    for i, keep in enumerate(np.exp(-np.diff(t) / tau), 1):
        walk[i] = keep * walk[i - 1] + np.sqrt(1 - keep**2) * walk[i]
    yerr = generator.uniform(0.02, 0.08, _TIMES)
    data = {"t": t, "y": generator.normal(mu + walk, yerr), "yerr": yerr}
    return data, {"mu": mu, "sigma": sigma, "tau": tau}


ANALYSIS = Analysis(
    "damped_random_walk",
    "A damped random walk",
    simulate,
    _STAN,
    lambda data: {"N": _TIMES, **data},
)
