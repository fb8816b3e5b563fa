"""`max_working_bytes` holds on any number of threads, and while a model is compiled."""

import tracemalloc
from contextlib import contextmanager, suppress

import numpy as np
import pytest
from tilewalk_engine.common.allowance import Costly, allowing
from tilewalk_engine.common.chain import MemoryChain
from tilewalk_engine.common.faults import Refusal, RunFailure
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.operation import ELEMENTWISE, compute
from tilewalk_engine.languages.stan.compiler import compile_stan
from tilewalk_engine.languages.tw.compiler import compile_model
from tilewalk_engine.run.run import Run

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


@pytest.mark.parametrize(
    "array",
    [
        pytest.param("logcdf(gamma(3, 1), x)", marks=pytest.mark.slow),
        pytest.param("kepler(x, 0.9)", marks=pytest.mark.slow),
        "sort(x)",
        "convolve(x, ones(5))",
        "transpose(reshape(x, [1000, 500]))",
    ],
)
def test_the_temporaries_of_constants_stay_within_the_limit(array):
    text, accepted = f"param m\nx = arange(1, 500001)\nm ~ normal(sum({array}), 1)", []
    piece = 2**17 * (128 if "kepler" in array else 24)  # its arrays come on top
    for arrays in (2, 3, 4, 6, 9, 13, 20, 60):
        limit = arrays * 4_000_000 + 10_000
        with peak_below(limit + piece), suppress(Refusal):
            accepted.append(compile_model(text, {}, Limits(max_working_bytes=limit)))
    assert accepted


@pytest.mark.parametrize(
    "shapes", [[(40_000, 1), (1,)], [(3, 1, 20_000), (2, 1)], [(300, 1), (99,)]]
)
def test_pieces_give_the_bytes_of_the_whole(shapes):
    x, y = (np.random.default_rng(0).uniform(0.1, 0.9, shape) for shape in shapes)
    for name, operands in [("where", [x > 0.5, x, y]), ("beta_fraction", [y, x / 9, x, 1 - x])]:
        whole, pieced = ELEMENTWISE[name].meaning(*operands), compute(name, None, operands)
        assert (pieced.shape, pieced.tobytes()) == (whole.shape, whole.tobytes())


def heavy_tailed(dimensions, limit=None, **sampler):
    limits = Limits(max_working_bytes=limit) if limit else None
    return prepare(f"param a[{dimensions}] ~ student_t(4, 0, 1)", {}, limits, **sampler)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dimensions", "sampler"),
    [
        (400, {"moves": "stretch"}),
        (150, {"moves": "stretch", "ensembles": 4}),
        (60, {"moves": "stretch", "walkers": 20_000}),
        (60, {"moves": "stretch", "temperatures": 20}),
        (5000, {"moves": "hmc"}),
        (100, {"moves": "hmc", "walkers": 4000}),
        (500, {"moves": "hmc", "temperatures": 20}),
    ],
)
def test_a_job_fits_the_least_limit_that_accepts_it(dimensions, sampler):
    sampler = sampler | {"warmup": 30, "steps": 1}
    limits = (plan := heavy_tailed(dimensions, **sampler)[1]).limits
    limit = int(1.05 * (limits.max_working_bytes - plan.spare_bytes))
    with pytest.raises(Refusal, match=r"MAX_WORKING_BYTES\)\. To need less"):
        heavy_tailed(dimensions, int(0.9 * limit), **sampler)
    run = Run(*heavy_tailed(dimensions, limit, **sampler), MemoryChain(), threads=2)
    with peak_below(limit):
        while not run.finished:
            run.advance(0)
            run.checkpoint()
        run.report()
        assert tracemalloc.get_traced_memory()[1] > limit / 2  # or jobs that fit would be refused


def test_many_dimensions_are_refused_with_advice_that_works():
    with pytest.raises(Refusal, match='set `moves` to "hmc"'):
        heavy_tailed(1500, 2**28, moves="stretch", steps=50)
    assert not heavy_tailed(1500, 2**28, moves="hmc", steps=50)[1].warnings


def test_a_chosen_ladder_has_only_the_rungs_that_fit():
    sampler = {"moves": "stretch", "temperatures": "auto", "steps": 1}
    rungs = heavy_tailed(100, 2**26, **sampler)[1].most_rungs
    assert rungs < heavy_tailed(100, **sampler)[1].most_rungs == 48
    heavy_tailed(100, 2**26, **sampler | {"temperatures": rungs})
    with pytest.raises(Refusal, match="fewer `temperatures`"):
        heavy_tailed(100, 2**26, **sampler | {"temperatures": rungs + 1})


def test_the_default_limit_warns_of_a_job_that_earlier_releases_took():
    sampler = {"moves": "stretch", "steps": 1}
    for limit in (2**32, 2**33):
        (warning,) = heavy_tailed(6000, limit, **sampler)[1].warnings
        assert warning.code == "large_job"
    for dimensions, limit in [(6000, 2**32 - 1), (6600, 2**32)]:
        with pytest.raises(Refusal, match="MAX_WORKING_BYTES"):
            heavy_tailed(dimensions, limit, **sampler)
