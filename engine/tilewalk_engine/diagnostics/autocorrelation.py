"""The Monte Carlo error of a mean, from autocorrelated series."""

import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy import fft

from tilewalk_engine.common.array_types import AnyArray, Array

LEAST_LENGTH = 4
_DIRECT_LAGS = (8, 32)  # most series need no more, and these cost far less than a transform
_WORTH_TRYING = 2**13  # numbers; for fewer, the calls cost more than the transform


def lagged_products(series: AnyArray, lags: int) -> AnyArray:
    """For (..., time, chains): the sum of each row's products with those 0, 1, 2... before it.

    The first `lags - 1` rows serve only as earlier ones. The result has the shape (..., lags).
    """
    *leading, length, chains = series.shape
    flat = series.reshape(*leading, -1)
    shape = (*leading, lags, (length - lags + 1) * chains)
    strides = (*flat.strides[:-1], chains * flat.strides[-1], flat.strides[-1])
    shifted = as_strided(flat, shape, strides, writeable=False)
    return np.asarray(np.vecdot(shifted, shifted[..., -1:, :])[..., ::-1])


def monotone_pairs(correlations: Array) -> Array:
    """Geyer's initial monotone sequence, along the last axis. Twice its sum, less 1, is tau."""
    pairs = correlations[..., :-1:2] + correlations[..., 1::2]
    return np.asarray(np.maximum(np.minimum.accumulate(pairs, axis=-1), 0))


def least_tau(samples: int) -> float:
    """ArviZ's limit on what antithetic draws may claim."""
    return float(1 / np.log10(max(samples, 10)))


def _autocovariances(halves: AnyArray, means: AnyArray, lags: int) -> Array:
    """(values, 2, time, chains) gives (values, lags)."""
    values, _, length, chains = halves.shape
    if lags < length:
        padded = np.empty((values, 2, lags - 1 + length, chains), halves.dtype)
        padded[:, :, : lags - 1] = 0
        np.subtract(halves, means, out=padded[:, :, lags - 1 :])
        sums = lagged_products(padded, lags).sum(axis=1, dtype=float)
    else:
        size = fft.next_fast_len(2 * length, real=True)
        power = np.abs(fft.rfft(halves - means, size, axis=2)) ** 2
        sums = fft.irfft(power.sum(axis=(1, 3), dtype=float), size, axis=1)[:, :length]
    return np.asarray(sums / (2 * length * chains))


def variances_of_means(series: AnyArray, antithetic: bool = False) -> Array:
    """For series of shape (values, time, chains), by Geyer's initial monotone sequence.

    The chains are split and pooled as in Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021).
    Unless they may be `antithetic`, a figure below that of independent draws is taken for noise.
    """
    values, total, chains = series.shape
    if total < LEAST_LENGTH:
        return np.full(values, np.nan)
    length = total // 2
    halves = series[:, total % 2 :].reshape(values, 2, length, chains)
    means = np.ones((1, length), series.dtype) @ halves / length
    between = means.reshape(values, -1).var(axis=1, ddof=1, dtype=float)
    samples, variances, left = 2 * length * chains, np.empty(values), np.arange(values)
    direct = [lags for lags in _DIRECT_LAGS if lags < length and series.size > _WORTH_TRYING]
    for lags in [*direct, length]:
        covariances = _autocovariances(halves, means, lags)
        within = covariances[:, :1] * length / (length - 1)
        pooled = covariances[:, 0] + between[left]
        correlations = 1 - (within - covariances) / pooled[:, None]
        correlations[:, 0] = 1
        pairs = monotone_pairs(correlations)
        tau = np.maximum(2 * pairs.sum(axis=1) - 1, least_tau(samples) if antithetic else 1)
        variances[left] = pooled * tau / samples
        if not (unfinished := pairs[:, -1] > 0).any():
            break
        left, halves, means = left[unfinished], halves[unfinished], means[unfinished]
    return variances


def variance_of_mean(series: Array) -> Array:
    """The same, for series of shape (time, chains, values) that are not antithetic."""
    return variances_of_means(np.ascontiguousarray(series.transpose(2, 0, 1)))
