"""Moves walkers out of modes of negligible mass. That is no valid step, so only warm-up does it."""

import numpy as np

from tilewalk_engine.backends.ensemble import Ensemble
from tilewalk_engine.backends.state_rows import DENSITY
from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.run.start import depth, draw_in_modes
from tilewalk_engine.samplers.mode import Modes
from tilewalk_engine.samplers.posterior import Posterior
from tilewalk_engine.search.climb import climb
from tilewalk_engine.search.modes import add_peaks, is_a_trap


def _all_points(ensembles: list[Ensemble]) -> Array:
    return np.concatenate([ensemble.points for ensemble in ensembles])


def strays(ensembles: list[Ensemble], modes: Modes) -> AnyArray:
    """Marks the walkers that no real mode accounts for."""
    points = _all_points(ensembles)
    log_densities = np.concatenate(
        [ensemble.state[0, DENSITY].sum(axis=0) for ensemble in ensembles]
    )
    reach = depth(points.shape[1])
    homes = [
        mode.holds(points) & (np.abs(log_densities - mode.log_density) < reach)
        for mode in modes.real
    ]
    return np.asarray(~np.any(homes, axis=0))


def rescue(
    posterior: Posterior,
    ensembles: list[Ensemble],
    modes: Modes,
    suspects: AnyArray,
    generator: np.random.Generator,
) -> AnyArray:
    """Weigh the modes that the suspects are in, and mark the walkers that had to be moved.

    A suspect may have found a real mode that the search missed, which then joins `modes`.
    """
    points = _all_points(ensembles)
    starts = generator.permutation(points[suspects])[: policy.RESCUE_CLIMBERS]
    add_peaks(
        posterior, modes, climb(posterior, starts, generator), np.ones(len(starts)), generator
    )
    stuck = np.zeros_like(suspects)
    for mode, share in zip(modes.found, modes.shares, strict=True):
        inside = mode.holds(points)
        if share < policy.NEGLIGIBLE_SHARE and inside.any() and is_a_trap(posterior, modes, mode):
            stuck |= inside
    reach = policy.HOPELESS_DEPTHS * depth(points.shape[1])
    lowest = min(mode.log_density for mode in modes.real) - reach
    stuck[suspects] |= posterior.log_density(points[suspects]) < lowest
    stuck &= suspects & strays(ensembles, modes)
    moves = [
        (ensemble, marks, np.concatenate([fresh.T, posterior.parts(fresh)]))
        for ensemble, marks in zip(ensembles, np.split(stuck, len(ensembles)), strict=True)
        if marks.any()
        for fresh in [draw_in_modes(posterior, modes.real, int(marks.sum()), generator)]
    ]
    for ensemble, marks, state in moves:
        ensemble.state[0][:, marks] = state
    return stuck
