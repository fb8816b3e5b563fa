"""Runs Tilewalk's engine with no service round it."""

import os
from typing import Any

from tilewalk_engine.backends.accelerator.link import Link
from tilewalk_engine.common.chain import MemoryChain
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.languages.stan.compiler import compile_stan
from tilewalk_engine.languages.tw.compiler import compile_model
from tilewalk_engine.model.data import read_data
from tilewalk_engine.model.model import Model
from tilewalk_engine.run.plan import make_plan
from tilewalk_engine.run.report import Report
from tilewalk_engine.run.run import Run
from tilewalk_engine.run.settings import SamplerSettings

from benchmarks.problems import Problem

CORES = len(os.sched_getaffinity(0))


def compiled(problem: Problem) -> Model:
    compiler = compile_stan if problem.language == "stan" else compile_model
    return compiler(problem.model, read_data(problem.data, Limits()), Limits())


def run(problem: Problem, threads: int = CORES, link: Link | None = None, **sampler: Any) -> Report:
    model = compiled(problem)
    plan = make_plan(model, SamplerSettings(seed=1, **sampler), Limits())
    job = Run(model, plan, MemoryChain(), threads=threads, link=link)
    while not job.finished:
        job.advance(60)
    return job.report()


def stretch_seconds(problem: Problem, walkers: int, steps: int, **options: Any) -> float:
    """The time in the sampling phase: steps, the transform to the user's scale, and the chain."""
    start = {"init": problem.start, "init_scale": 1e-3, "warmup": 0, "moves": "stretch"}
    return run(problem, walkers=walkers, steps=steps, **start, **options).timings["sampling"]


def stretch_rate(problem: Problem, walkers: int, seconds: float, **options: Any) -> float:
    """Walker steps a second, at best of three."""
    steps, best = 20, 0.0
    for _ in range(3):
        best = max(best, steps / stretch_seconds(problem, walkers, steps, **options))
        steps = int(min(best * seconds, 2e6 / walkers))
    return best * walkers
