"""Turns climbs into modes, each with an estimate of its mass."""

import math

import numpy as np
from scipy.special import logsumexp

from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.samplers.ellipsoid import Ellipsoid
from tilewalk_engine.samplers.metric import Dense
from tilewalk_engine.samplers.mode import REAL_SHARE, Mode, Modes
from tilewalk_engine.samplers.posterior import Posterior
from tilewalk_engine.search import curvature
from tilewalk_engine.search.climb import Climb, Places
from tilewalk_engine.search.noise import is_noise

_MOST_MODES = 64
_MASS_DRAWS = 128
_BLOW_UPS, _BASE_DRAWS = 2.0 ** np.arange(24), 16
_SHALLOW = 7  # a fall in log density that walkers cross unaided
_HOPELESS = 60  # so far below the best log mass, the Laplace estimate is exact enough


def is_a_trap(posterior: Posterior, modes: Modes, mode: Mode) -> bool:
    """Whether a valley cuts it off from the top mode. If not, a climb only stalled there."""
    return bool(_way(posterior, mode.extent.centre, modes.found[0]).min() < mode.log_density - 1)


def add_peaks(
    posterior: Posterior,
    modes: Modes,
    result: Climb,
    finds: AnyArray,
    generator: np.random.Generator,
) -> None:
    """Add the peaks that the climbers reached. Each counts for its `finds`."""
    ends = result.ends
    noisy = is_noise(posterior, ends.points, ends.heights)
    for climber in np.argsort(-ends.heights, kind="stable"):
        if not result.arrived[climber] or noisy[climber]:
            continue
        point, height = ends.points[climber], float(ends.heights[climber])
        if known := _containing(posterior, modes, point, height):
            known.finds += int(finds[climber])
            continue
        extent = _extent(posterior, ends, climber)
        # A climb down a funnel's neck ends only when it runs out of digits.
        if extent and np.all(extent.metric.dense.factor.diagonal() > 8 * np.spacing(np.abs(point))):
            log_mass = height + extent.log_normaliser
            if not modes.found or log_mass > modes.found[0].log_mass - _HOPELESS:
                log_mass = _log_mean(_log_weights(posterior, extent, generator), log_mass)
            _connect(posterior, modes, Mode(extent, height, log_mass, int(finds[climber])))


def _connect(posterior: Posterior, modes: Modes, new: Mode) -> None:
    """Insert a peak, in place of any earlier climb that had stalled on its slopes."""
    distances = [float(new.extent.squared_distance(mode.extent.centre)) for mode in modes.found]
    for mode in [modes.found[place] for place in np.argsort(distances, kind="stable")[:3]]:
        if mode.log_mass < new.log_mass + 1 and _joined(posterior, mode.extent.centre, new):
            new.finds += mode.finds
            modes.found = [other for other in modes.found if other is not mode]
        elif (
            _way(posterior, mode.extent.centre, new).min()
            > max(mode.log_density, new.log_density) - _SHALLOW
        ):
            mode.isolated = new.isolated = False
    _insert(modes, new)


def add_bulk(
    posterior: Posterior, modes: Modes, result: Climb, generator: np.random.Generator
) -> None:
    """Add a place on the climbers' way that provably holds more mass than all the peaks."""
    places = result.best_elbo
    total = logsumexp([-math.inf, *(mode.log_mass for mode in modes.found)])
    best = _heaviest(posterior, places, generator)
    if best and best.log_mass > total + 1:  # as in a funnel
        modes.found = [m for m in modes.found if not _joined(posterior, best.extent.centre, m)]
        _insert(modes, best)


def add_base(posterior: Posterior, modes: Modes, generator: np.random.Generator) -> None:
    """Add a broad base under the top peak, which has no peak of its own.

    As the peak's Gaussian is blown up, its bound on the mass falls. A base lifts it again.
    """
    top = modes.found[0]
    normals = generator.standard_normal((_BASE_DRAWS, len(top.extent.centre)))
    heights = posterior.log_density(top.extent.place(_BLOW_UPS[:, None, None] * normals))
    bounds = np.mean(heights + 0.5 * np.sum(normals**2, axis=1), axis=1)
    bounds += top.extent.log_normaliser + normals.shape[1] * np.log(_BLOW_UPS)
    lifted = np.where(bounds > np.minimum.accumulate(bounds) + 1, bounds, -np.inf)
    if lifted[best := lifted.argmax()] > top.log_mass + math.log(REAL_SHARE):
        extent = Ellipsoid(top.extent.centre, top.extent.metric.scaled(_BLOW_UPS[best]))
        rim = extent.place(normals)
        known = any(mode.holds(rim).mean() > 0.5 for mode in modes.real)
        if not known and not is_noise(posterior, rim, heights[best]).any():
            height = float(heights[best].mean()) + normals.shape[1] / 2
            _insert(modes, Mode(extent, height, float(lifted[best]), top.finds))


def add_best_guess(posterior: Posterior, modes: Modes, starts: Array) -> None:
    """With no peak and no bulk, begin anywhere that the density is finite."""
    identity = np.eye(starts.shape[1])[None]
    heights = posterior.log_density(starts[:1])
    axes = curvature.widened(posterior, starts[:1], heights, identity)[0]
    extent, height = Ellipsoid(starts[0].copy(), Dense.from_axes(axes)), float(heights[0])
    _insert(modes, Mode(extent, height, height + extent.log_normaliser, 0))


def _insert(modes: Modes, mode: Mode) -> None:
    modes.found = sorted([*modes.found, mode], key=lambda m: -m.log_mass)[:_MOST_MODES]


def _containing(posterior: Posterior, modes: Modes, point: Array, height: float) -> Mode | None:
    distances = [float(mode.extent.squared_distance(point)) for mode in modes.found]
    for place in np.argsort(distances, kind="stable")[:2]:
        mode = modes.found[int(place)]
        if height < mode.log_density + 1 and (
            distances[place] < 1 or _joined(posterior, point, mode)
        ):
            return mode
    return None


def _heaviest(posterior: Posterior, places: Places, generator: np.random.Generator) -> Mode | None:
    """The place with the highest lower bound on its mass."""
    modes = []
    order = np.argsort(-places.heights, kind="stable")
    for climber in order[np.isfinite(places.heights[order])][:4]:
        extent = Ellipsoid(places.points[climber].copy(), Dense.from_axes(places.axes[climber]))
        weights = _log_weights(posterior, extent, generator)
        inside, height = weights[np.isfinite(weights)], posterior.log_density(extent.centre[None])
        if len(inside) and not is_noise(posterior, extent.centre[None], height)[0]:
            bound = float(inside.mean()) + math.log(len(inside) / len(weights))
            modes.append(Mode(extent, float(height[0]), bound, len(order)))
    return max(modes, key=lambda mode: mode.log_mass, default=None)


def _way(posterior: Posterior, point: Array, mode: Mode) -> Array:
    """The log density along the straight line from the point to the mode."""
    return posterior.log_density(np.linspace(point, mode.extent.centre, 32))


def _joined(posterior: Posterior, point: Array, mode: Mode) -> bool:
    """Whether the point is near the mode, with no valley on the straight way to it."""
    if not mode.holds(point):
        return False
    heights = _way(posterior, point, mode)
    return bool(heights.min() > min(heights[0], heights[-1]) - 1)


def _extent(posterior: Posterior, places: Places, climber: int) -> Ellipsoid | None:
    one = slice(climber, climber + 1)
    axes = curvature.widened(posterior, places.points[one], places.heights[one], places.axes[one])
    return (
        Ellipsoid(places.points[climber].copy(), Dense.from_axes(axes[0]))
        if np.isfinite(axes).all()
        else None
    )


def _log_weights(posterior: Posterior, extent: Ellipsoid, generator: np.random.Generator) -> Array:
    """Importance weights of Gaussian draws. Their mean estimates the mass near `extent`."""
    normals = generator.standard_normal((_MASS_DRAWS, len(extent.centre)))
    heights = posterior.log_density(extent.place(normals))
    return np.asarray(heights + 0.5 * np.sum(normals**2, axis=1) + extent.log_normaliser)


def _log_mean(log_weights: Array, laplace: float) -> float:
    """One lucky draw that lands in a heavier mode must not lend its mass to this one."""
    capped = np.minimum(log_weights, laplace + 3 + math.log(len(log_weights)))
    estimate = float(logsumexp(capped)) - math.log(len(log_weights))
    return max(estimate, laplace - 10)
