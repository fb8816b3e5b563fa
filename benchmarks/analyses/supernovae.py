"""The density of matter and dark energy's equation of state, from 600 supernovae's distances."""

import numpy as np
from scipy.integrate import quad

from benchmarks.analyses.analysis import Analysis, Truth
from benchmarks.problems import Data

_OBJECTS = 600

_STAN = """
functions {
  real slowness(real x, real xc, array[] real theta, array[] real x_r, array[] int x_i) {
    return inv_sqrt(theta[1] * (1 + x)^3 + (1 - theta[1]) * (1 + x)^(3 * (1 + theta[2])));
  }
}
data { int N; vector[N] z; vector[N] modulus; vector[N] error; }
transformed data { array[0] real x_r; array[0] int x_i; }
parameters { real<lower=0, upper=1> matter; real w; real zero_point; real<lower=0> scatter; }
model {
  vector[N] distance;
  for (i in 1:N)
    distance[i] = (1 + z[i]) * integrate_1d(slowness, 0, z[i], {matter, w}, x_r, x_i, 1e-8);
  w ~ normal(-1, 0.5); zero_point ~ normal(43, 1); scatter ~ normal(0, 0.2);
  modulus ~ normal(5 * log10(distance) + zero_point, sqrt(square(error) + square(scatter)));
}"""


def _simulate(generator: np.random.Generator) -> tuple[Data, Truth]:
    truth = {"matter": 0.3, "w": -1.0, "zero_point": 43.16, "scatter": 0.1}
    z = np.sort(0.015 + 1.5 * generator.beta(0.8, 2, _OBJECTS))
    error = 0.08 + 0.1 * z
    comoving = [quad(lambda x: (0.3 * (1 + x) ** 3 + 0.7) ** -0.5, 0, each)[0] for each in z]
    exact = 5 * np.log10((1 + z) * comoving) + truth["zero_point"]
    modulus = generator.normal(exact, np.hypot(error, truth["scatter"]))
    return {"z": z, "modulus": modulus, "error": error}, truth


def _stan_data(data: Data) -> Data:
    return {"N": _OBJECTS} | data


ANALYSIS = Analysis("supernovae", "Supernova distances", _simulate, _STAN, _stan_data)
