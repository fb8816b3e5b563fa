"""The data with the model's predictive band, and the residuals below."""

import math
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from tilewalk_engine.common.array_types import Array

from tilewalk_api.plots.fit_numbers import fit_panels
from tilewalk_api.plots.panels import Band, Panel, spans_decades
from tilewalk_api.plots.style import GROUP_COLOURS, INK, Scale, Subject, as_text

_SHADES = (((0, 3), "#d3e1f0", "95% predictive"), ((1, 2), "#a3c0df", "68% predictive"))
_FEW_POINTS = 150
_FARTHEST = 1e300  # Matplotlib's arithmetic on an axis overflows beyond it


class _Look(NamedTuple):
    label: str
    points: str = "0.1"
    censored: str = "#d55e00"
    line: str = INK
    line_label: str = "model"
    shades: tuple[tuple[tuple[int, int], Any, str], ...] = _SHADES

    @classmethod
    def of_group(cls, name: str, colour: str) -> "_Look":
        """One pale band, since the groups' bands overlap."""
        shade = ((1, 2), to_rgba(colour, 0.16), "68% predictive")
        return cls(as_text(name, 20), colour, colour, colour, "_", (shade,))


def draw(subject: Subject) -> Figure:
    limits = subject.catalogue.settings
    panels, count = fit_panels(
        subject.model, subject.draws.sample, limits, subject.names, subject.x, subject.by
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
        _draw_panel(upper, lower, panel, subject)
    return figure


def _draw_panel(upper: Axes, lower: Axes, panel: Panel, subject: Subject) -> None:
    x_scale, y_scale = Scale.covering(panel.points.x), Scale.covering(panel.observed)
    if any(part.curve for part in panel.groups or [panel]) and spans_decades(panel.points.x):
        x_scale = Scale()
        lower.set_xscale("log")
    unit, count = 10.0**y_scale.power, len(panel.observed)
    label = subject.caption(panel.name)
    label += f" \u00b1 {subject.caption(panel.error_name)}" * bool(panel.error_name)
    for part, colour in zip(panel.groups or [panel], GROUP_COLOURS, strict=False):
        look = _Look.of_group(part.name, colour) if panel.groups else _Look(label)
        band, residuals = part.curve or part.points, part.observed - part.points.centre
        for axes, shown, observed in (
            (upper, _moved(band, y_scale.offset, unit), y_scale.apply(part.observed)),
            (lower, _moved(band, band.centre, unit), residuals / unit),
        ):
            _draw_band(axes, x_scale, shown, part, look)
            _draw_points(axes, x_scale.apply(part.points.x), observed, unit, part, look, count)
    if panel.x_label == "row":
        lower.locator_params(axis="x", integer=True)
    if panel.ticks:
        places, firsts = np.unique(panel.points.x, return_index=True)
        ticks = [as_text(panel.ticks[first], 16) for first in firsts]
        slant: Any = {"rotation": 40, "ha": "right"} if len("".join(ticks)) > 50 else {}
        lower.set_xticks(x_scale.apply(places), ticks, **slant)
    y_unit = subject.unit(panel.y_label)
    upper.set_ylabel(y_scale.label(subject.caption(panel.y_label), y_unit))
    lower.set_ylabel(Scale(0, y_scale.power).label(subject.caption("residual"), y_unit, "\n"))
    x_label = subject.caption(panel.x_label, 45)
    if panel.x_label == f"predicted {panel.name}" and panel.x_label not in subject.labels:
        x_label = f"predicted {subject.caption(panel.name)}"
    lower.set_xlabel(x_scale.label(x_label, subject.unit(panel.x_label)))
    handles: list[Any] = [*upper.containers, *upper.lines, *upper.collections, *upper.patches]
    named = [h for h in handles if h in upper.containers or not str(h.get_label()).startswith("_")]
    named = list({str(handle.get_label()): handle for handle in reversed(named)}.values())[::-1]
    upper.legend(
        named,
        [str(handle.get_label()) for handle in named],
        title=subject.caption(panel.by) if panel.groups else None,
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=4 if len(named) < 5 or panel.groups else 3,
        fontsize=8.5,
        title_fontsize=8.5,
        borderaxespad=0.2,
    )


def _draw_points(
    axes: Axes, x: Array, observed: Array, unit: float, panel: Panel, look: _Look, count: int
) -> None:
    is_few = count <= _FEW_POINTS
    size = 3.5 if is_few else 2 if count <= 1000 else 1
    sides = np.zeros(len(x)) if panel.censored is None else panel.censored
    for side, marker, words in ((-1, "v", "this or less"), (1, "^", "this or more")):
        if (at := sides == side).any():
            style: Any = {"color": look.censored, "ms": 1.5 * size, "mew": 0, "label": words}
            axes.plot(x[at], observed[at], marker, zorder=3, **style)
    axes.errorbar(
        x,
        np.where(sides, np.nan, observed),
        None if panel.errors is None or count > 1000 else panel.errors / unit,
        fmt="o",
        color=look.points,
        markersize=size,
        markeredgewidth=0,
        elinewidth=0.7 if is_few else 0.3,
        label=look.label,
        zorder=3,
    )


def _moved(band: Band, origin: Array | float, unit: float) -> Band:
    moved = (
        np.clip((y - origin) / unit, -_FARTHEST, _FARTHEST) for y in (band.centre, band.limits)
    )
    return Band(band.x, *moved)


def _draw_band(axes: Axes, x_scale: Scale, band: Band, panel: Panel, look: _Look) -> None:
    x = x_scale.apply(band.x)
    edges = None if panel.edges is None else x_scale.apply(panel.edges)
    width = float(np.clip(250 / len(x), 0.8, 9))
    for (low, high), colour, label in look.shades:
        lows, highs = band.limits[low], band.limits[high]
        if edges is not None:
            axes.stairs(highs, edges, baseline=lows, fill=True, color=colour, label=label)
        elif panel.curve:
            axes.fill_between(x, lows, highs, color=colour, linewidth=0, label=label)
        else:  # nothing is known between the points, so each has its own interval
            axes.vlines(x, lows, highs, [colour], linewidth=width, label=label)
    if edges is not None:
        axes.stairs(
            band.centre, edges, baseline=None, color=look.line, linewidth=1.3, label=look.line_label
        )
    elif panel.curve:
        axes.plot(x, band.centre, color=look.line, linewidth=1.3, label=look.line_label)
    else:
        axes.plot(
            x, band.centre, "_", color=look.line, markersize=max(width, 2.5), label=look.line_label
        )
    axes.use_sticky_edges = False
    axes.margins(x=0.02 if len(x) > 30 else 0.06)
