"""The Monte Carlo error of a mean, from autocorrelated series."""

import numpy as np
from scipy import fft

from tilewalk_engine.common.array_types import Array

LEAST_LENGTH = 4


def split_halves(series: Array) -> Array:
    """(time, chains, ...) becomes (time / 2, 2 chains, ...), so that a drift shows as discord."""
    half = len(series) // 2
    return np.concatenate([series[len(series) - 2 * half : -half], series[-half:]], axis=1)


def variance_of_mean(series: Array) -> Array:
    """For series of shape (time, chains, values), by Geyer's initial monotone sequence.

    The chains are split and pooled as in Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021).
    """
    if len(series) < LEAST_LENGTH:
        return np.full(series.shape[2], np.nan)
    halves = split_halves(series)
    length, chains, _ = halves.shape
    means = halves.mean(axis=0)
    size = fft.next_fast_len(2 * length, real=True)
    power = np.abs(fft.rfft(halves - means, size, axis=0)) ** 2
    covariances = fft.irfft(power.mean(axis=1), size, axis=0)[:length] / length
    within = covariances[0] * length / (length - 1)
    pooled = covariances[0] + means.var(axis=0, ddof=1)
    correlations = 1 - (within - covariances) / pooled
    correlations[0] = 1
    pairs = correlations[0 : length - 1 : 2] + correlations[1::2]
    tau = 2 * np.maximum(np.minimum.accumulate(pairs, axis=0), 0).sum(axis=0) - 1
    # No move here makes draws better than independent, so a smaller figure is noise.
    return np.asarray(pooled * np.maximum(tau, 1) / (length * chains))
