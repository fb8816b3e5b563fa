"""Judges every sampler alike: medians of repeats, and ArviZ's ESS of the worst parameter."""

from collections.abc import Callable, Mapping
from typing import Any

import arviz
import numpy as np

SEEDS = (1, 2, 3)  # a figure is the median of a run with each


def medians_in_turn(measures: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Each round takes every measure once, so that a slow spell of the machine falls on all."""
    figures = [[measure() for measure in measures.values()] for _ in range(rounds)]
    return dict(zip(measures, np.median(figures, axis=0), strict=True))


def _bulk(chains: Any) -> float:
    return float(arviz.ess(chains, method="bulk"))


def ess_of_chains(draws: Any) -> float:
    """`draws` has the shape (chains, draws, parameters)."""
    return min(_bulk(x) for x in np.moveaxis(draws, 2, 0))


def ess_of_ensembles(draws: Any, ensembles: int) -> float:
    """`draws` has the shape (draws, all walkers, parameters).

    Walkers are not independent chains, so the ESS of the ensembles' averages counts if it is less.
    """
    figures = [ess_of_chains(draws.swapaxes(0, 1))]
    for x in np.moveaxis(draws, 2, 0):
        averages = x.reshape(len(x), ensembles, -1).mean(axis=2).T
        figures.append(_bulk(averages) * x.var() / averages.var())
    return min(figures)
