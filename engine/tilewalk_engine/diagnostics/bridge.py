"""The integral of a density from its draws, by bridge sampling (Meng and Wong 1996)."""

import math

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.common.estimate import Estimate
from tilewalk_engine.diagnostics.autocorrelation import variance_of_mean


def bridged(at_draws: Array, at_proposals: Array) -> Estimate | None:
    """The log integral, or None where the proposal and the density overlap too little.

    Both hold the log of the density over the proposal's. The draws have the shape (time, chains,
    walkers), and must not be those that the proposal was fitted to.
    """
    if not np.isfinite(at_draws).all() or not np.isfinite(at_proposals).any():
        return None

    def bridges(logarithm: float) -> tuple[Array, Array]:
        return expit(logarithm - at_draws), expit(at_proposals - logarithm)

    def imbalance(logarithm: float) -> float:
        return float(np.subtract(*(each.mean() for each in bridges(logarithm))))

    ratios = np.concatenate([at_draws.ravel(), at_proposals[np.isfinite(at_proposals)]])
    margin = 1 + math.log(len(at_proposals))
    logarithm = brentq(imbalance, ratios.min() - margin, ratios.max() + margin, maxiter=2000)
    own, proposed = bridges(logarithm)
    if not all(x.sum() ** 2 > policy.LEAST_BRIDGE_WEIGHTS * np.sum(x**2) for x in (own, proposed)):
        return None
    # Frühwirth-Schnatter (2004), with the draws' autocorrelation and the chains' discord.
    variance = variance_of_mean(own.mean(axis=2)[..., None] / own.mean())[0]
    variance += proposed.var() / proposed.mean() ** 2 / proposed.size
    return Estimate(logarithm, math.sqrt(variance)) if variance < math.inf else None
