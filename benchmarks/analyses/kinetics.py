"""Robertson's stiff reactions, with three species measured at 20 times over seven decades."""

import numpy as np
from scipy.integrate import odeint

from benchmarks.analyses.analysis import Analysis, Truth
from benchmarks.problems import Data

_TIMES = 20

_STAN = """
functions {
  vector reactions(real t, vector y, vector k) {
    real decay = k[1] * y[1];
    real pairing = k[2] * square(y[2]);
    real back = k[3] * y[2] * y[3];
    return [back - decay, decay - pairing - back, pairing]';
  }
}
data { int N; array[N] real t; vector[N] a; vector[N] b; vector[N] c; }
parameters { vector<lower=0>[3] k; real<lower=0> sigma; }
model {
  array[N] vector[3] y = ode_bdf_tol(reactions, [1, 0, 0]', 0, t, 1e-6, 1e-10, 10000, k);
  k ~ lognormal(log([0.1, 1e7, 1e4]'), 2); sigma ~ normal(0, 0.2);
  a ~ lognormal(log(y[:, 1]), sigma);
  b ~ lognormal(log(y[:, 2]), sigma);
  c ~ lognormal(log(y[:, 3]), sigma);
}"""


def _simulate(generator: np.random.Generator) -> tuple[Data, Truth]:
    k, sigma = np.array([0.04, 3e7, 1e4]), 0.05

    def reactions(y, _):
        decay, pairing, back = k * [y[0], y[1] ** 2, y[1] * y[2]]
        return [back - decay, decay - pairing - back, pairing]

    t = np.logspace(-2, 5, _TIMES)
    exact = odeint(reactions, [1, 0, 0], [0, *t], rtol=1e-10, atol=1e-16, mxstep=10_000)[1:]
    measured = generator.lognormal(np.log(exact.T), sigma)
    return {"t": t, **dict(zip("abc", measured, strict=True))}, {"k": k, "sigma": sigma}


ANALYSIS = Analysis("kinetics", "Stiff kinetics", _simulate, _STAN, lambda d: {"N": _TIMES} | d)
