"""Draws the comparisons with Stan."""

from pathlib import Path

from matplotlib.figure import Figure

_COLOURS = {"Tilewalk": "#1f6fb2", "Stan": "#e3a072", "Stan, `fast_math`": "#9c4514"}


def draw(rates: dict[str, dict[str, float]], path: Path) -> None:
    figure = Figure(figsize=(6.4, 1.2 + 0.33 * len(rates)), layout="constrained")
    axes = figure.subplots()
    names = list(rates)[::-1]
    for name in names:
        axes.plot(list(rates[name].values()), [name] * len(rates[name]), color="0.75", zorder=1)
    for sampler, colour in _COLOURS.items():
        axes.scatter(
            [rates[name][sampler] for name in names],
            names,
            color=colour,
            label=sampler.replace("`", ""),
        )
    axes.set(xscale="log", xlabel="Effective samples a second, of the worst parameter")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.grid(axis="x", color="0.92")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    figure.savefig(path, dpi=110)


def draw_ratios(times: list[tuple[float, float, bool]], path: Path) -> None:
    """Of each posterior: Stan's seconds, ours, and whether ours converged."""
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    for wanted, marker, label in ((True, "o", "Converged"), (False, "x", "Not converged")):
        if own := [(stans, stans / ours) for stans, ours, done in times if done == wanted]:
            axes.scatter(
                *zip(*own, strict=True), 18, _COLOURS["Tilewalk"], marker=marker, label=label
            )
    axes.axhline(1, color="0.4", linewidth=1)
    axes.set(xscale="log", yscale="log", xlabel="Stan's seconds to an ESS of 4,000")
    axes.set_ylabel("Times as quick as Stan")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
    axes.grid(color="0.92")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)
