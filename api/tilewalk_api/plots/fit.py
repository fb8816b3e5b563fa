"""The data with the model's predictive band, and the residuals below."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from tilewalk_engine.common.array_types import Array

from tilewalk_api.plots.fit_numbers import fit_panels
from tilewalk_api.plots.panels import Band, Panel, spans_decades
from tilewalk_api.plots.style import INK, Scale, Subject, as_text

_SHADES = (((0, 3), "#d3e1f0", "95% predictive"), ((1, 2), "#a3c0df", "68% predictive"))
_FEW_POINTS, _CENSORED = 150, "#d55e00"


def draw(subject: Subject) -> Figure:
    limits = subject.catalogue.settings
    panels, count = fit_panels(
        subject.model, subject.draws.sample, limits, subject.names, subject.x
    )
    if count > (shown := len({panel.name for panel in panels})):
        subject.notes.append(f"{shown} of {count} observations. Choose others with `names`.")
    subject.notes += [f"{panel.name}: {panel.note} are shown." for panel in panels if panel.note]
    subject.notes += [panel.caveat for panel in panels if panel.caveat]
    columns = min(2, len(panels))
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(6.6 * columns, 4.6 * rows), layout="constrained")
    for part, panel in zip(
        figure.subfigures(rows, columns, squeeze=False).flat, panels, strict=False
    ):
        upper, lower = part.subplots(2, sharex=True, height_ratios=(3, 1))
        _draw_panel(upper, lower, panel)
    return figure


def _draw_panel(upper: Axes, lower: Axes, panel: Panel) -> None:
    x_scale, y_scale = _scale(panel.points.x), _scale(panel.observed)
    if panel.curve and spans_decades(panel.points.x):
        x_scale = Scale()
        lower.set_xscale("log")
    band, x = panel.curve or panel.points, x_scale.apply(panel.points.x)
    unit = 10.0**y_scale.power
    is_few = len(x) <= _FEW_POINTS
    for axes, shown, observed in (
        (upper, _moved(band, y_scale.offset, unit), y_scale.apply(panel.observed)),
        (lower, _moved(band, band.centre, unit), (panel.observed - panel.points.centre) / unit),
    ):
        _draw_band(axes, x_scale, shown, panel)
        label = as_text(panel.name) + f" \u00b1 {as_text(panel.error_name)}" * bool(
            panel.error_name
        )
        size = 3.5 if is_few else 2 if len(x) <= 1000 else 1
        sides = np.zeros(len(x)) if panel.censored is None else panel.censored
        for side, marker, words in ((-1, "v", "this or less"), (1, "^", "this or more")):
            if (at := sides == side).any():
                look: Any = {"color": _CENSORED, "ms": 1.5 * size, "mew": 0, "label": words}
                axes.plot(x[at], observed[at], marker, zorder=3, **look)
        axes.errorbar(
            x,
            np.where(sides, np.nan, observed),
            None if panel.errors is None or len(x) > 1000 else panel.errors / unit,
            fmt="o",
            color="0.1",
            markersize=size,
            markeredgewidth=0,
            elinewidth=0.7 if is_few else 0.3,
            label=label,
            zorder=3,
        )
    if panel.x_label == "row":
        lower.locator_params(axis="x", integer=True)
    if panel.ticks:
        slant: Any = {"rotation": 40, "ha": "right"} if len("".join(panel.ticks)) > 50 else {}
        lower.set_xticks(x, [as_text(tick, 16) for tick in panel.ticks], **slant)
    upper.set_ylabel(y_scale.label(as_text(panel.y_label)))
    lower.set_ylabel("residual")
    lower.set_xlabel(x_scale.label(as_text(panel.x_label, 45)))
    handles: list[Any] = [*upper.containers, *upper.lines, *upper.collections, *upper.patches]
    named = [h for h in handles if h in upper.containers or not str(h.get_label()).startswith("_")]
    upper.legend(
        named,
        [str(handle.get_label()) for handle in named],
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=4 if len(named) < 5 else 3,
        fontsize=8.5,
        borderaxespad=0.2,
    )


def _scale(values: Array) -> Scale:
    finite = values[np.isfinite(values)]
    return Scale.of(finite.min(), finite.max()) if len(finite) else Scale()


def _moved(band: Band, origin: Array | float, unit: float) -> Band:
    return Band(band.x, (band.centre - origin) / unit, (band.limits - origin) / unit)


def _draw_band(axes: Axes, x_scale: Scale, band: Band, panel: Panel) -> None:
    x = x_scale.apply(band.x)
    edges = None if panel.edges is None else x_scale.apply(panel.edges)
    width = float(np.clip(250 / len(x), 0.8, 9))
    for (low, high), colour, label in _SHADES:
        lows, highs = band.limits[low], band.limits[high]
        if edges is not None:
            axes.stairs(highs, edges, baseline=lows, fill=True, color=colour, label=label)
        elif panel.curve:
            axes.fill_between(x, lows, highs, color=colour, linewidth=0, label=label)
        else:  # nothing is known between the points, so each has its own interval
            axes.vlines(x, lows, highs, colour, linewidth=width, label=label)
    if edges is not None:
        axes.stairs(band.centre, edges, baseline=None, color=INK, linewidth=1.3, label="model")
    elif panel.curve:
        axes.plot(x, band.centre, color=INK, linewidth=1.3, label="model")
    else:
        axes.plot(x, band.centre, "_", color=INK, markersize=max(width, 2.5), label="model")
    axes.use_sticky_edges = False
    axes.margins(x=0.02 if len(x) > 30 else 0.06)
