"""Forty groups, each with an intercept and two slopes that are correlated."""

import numpy as np

from benchmarks.analyses.analysis import Analysis, Truth
from benchmarks.problems import Data

_GROUPS, _ROWS = 40, 800
_CORRELATION = np.array([[1, 0.6, -0.3], [0.6, 1, 0.1], [-0.3, 0.1, 1]])

_STAN = """
data {
  int N; int J; int K;
  array[N] int group; matrix[N, 3] X; vector[N] y;
}
parameters {
  vector[3] beta; vector<lower=0>[K] tau; cholesky_factor_corr[K] L;
  matrix[K, J] z; real<lower=0> sigma;
}
transformed parameters {
  matrix[J, K] b = (diag_pre_multiply(tau, L) * z)';
}
model {
  beta ~ normal(0, 5);
  tau ~ normal(0, 1);
  L ~ lkj_corr_cholesky(2);
  to_vector(z) ~ std_normal();
  sigma ~ normal(0, 2);
  y ~ normal(X * beta + rows_dot_product(b[group], X[:, 1:K]), sigma);
}
generated quantities {
  matrix[K, K] Omega = multiply_lower_tri_self_transpose(L);
}
"""


def simulate(generator: np.random.Generator) -> tuple[Data, Truth]:
    """The groups differ in size, and one slope hardly varies, which makes a funnel."""
    beta, tau, sigma = np.array([1, 0.5, -0.8]), np.array([1, 0.5, 0.25]), 1.0
    b = generator.multivariate_normal(np.zeros(3), _CORRELATION * np.outer(tau, tau), _GROUPS)
    shares = generator.dirichlet(np.full(_GROUPS, 3))
    group = np.sort(np.r_[:_GROUPS, generator.choice(_GROUPS, _ROWS - _GROUPS, p=shares)])
    x1, x2 = generator.normal(size=(2, _ROWS))
    line = np.vecdot(beta + b[group], np.column_stack([np.ones(_ROWS), x1, x2]))
    data = {
        "site": [f"site {number:02}" for number in group],
        **{"x1": x1.tolist(), "x2": x2.tolist(), "y": generator.normal(line, sigma).tolist()},
    }
    return data, {"beta": beta, "tau": tau, "Omega": _CORRELATION, "b": b, "sigma": sigma}


def stan_data(data: Data, effects: int = 3) -> Data:
    sites, group = np.unique(data["site"], return_inverse=True)
    design = np.column_stack([np.ones(len(group)), data["x1"], data["x2"]])
    sizes = {"N": len(group), "J": len(sites), "K": effects}
    return sizes | {"group": (group + 1).tolist(), "X": design.tolist(), "y": data["y"]}


ANALYSIS = Analysis("varying_effects", "Varying intercepts and slopes", simulate, _STAN, stan_data)
