"""The estimators for walkers that are chains of their own, against ArviZ and known series."""

import arviz
import numpy as np
import pytest
from tilewalk_engine.backends.cpu.threads import run_all
from tilewalk_engine.diagnostics.histograms import Histograms
from tilewalk_engine.diagnostics.walker_series import WalkerSeries

from tests.engine.diagnostics.test_estimators import autoregressive, ranks_of


def series_of(draws, pieces=1, threads=1):
    series = WalkerSeries.like(draws[0])
    for piece in np.array_split(draws, pieces):
        series.add(piece, lambda calls: run_all(calls, threads))
    return series


def by_arviz(function, draws, **options):
    """For each value."""
    chains = draws.transpose(2, 1, 3, 0).reshape(draws.shape[2], -1, len(draws))
    return np.array([function(value, **options) for value in chains]).ravel()


@pytest.mark.parametrize("tau", [0.6, 1, 3])
@pytest.mark.parametrize("values", [20, 600])
def test_moments_are_those_of_arviz(tau, values):
    """The chains are long, since ArviZ's tau is too low by some multiple of 1 / length."""
    draws = 2459000.5 + 1e-3 * autoregressive(tau, 901, 4, values, 8)
    moments, few = series_of(draws, 43).moments(), draws[:, :, :20] - 2459000.5
    np.testing.assert_allclose(moments.mean[:20] - 2459000.5, few.mean(axis=(0, 1, 3)), atol=1e-9)
    assert np.median(901 * 32 / moments.ess) == pytest.approx(tau, rel=0.04)
    np.testing.assert_allclose(moments.sd[:20], few.std(axis=(0, 1, 3), ddof=1), rtol=1e-9)
    ratios = moments.mcse[:20] / by_arviz(arviz.mcse, few, method="mean")
    assert ratios.mean() == pytest.approx(1, abs=0.03)
    assert ratios == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("tau", [0.6, 3, 60])
@pytest.mark.parametrize("values", [300, 900])
def test_the_errors_of_mean_and_sd_match_their_scatter(tau, values):
    moments = series_of(autoregressive(tau, 400, 4, values, 8), 9).moments()
    assert np.mean(moments.mcse) == pytest.approx(moments.mean.std(), rel=0.12)
    assert np.mean(moments.sd_error) == pytest.approx(moments.sd.std(), rel=0.12)


def test_the_least_of_thousands_is_near_the_true_ess():
    ess = series_of(autoregressive(2, 250, 4, 2000, 8), 30).moments().ess
    assert ess.min() > 0.7 * 4000


@pytest.mark.parametrize("values", [3, 900])
def test_a_stuck_walker_lowers_the_ess(values):
    draws = autoregressive(1, 300, 4, values, 8)
    draws[:, 2, 1, 5] = 2
    ess = series_of(draws, 5).moments().ess
    assert ess[1] < 700
    assert np.delete(ess, 1).min() > 7000


def test_pieces_and_threads_change_nothing_but_rounding():
    draws = autoregressive(3, 70, 4, 500, 8)
    whole, cut = series_of(draws).moments(), series_of(draws, 70).moments()
    np.testing.assert_allclose(cut.ess, whole.ess, rtol=1e-4)
    np.testing.assert_array_equal(series_of(draws, threads=2).moments().ess, whole.ess)


def test_the_running_state_is_a_few_draws_at_any_length():
    draws = autoregressive(1, 12, 4, 20_000, 8)
    state = vars(series_of(draws, 12)).values()
    assert sum(np.asarray(part).nbytes for part in state) < 6 * draws[0].nbytes


@pytest.mark.parametrize("shape", [np.positive, np.exp, lambda x: np.exp(4 * x).round(2)])
@pytest.mark.parametrize(("shift", "stretch"), [(0, 1), (1.5, 1), (0, 0.05)])
def test_rank_statistics_are_those_of_arviz(shape, shift, stretch):
    draws = autoregressive(2, 300, 4, 5, 8)
    draws[:, 0, :, 0] = shift + stretch * draws[:, 0, :, 0]
    draws = shape(draws)
    found = ranks_of(draws, independent=True)
    assert found.rhat - 1 == pytest.approx(by_arviz(arviz.rhat, draws) - 1, rel=0.1, abs=3e-4)
    assert found.bulk_ess == pytest.approx(by_arviz(arviz.ess, draws, method="bulk"), rel=0.05)
    assert np.all((found.rhat > 1.01) == ((shift, stretch) != (0, 1)))


@pytest.mark.parametrize("tau", [0.6, 3])
def test_the_tails_ess_is_that_of_arviz(tau):
    draws = autoregressive(tau, 200, 4, 5, 8)
    expected = by_arviz(arviz.ess, draws, method="tail")
    assert ranks_of(draws, independent=True).tail_ess == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("samples", [1, 2, 37, 5000])
def test_order_statistics_are_exact(samples):
    x = np.random.default_rng(0).standard_normal(samples)
    odd = [np.where(x > 1, end, x) for end in (np.inf, -np.inf, np.nan, 1e308)]
    odd += [(9 * x).round() - 1e9, x.round() + 0.5, np.clip(x, -1, 1), np.inf + x]
    rows = np.array([x, 1e9 + x, 1e-310 * x, x.round(), 0 * x, np.exp(30 * x), *odd])
    ranks = np.arange(samples)[:: 1 + samples // 20]
    with np.errstate(all="ignore"):
        found = Histograms(rows).order_statistics(ranks)
    np.testing.assert_array_equal(found, np.sort(rows)[:, ranks])
