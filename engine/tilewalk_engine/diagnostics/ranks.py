"""Statistics that need the draws in order: quantiles, R-hat and the tails' ESS.

They use evenly spaced draws of a long chain, so their time and memory are bounded.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.special import ndtri

from tilewalk_engine.common.array_types import AnyArray, Array, Shape
from tilewalk_engine.common.chain import Chain
from tilewalk_engine.diagnostics.autocorrelation import LEAST_LENGTH, split_halves, variance_of_mean

QUANTILES = {"q05": 0.05, "q16": 0.16, "q50": 0.5, "q84": 0.84, "q95": 0.95}
_READ_NUMBERS = 2**20
_MOST_SORTED, _MOST_SORTED_IN_ALL = 2**22, 2**26
_LEAST_DRAWS = 64

T = TypeVar("T")


@dataclass
class Ranks:
    """One entry for each value."""

    quantiles: Array  # (5, values)
    rhat: Array
    tail_ess: Array  # the lesser of the two tails
    bulk_ess: Array
    kurtosis: Array
    extremes: Array  # (2, values): the 0.1% and 99.9% quantiles


def _groups(chain: Chain, shape: Shape, values: int, samples: int) -> Iterator[Array]:
    """About `samples` of each of the first `values`: (some values, draws, ensembles, walkers)."""
    ensembles, _, walkers = shape
    stride = -(-len(chain) // max(_LEAST_DRAWS, samples // (ensembles * walkers)))
    rows = range((len(chain) - 1) % stride, len(chain), stride)
    group = max(1, _READ_NUMBERS // (len(rows) * ensembles * walkers))
    for first in range(0, values, group):
        yield np.moveaxis(chain.read(rows, slice(first, min(first + group, values))), 2, 0)


def for_each_value(
    measure: Callable[[Array], T],
    chain: Chain,
    shape: Shape,
    values: int,
    samples: int,
    threads: int,
) -> list[T]:
    """Sorting releases the GIL, so threads help."""
    quiet = np.errstate(all="ignore")(measure)
    groups = _groups(chain, shape, values, samples)
    with ThreadPoolExecutor(threads) as pool:
        return [result for group in groups for result in pool.map(quiet, group)]


def exact_quantiles(chain: Chain, shape: Shape, values: int, threads: int) -> Array:
    """Of every draw, up to four million for each value."""

    def measure(x: Array) -> Array:
        ordered = x.flatten()
        ordered.sort()
        return _quantiles(ordered)

    samples = min(_MOST_SORTED, _MOST_SORTED_IN_ALL // values)
    return np.array(for_each_value(measure, chain, shape, values, samples, threads)).T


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


def _scores_in_order(ordered: Array) -> Array:
    edges = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
    return np.repeat(_normal_scores(len(ordered))[edges[:-1] + edges[1:] - 1], np.diff(edges))


def _placed(values: Array, order: AnyArray) -> Array:
    placed = np.empty(len(order))
    placed[order] = values
    return placed


def normalised(x: Array) -> Array:
    """Each value replaced by the normal quantile of its rank, in one flat array."""
    order = np.argsort(x, axis=None)
    return _placed(_scores_in_order(x.ravel()[order]), order)


def _split_rhat(means: Array, squares: Array, walkers: int) -> float:
    """From the ensembles' mean scores and squares. Each half of each counts as one chain."""
    count = len(means) // 2 * walkers
    mean, square = split_halves(means).mean(axis=0), split_halves(squares).mean(axis=0)
    within = np.mean(square - mean**2) * count / (count - 1)
    return float(np.sqrt((count - 1) / count + mean.var(ddof=1) / within))


class _Measured(NamedTuple):
    quantiles: Array
    rhat: float
    kurtosis: float
    extremes: Array
    averages: list[Array]  # by draw and ensemble: of each tail's indicator, and of the scores
    variances: list[float]  # of the same three


def _measure(x: Array) -> _Measured:
    x, walkers = np.ascontiguousarray(x), x.shape[2]
    order = np.argsort(x, axis=None)
    ordered = x.ravel()[order]
    low, _, median, _, high = quantiles = _quantiles(ordered)
    distances = np.abs(ordered - median)
    outwards = np.argsort(distances, kind="stable")  # which only has to merge two sorted runs
    scores = [
        _placed(_scores_in_order(values), places).reshape(x.shape)
        for values, places in [(ordered, order), (distances[outwards], order[outwards])]
    ]
    sums = [(z.mean(axis=2), np.einsum("...w,...w", z, z) / walkers) for z in scores]
    usable = len(x) >= LEAST_LENGTH and ordered[0] < ordered[-1]
    rhat = np.fmax.reduce([_split_rhat(*pair, walkers) for pair in sums]) if usable else np.nan
    squares = np.square((ordered - ordered.mean()) / (ordered[-1] - ordered[0]))
    tails = [np.count_nonzero(tail, axis=2) / walkers for tail in (x <= low, x >= high)]
    return _Measured(
        quantiles,
        float(rhat),
        float(squares @ squares * len(squares) / squares.sum() ** 2),
        ordered[[len(ordered) // 1000, -1 - len(ordered) // 1000]],
        [*tails, sums[0][0]],
        [*(tail.mean() * (1 - tail.mean()) for tail in tails), sums[0][1].mean()],
    )


def rank_statistics(
    chain: Chain, shape: Shape, values: int, samples: int, threads: int = 1
) -> Ranks:
    measured = for_each_value(_measure, chain, shape, values, samples, threads)
    quantiles, rhat, kurtosis, extremes, averages, variances = map(
        np.array, zip(*measured, strict=True)
    )
    series = np.moveaxis(averages, (0, 1), (2, 3))
    errors = variance_of_mean(series.reshape(*series.shape[:2], -1)).reshape(values, 3)
    low_ess, high_ess, bulk_ess = (variances / errors).T
    return Ranks(quantiles.T, rhat, np.minimum(low_ess, high_ess), bulk_ess, kurtosis, extremes.T)
