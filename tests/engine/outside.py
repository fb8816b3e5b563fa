"""Runs an outside job's engine with no service round it."""

import numpy as np
from tilewalk_engine.common.chain import MemoryChain
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.languages.tw.compiler import compile_model
from tilewalk_engine.run.outside import OutsideRun
from tilewalk_engine.run.plan import make_plan
from tilewalk_engine.run.settings import SamplerSettings

from tests.engine.fitting import Fit


def plan_of(model, **sampler):
    return make_plan(model, SamplerSettings(**{"seed": 1, "target_ess": 1000} | sampler), Limits())


def evaluate(run, likelihood, between=lambda run: run):
    """`likelihood` takes a row of all parameters. `between` may replace a run that waits."""
    run.advance(60)
    while not run.finished:
        run = between(run)
        if batch := run.batch:
            with np.errstate(all="ignore"):
                run.supply(batch.first, np.array([likelihood(row) for row in batch.values]))
        run.advance(60)
    return run


def fit_outside(text, likelihood, between=lambda run: run, **sampler):
    model, chain = compile_model(text, {}, Limits(), outside=True), MemoryChain()
    run = evaluate(OutsideRun(model, plan_of(model, **sampler), chain), likelihood, between)
    return Fit(model, run.report(), chain, run)
