"""Small jobs that an idle device runs once, so that real ones find the common code compiled."""

import logging
from collections.abc import Iterator

from tilewalk_engine.common.chain import MemoryChain
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.languages.stan.compiler import compile_stan
from tilewalk_engine.languages.tw.compiler import compile_model
from tilewalk_engine.run.plan import make_plan
from tilewalk_engine.run.run import Run
from tilewalk_engine.run.settings import SamplerSettings
from tilewalk_jobs.settings import Settings

_SHORT = SamplerSettings(seed=0, warmup=16, steps=16)
_JOBS = [
    # The moves have one form of code for each of these dimensions. That of 3 serves all above it.
    ("param x[3] ~ beta(9, 9)", _SHORT),
    # A correlated hierarchy, so that hmc uses its diagonal metric and then stretched directions.
    (
        "param s ~ gamma(9, 9)\nparam x[64] ~ normal(0, s)\ntarget += -sum(x) ** 2",
        SamplerSettings(seed=0, target_ess=100),
    ),
    ("param x[2] ~ beta(9, 9)", _SHORT),
    ("param x[1] ~ beta(9, 9)", _SHORT),
]

logger = logging.getLogger(__name__)


def rehearse(settings: Settings) -> Iterator[bool]:
    """Yields after each stride, so that the caller can put a real job first."""
    try:
        yield from _strides(settings)
    except Exception:  # a real job that meets the same trouble will report it
        logger.warning("The rehearsal has failed, so first jobs compile longer.", exc_info=True)


def _strides(settings: Settings) -> Iterator[bool]:
    limits = Limits()
    for text, sampler in _JOBS:
        model = compile_model(text, {}, limits)
        plan = make_plan(model, sampler, limits)
        run = Run(model, plan, MemoryChain(), cache=settings.compile_cache)
        while not run.finished:
            run.advance(0)
            yield True
        run.report()
    compile_stan("parameters { real<lower=0, upper=1> p; }", {}, limits)  # which builds its parser
