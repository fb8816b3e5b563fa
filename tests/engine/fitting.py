"""Runs the engine with no service round it."""

from dataclasses import dataclass

import numpy as np
from tilewalk_engine.common.chain import MemoryChain
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.languages.tw.compiler import compile_model
from tilewalk_engine.model.data import read_data
from tilewalk_engine.model.model import Model
from tilewalk_engine.run.plan import make_plan
from tilewalk_engine.run.report import Report
from tilewalk_engine.run.run import Run
from tilewalk_engine.run.settings import SamplerSettings


@dataclass
class Fit:
    model: Model
    report: Report
    chain: MemoryChain
    run: Run

    def __getitem__(self, name):
        return self.report.summary["parameters"][name]

    @property
    def samples(self):
        """(all draws, values)"""
        return np.moveaxis(self.chain.draws[:, :, :-1], 2, -1).reshape(-1, self.model.values.size)

    @property
    def warnings(self):
        return {warning.code: warning.message for warning in self.report.warnings}


def prepare(text, data=None, limits=None, device="cpu", **sampler):
    limits = limits or Limits()
    prior_only = sampler.get("prior_only", False)
    model = compile_model(text, read_data(data or {}, limits), limits, prior_only=prior_only)
    return model, make_plan(model, SamplerSettings(**{"seed": 1} | sampler), limits, device=device)


def finish(model, plan, chain=None, **options):
    chain = MemoryChain() if chain is None else chain
    run = Run(model, plan, chain, **options)
    while not run.finished:
        run.advance(60)
    return Fit(model, run.report(), chain, run)


def fit(text, data=None, *, threads=1, limits=None, **sampler):
    return finish(*prepare(text, data, limits, **sampler), threads=threads)


def errors(result, exact):
    """The worst error of a mean, in sds, and of an sd, as a part of it. `exact` maps to both."""
    return (
        max(abs(result[name]["mean"] - mean) / sd for name, (mean, sd) in exact.items()),
        max(abs(result[name]["sd"] / sd - 1) for name, (_, sd) in exact.items()),
    )


def assert_right(result, exact):
    assert result.report.converged, result.warnings
    assert max(errors(result, exact)) < 0.1
