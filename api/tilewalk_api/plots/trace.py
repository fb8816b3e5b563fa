"""Some walkers of each ensemble, step by step. Ensembles that disagree show by their colours."""

import math

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from tilewalk_api.plots.sample import spaced_draws
from tilewalk_api.plots.style import ENSEMBLE_COLOURS, Scale, Subject

_BY_DEFAULT, _AT_MOST, _DRAWS, _WALKERS = 60, 100, 500, 16
_ROWS = 8  # in a column, before another is begun


def draw(subject: Subject) -> Figure:
    places, chain = subject.values(_BY_DEFAULT, _AT_MOST)
    ensembles, _, each = chain.draw_shape
    selection = spaced_draws(chain, places, _DRAWS)
    walkers = np.unique(np.linspace(0, selection.walkers - 1, _WALKERS).astype(int))
    draws = np.concatenate([block[:, walkers] for block in selection.blocks(places)])
    draws = subject.centred(draws, places)
    steps = (np.array(selection.rows) * chain.stride + 1) * (subject.job.sampler["thin"] or 1)
    colours = [ENSEMBLE_COLOURS[walker // each % len(ENSEMBLE_COLOURS)] for walker in walkers]

    columns = min(5, math.ceil(len(places) / _ROWS))
    rows = math.ceil(len(places) / columns)
    width, height = max(7.0, 3.1 * columns), 0.95 + rows * (2.0 if rows < 3 else 1.2)
    figure = Figure(figsize=(width, height))
    # Set by hand, since a layout engine takes many seconds over fifty panels.
    margins = {"left": 0.75 / width, "right": 1 - 0.1 / width, "bottom": 0.5 / height}
    spacing = {"top": 1 - 0.45 / height, "hspace": 0.32, "wspace": 0.25}
    grid = figure.add_gridspec(rows, columns, **margins, **spacing)
    for index, place in enumerate(places):
        axes, values = (
            figure.add_subplot(grid[index // columns, index % columns]),
            draws[..., index],
        )
        scale = Scale.covering(values)
        axes.set_prop_cycle(color=colours)
        marker = "." if len(steps) == 1 else ""
        axes.plot(steps, scale.apply(values), marker=marker, linewidth=0.5, alpha=0.55)
        title = scale.label(subject.label(place), subject.unit(subject.value_names[place]))
        axes.set_title(title, loc="left", pad=3, y=1)
        axes.margins(x=0)
        axes.xaxis.set_major_locator(MaxNLocator(8 if columns == 1 else 4, integer=True))
        axes.yaxis.set_major_locator(MaxNLocator(3))
        if index + columns >= len(places):
            axes.set_xlabel("step")
        else:
            axes.tick_params(labelbottom=False)
    if 1 < ensembles <= len(ENSEMBLE_COLOURS):
        lines = [Line2D([], [], color=colour) for colour in ENSEMBLE_COLOURS[:ensembles]]
        names = [f"ensemble {number}" for number in range(ensembles)]
        figure.legend(lines, names, loc="upper right", ncols=ensembles, fontsize=8, borderpad=0)
    return figure
