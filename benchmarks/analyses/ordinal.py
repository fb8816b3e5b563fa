"""Answers on a scale of five, from 1,000 people."""

import numpy as np

from benchmarks.analyses.analysis import Analysis, Truth
from benchmarks.problems import Data

_ROWS = 1000
_ANSWERS = ["never", "rarely", "sometimes", "often", "always"]
_STAN = """
data { int N; matrix[N, 3] X; array[N] int grade; }
parameters { vector[3] b; ordered[4] cuts; }
model { b ~ normal(0, 2); cuts ~ normal(0, 5); grade ~ ordered_logistic_glm(X, b, cuts); }"""


def _design(data: Data) -> np.ndarray:
    return np.column_stack([data["treated"], (data["age"] - 60) / 10, data["score"]])


def _simulate(generator: np.random.Generator) -> tuple[Data, Truth]:
    b, cuts = np.array([0.8, -0.5, 1.0]), np.array([-1.5, -0.2, 1.0, 2.5])
    data: Data = {
        "treated": generator.integers(0, 2, _ROWS),
        "age": generator.normal(60, 10, _ROWS),
        "score": generator.normal(size=_ROWS),
    }
    grades = np.searchsorted(cuts, generator.logistic(_design(data) @ b))
    return data | {"answer": [_ANSWERS[grade] for grade in grades]}, {"b": b, "cuts": cuts}


def _stan_data(data: Data) -> Data:
    grades = [1 + _ANSWERS.index(answer) for answer in data["answer"]]
    return {"N": _ROWS, "X": _design(data), "grade": grades}


ANALYSIS = Analysis("ordinal", "Ordered answers", _simulate, _STAN, _stan_data)
