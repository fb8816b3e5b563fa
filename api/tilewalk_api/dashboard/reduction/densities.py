"""Histograms of single values and contours of pairs, from an even sample of the chain."""

from itertools import combinations
from typing import Any

import numpy as np
from contourpy import contour_generator
from scipy.ndimage import gaussian_filter, map_coordinates
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.common.chain import Chain

from tilewalk_api.dashboard.reduction.digits import finite_columns, offset_of, plottable, shortened

_SAMPLED_DRAWS = 40_000
_LEAST_ROWS = 64  # with many walkers, a few rows would show only a few moments of the run
_BINS = 40
_SMOOTHING = 7.0  # in bins, over the sixth root of the draws, as in Scott's rule
_MARGIN = 7  # empty bins round the draws, so that every contour closes
_MASSES = (0.95, 0.68)
_SHEARED_CORRELATION = 0.8
_MOST_VERTICES = 400  # of the contours at one level


def sample(chain: Chain, all_walkers: int, columns: list[int]) -> Array:
    """Draws of these values, in the shape (values, draws)."""
    wanted = max(_LEAST_ROWS, _SAMPLED_DRAWS // all_walkers)
    rows = range(0, len(chain), -(-len(chain) // wanted) or 1)
    walkers = slice(None, None, -(-len(rows) * all_walkers // _SAMPLED_DRAWS) or 1)
    if not rows or not columns:
        return np.empty((len(columns), 0))
    reads = (chain.read(rows, slice(column, column + 1)) for column in columns)
    return plottable(
        np.stack([draws.reshape(len(rows), -1)[:, walkers].ravel() for draws in reads])
    )


def _limits(draws: Array) -> tuple[float, float]:
    """Nearly all the draws, but not so much of a heavy tail that the bulk falls in one bin."""
    least, low, high, most = np.quantile(draws, [0.0005, 0.025, 0.975, 0.9995])
    if high > low:
        least, most = max(least, 2 * low - high), min(most, 2 * high - low)
    if most - least > 4 * _BINS * np.spacing(max(abs(least), abs(most))):
        return float(least), float(most)
    room = abs(least) / 100 or 1  # a constant
    return float(least - room), float(most + room)


def marginal(draws: Array) -> dict[str, Any]:
    if not (finite := draws[np.isfinite(draws)]).size:
        return {"low": 0.0, "high": 1.0, "density": [0.0], "quantiles": [], "left_out": 1.0}
    low, high = _limits(finite)
    counts, _ = np.histogram(finite, _BINS, (low, high))
    density = counts / len(finite) / (high - low) * _BINS
    quantiles = shortened(np.quantile(finite, [0.16, 0.5, 0.84]), high - low)
    return {
        "low": low,
        "high": high,
        "density": shortened(density, density.max() * 10),
        "quantiles": quantiles,
        "left_out": 1 - len(finite) / len(draws),
    }


def _in_bins(draws: Array) -> tuple[Array, float, float]:
    """Gives the draws as places on the grid, and the value at place 0 and the width of a bin."""
    low, high = _limits(draws)
    width = (high - low) / _BINS
    origin = low - (_MARGIN - 0.5) * width
    return (draws - origin) / width, origin, width


def _joined(lines: list[Array]) -> Array:
    """The longest lines that fit in the reply, as one array with NaN between them."""
    kept, room = [np.empty((0, 2))], _MOST_VERTICES
    for line in sorted(lines, key=len, reverse=True):
        if len(line) <= room or len(kept) == 1:
            kept += [line, np.full((1, 2), np.nan)]
            room -= len(line)
    return np.concatenate(kept)


def pair(x: Array, y: Array) -> dict[str, Any]:
    x, y = finite_columns(np.stack([x, y]))
    if not len(x) or not np.ptp(x) or not np.ptp(y):
        return {"correlation": 0.0, "contours": []}
    across, x_origin, x_width = _in_bins(x)
    upright, y_origin, y_width = _in_bins(y)
    with np.errstate(all="ignore"):
        correlation = float(np.nan_to_num(np.corrcoef(across, upright)[0, 1]))
    # Smoothing would fatten a thin ridge, so the grid is sheared to lie along it.
    is_ridge = abs(correlation) > _SHEARED_CORRELATION
    slope = correlation * upright.std() / across.std() if is_ridge else 0.0
    up, rest_origin, rest_width = (
        _in_bins(upright - slope * across) if is_ridge else (upright, 0, 1)
    )

    size = _BINS + 2 * _MARGIN
    inner = np.arange(_MARGIN, _MARGIN + _BINS + 1) - 0.5
    counts = np.pad(np.histogram2d(up, across, [inner, inner])[0], _MARGIN)
    density = gaussian_filter(
        counts, _SMOOTHING / len(x) ** (1 / 6), mode="constant", radius=_MARGIN - 1
    )
    # Levels come from the density at the draws, so each contour holds its share of the draws.
    at_draws = map_coordinates(density, np.clip([up, across], 0, size - 1), order=1)
    tracer = contour_generator(z=density, line_type="Separate")
    detail = 10 * _BINS * min(rest_width, 1)  # a thin ridge needs more digits
    contours = []
    for mass in _MASSES:
        level = max(float(np.quantile(at_draws, 1 - mass)), 1e-9)
        grid_x, grid_y = _joined([np.asarray(line) for line in tracer.lines(level)]).T
        line_x = x_origin + x_width * grid_x
        line_y = y_origin + y_width * (rest_origin + rest_width * grid_y + slope * grid_x)
        # Smoothing must not carry a contour past a bound.
        xs = shortened(np.clip(line_x, x.min(), x.max()), x_width * detail)
        ys = shortened(np.clip(line_y, y.min(), y.max()), y_width * detail)
        contours.append({"mass": mass, "x": xs, "y": ys})
    return {"correlation": round(correlation, 4), "contours": contours}


def corner(draws: Array) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The marginal of each row of `draws`, and the contours of each pair, less their offsets."""
    offsets = [offset_of(row) for row in draws]
    moved = [row - offset for row, offset in zip(draws, offsets, strict=True)]
    places = combinations(range(len(moved)), 2)
    return (
        [marginal(row) | {"offset": offset} for row, offset in zip(moved, offsets, strict=True)],
        [{"across": a, "up": b} | pair(moved[a], moved[b]) for a, b in places],
    )
