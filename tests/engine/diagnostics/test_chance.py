"""Many sound parameters do not fail a check by chance, and one bad one among them still does."""

import numpy as np
import pytest
from tilewalk_engine.backends.state_rows import POSITION
from tilewalk_engine.common import policy
from tilewalk_engine.diagnostics.chance import allowance
from tilewalk_engine.run.checkpoint import decode, encode

from tests.engine.diagnostics.synthetic import synthetic_fit
from tests.engine.fitting import fit

MANY = 1000


def least_ess(result):
    return min(row["ess"] for row in result.report.summary["parameters"].values())


def test_few_parameters_get_no_allowance():
    assert [allowance(count, 7) for count in (1, 4, 10)] == [1, 1, 1]


@pytest.mark.parametrize("freedom", [7, 63, 300])
def test_many_estimates_pass_as_often_as_a_few(freedom):
    estimates = np.random.default_rng(0).chisquare(freedom, (400, 4000))
    limit = np.median(estimates.reshape(-1, 10).max(axis=1)) * allowance(4000, freedom)
    assert np.mean(estimates.max(axis=1) < limit) == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize(("tau", "target"), [(1, 4000), (3, 4000), (2, 1000)])
@pytest.mark.parametrize("values", [5, MANY])
def test_a_sound_job_ends_soon_after_its_ess_is_reached(monkeypatch, values, tau, target):
    result = synthetic_fit(monkeypatch, values, tau, target_ess=target)
    assert result.report.converged
    assert target <= least_ess(result) < 1.25 * target


def test_without_the_allowance_it_would_fail_by_chance(monkeypatch):
    assert synthetic_fit(monkeypatch, MANY, 0.4, steps=90).report.converged
    monkeypatch.setattr(policy, "FEW_PARAMETERS", 10**6)
    assert not synthetic_fit(monkeypatch, MANY, 0.4, steps=90).report.converged


def stray_walker(number, x):
    x[:, 3] += 3 * (number == 1)


def shifted_ensemble(number, x):
    x += 0.5 * (number == 1)


def narrow_ensemble(number, x):
    x *= 0.6 if number == 1 else 1


@pytest.mark.parametrize("fault", [stray_walker, shifted_ensemble, narrow_ensemble])
@pytest.mark.parametrize(("values", "target"), [(8, 4000), (MANY, 4000), (8, 400), (MANY, 400)])
def test_one_bad_parameter_is_caught_and_named(monkeypatch, values, target, fault):
    def spoil(number, walk):
        fault(number, walk.trace[:, 0, 7])
        return walk

    result = synthetic_fit(monkeypatch, values, spoil=spoil, steps=200, target_ess=target)
    assert result.report.converged is False
    assert "`x[7]`" in result.warnings["not_converged"]


@pytest.mark.parametrize("target", [400, 4000])
def test_a_walker_that_is_stuck_within_the_bulk_is_caught(monkeypatch, target):
    def spoil(number, walk):
        if number == 1:
            walk.trace[:, 0, POSITION, 3] = 0.67
        return walk

    result = synthetic_fit(monkeypatch, 8, spoil=spoil, steps=200, target_ess=target)
    assert result.report.converged is False
    assert target > 400 or "a walker is stuck" in result.warnings["not_converged"]


def test_fewer_walkers_than_dimensions_are_no_free_direction(monkeypatch):
    assert synthetic_fit(monkeypatch, "param x[20]\n0 ~ normal(x, 1)").report.converged


def test_one_slow_parameter_is_waited_for(monkeypatch):
    tau = np.where(np.arange(MANY) == 7, 12.0, 1.0)
    result = synthetic_fit(monkeypatch, MANY, tau, target_ess=1000)
    assert result.report.converged
    assert len(result.chain) * 32 / 12 > 0.8 * 1000


def test_the_running_state_survives_a_checkpoint(monkeypatch):
    record = synthetic_fit(monkeypatch, 5, 2, steps=77).run._state.phase.record
    state = decode(fit("param x ~ normal(0, 1)", steps=1).run.checkpoint())
    state.phase.record = record
    restored = decode(encode(state)).phase.record.stored
    draws = np.random.default_rng(0).standard_normal((9, 4, 5, 8))
    for series in (record.stored, restored):
        series.add(draws, lambda calls: [call() for call in calls])
    np.testing.assert_array_equal(restored.moments().ess, record.stored.moments().ess)
