"""Turns climbs into modes, each with an estimate of its mass."""

import math
from dataclasses import replace

import numpy as np
from scipy.special import expit, logsumexp

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.model.hierarchy import levels_of
from tilewalk_engine.samplers.ellipsoid import Ellipsoid
from tilewalk_engine.samplers.metric import Dense, Diagonal, LowRank
from tilewalk_engine.samplers.mode import REAL_SHARE, Mode, Modes
from tilewalk_engine.samplers.noncentring import PseudoLikelihood
from tilewalk_engine.samplers.posterior import Posterior
from tilewalk_engine.search.budget import batch_size
from tilewalk_engine.search.climb import Climb, widths_at
from tilewalk_engine.search.method import Method
from tilewalk_engine.search.noise import is_noise
from tilewalk_engine.search.probe import widths_along


def is_a_trap(posterior: Posterior, modes: Modes, mode: Mode) -> bool:
    """Whether a valley cuts it off from the top mode. If not, a climb only stalled there."""
    return bool(_way(posterior, mode.extent.centre, modes.found[0]).min() < mode.log_density - 1)


def add_peaks(
    posterior: Posterior,
    modes: Modes,
    result: Climb[Method],
    finds: AnyArray,
    generator: np.random.Generator,
) -> None:
    """Add the peaks that the climbers reached. Each counts for its `finds`."""
    noisy = is_noise(posterior, result.ends.points, result.log_densities)
    for climber in np.argsort(-result.log_densities, kind="stable"):
        if not result.arrived[climber] or noisy[climber]:
            continue
        point, log_density = result.ends.points[climber], float(result.log_densities[climber])
        if known := _containing(posterior, modes, point, log_density):
            known.finds += int(finds[climber])
            continue
        extent = _widened(posterior, result.ends.extent(climber))
        if math.isfinite(laplace := log_density + extent.log_normaliser):
            log_mass = _log_mass(_log_weights(posterior, extent, generator), laplace)
            _connect(posterior, modes, Mode(extent, log_density, log_mass, int(finds[climber])))


def _connect(posterior: Posterior, modes: Modes, new: Mode) -> None:
    """Insert a peak, in place of any earlier climb that had stalled on its slopes."""
    distances = [float(new.extent.squared_distance(mode.extent.centre)) for mode in modes.found]
    for mode in [modes.found[place] for place in np.argsort(distances, kind="stable")[:3]]:
        centre, higher = mode.extent.centre, max(mode.log_density, new.log_density)
        if mode.log_mass < new.log_mass + 1 and _joined(posterior, centre, new):
            new.finds += mode.finds
            modes.found = [other for other in modes.found if other is not mode]
        elif _is_passable(posterior, mode.extent, new, higher - policy.SHALLOW_VALLEY):
            mode.isolated = new.isolated = False
    _insert(modes, new)


def add_bulk(
    posterior: Posterior, modes: Modes, result: Climb[Method], generator: np.random.Generator
) -> None:
    """Add a place on the climbers' way that provably holds more mass than all the peaks.

    In a hierarchy every climb ends in a funnel's neck, so such places must stand for all its modes.
    """
    total = logsumexp([-math.inf, *(mode.log_mass for mode in modes.found)])
    order = np.argsort(-result.elbos, kind="stable")
    order = order[np.isfinite(result.elbos[order])]
    best = _heaviest(posterior, result, order, generator)
    if best and best.log_mass > total + policy.BULK_MARGIN:
        modes.found = [m for m in modes.found if not _joined(posterior, best.extent.centre, m)]
        _connect(posterior, modes, best)
    while modes.found and levels_of(posterior.model):
        places = result.best_elbo.points
        order = order[[_is_apart(posterior, modes, result.best_elbo.extent(n)) for n in order]]
        other = _heaviest(posterior, result, order, generator)
        if not other or other.log_mass < modes.found[0].log_mass + math.log(REAL_SHARE):
            return
        _insert(modes, other)
        order = order[np.any(places[order] != other.extent.centre, axis=1)]


def _is_apart(posterior: Posterior, modes: Modes, extent: Ellipsoid) -> bool:
    """Whether a deep valley lies on the way to every real mode."""
    own = float(posterior.log_density(extent.centre))
    return not any(
        _is_passable(posterior, extent, mode, min(own, mode.log_density) - policy.SHALLOW_VALLEY)
        for mode in modes.real
    )


def _is_passable(posterior: Posterior, start: Ellipsoid, mode: Mode, floor: float) -> bool:
    """Whether the log density stays above `floor`, on the straight way or along a funnel.

    On the ridgeline of two Gaussians (Ray and Lindsay 2005), a coordinate leaves the narrower one
    last. So it follows a funnel, whose side the straight way would cut through. Where the
    funnel's effects are correlated, the way that follows it is straight in non-centred coordinates.
    """
    if _way(posterior, start.centre, mode).min() > floor:
        return True
    lags = 2 * np.log(mode.extent.metric.conditional_sds / start.metric.conditional_sds)
    times = np.linspace(lags.min() - 4, lags.max() + 4, batch_size(posterior, 128))
    points = start.centre + expit(times[:, None] - lags) * (mode.extent.centre - start.centre)
    if (is_high := posterior.log_density(points).min() > floor) or not levels_of(posterior.model):
        return bool(is_high)
    flat, ends = PseudoLikelihood.flat(len(lags)), np.array([start.centre, mode.extent.centre])
    first, last = posterior.mapped(ends, flat, to_model=False)[0]
    points = posterior.mapped(np.linspace(first, last, 32), flat, to_model=True)[0]
    return bool(posterior.log_density(points).min() > floor)


def add_base(posterior: Posterior, modes: Modes, generator: np.random.Generator) -> None:
    """Add a broad base under the top peak, which has no peak of its own.

    As the peak's Gaussian is blown up, its bound on the mass falls. A base lifts it again.
    """
    top = modes.found[0]
    factors = 2.0 ** np.arange(policy.BASE_DOUBLINGS + 1)
    count = batch_size(posterior, policy.BASE_DRAWS, len(factors))
    normals = generator.standard_normal((count, len(top.extent.centre)))
    offsets = top.extent.metric.colour(normals)
    centre = top.extent.centre
    log_densities = posterior.log_density_near(centre, centre + factors[:, None, None] * offsets)
    bounds = np.mean(log_densities + 0.5 * np.sum(normals**2, axis=1), axis=1)
    bounds += top.extent.log_normaliser + normals.shape[1] * np.log(factors)
    lifted = np.where(bounds > np.minimum.accumulate(bounds) + 1, bounds, -np.inf)
    if lifted[best := lifted.argmax()] > top.log_mass + math.log(REAL_SHARE):
        extent = Ellipsoid(top.extent.centre, top.extent.metric.scaled(factors[best]))
        rim = extent.place(normals)
        known = any(mode.holds(rim).mean() > 0.5 for mode in modes.real)
        if not known and not is_noise(posterior, rim, log_densities[best]).any():
            log_density = float(log_densities[best].mean()) + normals.shape[1] / 2
            _insert(modes, Mode(extent, log_density, float(lifted[best]), top.finds))


def add_best_guess(
    posterior: Posterior, modes: Modes, point: Array, generator: np.random.Generator
) -> None:
    """With no peak and no bulk, begin anywhere that the density is finite."""
    extent = Ellipsoid(point.copy(), Diagonal(widths_at(posterior, point, generator)))
    log_density = float(posterior.log_density(point))
    _insert(modes, Mode(extent, log_density, log_density + extent.log_normaliser, 0))


def _insert(modes: Modes, mode: Mode) -> None:
    modes.found = sorted([*modes.found, mode], key=lambda m: -m.log_mass)[: policy.MOST_MODES]


def _containing(
    posterior: Posterior, modes: Modes, point: Array, log_density: float
) -> Mode | None:
    distances = [float(mode.extent.squared_distance(point)) for mode in modes.found]
    for place in np.argsort(distances, kind="stable")[:2]:
        mode = modes.found[int(place)]
        if log_density < mode.log_density + 1 and (
            distances[place] < 1 or _joined(posterior, point, mode)
        ):
            return mode
    return None


def _heaviest(
    posterior: Posterior, result: Climb[Method], order: AnyArray, generator: np.random.Generator
) -> Mode | None:
    """Of the first climbers' best places, the one whose ELBO is highest with more draws."""
    modes = []
    for climber in order[: policy.BULK_CANDIDATES]:
        extent = result.best_elbo.extent(climber)
        weights, centre = _log_weights(posterior, extent, generator), extent.centre[None]
        inside, log_density = weights[np.isfinite(weights)], posterior.log_density(centre)
        if len(inside) and not is_noise(posterior, centre, log_density)[0]:
            bound = float(inside.mean()) + math.log(len(inside) / len(weights))
            modes.append(Mode(extent, float(log_density[0]), bound, len(result.elbos)))
    return max(modes, key=lambda mode: mode.log_mass, default=None)


def _way(posterior: Posterior, point: Array, mode: Mode) -> Array:
    """The log density along the straight line from the point to the mode."""
    return posterior.log_density(np.linspace(point, mode.extent.centre, 32))


def _joined(posterior: Posterior, point: Array, mode: Mode) -> bool:
    """Whether the point is near the mode, with no valley on the straight way to it."""
    if not mode.holds(point):
        return False
    log_densities = _way(posterior, point, mode)
    return bool(log_densities.min() > min(log_densities[0], log_densities[-1]) - 1)


def _widened(posterior: Posterior, extent: Ellipsoid) -> Ellipsoid:
    """The curvature at a cusp or on a flat top says little of its width."""
    centre, metric = extent.centre, extent.metric
    if isinstance(metric, LowRank):
        widths = widths_along(posterior, centre, metric.colour(metric.directions).T)
        return Ellipsoid(centre, replace(metric, stretches=metric.stretches * widths))
    factor = metric.dense.factor
    return Ellipsoid(centre, Dense.from_axes(factor * widths_along(posterior, centre, factor)))


def _log_weights(posterior: Posterior, extent: Ellipsoid, generator: np.random.Generator) -> Array:
    """Importance weights of Gaussian draws. Their mean estimates the mass near `extent`."""
    normals = generator.standard_normal(
        (batch_size(posterior, policy.MASS_DRAWS), len(extent.centre))
    )
    log_densities = posterior.log_density(extent.place(normals))
    return np.asarray(log_densities + 0.5 * np.sum(normals**2, axis=1) + extent.log_normaliser)


def _log_mass(log_weights: Array, laplace: float) -> float:
    """One lucky draw that lands in a heavier mode must not lend its mass to this one."""
    capped = np.minimum(
        log_weights, laplace + policy.MASS_ABOVE_LAPLACE + math.log(len(log_weights))
    )
    estimate = float(logsumexp(capped)) - math.log(len(log_weights))
    return max(estimate, laplace - policy.MASS_BELOW_LAPLACE)
