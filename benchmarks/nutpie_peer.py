"""nutpie's NUTS on stanli's gradient, so that a model needs no third program.

Python stands between the two. So nutpie's gradients are counted, and charged at what one took in
Stan's own sampling.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks import engine, stan
from benchmarks.judging import ess_of_chains
from benchmarks.problems import Problem


def fit(problem: Problem, stans: stan.Fit, seed: int) -> stan.Fit:
    """A run with nutpie's default tuning, and no time for compiling."""
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    def make_density() -> Callable[[Any], tuple[float, Any]]:
        model = stan.compiled(problem)  # one for each chain's thread

        def density(point: Any) -> tuple[float, Any]:
            try:
                return model.log_prob_grad(point)
            except RuntimeError:  # a domain error, which Stan takes for a rejection
                return -np.inf, np.zeros(len(point))

        return density

    def make_values(*_: int) -> Callable[[Any], dict[str, Any]]:
        return lambda point: {"point": point.copy()}

    size = stan.compiled(problem).n_unconstrained
    model = from_pyfunc(size, make_density, make_values, [np.dtype(float)], [(size,)], ["point"])
    trace = nutpie.sample(
        model, chains=stan.CHAINS, cores=engine.CORES, seed=seed, progress_bar=False
    )
    warmup, sampling = (
        int(trace[group]["n_steps"].sum()) for group in ("warmup_sample_stats", "sample_stats")
    )
    # The bulk ESS uses ranks, which a bound's transform leaves as they are.
    ess = ess_of_chains(trace["posterior"]["point"].to_numpy())
    seconds = stans.sampling / stans.gradients
    return stan.Fit("diag", 0, warmup * seconds, sampling * seconds, sampling, ess)
