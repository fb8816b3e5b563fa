"""The same groups, in a model that lets only the intercept and the first slope vary."""

from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.analyses import varying_effects
from benchmarks.analyses.analysis import Truth
from benchmarks.problems import Data


def _simulate(generator: np.random.Generator) -> tuple[Data, Truth]:
    data, truth = varying_effects.simulate(generator)
    kept = {"tau": truth["tau"][:2], "Omega": truth["Omega"][:2, :2], "b": truth["b"][:, :2]}
    return data, truth | kept


ANALYSIS = replace(
    varying_effects.ANALYSIS,
    name="fewer_varying_effects",
    simulate=_simulate,
    stan_data=partial(varying_effects.stan_data, effects=2),
    recipe=1,
)
