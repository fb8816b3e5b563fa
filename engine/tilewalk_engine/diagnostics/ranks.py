"""Statistics that need the draws in order: quantiles, R-hat and the tails' ESS.

They use evenly spaced draws of a long chain, so their time and memory are bounded.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from tilewalk_engine.array_types import Array, Shape
from tilewalk_engine.chain import Chain
from tilewalk_engine.diagnostics.autocorrelation import LEAST_LENGTH, split_halves, variance_of_mean

QUANTILES = {"q05": 0.05, "q16": 0.16, "q50": 0.5, "q84": 0.84, "q95": 0.95}
_READ_NUMBERS = 2**22
_LEAST_DRAWS = 64


@dataclass
class Ranks:
    """One entry for each value."""

    quantiles: Array  # (5, values)
    rhat: Array
    tail_ess: Array  # the lesser of the two tails
    bulk_ess: Array
    kurtosis: Array


def spaced_draws(chain: Chain, shape: Shape, values: int, samples: int) -> Iterator[Array]:
    """For each of the first `values`, about `samples` of it: (draws, ensembles, walkers)."""
    ensembles, _, walkers = shape
    stride = -(-len(chain) // max(_LEAST_DRAWS, samples // (ensembles * walkers)))
    rows = range((len(chain) - 1) % stride, len(chain), stride)
    group = max(1, _READ_NUMBERS // (len(rows) * ensembles * walkers))
    for first in range(0, values, group):
        yield from np.moveaxis(chain.read(rows, slice(first, min(first + group, values))), 2, 0)


def exact_quantiles(chain: Chain, shape: Shape, values: int) -> Array:
    """Of every draw, up to four million for each value."""
    samples = min(_READ_NUMBERS, 16 * _READ_NUMBERS // values)
    draws = spaced_draws(chain, shape, values, samples)
    return np.array([_quantiles(np.sort(x, axis=None)) for x in draws]).T


def _quantiles(ordered: Array) -> Array:
    if np.isnan(ordered[-1]):
        return np.full(len(QUANTILES), np.nan)
    places = np.array(list(QUANTILES.values())) * (len(ordered) - 1)
    below = places.astype(int)
    return np.asarray(ordered[below] + (places - below) * (ordered[below + 1] - ordered[below]))


@lru_cache(maxsize=2)
def _normal_scores(count: int) -> Array:
    """For the ranks 1, 1.5, 2 and so on, since ties share the mean of theirs."""
    return np.asarray(ndtri((np.arange(2, 2 * count + 1) / 2 - 0.375) / (count + 0.25)))


def normalised(x: Array) -> Array:
    """Each value replaced by the normal quantile of its rank."""
    flat = x.ravel()
    order = np.argsort(flat)
    ordered = flat[order]
    edges = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
    scores = np.empty(x.size)
    scores[order] = np.repeat(_normal_scores(x.size)[edges[:-1] + edges[1:] - 1], np.diff(edges))
    return scores.reshape(x.shape)


def _split_rhat(x: Array) -> float:
    """Each half of each ensemble counts as one chain."""
    halves = split_halves(x)
    count = halves.shape[0] * halves.shape[2]
    within = halves.var(axis=(0, 2), ddof=1).mean()
    return float(np.sqrt((count - 1) / count + halves.mean(axis=(0, 2)).var(ddof=1) / within))


def rank_statistics(chain: Chain, shape: Shape, values: int, samples: int) -> Ranks:
    quantiles, rhats, averages, variances, kurtoses = [], [], [], [], []
    for x in spaced_draws(chain, shape, values, samples):
        ordered = np.sort(x, axis=None)
        quantiles.append(_quantiles(ordered))
        low, _, median, _, high = quantiles[-1]
        squares = np.square((ordered - ordered.mean()) / (ordered[-1] - ordered[0]))
        kurtoses.append(squares @ squares * len(squares) / squares.sum() ** 2)
        scores = normalised(x)
        usable = len(x) >= LEAST_LENGTH and ordered[0] < ordered[-1]
        folded = normalised(np.abs(x - median))
        rhats.append(np.fmax(_split_rhat(scores), _split_rhat(folded)) if usable else np.nan)
        tails = [(x <= low).mean(axis=2), (x >= high).mean(axis=2)]
        averages.append([*tails, scores.mean(axis=2)])
        variances.append([*(tail.mean() * (1 - tail.mean()) for tail in tails), scores.var()])
    series = np.moveaxis(np.array(averages), (0, 1), (2, 3))
    errors = variance_of_mean(series.reshape(*series.shape[:2], -1)).reshape(values, 3)
    low_ess, high_ess, bulk_ess = (np.array(variances) / errors).T
    tail_ess = np.minimum(low_ess, high_ess)
    return Ranks(np.array(quantiles).T, np.array(rhats), tail_ess, bulk_ess, np.array(kurtoses))
