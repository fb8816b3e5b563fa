"""Judges every sampler alike: medians of repeats, and ArviZ's ESS of the worst parameter."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy import fft
from scipy.special import ndtri

_SUSPECTS = 16  # the parameters that ArviZ judges, of a model with more
_BLOCK_NUMBERS = 2**20


def medians_in_turn(measures: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Each round takes every measure once, so that a slow spell of the machine falls on all."""
    figures = [[measure() for measure in measures.values()] for _ in range(rounds)]
    return dict(zip(measures, np.median(figures, axis=0), strict=True))


def _bulk(chains: Any) -> float:
    import arviz  # it takes seconds, which Stan's processes need not spend

    return float(arviz.ess(chains, method="bulk"))


def _autocorrelation_times(draws: Any) -> Any:
    """The bulk estimator (Vehtari et al., 2021) for many parameters at once, roughly."""
    chains, length, parameters = len(draws), draws.shape[1] // 2, draws.shape[2]
    halves = np.concatenate([draws[:, :length], draws[:, -length:]])
    order = np.argsort(np.ascontiguousarray(halves.reshape(-1, parameters).T))
    scores = np.empty(order.shape, np.float32)
    np.put_along_axis(scores, order, ndtri((np.arange(order.shape[1]) + 0.5) / order.shape[1]), 1)
    scores = scores.reshape(parameters, 2 * chains, length)
    means, size = scores.mean(axis=2, keepdims=True), fft.next_fast_len(2 * length, real=True)
    power = (np.abs(fft.rfft(scores - means, size)) ** 2).mean(axis=1)
    covariances = fft.irfft(power, size)[:, : length // 2 * 2] / length
    within = covariances[:, :1] * length / (length - 1)
    correlations = 1 - (within - covariances) / (covariances[:, :1] + means.var(axis=1, ddof=1))
    correlations[:, 0] = 1
    pairs = correlations.reshape(parameters, -1, 2).sum(axis=2)
    return 2 * np.minimum.accumulate(pairs.clip(0), axis=1).sum(axis=1) - 1


def _suspects(draws: Any) -> Any:
    """The parameters that may be the worst. ArviZ takes them one by one, so thousands are slow."""
    if draws.shape[2] <= _SUSPECTS:
        return range(draws.shape[2])
    block = max(1, _BLOCK_NUMBERS // draws[..., 0].size)
    firsts = range(0, draws.shape[2], block)
    times = np.concatenate([_autocorrelation_times(draws[..., n : n + block]) for n in firsts])
    return np.argsort(times)[-_SUSPECTS:]


def ess_of_chains(draws: Any) -> float:
    """`draws` has the shape (chains, draws, parameters)."""
    return min(_bulk(draws[..., parameter]) for parameter in _suspects(draws))


def ess_of_ensembles(draws: Any, ensembles: int) -> float:
    """`draws` has the shape (draws, all walkers, parameters).

    Walkers are not independent chains, so the ESS of the ensembles' averages counts if it is less.
    """
    figures = [ess_of_chains(draws.swapaxes(0, 1))]
    for x in np.moveaxis(draws, 2, 0):
        averages = x.reshape(len(x), ensembles, -1).mean(axis=2).T
        figures.append(_bulk(averages) * x.var() / averages.var())
    return min(figures)
