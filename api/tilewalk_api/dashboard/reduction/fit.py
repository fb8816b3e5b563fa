"""The fit plot's numbers, with no more points than a browser draws quickly."""

from typing import Any

import numpy as np
from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.common.faults import Refusal
from tilewalk_jobs.catalogue import Catalogue

from tilewalk_api.dashboard.reduction.digits import shortened, spread
from tilewalk_api.plots.fit_numbers import fit_panels
from tilewalk_api.plots.panels import Band, Panel

_POINTS = 800  # of all panels together
_CURVE_POINTS = 1200


def _evenly(length: int, most: int) -> AnyArray:
    return np.linspace(0, length - 1, min(length, most)).round().astype(int)


def _band(band: Band, kept: AnyArray, width: float) -> dict[str, Any]:
    """The limits are offsets from the centre, which serve for the residuals too."""
    centre = band.centre[kept]
    return {
        "x": shortened(band.x[kept], spread(band.x)),
        "centre": shortened(centre, width),
        "offsets": [shortened(limit[kept] - centre, width) for limit in band.limits],
    }


def _panel(panel: Panel, panels: int) -> dict[str, Any]:
    count, curve = len(panel.observed), panel.curve
    kept = _evenly(count, _POINTS // panels)
    width = spread(panel.observed - panel.points.centre) * 10  # the residuals need most digits
    points = _band(panel.points, kept, width)
    groups = [_panel(group, panels * len(panel.groups)) for group in panel.groups]
    return {
        "name": panel.name,
        "x_label": panel.x_label,
        "y_label": panel.y_label,
        "observed": shortened(panel.observed[kept], width),
        "errors": None if panel.errors is None else shortened(panel.errors[kept], width),
        "error_name": panel.error_name,
        "points": points | ({"offsets": []} if curve else {}),
        "curve": curve and _band(curve, _evenly(len(curve.x), _CURVE_POINTS // panels), width),
        "censored": None if panel.censored is None else panel.censored[kept].tolist(),
        "ticks": panel.ticks,
        "caveat": panel.caveat,
        "is_histogram": panel.edges is not None,
        "is_thinned": any(g["is_thinned"] for g in groups) if groups else len(kept) < count,
        "by": panel.by,
        "groups": groups,
    }


def fit_of(job_id: str, catalogue: Catalogue) -> dict[str, Any]:
    chain = catalogue.draws(job_id)[1].sample
    if not len(chain):
        return {"panels": []}
    model = catalogue.spec(job_id).compile(catalogue.settings)
    try:
        with np.errstate(all="ignore"):
            panels, count = fit_panels(model, chain, catalogue.settings, [])
            return {"panels": [_panel(one, len(panels)) for one in panels], "observations": count}
    except Refusal as refusal:  # many a sound model has no fit to show
        return {"panels": [], "skipped": [fault.message for fault in refusal.faults]}
