"""Judges a gradient sampler's divergences and energies, and finds the parameters concerned."""

import numpy as np

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.common.faults import Notice
from tilewalk_engine.diagnostics import advice
from tilewalk_engine.diagnostics.chance import worst_of
from tilewalk_engine.diagnostics.observed import Observed

_BULK_SAMPLES = 1024


def _divergent_share(observed: Observed) -> float:
    record = observed.record
    return record.trajectories.divergences / (record.steps * observed.walkers)


def too_many_divergences(observed: Observed) -> float | None:
    share = _divergent_share(observed)
    return share if share > policy.DIVERGENT_SHARE else None


def _energy_mixing(observed: Observed) -> float | None:
    record = observed.record
    return record.trajectories.energy_mixing if record.steps >= policy.LEAST_DRAWS else None


def too_little_energy_mixing(observed: Observed) -> float | None:
    mixing = _energy_mixing(observed)
    return mixing if mixing is not None and mixing < policy.LEAST_ENERGY_MIXING else None


def divergence_warning(observed: Observed) -> list[Notice]:
    trajectories = observed.record.trajectories
    if not trajectories.divergences:
        return []
    columns, clear = [], False
    if trajectories.divergent_points is not None:
        oddness = _oddness(observed, trajectories.divergent_points)
        clear = bool(oddness.max() > 1)
        coordinates = _leading(oddness, max(1, oddness.max() / 2))
        columns = observed.model.columns[coordinates].tolist()
    count, share = trajectories.divergences, _divergent_share(observed)
    return [advice.divergences(observed.model, count, share, columns, clear)]


def energy_warning(observed: Observed) -> list[Notice]:
    mixing = _energy_mixing(observed)
    if mixing is None or mixing >= policy.POOR_ENERGY_MIXING:
        return []
    links = observed.density_links
    return [advice.poor_energy(observed.model, mixing, _leading(links, links.max() / 2))]


def _leading(scores: Array, least: float) -> list[int]:
    """The highest, and the next few that reach `least`."""
    first, *others = np.argsort(-scores, kind="stable")[: policy.NAMED_PARAMETERS].tolist()
    return [first, *(place for place in others if scores[place] >= least)]


def _oddness(observed: Observed, points: Array) -> Array:
    """How far the points lie from the bulk in each coordinate. Chance seldom gives more than 1.

    They may lie to one side, as in a funnel's neck, or out on both.
    """
    model, bulk = observed.model, observed.some_points(_BULK_SAMPLES)
    # A walker that is stuck diverges from one point again and again.
    points = np.array(list({point.tobytes(): point for point in points}.values()))
    distances = (model.angles.in_window(points) - bulk.mean(axis=0)) / bulk.std(axis=0)
    shift = distances.mean(axis=0) ** 2 / (1 / len(points) + 1 / len(bulk))
    spread = np.mean(distances**2, axis=0)
    oddness = np.maximum(
        shift / worst_of(model.dimensions, 1, policy.CLEARLY_ODD),
        spread / worst_of(model.dimensions, len(points), policy.CLEARLY_ODD),
    )
    return np.asarray(np.nan_to_num(oddness, posinf=0))
