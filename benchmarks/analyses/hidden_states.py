"""A series of 1,000 times that switches among three states, with the states' probabilities."""

import numpy as np

from benchmarks.analyses.analysis import Analysis, Truth
from benchmarks.problems import Data

_TIMES = 1000
# The scaled recursions are written out, since stanli has no `hmm_marginal`.
_STAN = """
functions {
  matrix densities(vector y, vector mu, vector sigma) {
    matrix[3, rows(y)] seen;
    for (k in 1:3) seen[k] = exp(-0.5 * square((y' - mu[k]) / sigma[k])) / sigma[k];
    return seen;
  }
}
data { int T; vector[T] y; }
parameters {
  simplex[3] initial; array[3] simplex[3] transition; ordered[3] mu; vector<lower=0>[3] sigma;
}
model {
  matrix[3, T] seen = densities(y, mu, sigma);
  matrix[3, 3] moves;
  vector[3] ahead = initial;
  vector[T] total;
  for (k in 1:3) {
    transition[k] ~ dirichlet(1 + 4 * one_hot_vector(3, k));
    moves[, k] = transition[k];
  }
  mu ~ normal(0, 5); sigma ~ lognormal(0, 1);
  for (t in 1:T) {
    vector[3] joint = ahead .* seen[, t];
    total[t] = sum(joint);
    ahead = moves * joint / total[t];
  }
  target += sum(log(total));
}
generated quantities {
  matrix[3, T] chance;
  {
    matrix[3, T] seen = densities(y, mu, sigma);
    matrix[3, 3] moves;
    vector[3] ahead = initial;
    vector[3] behind = rep_vector(1, 3);
    for (k in 1:3) moves[, k] = transition[k];
    for (t in 1:T) {
      chance[, t] = ahead .* seen[, t];
      ahead = moves * chance[, t] / sum(chance[, t]);
    }
    for (s in 1:T) {
      int t = T + 1 - s;
      chance[, t] = chance[, t] .* behind / dot_product(chance[, t], behind);
      behind = moves' * (behind .* seen[, t]);
      behind /= sum(behind);
    }
  }
}"""


def _simulate(generator: np.random.Generator) -> tuple[Data, Truth]:
    transition = np.array([[0.92, 0.06, 0.02], [0.05, 0.9, 0.05], [0.04, 0.08, 0.88]])
    mu, sigma = np.array([-2, 0.5, 3]), np.array([0.8, 0.6, 1.1])
    states = [0]
    for _ in range(_TIMES - 1):
        states.append(int(generator.choice(3, p=transition[states[-1]])))
    truth = {"transition": transition, "mu": mu, "sigma": sigma}
    return {"y": generator.normal(mu[states], sigma[states])}, truth


ANALYSIS = Analysis(
    "hidden_states", "Hidden states", _simulate, _STAN, lambda data: {"T": _TIMES, **data}
)
