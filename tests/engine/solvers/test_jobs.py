"""Jobs with solvers: their posteriors, their predictions, and what they say of failures."""

import re

import numpy as np
import pytest
from tilewalk_engine.common.chain import MemoryChain
from tilewalk_engine.common.faults import RunFailure
from tilewalk_engine.graph.solvers import control
from tilewalk_engine.graph.solvers.solve import solves_in
from tilewalk_engine.graph.work import work_of
from tilewalk_engine.run.devices import obstacle
from tilewalk_engine.run.run import Run

from tests.engine.fitting import assert_right, finish, fit, prepare
from tests.engine.language.models import build, fault
from tests.engine.language.test_predictive import ask, at

LONG = pytest.mark.long
# The root is `m` itself, so the posterior is normal(0, 1), less what the lower limit cuts off.
ROOT = """param m ~ normal(0, sqrt(2))
def f(x):
    return sinh(x) - sinh(m)
found = root(f, {low}, 50)
y ~ normal(found, sqrt(2))
derived area = quad(f, 0, 1)"""
DECAY = """param k ~ lognormal(12, 0.1)
def f(t, y):
    return k * (cos(t) - y)
y ~ normal(ode(f, 0, 0, 1, max_steps=100), 1)"""


@LONG
@pytest.mark.parametrize("moves", ["auto", "hmc"])
def test_failures_outside_the_bulk_are_counted_and_do_no_harm(moves):
    result = fit(ROOT.format(low=-3.6), {"y": 0}, moves=moves)
    assert_right(result, {"m": (0, 1)})
    assert result["area"]["q50"] == pytest.approx(np.cosh(1) - 1, abs=0.1)
    count, message = result.report.stats["nan_proposals"], result.warnings["failed_solves"]
    assert message.startswith(f"{count:,} proposals")
    assert "`root` on line 4 fails at m = -" in message
    assert not result.report.stats["divergences"]


@pytest.mark.parametrize("moves", ["auto", pytest.param("hmc", marks=LONG)])
def test_failures_within_the_bulk_withhold_convergence(moves):
    result = fit(ROOT.format(low=-2), {"y": 0}, moves=moves)
    assert result.report.converged is False
    assert "`root` on line 4 fails at m = -2" in result.warnings["cut_posterior"]
    assert "opposite signs" in result.warnings["cut_posterior"]


@LONG
def test_a_stiff_system_is_told_what_to_add():
    advice = r"`ode` on line 4 fails at k = .* add `stiff=True`"
    assert re.search(advice, fit(DECAY, {"y": 0}, max_seconds=20).warnings["cut_posterior"])
    with pytest.raises(RunFailure, match=advice):
        fit(DECAY.replace("k ~", "k in (1e4, 1e6) ~"), {"y": 0})
    stiff = fit(DECAY.replace("100)", "100, stiff=True)"), {"y": 0})
    assert stiff.report.converged
    assert "failed_solves" not in stiff.warnings


@LONG
def test_a_failure_in_a_recurrence_is_named():
    text = """param m ~ normal(0, 1)
def f(x, level):
    return x - level
level = m
for i in range(3):
    level = root(f, -1, 50, level)
y ~ normal(level, 100)"""
    assert "`root` on line 6" in fit(text, {"y": 0}).warnings["cut_posterior"]


@LONG
def test_a_nan_of_another_kind_is_not_blamed_on_the_solver():
    result = fit(ROOT.format(low=-50).replace("sinh(m)", "sqrt(m + 1)"), {"y": 0})
    assert set(result.warnings) & {"nan_density", "failed_solves", "cut_posterior"} == {
        "nan_density"
    }


@LONG
def test_threads_and_reports_change_no_draw():
    model, plan = prepare(ROOT.format(low=-3), {"y": 0}, steps=200)
    run = Run(model, plan, chain := MemoryChain(), threads=2)
    while not run.finished:
        run.advance(0)
        report = run.report()
    whole = finish(model, plan)
    np.testing.assert_array_equal(chain.draws, whole.chain.draws)
    assert report.stats["evaluations"] == whole.report.stats["evaluations"]


@LONG
def test_the_search_spends_no_solves_on_absurd_values():
    text = "param w ~ normal(0, 1)\ndef f(x):\n    return exp(w * x)\ny ~ normal(quad(f, 0, 1), 1)"
    posterior = fit(text, {"y": 1}, steps=1).run._phases.posterior
    origin, leaps = np.zeros(1), np.array([[-1.0], [-10], [-1000]])
    assert np.isfinite(posterior.log_density(leaps)).all()
    assert np.isfinite(posterior.log_density_near(origin, leaps)).tolist() == [True, True, False]
    assert np.isfinite(posterior.log_density_near(origin, leaps, 4)).tolist() == [
        True,
        False,
        False,
    ]


def test_a_prediction_solves_at_the_new_times():
    text = """param k ~ lognormal(0, 1)
def f(t, y):
    return -k * y
curve = ode(f, 1, 0, t)
y ~ normal(curve, 0.1)"""
    model, times = build(text, t=[1, 2], y=[0.5, 0.3]), np.array([5, 0, 0.25, -1])
    curves = ask(model, at(0.7), t=times)["values"]["curve"]
    np.testing.assert_allclose(curves, [np.exp(-0.7 * times)] * 5, 5e-6)


def test_a_solve_of_data_alone_is_done_once_if_it_is_bounded():
    text = "def f(t, y):\n    return -y\nparam m ~ normal(ode(f, 1, 0, 1), 1)"
    assert not solves_in([build(text).density])
    text = "def f(x):\n    return exp(x)\nparam m ~ normal(sum(quad(f, x, 1, max_steps=1e6)), 1)"
    assert "could take too long" in fault(text, x=np.zeros(1000)).message


def test_an_accelerator_refuses_a_solver_in_the_density_alone():
    assert "`root` on line 4" in obstacle(*prepare(ROOT.format(low=-3), {"y": 0}), "cuda")
    assert not obstacle(*prepare(ROOT.format(low=-3).replace("(found", "(m"), {"y": 0}), "cuda")


def test_the_counted_work_grows_with_the_solves():
    text = """param k ~ lognormal(0, 1)
def f(t, y):
    return -k * y
for j in range(len(y)):
    y[j] ~ normal(ode(f, j, 0, 1), 1)"""
    few, many = (work_of(prepare(text, {"y": [0] * n})[0].density) for n in (3, 30))
    assert few > 3 * 1000
    assert many == pytest.approx(10 * few, rel=0.05)


def test_compiling_a_model_has_its_long_solves_compiled(monkeypatch):
    monkeypatch.setattr(control, "run_compiled", None)
    prepare("param a ~ normal(0, 1)")
    assert control.run_compiled
