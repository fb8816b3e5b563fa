"""An SIR epidemic, from 60 days' counts of the sick."""

import numpy as np
from scipy.integrate import odeint

from benchmarks.analyses.analysis import Analysis, Truth
from benchmarks.problems import Data

_DAYS, _POPULATION = 60, 10_000

_STAN = """
functions {
  vector sir(real t, vector y, real beta, real gamma, real population) {
    real infections = beta * y[1] * y[2] / population;
    return [-infections, infections - gamma * y[2]]';
  }
}
data { int N; real population; array[N] real day; array[N] int cases; }
parameters {
  real<lower=0> beta; real<lower=0> gamma; real<lower=0, upper=population> first;
  real<lower=0> phi;
}
model {
  array[N] vector[2] y =
    ode_rk45(sir, [population - first, first]', 0, day, beta, gamma, population);
  beta ~ lognormal(-1, 1); gamma ~ lognormal(-1.5, 0.5); first ~ lognormal(1, 1);
  phi ~ lognormal(3, 1);
  cases ~ neg_binomial_2(y[:, 2], phi);
}"""


def _simulate(generator: np.random.Generator) -> tuple[Data, Truth]:
    beta, gamma, first, phi = 0.55, 0.2, 4.0, 20.0

    def sir(y, _):
        infections = beta * y[0] * y[1] / _POPULATION
        return [-infections, infections - gamma * y[1]]

    day = np.arange(_DAYS + 1.0)
    sick = odeint(sir, [_POPULATION - first, first], day)[1:, 1]
    cases = generator.negative_binomial(phi, phi / (phi + sick))
    truth = {"beta": beta, "gamma": gamma, "first": first, "phi": phi, "R0": beta / gamma}
    return {"day": day[1:], "cases": cases, "population": _POPULATION}, truth


ANALYSIS = Analysis("epidemic", "An epidemic", _simulate, _STAN, lambda data: {"N": _DAYS} | data)
