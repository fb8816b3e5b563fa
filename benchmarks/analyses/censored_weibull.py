"""Survival times of 1,000 patients, of whom about a third outlive the study."""

import numpy as np

from benchmarks.analyses.analysis import Analysis, Truth
from benchmarks.problems import Data

_ROWS = 1000
_STAN = """
data {
  int N; int M; matrix[N, 2] X; matrix[M, 2] X_censored; vector[N] time; vector[M] followed;
}
parameters { real<lower=0> shape; real baseline; vector[2] b; }
model {
  shape ~ lognormal(0, 1); baseline ~ normal(2, 2); b ~ std_normal();
  time ~ weibull(shape, exp(baseline + X * b));
  target += weibull_lccdf(followed | shape, exp(baseline + X_censored * b));
}
generated quantities { real hazard_ratio = exp(-shape * b[1]); }"""


def _simulate(generator: np.random.Generator) -> tuple[Data, Truth]:
    shape, baseline, treatment, ageing = 1.5, 1.8, 0.4, -0.3
    treated, age = generator.integers(0, 2, _ROWS), generator.normal(60, 10, _ROWS)
    scale = np.exp(baseline + treatment * treated + ageing * (age - 60) / 10)
    followed = generator.uniform(4, 12, _ROWS)
    time = np.minimum(scale * generator.weibull(shape, _ROWS), followed)
    data = {"time": time, "followed": followed, "treated": treated, "age": age}
    return data, {"shape": shape, "baseline": baseline, "treatment": treatment, "ageing": ageing}


def _stan_data(data: Data) -> Data:
    design = np.column_stack([data["treated"], (data["age"] - 60) / 10])
    seen = data["time"] < data["followed"]
    return {
        "N": seen.sum(),
        "M": (~seen).sum(),
        "X": design[seen],
        "X_censored": design[~seen],
        "time": data["time"][seen],
        "followed": data["followed"][~seen],
    }


ANALYSIS = Analysis(
    "censored_weibull", "Upper limits and censored times", _simulate, _STAN, _stan_data, recipe=1
)
