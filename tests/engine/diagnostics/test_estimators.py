"""The estimators against series of known autocorrelation, and against ArviZ."""

import arviz
import numpy as np
import pytest
from scipy.signal import lfilter
from tilewalk_engine.diagnostics.autocorrelation import variance_of_mean
from tilewalk_engine.diagnostics.ranks import rank_statistics
from tilewalk_engine.diagnostics.series import Series
from tilewalk_engine.run.stopping import Stopping, next_check

from tests.engine.fitting import MemoryChain


def autoregressive(tau, *shape, seed=0):
    """Stationary along the first axis, with unit variance."""
    memory = (tau - 1) / (tau + 1)
    shocks = np.random.default_rng(seed).standard_normal(shape)
    shocks[1:] *= np.sqrt(1 - memory**2)
    return lfilter([1], [1, -memory], shocks, axis=0)


def series_of(draws, pieces=1):
    series = Series.like(draws[0])
    for piece in np.array_split(draws, pieces):
        series.add(piece)
    return series


def ranks_of(draws, **options):
    chain = MemoryChain()
    chain.append(draws)
    return rank_statistics(chain, draws.shape[1:], draws.shape[2], len(draws), **options)


@pytest.mark.parametrize("tau", [1, 4, 60])
def test_ess_of_independent_walkers(tau):
    draws = autoregressive(tau, 5001, 4, 20, 8)
    moments = series_of(draws, 7).moments()
    assert np.median(5001 * 32 / moments.ess) == pytest.approx(tau, rel=0.1)
    np.testing.assert_allclose(moments.mean, draws.mean(axis=(0, 1, 3)), atol=1e-14)
    np.testing.assert_allclose(moments.sd, draws.std(axis=(0, 1, 3), ddof=1), rtol=1e-12)


def test_walkers_that_move_together_count_as_one():
    draws = np.repeat(autoregressive(5, 2000, 4, 20, 1), 16, axis=-1)
    assert np.median(series_of(draws).moments().ess) == pytest.approx(2000 * 4 / 5, rel=0.1)


def test_the_errors_of_mean_and_sd_match_their_scatter():
    moments = series_of(autoregressive(6, 200, 4, 600, 8)).moments()
    assert np.mean(moments.mcse) == pytest.approx(moments.mean.std(), rel=0.1)
    assert np.mean(moments.sd_error) == pytest.approx(moments.sd.std(), rel=0.1)


def test_digits_survive_a_large_offset():
    draws = 2459000.5 + 1e-4 * autoregressive(2, 100, 2, 1, 8)
    assert series_of(draws).moments().sd == pytest.approx(draws.std(ddof=1), rel=1e-9)


@pytest.mark.parametrize("tau", [3, 30])
def test_the_error_of_a_mean_is_that_of_arviz(tau):
    series = autoregressive(tau, 2000, 4, 1)
    expected = arviz.mcse(series[..., 0].T, method="mean")
    assert np.sqrt(variance_of_mean(series)) == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(("shift", "stretch"), [(0, 1), (1, 1), (0, 3)])
def test_rank_statistics_are_those_of_arviz(shift, stretch):
    draws = autoregressive(8, 1000, 4, 1, 1)
    draws[:, 0] = shift + stretch * draws[:, 0]
    draws = np.round(np.exp(draws), 2)  # skewed, and with ties
    found, chains = ranks_of(draws), draws[:, :, 0, 0].T
    assert found.rhat == pytest.approx(arviz.rhat(chains), abs=1e-9)
    assert found.bulk_ess == pytest.approx(arviz.ess(chains, method="bulk"), rel=0.05)
    assert (found.rhat > 1.01) == ((shift, stretch) != (0, 1))


def test_the_tails_ess_is_that_of_arviz():
    draws = autoregressive(8, 1000, 4, 1, 1)
    expected = arviz.ess(draws[:, :, 0, 0].T, method="tail")
    assert ranks_of(draws).tail_ess == pytest.approx(expected, rel=0.05)


def test_checks_fall_at_fixed_counts():
    assert [next_check(n) for n in (0, 31, 32, 47, 48, 64, 100)] == [32, 32, 48, 48, 64, 96, 128]


def test_a_check_comes_sooner_where_the_job_should_converge_sooner():
    found = [
        Stopping(draws_needed=n).projected_check(128) for n in (None, 100, 130, 190, 300, np.inf)
    ]
    assert found == [192, 192, 138, 202, 192, 192]


def test_many_values_of_ensembles_are_ranked_nearly_as_exactly_as_few():
    draws = autoregressive(8, 200, 4, 60, 16)
    draws[:, 0, ::2] += 0.5
    many, few = ranks_of(draws), ranks_of(draws[:, :, :4])
    np.testing.assert_allclose(many.rhat[:4], few.rhat, atol=2e-4)
    np.testing.assert_array_equal(many.quantiles[:, :4], few.quantiles)
