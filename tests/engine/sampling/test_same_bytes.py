"""Threads, slices, restarts and extensions do not change a chain."""

import itertools

import numpy as np
import pytest
from tilewalk_engine.run.run import Run

from tests.engine import targets
from tests.engine.fitting import MemoryChain, finish, fit, prepare

LINE = targets.line()[:2]
JOBS = {
    "defaults": (*LINE, {}),
    "walkers shared between threads": (
        *targets.gaussian()[:2],
        {"walkers": 200, "steps": 300, "thin": 3, "fold": False},
    ),
    "several modes, tempered": (*targets.two_modes()[:2], {"temperatures": 6, "walkers": 22}),
    "with arms, and thinned": (*targets.banana()[:2], {"target_ess": 300}),
    "hmc on a hierarchy": (*targets.groups(20)[:2], {"target_ess": 400}),
    "hmc between modes, tempered": (
        *targets.two_modes()[:2],
        {"moves": "hmc", "temperatures": 3, "walkers": 6, "warmup": 40, "steps": 50},
    ),
    "hmc after ensemble moves": (*targets.skewed()[:2], {"target_ess": 400}),
}


def restarted_at_every_stride(model, plan):
    """Every other stride is interrupted too, if it is long enough, and its work lost."""
    chain, checkpoint = MemoryChain(), None
    for stride in itertools.count():
        run = Run(model, plan, chain, checkpoint=checkpoint)
        calls = itertools.count()
        run.advance(0, lambda: stride % 2 == 0 and next(calls) > 6)  # noqa: B023
        checkpoint = run.checkpoint()
        if run.finished:
            return chain, Run(model, plan, chain, checkpoint=checkpoint).report()


@pytest.mark.parametrize("name", JOBS)
@pytest.mark.slow
def test_threads_and_restarts(name):
    text, data, sampler = JOBS[name]
    model, plan = prepare(text, data, **sampler)
    plain = finish(model, plan)
    assert finish(model, plan, threads=3).chain.draws.tobytes() == plain.chain.draws.tobytes()
    chain, report = restarted_at_every_stride(model, plan)
    assert chain.draws.tobytes() == plain.chain.draws.tobytes()
    assert report.summary == plain.report.summary


def test_another_seed_or_ensemble_gives_other_draws():
    first, second = (fit(*LINE, seed=seed, steps=5, ensembles=2).chain.draws for seed in (1, 2))
    assert not np.intersect1d(first, second).size
    assert not np.intersect1d(first[:, 0], first[:, 1]).size


@pytest.mark.parametrize(
    ("short", "long"),
    [
        ({"steps": 1000}, {"steps": 3000}),
        ({"steps": 1000, "thin": 7}, {"steps": 5000, "thin": 7}),
        ({}, {"target_ess": 40_000}),
        ({"moves": "hmc", "steps": 101, "thin": 3}, {"moves": "hmc", "steps": 500, "thin": 3}),
        ({"moves": "hmc"}, {"moves": "hmc", "target_ess": 40_000}),
    ],
)
def test_an_extended_run_is_the_long_run(short, long):
    begun = fit(*LINE, **short)
    checkpoint, draws = begun.run.checkpoint(), len(begun.chain)
    extended = finish(*prepare(*LINE, **long), begun.chain, checkpoint=checkpoint, extension=1)
    assert len(extended.chain) > draws
    assert extended.chain.draws.tobytes() == fit(*LINE, **long).chain.draws.tobytes()


def test_a_stopped_run_is_a_prefix_and_tells_its_progress():
    model, plan = prepare(*LINE, steps=50_000)
    chain = MemoryChain()
    run = Run(model, plan, chain)
    while not len(chain):
        run.advance(0)
    report = run.report()
    assert report.converged is None
    assert report.progress["fraction"] == len(chain) / 50_000
    assert report.progress["eta_seconds"] > 0
    run.stop()
    assert chain.draws.tobytes() == fit(*LINE, steps=len(chain)).chain.draws.tobytes()
