"""Statistics that need the draws in order: quantiles, R-hat and the tails' ESS.

They use evenly spaced draws of a long chain, and a few values at a time, so memory is bounded.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np

from tilewalk_engine.common.array_types import AnyArray, Array, Shape
from tilewalk_engine.common.chain import Chain
from tilewalk_engine.diagnostics.autocorrelation import LEAST_LENGTH, variances_of_means
from tilewalk_engine.diagnostics.histograms import Histograms, normal_scores
from tilewalk_engine.diagnostics.series import by_value

QUANTILES = {"q05": 0.05, "q16": 0.16, "q50": 0.5, "q84": 0.84, "q95": 0.95}
LEAST_RANKED_DRAWS = 64
_SHARES = np.array(list(QUANTILES.values()))
_EXTREMES = np.array([0.001, 0.999])
_READ_NUMBERS, _CACHED_NUMBERS = 2**21, 2**18
_EXACTLY_RANKED = 2**19  # numbers; sorting costs several times as much as a histogram
_MOST_SORTED, _MOST_SORTED_IN_ALL = 2**22, 2**26


@dataclass
class Ranks:
    """One entry for each value."""

    quantiles: Array  # (5, values)
    extremes: Array  # (2, values): the 0.1% and 99.9% quantiles
    rhat: Array  # over the independent chains, be they walkers or ensembles
    ensemble_rhat: Array
    tail_ess: Array  # the lesser of the two tails
    bulk_ess: Array  # NaN, unless it was asked for
    kurtosis: Array
    draws: int  # that these rest on


def spaced_rows(chain: Chain, draws: int) -> range:
    """At most so many, ending with the last."""
    stride = -(-len(chain) // draws)
    return range((len(chain) - 1) % stride, len(chain), stride)


def over_values(
    measure: Callable[[Array], Array],
    chain: Chain,
    shape: Shape,
    rows: range,
    values: int,
    threads: int,
    skipped: int = 0,
) -> Array:
    """`measure` takes (some values, draws, ensembles, walkers), and gives a row for each value."""
    samples = len(rows) * shape[0] * shape[2]
    group = max(1, _CACHED_NUMBERS // samples)
    read = max(threads, _READ_NUMBERS // (samples * group)) * group

    @np.errstate(all="ignore")
    def measured(draws: Array) -> Array:
        return measure(by_value(draws))

    results: list[Array] = []
    with ThreadPoolExecutor(threads) as pool:
        for first in range(skipped, values, read):
            draws = chain.read(rows, slice(first, min(first + read, values)))
            groups = [
                draws[:, :, start : start + group] for start in range(0, draws.shape[2], group)
            ]
            results += (pool.map if len(groups) > 1 else map)(measured, groups)
    return np.concatenate(results)


def _sorted_draws(shape: Shape, values: int) -> int:
    samples = min(_MOST_SORTED, _MOST_SORTED_IN_ALL // values)
    return max(LEAST_RANKED_DRAWS, samples // (shape[0] * shape[2]))


def sorted_numbers(chain: Chain, shape: Shape) -> int:
    """About how many a final summary reads."""
    return min(len(chain), _sorted_draws(shape, shape[1])) * math.prod(shape)


def exact_quantiles(chain: Chain, shape: Shape, values: int, threads: int) -> Array:
    """Of every draw, up to four million for each value."""
    rows = spaced_rows(chain, _sorted_draws(shape, values))

    def measure(x: Array) -> Array:
        return Histograms(x.reshape(len(x), -1)).quantiles(_SHARES)

    return over_values(measure, chain, shape, rows, values, threads).T


def _scores_in_order(ordered: Array) -> Array:
    edges = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
    return np.repeat(normal_scores(len(ordered))[edges[:-1] + edges[1:] - 1], np.diff(edges))


def _sorted_scores(row: Array, median: float) -> Array:
    """`Histograms.scores` for one row, exactly."""
    order = np.argsort(row)
    ordered = row[order]
    distances = np.abs(ordered - median)
    outwards = np.argsort(distances, kind="stable")  # which only has to merge two sorted runs
    scores = np.empty((2, len(row)))
    scores[0, order] = _scores_in_order(ordered)
    scores[1, order[outwards]] = _scores_in_order(distances[outwards])
    return scores


def _split_rhats(scores: AnyArray) -> Array:
    """For (values, draws, ensembles, walkers): with walkers as the chains, and with ensembles."""
    values, draws, ensembles, walkers = scores.shape
    if draws < LEAST_LENGTH:
        return np.full((2, values), np.nan)
    length = draws // 2
    halves = scores[:, draws % 2 :].reshape(values, 2, length, -1)
    flat = halves.reshape(values, -1)
    square = np.vecdot(flat, flat) / flat.shape[1]
    means = (np.ones(length, scores.dtype) @ halves).reshape(values, -1).astype(float) / length
    pooled = means.reshape(values, 2 * ensembles, walkers).mean(axis=2)
    rhats = []
    for chains, count in [(means, length), (pooled, length * walkers)]:
        within = (square - np.mean(chains**2, axis=1)) * count / (count - 1)
        rhats.append(np.sqrt((count - 1) / count + chains.var(axis=1, ddof=1) / within))
    return np.array(rhats)


def _ess(series: AnyArray, variance: Array, independent: bool) -> Array:
    """For (values, draws, ensembles, walkers)."""
    if independent:
        chains = series.reshape(*series.shape[:2], -1).astype(np.float32, copy=False)
    else:
        chains = series.mean(axis=3).astype(float)
    return np.asarray(variance / variances_of_means(chains, antithetic=independent))


def _scores_and_rhats(
    x: Array, histograms: Histograms, median: Array, exact: bool
) -> tuple[AnyArray, Array]:
    rows = histograms.rows
    plain, folded = np.zeros((2, *rows.shape)) if exact else histograms.scores()
    for place in np.flatnonzero(histograms.varies if exact else histograms.coarse):
        plain[place], folded[place] = _sorted_scores(rows[place], median[place])
    rhats = np.fmax(*(_split_rhats(scores.reshape(x.shape)) for scores in (plain, folded)))
    rhats[:, ~histograms.varies] = np.nan
    return plain, rhats


def _measure(x: Array, independent: bool, bulk: bool, exact: bool) -> Array:
    rows = x.reshape(len(x), -1)
    histograms = Histograms(rows)
    quantiles = histograms.quantiles(np.concatenate([_SHARES, _EXTREMES]))
    low, _, median, _, high, _, _ = quantiles.T
    plain, rhats = _scores_and_rhats(x, histograms, median, exact)
    tail_ess = np.full(len(x), np.inf)
    for tail in (rows <= low[:, None], rows >= high[:, None]):
        marks = tail.astype(np.float32)
        share = np.vecdot(marks, marks).astype(float) / rows.shape[1]
        tail_ess = np.minimum(
            tail_ess, _ess(marks.reshape(x.shape), share * (1 - share), independent)
        )
    bulk_ess = np.full(len(x), np.nan)
    if bulk:
        variance = np.vecdot(plain, plain) / rows.shape[1]
        bulk_ess = _ess(plain.reshape(x.shape), variance, independent)
    rhat = rhats[0 if independent else 1]
    return np.column_stack([quantiles, rhat, rhats[1], tail_ess, bulk_ess, histograms.kurtosis()])


def rank_statistics(
    chain: Chain,
    shape: Shape,
    values: int,
    draws: int,
    threads: int = 1,
    *,
    independent: bool = False,
    bulk: bool = True,
) -> Ranks:
    """From at most so many `draws`. Walkers that are `independent` count as a chain each."""
    rows = spaced_rows(chain, draws)
    exact = not independent and len(rows) * shape[0] * values * shape[2] <= _EXACTLY_RANKED
    measure = partial(_measure, independent=independent, bulk=bulk, exact=exact)
    table = over_values(measure, chain, shape, rows, values, threads).T
    quantiles, extremes, rest = np.split(table, [len(_SHARES), len(_SHARES) + len(_EXTREMES)])
    rhat, ensemble_rhat, tail_ess, bulk_ess, kurtosis = rest
    return Ranks(quantiles, extremes, rhat, ensemble_rhat, tail_ess, bulk_ess, kurtosis, len(rows))


def quantiles_and_rhats(
    chain: Chain, shape: Shape, skipped: int, draws: int, threads: int, *, independent: bool
) -> Array:
    """Rows of the quantiles and then of R-hat, for all but the first values: all that a summary
    shows of a derived one.
    """
    rows, values = spaced_rows(chain, draws), shape[1] - 1
    if values == skipped:
        return np.empty((len(_SHARES) + 1, 0))
    exact = not independent and len(rows) * shape[0] * values * shape[2] <= _EXACTLY_RANKED

    def measure(x: Array) -> Array:
        histograms = Histograms(x.reshape(len(x), -1))
        quantiles = histograms.quantiles(_SHARES)
        _, rhats = _scores_and_rhats(x, histograms, quantiles[:, 2], exact)
        return np.column_stack([quantiles, rhats[0 if independent else 1]])

    return over_values(measure, chain, shape, rows, values, threads, skipped).T


def correlations_with_density(chain: Chain, shape: Shape, values: int, threads: int) -> Array:
    """Of each value's normal scores with those of `log_prob`, without their signs."""
    rows = spaced_rows(chain, max(LEAST_RANKED_DRAWS, 2**14 // (shape[0] * shape[2])))

    def scores(x: Array) -> AnyArray:
        flat = x.reshape(len(x), -1)
        histograms = Histograms(flat)
        found = histograms.scores()[0]
        for place in np.flatnonzero(histograms.coarse):
            found[place] = _sorted_scores(flat[place], 0)[0]
        found -= found.mean(axis=1, keepdims=True)
        return np.asarray(found / np.linalg.norm(found, axis=1, keepdims=True))

    (density,) = scores(chain.read(rows, slice(shape[1] - 1, shape[1])).reshape(1, -1))
    found = over_values(lambda x: scores(x) @ density, chain, shape, rows, values, threads)
    return np.nan_to_num(np.abs(found))
