"""Finds where a density is rounding noise.

A difference of huge terms, such as `gammaln(a + k) - gammaln(a)` at a = 1e100, can be any number.
Its random highs would outweigh the real peak, so the search keeps away from them.
"""

import numpy as np

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.samplers.posterior import Posterior

_ULPS = np.array([-5, -2, 3, 7])[:, None, None]


def is_noise(posterior: Posterior, points: Array, log_densities: Array) -> AnyArray:
    """Marks the rows at which the last digits of the position change the density's first ones."""
    uneven = 1 + np.arange(points.shape[1]) % 3
    nearby = posterior.log_density(points + _ULPS * uneven * np.spacing(points))
    changes = np.where(np.isfinite(nearby), np.abs(nearby - log_densities), 0).max(axis=0)
    return np.asarray(changes > np.maximum(policy.NOISE_LEVEL, 1e-6 * np.abs(log_densities)))
