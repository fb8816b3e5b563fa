"""Spaces the rungs of parallel tempering, so that all neighbours swap equally often.

Syed, Bouchard-Côté, Deligiannidis and Doucet (2022), "Non-reversible parallel tempering".
"""

import numpy as np

from tilewalk_engine.common.array_types import Array


def respaced(inverse_temperatures: Array, likelihoods: Array) -> Array:
    """`likelihoods` has the shape (records, rungs, walkers)."""
    # Walkers at one place on neighbouring rungs have just swapped, so pair each with the next.
    gains = np.roll(likelihoods[:, 1:], 1, axis=-1) - likelihoods[:, :-1]
    chances = np.exp(np.minimum(0, gains * -np.diff(inverse_temperatures)[:, None]))
    rejected = 1 - np.nan_to_num(chances).mean(axis=(0, 2))
    barrier = np.append(0, np.cumsum(rejected / np.sqrt(1.05 - rejected) + 1e-3))
    # This scale is logarithmic down to the last power above 0, and linear from there.
    unit = inverse_temperatures[inverse_temperatures > 0][-1]
    even = np.linspace(0, barrier[-1], len(inverse_temperatures))
    moved = unit * np.sinh(np.interp(even, barrier, np.arcsinh(inverse_temperatures / unit)))
    return np.concatenate([inverse_temperatures[:1], moved[1:-1], inverse_temperatures[-1:]])
