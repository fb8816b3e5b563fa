"""A sampler whose walkers are autoregressions about a standard normal, with faults to order."""

from dataclasses import dataclass, field, replace

import numpy as np
from tilewalk_engine.backends.ensemble import Walk
from tilewalk_engine.backends.state_rows import DENSITY, POSITION
from tilewalk_engine.common import streams
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.samplers.sampler import Mixing
from tilewalk_engine.samplers.table import SAMPLERS

from tests.engine.fitting import finish, prepare


@dataclass
class State:
    mixing: Mixing
    window = None
    name = "synthetic"
    moves: dict = field(default_factory=lambda: {"synthetic": 1.0})


class Autoregression:
    """`spoil` may change the walk of one ensemble, and returns it."""

    def __init__(self, posterior, seed, tau, spoil):
        self.posterior, self.seed, self.spoil = posterior, seed, spoil
        self.memory = np.reshape((tau - 1) / (tau + 1), (-1, 1))

    def prepare(self):
        pass

    def init(self, ensembles, modes, long_tailed):
        for ensemble in ensembles:
            generator = streams.generator(self.seed, streams.Purpose.WARMUP, ensemble.number)
            ensemble.state[0, POSITION] = generator.standard_normal(ensemble.points.shape).T
        return State(Mixing(1, settled=True, far_from_gaussian=False, independent_walkers=True))

    def step(self, state, ensembles, purpose, steps, gap):
        assert gap == 1
        return len(steps), [self._walk(each, purpose, steps) for each in ensembles]

    def _walk(self, ensemble, purpose, steps):
        trace, rows = [], ensemble.state[0]
        for step in steps:
            generator = streams.generator(self.seed, purpose, ensemble.number, step << 32)
            shocks = generator.standard_normal(rows[POSITION].shape)
            rows[POSITION] = self.memory * rows[POSITION] + np.sqrt(1 - self.memory**2) * shocks
            rows[DENSITY] = self.posterior.parts(ensemble.points)
            trace.append(ensemble.state.copy())
        count = len(steps) * rows.shape[1]
        walk = Walk(np.array(trace), 0, float(count), 0, None, None, gradients=3 * count)
        return self.spoil(ensemble.number, walk)

    def step_work(self, state, ensembles):
        return 10**6


def synthetic_fit(monkeypatch, model, tau=1.0, spoil=lambda number, walk: walk, **settings):
    """`model` is its text, or a number of standard normal parameters."""

    def sampler(posterior, options):
        return Autoregression(posterior, options.seed, tau, spoil)

    monkeypatch.setitem(SAMPLERS, "synthetic", sampler)
    text = model if isinstance(model, str) else f"param x[{model}] ~ normal(0, 1)"
    limits = Limits(max_stored_bytes=2**40)
    model, plan = prepare(text, limits=limits, **{"ensembles": 4, "thin": 1} | settings)
    return finish(model, replace(plan, sampler="synthetic", walkers=8))
