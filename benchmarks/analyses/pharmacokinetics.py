"""An oral dose with saturable elimination, in 30 subjects who are each sampled 10 times."""

import numpy as np
from scipy.integrate import odeint

from benchmarks.analyses.analysis import Analysis, Truth
from benchmarks.problems import Data

_SUBJECTS = 30
_HOURS = np.array([0.25, 0.5, 1, 2, 4, 6, 8, 12, 18, 24])

# Each subject is well measured, so the centred form is the quicker.
_STAN = """
functions {
  vector body(real t, vector y, real absorption, real volume, real capacity, real km) {
    real uptake = absorption * y[1];
    return [-uptake, (uptake - capacity * y[2] / (km + y[2])) / volume]';
  }
}
data { int J; int N; array[N] real hours; vector[J] dose; array[J] vector[N] level; }
parameters {
  vector[3] mu; vector<lower=0>[3] tau; array[J] vector[3] theta;
  real<lower=0> km; real<lower=0> sigma;
}
model {
  mu ~ normal(log([1, 30, 20]'), 1); tau ~ normal(0, 0.5);
  km ~ lognormal(1.5, 1); sigma ~ normal(0, 0.5);
  for (k in 1:3) theta[:, k] ~ normal(mu[k], tau[k]);
  for (j in 1:J) {
    vector[3] own = exp(theta[j]);
    array[N] vector[2] y = ode_rk45(body, [dose[j], 0]', 0, hours, own[1], own[2], own[3], km);
    level[j] ~ lognormal(log(y[:, 2]), sigma);
  }
}"""


def _simulate(generator: np.random.Generator) -> tuple[Data, Truth]:
    mu, tau, km, sigma = np.log([1.2, 35, 25]), np.array([0.4, 0.2, 0.25]), 5.0, 0.1
    theta = generator.normal(mu, tau, (_SUBJECTS, 3))
    dose = np.resize([200.0, 400, 600], _SUBJECTS)

    def body(y, _, absorption, volume, capacity):
        uptake = absorption * y[0]
        return [-uptake, (uptake - capacity * y[1] / (km + y[1])) / volume]

    exact = [
        odeint(body, [given, 0], [0, *_HOURS], tuple(own))[1:, 1]
        for given, own in zip(dose, np.exp(theta), strict=True)
    ]
    data = {"hours": _HOURS, "dose": dose, "level": generator.lognormal(np.log(exact), sigma)}
    return data, {"mu": mu, "tau": tau, "theta": theta, "km": km, "sigma": sigma}


def _stan_data(data: Data) -> Data:
    return {"J": _SUBJECTS, "N": len(_HOURS)} | data


ANALYSIS = Analysis("pharmacokinetics", "Population pharmacokinetics", _simulate, _STAN, _stan_data)
