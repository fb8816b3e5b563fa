"""The shortcuts in sums give what the plain sum gives, in and out of their ranges."""

import itertools

import numpy as np
import pytest
from tilewalk_engine.backends.cpu.kernel import Kernel
from tilewalk_engine.backends.cpu.lowering import lower
from tilewalk_engine.backends.cpu.target import host
from tilewalk_engine.graph.numpy_reader import evaluate

from tests.engine.cpu.instruction_sets import TARGETS
from tests.engine.fitting import prepare

SUMS = [
    "y ~ normal(a, s)",
    "y ~ normal(a, s * error)",
    "y ~ normal(a, sqrt(error**2 + s))",
    "y ~ student_t(4, a, s)",
    "y ~ student_t(1 / s, a, 1)",
    "y > 0 ~ bernoulli_logit(a + s * y)",
    "target += log(a * error + s) - 3 * log(s * error)",
    "target += log1p(s * (y - a)**2)",
    "target += log1p(s * exp(a * y[:, None] - error[:3]))",
    "target += where(y > a, -2, s * log(a - y))",
    "target += abs(y - a) / s + exp(a * y) / error",
    "target += floor((3 * s + 0 * y) / s)",
]
SIZES = [1e-310, 1e-200, 1e-30, 1e-9, 0.3, 7, 1e12, 1e120, 1e200, np.inf]


@pytest.mark.parametrize("statement", SUMS)
def test_a_sum_agrees_with_numpy(statement):
    check(statement, None)


@pytest.mark.parametrize("target", TARGETS[1:])
def test_on_other_instruction_sets(target):
    check("\n".join(SUMS[1:6:2]), target)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("rows", [2, 3, 4, 7, 4096, 4099, 8193])
def test_an_unrolled_sum_counts_each_row_once(rows, target):
    y = np.random.default_rng(0).integers(1, 1000, rows)  # whole numbers add up exactly
    model = prepare("param a\ntarget += abs(y - a)", {"y": y})[0]
    (density,) = Kernel([model.position], [model.density], target=target)(np.array([[-1.0]]))
    assert density[1, 0] == (y + 1).sum()


@pytest.mark.parametrize("target", TARGETS)
def test_a_logistic_term_keeps_its_digits(target):
    model = prepare("param a\ny ~ bernoulli_logit(a)", {"y": [0, 0]})[0]
    kernel = Kernel([model.position], [model.density], target=target)
    a = np.concatenate([np.linspace(-700, 700, 4001), np.linspace(-2, 2, 4001)])
    found, expected = kernel(a[None])[0][1], -2 * np.logaddexp(0, a)
    assert np.all(abs(found - expected) <= (4 + abs(a)) * np.spacing(-expected))
    assert kernel(np.array([[-708.9, -709.2, -1e300]]))[0][1] == pytest.approx(0, abs=1e-307)


def check(statement, target):
    generator = np.random.default_rng(0)
    data = {"y": generator.normal(size=1501), "error": generator.uniform(0.5, 2, 1501)}
    model = prepare(f"param a ~ normal(0, 1)\nparam s ~ normal(0, 1)\n{statement}", data)[0]
    numbers = [0, np.nan, *SIZES, *(-size for size in SIZES)]
    points = np.array(list(itertools.product(numbers, repeat=2))).T
    totals = [term.total for term in model.terms[2:]]
    kernel = Kernel([model.position], totals, target=target)
    found = np.array(kernel(points))
    np.testing.assert_allclose(found, evaluate(totals, {model.position: points}), rtol=1e-11)
    # A lane's result is its own, whichever neighbours needed the plain sum.
    order = generator.permutation(points.shape[1])
    np.testing.assert_array_equal(kernel(points[:, order]), found[:, order])


@pytest.mark.parametrize("family", ["student_t(4, a, s)", "cauchy(a, s)"])
def test_heavy_tailed_likelihoods_take_no_logarithm_for_each_row(family):
    model = prepare(f"param a\nparam s in (0, 9)\ny ~ {family}", {"y": [1, 2, 4]})[0]
    assert "inline.vector.log" not in lower([model.position], [model.density], host(), 8).text
