"""How many steps a job that has ended unconverged would need in all."""

import numpy as np

from tilewalk_engine.common import policy
from tilewalk_engine.diagnostics.observed import Observed
from tilewalk_engine.diagnostics.precision import Shortfall, ranked_factor


def steps_needed(observed: Observed, short: Shortfall) -> float:
    record = observed.record
    taus = max(observed.target_ess / observed.walkers, policy.LEAST_TAUS)
    factor = max(short.factor, ranked_factor(observed))
    return max(record.steps * factor, taus * _least_tau(observed))


def _least_tau(observed: Observed) -> float:
    """From the jumps between draws. A short chain's own tau cannot exceed its length."""
    chain, thin = observed.chain, observed.record.thin
    affordable = policy.GLIMPSED_NUMBERS // (observed.walkers * observed.shape[1])
    rows = range(len(chain))[-max(2, min(policy.WATCHED_DRAWS, affordable)) :]
    if len(rows) < 2 or len(chain) < observed.record.draws:
        return 0
    draws = chain.read(rows, slice(observed.model.parameter_values))
    jumps = np.mean(np.diff(draws, axis=0) ** 2, axis=(0, 1, 3))
    taus = 4 * draws.var(axis=(0, 1, 3)) / jumps - 1
    return thin * float(np.max(taus, initial=0, where=np.isfinite(taus)))
