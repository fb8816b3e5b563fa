"""A run needs no more of a sampler than its protocol."""

from dataclasses import dataclass, field, replace

import numpy as np
from tilewalk_engine.backends.ensemble import Walk
from tilewalk_engine.backends.state_rows import DENSITY, POSITION
from tilewalk_engine.common import streams
from tilewalk_engine.samplers.sampler import Mixing, Window
from tilewalk_engine.samplers.table import SAMPLERS

from tests.engine import targets
from tests.engine.fitting import assert_right, finish, prepare


@dataclass
class RandomWalkState:
    metric: object
    window: Window | None = field(default_factory=lambda: Window(0, 30, 30))
    mixing: Mixing = field(default_factory=lambda: Mixing(10))
    name = "walk"
    moves: dict = field(default_factory=lambda: {"walk": 1.0})


class RandomWalk:
    def __init__(self, posterior, options):
        self.posterior, self.seed = posterior, options.seed

    def prepare(self):
        pass

    def init(self, ensembles, modes, long_tailed):
        return RandomWalkState(modes[0].metric)

    def step(self, state, ensembles, purpose, steps, gap):
        return 1, [self._one(state, each, purpose, steps.start, gap) for each in ensembles]

    def _one(self, state, ensemble, purpose, step, gap):
        generator = streams.generator(self.seed, purpose, ensemble.number, step << 32)
        rows, normals = ensemble.state[0], generator.standard_normal(ensemble.points.shape)
        proposed = ensemble.points + 1.5 * state.metric.colour(normals)
        parts = self.posterior.parts(proposed)
        taken = np.log(generator.random(len(proposed))) < (parts - rows[DENSITY]).sum(axis=0)
        rows[POSITION, taken], rows[DENSITY, taken] = proposed.T[:, taken], parts[:, taken]
        trace = ensemble.state[None][: int((step + 1) % gap == 0)].copy()
        return Walk(trace, 0, float(taken.sum()), 0, None, None)

    def adapt(self, state, ensembles, disturbed):
        state.window, state.mixing = None, Mixing(8, settled=True, far_from_gaussian=False)

    def step_work(self, state, ensembles):
        return 10**6


def test_another_sampler_runs_to_a_verdict(monkeypatch):
    monkeypatch.setitem(SAMPLERS, "walk", RandomWalk)
    text, data, exact = targets.line()
    model, plan = prepare(text, data)
    result = finish(model, replace(plan, sampler="walk"))
    assert_right(result, exact)
    assert (result.report.sampler["moves"], result.report.sampler["warmup"]) == ("walk", 30)
    assert 0.2 < result.report.stats["acceptance"] < 0.6
