"""Each value's histogram, and each pair's contours at 1 and 2 sigma."""

import logging
import math

import corner
import numpy as np
from matplotlib.figure import Figure
from tilewalk_engine.common.faults import listing

from tilewalk_api.plots.captions import printed_length
from tilewalk_api.plots.sample import sample_points
from tilewalk_api.plots.style import INK, Scale, Subject, nothing_to_draw, shown_range

_BY_DEFAULT, _AT_MOST, _POINTS = 10, 16, 40_000
_LEVELS = (1 - math.exp(-0.5), 1 - math.exp(-2))  # the mass within 1 and 2 sigma, in two dimensions


def draw(subject: Subject) -> Figure:
    places, chain = subject.values(_BY_DEFAULT, _AT_MOST)
    points = subject.centred(sample_points(chain, places, _POINTS), places)
    constant = {p for p in places if subject.summary.get(subject.value_names[p], {}).get("sd") == 0}
    ranges = dict(zip(places, map(shown_range, points.T), strict=True))
    shown = {place: span for place, span in ranges.items() if span and place not in constant}
    if not shown:
        raise nothing_to_draw("These values never vary. Choose others with `names`.")
    if fixed := listing(subject.value_names[place] for place in places if place not in shown):
        subject.notes.append(f"Left out, as they never vary: {fixed}.")
    points = points[:, [place in shown for place in places]]
    if not (finite := np.isfinite(points).all(axis=1)).all():
        subject.notes.append(f"{1 - finite.mean():.1%} of the draws hold NaN or infinity.")
    scales = [Scale.of(*span) for span in shown.values()]
    columns = [scale.apply(column) for scale, column in zip(scales, points.T, strict=True)]
    count = len(shown)
    if len(points) < count:
        raise nothing_to_draw("There are fewer draws than values. Choose some with `names`.")
    side = 3.6 if count == 1 else 1.4 + count * (1.9 if count <= 5 else 1.55)
    figure = Figure(figsize=(side, side))
    figure.subplots(count, count)
    logging.disable(logging.WARNING)  # corner logs one when there are few draws
    try:
        corner.corner(
            np.nan_to_num(np.stack(columns, axis=1), nan=np.inf),
            fig=figure,
            range=[s.apply(np.array(span)) for s, span in zip(scales, shown.values(), strict=True)],
            labels=[
                s.label(subject.label(p), subject.unit(subject.value_names[p]), "\n")
                for s, p in zip(scales, shown, strict=True)
            ],
            bins=32,
            smooth=1.0,
            color=INK,
            levels=_LEVELS,
            fill_contours=True,
            plot_datapoints=False,
            max_n_ticks=4,
            labelpad=0.03 if count > 1 else -0.1,
            hist_kwargs={"linewidth": 1.2},
            contour_kwargs={"linewidths": 0.8},
        )
    finally:
        logging.disable(logging.NOTSET)
    for axes, place, scale in zip(figure.axes[:: count + 1], shown, scales, strict=True):
        row = subject.summary.get(subject.value_names[place], {})
        quantiles = [row.get(key) for key in ("q16", "q50", "q84")]
        if None not in quantiles:
            for value in scale.apply(np.array(quantiles)):
                axes.axvline(value, color=INK, linestyle="dashed", linewidth=0.7)
            label, text = subject.label(place), estimate(*quantiles)
            unit = subject.unit(subject.value_names[place])
            is_wide = count > 1 and (
                printed_length(label) > 18 or len(text) + printed_length(unit) > 36
            )
            text = f"{text} {unit}".rstrip()  # if it is wide, the room is on the right
            axes.set_title(f"{label}\n{text}", loc="left" if is_wide else "center")
    return figure


def estimate(low: float, median: float, high: float) -> str:
    """The summary's median and 68% interval, down to the second digit of its narrower side."""
    sides = [side for side in (median - low, high - median) if side > 0]
    if not sides or math.inf in sides:
        return f"{median:.6g}"
    last = math.floor(math.log10(max(min(sides), max(sides) / 100))) - 1
    first = math.floor(math.log10(max(abs(median), *sides)))
    power = 0 if -4 < first < 7 and last < 3 else first
    centre, above, below = (
        f"{round(number / 10.0**power, power - last):z.{max(0, power - last)}f}"
        for number in (median, high - median, median - low)
    )
    return f"${centre}^{{+{above}}}_{{-{below}}}" + (rf"\times10^{{{power}}}$" if power else "$")
