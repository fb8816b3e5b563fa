"""An array's elements, one above another: the summary's median, and its 68% and 90% intervals."""

from itertools import groupby

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tilewalk_api.exports.selection import choose_values
from tilewalk_api.plots.style import INK, Scale, Subject, as_text

_MOST_ROWS, _MOST_PANELS, _ROW_INCHES = 100, 8, 0.21
_QUANTILES = ("q05", "q16", "q50", "q84", "q95")


def draw(subject: Subject) -> Figure:
    def whole(place: int) -> str:
        return subject.value_names[place].partition("[")[0]

    places = choose_values(subject.value_names, subject.names)
    if not places:
        first = next((p for p, name in enumerate(subject.value_names) if "[" in name), None)
        everything = range(len(subject.value_names))
        places = [p for p in everything if first is None or whole(p) == whole(first)]
    # Each value has an axis of its own, since their scales differ.
    panels = [list(own) for _, own in groupby(places[:_MOST_ROWS], whole)][:_MOST_PANELS]
    if (shown := sum(map(len, panels))) < len(places):
        subject.notes.append(
            f"{shown} of {len(places):,} values are shown. Choose others with `names`."
        )
    heights = [_ROW_INCHES * (len(panel) + 0.5) for panel in panels]
    size = (5.5, sum(heights) + 0.55 * len(panels) + 0.3)
    figure = Figure(figsize=size, layout="constrained")
    column = figure.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0]
    for axes, panel in zip(column, panels, strict=True):
        _draw_panel(axes, subject, whole(panel[0]), panel)
    marks = column[0].get_legend_handles_labels()
    figure.legend(*marks, loc="outside upper right", ncols=3, fontsize=8.5, borderpad=0)
    return figure


def _draw_panel(axes: Axes, subject: Subject, name: str, places: list[int]) -> None:
    names = [subject.value_names[place] for place in places]
    rows = [subject.summary.get(each, {}) for each in names]
    quantiles = np.array([[row.get(key) for row in rows] for key in _QUANTILES], float)
    scale, y = Scale.covering(quantiles), np.arange(len(places))
    lowest, low, median, high, highest = scale.apply(quantiles)
    axes.hlines(y, lowest, highest, INK, linewidth=1, label="90%")
    axes.hlines(y, low, high, INK, linewidth=3, label="68%")
    axes.plot(median, y, "o", color=INK, markerfacecolor="white", markersize=4.5, label="median")
    if not scale.offset and (lowest < 0).any() and (highest > 0).any():
        axes.axvline(0, color="0.6", linewidth=0.6, zorder=0)
    ticks = [
        subject.labels.get(each, as_text(inside)) if (inside := subject.subscript(place)) else ""
        for each, place in zip(names, places, strict=True)
    ]
    axes.set_yticks(y, ticks)
    axes.tick_params(axis="y", length=0)
    axes.set_ylim(len(places) - 0.25, -0.75)
    axes.set_xlabel(scale.label(subject.caption(name), subject.unit(name)))
