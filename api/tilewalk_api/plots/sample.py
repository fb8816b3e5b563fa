"""A bounded part of a chain, so that a figure takes as long for any length of chain."""

import math

import numpy as np
from tilewalk_jobs.chains import Draws, StoredChain

from tilewalk_api.exports.selection import Selection

_NUMBERS = 2**24


def spaced_draws(chain: StoredChain, values: list[int], most: int) -> Selection:
    step = math.ceil(len(chain) / max(1, most))
    return Selection(chain, range(step - 1, len(chain), step), values, [])


def sample_points(chain: StoredChain, values: list[int], most: int) -> Draws:
    """At most so many points, of shape (points, values), in an order that is always the same."""
    ensembles, _, walkers = chain.draw_shape
    least = min(16, max(2, _NUMBERS // (ensembles * walkers * len(values))))
    selection = spaced_draws(chain, values, max(least, 2 * most // (ensembles * walkers)))
    points = np.concatenate(list(selection.blocks(values))).reshape(-1, len(values))
    return points[np.random.default_rng(0).permutation(len(points))[:most]]
