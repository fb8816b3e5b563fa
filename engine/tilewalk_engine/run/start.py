"""Places the walkers: where the user says, or else in the modes that the search found."""

import math
from collections.abc import Callable

import numpy as np

from tilewalk_engine.common import policy, streams
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.common.faults import RunFailure
from tilewalk_engine.model.bad_density import culprit
from tilewalk_engine.model.coordinates import to_points
from tilewalk_engine.model.hierarchy import scale_coordinates
from tilewalk_engine.run.given_start import lost_scale
from tilewalk_engine.run.plan import Plan
from tilewalk_engine.samplers.mode import Mode
from tilewalk_engine.samplers.noncentring import PseudoLikelihood
from tilewalk_engine.samplers.posterior import Posterior
from tilewalk_engine.search import budget, candidates
from tilewalk_engine.search.climb import climb, widths_at


def given_points(posterior: Posterior, plan: Plan) -> Array:
    """The user's walkers, or their completed `init`, or nothing: as unconstrained rows."""
    model, start = posterior.model, plan.start
    known = ~np.isnan(start.centre)
    if start.walkers is not None:
        points = model.angles.in_window(start.walkers)
    elif not known.any():
        return np.empty((0, model.dimensions))
    elif known.all():
        points = to_points(model, start.centre[None])
    else:
        points = _completed(posterior, plan)
    if len(bad := np.flatnonzero(~np.isfinite(posterior.log_density(points)))):
        raise RunFailure(
            "bad_start",
            f"The log density is not finite at the given start: {culprit(model, points[bad[0]])}. "
            "Start elsewhere, or let Tilewalk find a start.",
        )
    return points


def _completed(posterior: Posterior, plan: Plan) -> Array:
    model, centre = posterior.model, plan.start.centre
    generator = streams.generator(plan.seed, streams.Purpose.START, plan.ensembles)
    fixed = {p.name: centre[p.rows].reshape(p.free_shape) for p in model.parameters}
    count = budget.batch_size(posterior, policy.COMPLETION_CANDIDATES)
    pool = candidates.draw(model, generator, count, fixed, policy.VAST_DRAW)
    log_densities = _noncentred_density(posterior, pool)
    climbers = max(1, min(policy.COMPLETION_CLIMBERS, np.isfinite(log_densities).sum()))
    starts = pool[np.argsort(-log_densities, kind="stable")[:climbers]]
    if not np.isfinite(log_densities).any():
        return starts
    moving = np.isnan(centre) & ~scale_coordinates(model)  # those would climb into a funnel's neck
    ends = climb(posterior, starts, generator, moving).ends
    # The climb holds the given coordinates, but their values shift if their bounds do.
    values = posterior.values(ends.points)[:, model.columns]
    points = np.concatenate([to_points(model, np.where(np.isnan(centre), values, centre)), starts])
    best = _noncentred_density(posterior, points).argmax()
    return points[best : best + 1]


def _noncentred_density(posterior: Posterior, points: Array) -> Array:
    """The model's own is highest in a funnel's neck, where there is no mass."""
    flat = PseudoLikelihood.flat(points.shape[1])
    log_jacobian = posterior.mapped(points, flat, to_model=False)[1]
    return posterior.log_density(points) + np.nan_to_num(log_jacobian, posinf=0, neginf=0)


def _redrawn(posterior: Posterior, draw: Callable[[float], Array], lowest: Array | float) -> Array:
    """Draw rows until each is above its `lowest` log density, ever closer to their centre."""
    points = draw(1)
    bad = np.ones(len(points), bool)
    for attempt in range(policy.START_TRIES):
        bad[bad] = posterior.log_density(points[bad]) <= np.broadcast_to(lowest, len(bad))[bad]
        if not bad.any():
            return points
        points[bad] = draw(0.8 ** max(0, attempt - policy.START_TRIES_AT_FULL_WIDTH))[bad]
    raise RunFailure(
        "bad_start",
        "The log density is finite at the start, but hardly anywhere round it, so the walkers "
        "cannot be spread. Check the model's bounds, or give `init_walkers`.",
    )


def draw_in_modes(
    posterior: Posterior, modes: list[Mode], count: int, generator: np.random.Generator
) -> Array:
    """Each mode gets its share of the rows, in random order."""
    masses = np.exp([mode.log_mass - modes[0].log_mass for mode in modes])
    marks = (np.arange(count) + generator.random()) / count * masses.sum()
    homes = generator.permutation(np.searchsorted(np.cumsum(masses)[:-1], marks))
    dimensions = posterior.model.dimensions

    def draw(width: float) -> Array:
        points = width * generator.standard_normal((count, dimensions))
        for number, mode in enumerate(modes):
            points[homes == number] = mode.extent.place(points[homes == number])
        return points

    log_densities = np.array([mode.log_density for mode in modes])[homes]
    return _redrawn(
        posterior, draw, log_densities - depth(dimensions) - 1e-9 * np.abs(log_densities)
    )


def depth(dimensions: int) -> float:
    """How far below its peak a walker of a roughly Gaussian mode can plausibly be."""
    return dimensions / 2 + policy.DEPTH_SPREAD * math.sqrt(dimensions) + policy.DEPTH_MARGIN


def _draw_round(
    posterior: Posterior, plan: Plan, point: Array, generator: np.random.Generator
) -> Array:
    """By `init_scale` on the user's scale, and by the curvature where that is not given."""
    model, scale, count = posterior.model, plan.start.scale, plan.walkers
    scaled = ~np.isnan(scale)
    centre = posterior.values(point)[model.columns]
    if message := lost_scale(model, centre, scale):
        raise RunFailure("bad_start", message)
    widths = widths_at(posterior, point, generator)

    def draw(width: float) -> Array:
        points: Array = point + width * widths * generator.standard_normal(
            (count, model.dimensions)
        )
        if not scaled.any():
            return points
        values, outside = posterior.values(points)[:, model.columns], scaled
        # Each value is redrawn alone: in many dimensions, a whole walker rarely fits its bounds.
        for attempt in range(policy.START_TRIES):
            normals = generator.standard_normal(points.shape)
            shrunk = width * 0.7 ** max(0, attempt - policy.START_TRIES_AT_FULL_WIDTH)
            values = np.where(outside, centre + shrunk * scale * normals, values)
            points = to_points(model, values)
            if not (outside := np.isnan(points) & scaled).any():
                break
        return points

    return _redrawn(posterior, draw, -np.inf)


def place_walkers(
    posterior: Posterior, plan: Plan, given: Array, modes: list[Mode], ensemble: int
) -> Array:
    if plan.start.walkers is not None:
        return given[ensemble * plan.walkers : (ensemble + 1) * plan.walkers]
    generator = streams.generator(plan.seed, streams.Purpose.START, ensemble)
    if len(given):
        return _draw_round(posterior, plan, given[0], generator)
    if not np.isnan(plan.start.scale).all():
        return _draw_round(posterior, plan, modes[0].extent.centre, generator)
    return draw_in_modes(posterior, modes, plan.walkers, generator)
