"""`max_working_bytes` holds on any number of threads, and while a model is compiled."""

import tracemalloc
from contextlib import contextmanager, suppress

import numpy as np
import pytest
from tilewalk_engine.common.allowance import Costly, allowing
from tilewalk_engine.common.faults import Refusal, RunFailure
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.languages.stan.compiler import compile_stan
from tilewalk_engine.languages.tw.compiler import compile_model

from tests.engine.fitting import finish, prepare

LOOPS = [
    (compile_model, "param m\ns = 0\nfor i in range(N):\n  s = s + sin(i)\nm ~ normal(s, 1)"),
    (compile_model, "param m\nfor i in range(N):\n  for j in range(1):\n    m ~ normal(i, j + 1)"),
    (
        compile_stan,
        "transformed data { real s = 0; for (i in 1:N) s += sin(i); }"
        "parameters { real m; } model { m ~ normal(s, 1); }",
    ),
]
STORED = """param m ~ normal(0, 1)
param s ~ gamma(9, 9)
target += -sum(cumsum(sin(m * x + s)) ** 2) / 1e14"""


@contextmanager
def peak_below(size):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < size
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("compiler", "text"), LOOPS)
def test_a_long_loop_is_refused_or_given_up_before_it_takes_the_memory(compiler, text):
    def build(passes, **limits):
        return compiler(text.replace("N", str(passes)), {}, Limits(**limits))

    with allowing(2**20, 60):
        build(100)
    with peak_below(2**21), pytest.raises(Costly), allowing(2**20, 60):
        build(50_000_000)
    limit = 2**20
    for words in (1, 3, 6, 10, 14):  # for each pass
        with peak_below(limit), suppress(Refusal):
            # So few elements also keep Stan from going through the loop pass by pass.
            build(passes := limit // (8 * words), max_working_bytes=limit, max_elements=passes)
    assert build(limit // (8 * 32), max_working_bytes=limit).dimensions == 1


def test_many_small_steps_spend_the_allowance_too():
    text = "param m\ns = 0\nfor i in range(20000):\n  s = cos(s)\nm ~ normal(s, 1)"
    with pytest.raises(Costly), allowing(2**40, 0.005):
        compile_model(text, {}, Limits())


@pytest.mark.parametrize("moves", ["stretch", pytest.param("hmc", marks=pytest.mark.long)])
def test_threads_share_the_limit_and_change_no_byte(moves):
    limits = Limits(max_working_bytes=(12 if moves == "stretch" else 24) * 2**20)
    sampler = {"ensembles": 8, "walkers": 64, "warmup": 4, "steps": 2, "search": False}
    job = prepare(STORED, {"x": np.linspace(0, 1, 12_000)}, limits, moves=moves, **sampler)
    alone = finish(*job).chain.draws
    with peak_below(limits.max_working_bytes):
        together = finish(*job, threads=8).chain.draws
    assert alone.tobytes() == together.tobytes()


@pytest.mark.long
def test_a_gradient_that_cannot_fit_fails_its_job_with_the_limits_name():
    text = "param m\ns = m\nfor i in range(200000):\n  s = sin(s) + m\ns ~ normal(0, 9)"
    job = prepare(text, {}, Limits(max_working_bytes=2**23), moves="hmc", steps=2, search=False)
    with pytest.raises(RunFailure, match="MAX_WORKING_BYTES"):
        finish(*job)
