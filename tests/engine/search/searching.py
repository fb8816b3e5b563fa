"""Runs the search with no sampler after it."""

from collections import defaultdict

import numpy as np
from tilewalk_engine.backends.cpu.backend import CpuBackend
from tilewalk_engine.backends.cpu.machine import Machine
from tilewalk_engine.backends.cpu.target import host
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.common.stopwatch import Stopwatch
from tilewalk_engine.languages.tw.compiler import compile_model
from tilewalk_engine.model.data import read_data
from tilewalk_engine.samplers.posterior import Posterior
from tilewalk_engine.search.rounds import Search

LIMITS = Limits(max_dimensions=100_000, max_values=100_000)


def posterior_of(text, data=None, before_work=lambda evaluations: None):
    model = compile_model(text, read_data(data or {}, LIMITS), LIMITS)
    machine = Machine(host(), host().lanes(32), threads=1, cache=None)
    backend = CpuBackend(machine, Stopwatch(defaultdict(float)))
    return Posterior(model, model.density, backend, LIMITS, before_work)


def modes_of(posterior, seed=0):
    search = Search()
    while not search.finished:
        search.next_round(posterior, seed, np.empty((0, posterior.model.dimensions)))
    return search.modes


def covariance(mode):
    factor = mode.extent.metric.dense.factor
    return factor @ factor.T
