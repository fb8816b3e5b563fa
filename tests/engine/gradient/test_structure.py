"""What a gradient costs and stores, by counts, and gradients of random nests of loops."""

import numpy as np
import pytest
from tilewalk_engine.backends.cpu.kernel import Kernel
from tilewalk_engine.backends.cpu.lowering import lower
from tilewalk_engine.backends.cpu.target import host
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.folding.rewrite import fold
from tilewalk_engine.graph.fusion import stored_elements
from tilewalk_engine.graph.gradient.reverse import value_and_gradient
from tilewalk_engine.graph.node import building
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.graph.unrolling import unrolled
from tilewalk_engine.graph.work import work_of

from tests.engine.cpu.instruction_sets import TARGETS
from tests.engine.fitting import assert_right, fit
from tests.engine.language import test_loops, test_random_loops
from tests.engine.language.models import build

START = "param b[3] ~ normal(0, 1)\nparam s in (0, inf)\nparam u[5] ~ normal(0, s)\n"
OVER_ROWS = [
    "y > 0 ~ bernoulli_logit(X @ b + u[group])",
    "y > 0 ~ bernoulli_logit(b @ transpose(X))",
    "y ~ student_t(4, b[0] * sin(b[1] * X[:, 0] + b[2]), s)",
    "y ~ mixture([0.3, 0.7], [normal(b[0], s), normal(b[1], 1)])",
    "X > 0 ~ bernoulli_logit(exp(b) * (y[:, None] - b) * s)",
    "y ~ normal(interp(X[:, 0] - b[0], arange(5) - 2, u), sqrt(s + y**2))",
]


def model_of(statement, rows):
    generator = np.random.default_rng(0)
    y, matrix = generator.normal(size=rows), generator.normal(size=(rows, 3))
    return build(START + statement, y=y, X=matrix, group=np.arange(rows) % 5)


def with_gradient(model, density=None):
    with building():
        value, (gradient,) = value_and_gradient(density or model.density, [model.position])
    return [value, gradient]


@pytest.mark.parametrize("statement", OVER_ROWS[:5])
def test_nothing_as_long_as_the_data_is_stored(statement):
    short, long = (with_gradient(model_of(statement, rows)) for rows in (100, 10_000))
    assert stored_elements(*short) == stored_elements(*long) < 100


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("statement", OVER_ROWS)
@pytest.mark.slow
def test_fused_loops_agree_with_numpy_on_any_number_of_rows(statement, target):
    for rows in (4, 32, 33, 101):
        model = model_of(statement, rows)
        outputs, points = with_gradient(model), np.random.default_rng(1).normal(size=(9, 11))
        found = Kernel([model.position], outputs, target=target, lanes=target.lanes(1))(points)
        for ours, theirs in zip(found, evaluate(outputs, {model.position: points}), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-12)


def test_new_data_needs_no_new_code():
    models = (model_of(OVER_ROWS[0], rows) for rows in (50, 777))
    first, second = (lower([m.position], with_gradient(m), host(), 8).text for m in models)
    assert first == second


def test_a_folded_sum_stays_folded():
    models = [model_of("y ~ normal(X @ b + u[group], s)", rows) for rows in (100, 10_000)]
    short, long = (with_gradient(m, fold(m.density, Limits())) for m in models)
    assert work_of(*short) == work_of(*long)
    given = {models[1].position: np.random.default_rng(1).normal(size=(9, 4))}
    plain = with_gradient(models[1])
    np.testing.assert_allclose(evaluate(long, given)[1], evaluate(plain, given)[1], rtol=1e-10)


def test_a_recursion_that_fills_a_vector_stays_linear():
    def outputs(length):
        text = f"""param z[{length}] ~ normal(0, 1)
h = z
for t in range(1, {length}):
    h[t] = h[t] + 0.9 * sin(h[t - 1])
target += -h**2"""
        return with_gradient(build(text))

    short, long = outputs(100), outputs(1000)
    assert work_of(*long) < 11 * work_of(*short)
    assert stored_elements(*long) < 11 * stored_elements(*short)


def test_a_job_runs_even_if_its_gradient_would_not_fit():
    text = """param a ~ normal(0, 1)
u = a * ones(150)
for t in range(400):
    u = sin(u) * 0 + u
0.5 ~ normal(mean(u), 1)"""
    result = fit(text, limits=Limits(max_working_bytes=3_200_000), target_ess=2000)
    assert result.run._phases.posterior.gradient_graph is None
    assert_right(result, {"a": (0.25, 0.5**0.5)})


def assert_matches_its_unrolled_form(program):
    """Written out, a loop has no scan, and needs only rules that mpmath has checked."""
    model = build(f"{test_loops.START}{program}\ntarget += sin(r)", **test_loops.DATA)
    points = np.random.default_rng(1).normal(size=(4, 2))
    given, outputs = {model.position: points}, with_gradient(model)
    with building():
        expected = evaluate(with_gradient(model, unrolled(model.density)), given)[1]
    for _, found in (evaluate(outputs, given), Kernel([model.position], outputs, lanes=8)(points)):
        np.testing.assert_allclose(found, expected, 1e-9, 1e-11, err_msg=program)


@pytest.mark.parametrize("name", test_loops.PROGRAMS)
def test_each_kind_of_loop(name):
    assert_matches_its_unrolled_form(test_loops.PROGRAMS[name])


@pytest.mark.parametrize(
    "seeds", [range(8), pytest.param(range(8, 300), marks=pytest.mark.long)], ids=str
)
def test_random_nests_of_loops(seeds):
    for seed in seeds:
        assert_matches_its_unrolled_form(test_random_loops.random_program(seed))
