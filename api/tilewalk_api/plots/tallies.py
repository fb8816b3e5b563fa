"""Panels that tally many rows, and compare the data's tally with those of its replicates."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.graph.node import as_node, building
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.model.prediction.prediction import Observation

from tilewalk_api.plots.panels import LEVELS, Band, Panel, Replicator

_MOST_BINS, _MOST_TICKS, _MOST_GROUPS, _SURVIVAL_TIMES = 60, 30, 12, 40
_DRAWS, _DRAWS_TO_RANK = 1000, 20


def _compared(
    source: Replicator,
    name: str,
    item: Observation,
    observed: Array,
    x: Array,
    tally: Callable[[Array], AnyArray],
) -> Panel:
    """`tally` takes one value for each row, which is NaN where the data has none."""

    def each(drawn: Array) -> Array:
        return np.stack([tally(column + 0 * observed) for column in drawn.T], 1).astype(float)

    replicates, _ = source.replicate(item, each, most=_DRAWS)
    band = Band(x, replicates.mean(axis=1), np.quantile(replicates, LEVELS, axis=1))
    return Panel(name, name, "count", tally(observed).astype(float), band)


def histogram(source: Replicator, name: str, item: Observation, observed: Array) -> Panel:
    finite = observed[np.isfinite(observed)]
    low, high = np.quantile(finite, [0.001, 0.999] if len(finite) > 2000 else [0, 1])
    bins = int(np.clip(np.sqrt(len(finite)), 5, _MOST_BINS))
    edges = np.histogram_bin_edges(finite, bins, (low, high))
    if (finite == np.floor(finite)).all():
        width = max(1.0, np.ceil((high - low) / bins))
        edges = np.arange(np.floor(low) - 0.5, high + width, width)
    middles = (edges[:-1] + edges[1:]) / 2
    panel = _compared(source, name, item, observed, middles, lambda y: np.histogram(y, edges)[0])
    return replace(panel, edges=edges)


def labels(item: Observation, observed: Array, texts: Sequence[str | None] | None) -> list[str]:
    """Of each category. One that the text never names has its number."""
    count = item.distribution.categories
    pairs = set(zip(observed.tolist(), texts or (), strict=False))
    names = [[text for code, text in pairs if code == k] for k in range(min(count, _MOST_TICKS))]
    names += [[]] * (count - len(names))
    return [str(found[0] if len(found) == 1 else k) for k, found in enumerate(names)]


def counts(
    source: Replicator, name: str, item: Observation, observed: Array, names: list[str]
) -> Panel:
    def tally(y: Array) -> AnyArray:
        return np.bincount(y[~np.isnan(y)].astype(int), minlength=len(names))

    panel = _compared(source, name, item, observed, np.arange(float(len(names))), tally)
    return replace(panel, ticks=tuple(names) if len(names) <= _MOST_TICKS else ())


def shares(
    source: Replicator,
    name: str,
    item: Observation,
    observed: Array,
    category: int,
    x: Array | None,
    names: Sequence[str] | None,
) -> Panel:
    """In groups of rows with like values of x, which may have `names`, or of the prediction."""
    if x is None:
        with building():
            log_chance = item.distribution.logpdf(as_node(category))
        (chances,) = evaluate([log_chance], source.given(slice(_DRAWS_TO_RANK)))
        x = np.broadcast_to(np.exp(chances).mean(-1), item.shape).ravel()
    rows = np.flatnonzero(~np.isnan(x + observed))
    most = int(np.clip(np.sqrt(len(rows)) / 2, 2, _MOST_GROUPS))
    starts = np.unique(x[rows])
    if not names and len(starts) > most:
        starts = np.unique(np.quantile(x[rows], np.arange(most) / most, method="lower"))
    groups = np.searchsorted(starts, x[rows], "right") - 1

    def means(values: AnyArray) -> Array:
        return np.bincount(groups, values[rows]) / np.bincount(groups)

    panel = _compared(source, name, item, observed, means(x), lambda y: means(y == category))
    ticks = [names[int(code)] for code in starts] if names and len(starts) <= _MOST_TICKS else []
    return replace(panel, x_label="predicted share", ticks=tuple(ticks))


def censoring(item: Observation, values: Array) -> AnyArray:
    """For each row, -1 at a lower limit, 1 at an upper one, and otherwise 0."""
    if item.distribution.name != "censored":
        return np.zeros(len(values), int)
    low, high = (np.asarray(limit.value) for limit in item.distribution.arguments[-2:])
    values = values.reshape(item.shape)
    return np.ravel((values >= high).astype(int) - (values <= low))


def survival(source: Replicator, name: str, item: Observation, observed: Array) -> Panel:
    """The estimate of Kaplan and Meier, which holds even if only censored rows have limits."""
    first, last = np.quantile(observed, [0, 0.99])
    times = np.linspace(first, last, _SURVIVAL_TIMES, endpoint=False)

    def tally(y: Array) -> Array:
        ended = censoring(item, y) <= 0
        order = np.lexsort((ended, y))  # a row that is censored at a time is not at risk then
        steps = np.cumprod(1 - ended[order] / np.arange(len(y), 0, -1))
        return np.asarray(np.append(1, steps)[np.searchsorted(y[order], times, "right")])

    panel = _compared(source, name, item, observed, times, tally)
    return replace(panel, y_label="share above (Kaplan\u2013Meier)", curve=panel.points)
