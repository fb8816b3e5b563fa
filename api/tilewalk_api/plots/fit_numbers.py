"""The numbers of the fit plot: each observation, the model's curve and its predictive band."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
from scipy.ndimage import uniform_filter1d
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.common.faults import Fault, Refusal, listing, suggestion
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.node import as_node, building, constant
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.graph.solvers.solve import solves_in
from tilewalk_engine.model.data import Variable
from tilewalk_engine.model.distributions.hmm import given_others, is_hmm
from tilewalk_engine.model.model import Model
from tilewalk_engine.model.prediction.prediction import Observation, Prediction
from tilewalk_jobs.chains import StoredChain

from tilewalk_api.plots import tallies
from tilewalk_api.plots.panels import LEVELS, Band, Panel, Replicator, spans_decades

MAX_PANELS, _MAX_GROUPS = 6, 10
_UNASKED_GROUPS, _MAX_TICKS = 8, 40  # the dashboard's colours, and the labels that fit on an axis

_MAX_POINTS, _GRID_POINTS = 5000, 600
_ERROR_NAME = re.compile(r"(?i)(?!.*(var|sq))(.*(err|sig|unc|std)|(e|sd|se)_|.*_(sd|se|e)$|dy$)")


def fit_panels(
    model: Model,
    chain: StoredChain,
    limits: Limits,
    names: list[str],
    x: str | None = None,
    by: str | None = None,
) -> tuple[list[Panel], int]:
    """Return the panels of the first observations and the count of all, or refuse."""
    fit = Prediction(model, {}, limits)
    found = {
        name: item
        for name, item in fit.observations.items()
        if isinstance(item, Observation) and item.observed is not None and item.observed.size
    }
    if not found:
        message = "The model has no `~` with given data alone on its left: nothing to compare."
        raise Refusal(Fault("no_observation", message, ()))
    wanted = [part for name in names for part in ([name] if name in found else name.split(","))]
    for name in wanted:
        if name not in found:
            known = listing(f"`{known[:40]}`" for known in found)
            message = f"The model has no observation `{name[:60]}`. It has {known}."
            raise Refusal(Fault("unknown_name", message, ("names",)))
    for field, column in (("x", x), ("by", by)):
        if column is not None and column not in fit.data_read:
            message = f"The model reads no `{column[:60]}`.{suggestion(column, fit.data_read)}"
            raise Refusal(Fault("unknown_name", message, (field,)))
    panels = _Panels(model, fit, limits, Replicator(model, chain), by)
    chosen = list(dict.fromkeys(wanted or found))
    shown: list[Panel] = []
    room = MAX_PANELS - len(chosen)
    with np.errstate(all="ignore"):
        for name in chosen[:MAX_PANELS]:
            own = list(islice(panels.of(name, found[name], x), 1 + max(room, 0)))
            own[0] = replace(own[0], caveat=fit.caveat(found[name]))
            shown, room = shown + own, room + 1 - len(own)
    if by and not any(panel.groups for panel in shown):
        message = f"`{by}` has no value for each point of these observations. Choose other `names`."
        raise Refusal(Fault("shapes", message, ("by",)))
    return shown, len(chosen)


class _Panels:
    def __init__(
        self, model: Model, fit: Prediction, limits: Limits, source: Replicator, by: str | None
    ) -> None:
        self._model, self._fit, self._limits, self._source = model, fit, limits, source
        self._by = by

    def of(self, name: str, item: Observation, x_name: str | None) -> Iterator[Panel]:
        """The first is always shown, and the others if there is room."""
        assert item.observed is not None
        observed = np.broadcast_to(item.observed, item.shape).ravel().astype(float)
        if x_name and self._fit.column(x_name, item) is None:
            message = f"`{x_name}` does not have one value for each element of `{name[:60]}`."
            raise Refusal(Fault("shapes", message, ("x",)))
        location, others = self._fit.data_behind(item)
        predictors = [n for n in location if self._fit.column(n, item) is not None]
        if is_hmm(item.distribution):  # new series would not change state when this one did
            with building():
                series = given_others(item.distribution, constant(item.observed))
            item, predictors = replace(item, distribution=series), []
        by = self._by or (None if x_name else self._evident_groups(predictors))
        if item.distribution.family.categories:
            x_name = x_name or (predictors[0] if len(predictors) == 1 else None)
            yield from self._categories(name, item, observed, x_name)
        elif by and self._fit.column(by, item) is not None:
            predictors = [each for each in predictors if each != by]
            yield self._points(name, item, observed, x_name, predictors, sorted(others), by)
        elif x_name is None and not item.distribution.shape and observed.size > 1:
            yield tallies.histogram(self._source, name, item, observed)
        else:
            yield self._points(name, item, observed, x_name, predictors, sorted(others))
        if (tallies.censoring(item, observed) > 0).any() and observed.size > 1:
            yield tallies.survival(self._source, name, item, observed)

    def _evident_groups(self, predictors: list[str]) -> str | None:
        """With one column of numbers and one of a few labels, the model is a curve for each."""
        texts = {n: labels for n in predictors if (labels := self._model.data[n].labels)}
        if len(predictors) != 2 or len(texts) != 1:
            return None
        name, labels = texts.popitem()
        return name if len(labels) <= _UNASKED_GROUPS else None

    def _categories(
        self, name: str, item: Observation, observed: Array, x_name: str | None
    ) -> Iterator[Panel]:
        labels = tallies.labels(item, observed, self._fit.text_behind(item))
        yield tallies.counts(self._source, name, item, observed, labels)
        if x_name or item.distribution.shape:
            column = self._fit.column(x_name, item) if x_name else None
            groups = self._model.data[x_name].labels if x_name else None
            for k in range(len(labels) == 2, len(labels)):  # of two, one says it all
                panel = tallies.shares(self._source, name, item, observed, k, column, groups)
                y_label = f"share of {labels[k]}"
                yield replace(panel, x_label=x_name or panel.x_label, y_label=y_label)

    def _points(
        self,
        name: str,
        item: Observation,
        observed: Array,
        x_name: str | None,
        predictors: list[str],
        others: list[str],
        by: str = "",
    ) -> Panel:
        is_single = len(predictors) == 1 and x_name in (None, *predictors)
        if is_single and not self._model.data[min(predictors)].labels:
            x_name = min(predictors)
        kept = np.unique(np.linspace(0, observed.size - 1, _MAX_POINTS).astype(int))
        band = self._band(item, kept)
        x, x_label = band.x, "row"
        if x_name and (column := self._fit.column(x_name, item)) is not None:
            x, x_label = column[kept], x_name
        elif len(predictors) > 1 or (item.distribution.support.total and len(item.shape) > 1):
            x, x_label = band.centre, f"predicted {name}"
        order = np.argsort(x, kind="stable")
        rows, points = kept[order], Band(x[order], band.centre[order], band.limits[:, order])
        note = f"{len(kept):,} of {observed.size:,} points" if len(kept) < observed.size else ""
        panel = Panel(name, x_label, name, observed[rows], points, note=note)
        if x_name and 0 < len(labels := self._model.data[x_name].labels or ()) <= _MAX_TICKS:
            ticks = ("" if np.isnan(code) else labels[int(code)] for code in points.x)
            panel = replace(panel, ticks=tuple(ticks))
        if (sides := tallies.censoring(item, observed)[rows]).any():
            panel = replace(panel, censored=sides)
        for other in filter(_ERROR_NAME.match, others):
            if (column := self._fit.column(other, item)) is not None and (column >= 0).all():
                panel = replace(panel, errors=np.where(sides, 0, column[rows]), error_name=other)
                break

        def curve(among: np.ndarray | None = None) -> Band | None:
            if not (x_name and is_single) or self._model.data[x_name].labels:
                return None
            return self._curve(name, item, x_name, others, kept, by, among)

        if not by or (codes := self._fit.column(by, item)) is None:
            return replace(panel, curve=curve())
        parts = [
            replace(panel.part(marks), name=label, curve=curve(rows[marks]))
            for label, marks in self._groups(by, codes[rows])
        ]
        return replace(panel, by=by, groups=tuple(parts))

    def _groups(self, by: str, codes: Array) -> Iterator[tuple[str, np.ndarray]]:
        labels, found = self._model.data[by].labels, np.unique(codes[~np.isnan(codes)])
        if len(found) > _MAX_GROUPS:
            message = (
                f"`{by}` has {len(found):,} values, and colours tell {_MAX_GROUPS} apart. "
                "Leave `by` out, and see the groups in the `forest` plot."
            )
            raise Refusal(Fault("limit", message, ("by",)))
        for code in found:
            yield labels[int(code)] if labels else f"{code:.15g}", codes == code

    def _band(self, item: Observation, kept: np.ndarray) -> Band:
        replicates, centres = self._source.replicate(item, lambda drawn: drawn[kept])
        # With no centre of its own, a distribution has the median of its replicates.
        centre = np.median(replicates if centres is None else centres, axis=1)
        return Band(kept.astype(float), centre, np.quantile(replicates, LEVELS, axis=1))

    def _curve(
        self,
        name: str,
        item: Observation,
        x_name: str,
        others: list[str],
        kept: np.ndarray,
        by: str,
        group: np.ndarray | None,
    ) -> Band | None:
        """Predict on a grid, with other columns such as the errors held at their medians.

        The grid and the medians are those of the `group`'s rows, if there is one.
        """
        data, x = self._model.data, self._model.data[x_name].values
        if x.shape != item.shape or x.ndim != 1 or len(np.unique(x[kept])) < 4:
            return None
        columns = [other for other in others if data[other].values.shape == x.shape]
        if any(data[n].labels or data[n].boolean for n in columns if n != by):
            return None
        own = slice(None) if group is None else group
        if by:
            columns.append(by)

        def at(grid: Array, rows: np.ndarray | None = None) -> Observation | None:
            changed = {x_name: Variable(grid)}
            for other in columns:
                values = data[other].values
                held = np.full(len(grid), np.sort(values[own])[len(values[own]) // 2])
                changed[other] = replace(data[other], values=held if rows is None else values[rows])
            found = Prediction(self._model, changed, self._limits, self._fit).observations.get(name)
            return found if isinstance(found, Observation) and found.shape == grid.shape else None

        # A convolution or a running sum depends on the whole of x, and has no value on a new grid.
        rows = kept[:: max(2, len(kept) // 20)][::-1]
        spaced = np.geomspace if spans_decades(x[kept]) else np.linspace
        grid = spaced(np.nanmin(x[own]), np.nanmax(x[own]), _GRID_POINTS)
        trial, dense = at(x[rows], rows), at(grid)
        if trial is None or dense is None or not self._agree(item, trial, rows):
            return None
        dense = _without_row_limits(dense)
        band = self._band(dense, np.arange(len(grid)))
        has_centre = dense.distribution.family.centre is not None
        centre = band.centre if has_centre else _smoothed(band.centre, 5)
        return Band(grid, centre, centre + _smoothed(band.limits - centre, 15))

    def _agree(self, item: Observation, trial: Observation, rows: np.ndarray) -> bool:
        given = self._source.given(slice(2))
        # A solver takes other steps to other times, so it agrees with itself only so far.
        has_solves = bool(solves_in(item.distribution.arguments))
        for old, new in zip(item.distribution.arguments, trial.distribution.arguments, strict=True):
            before, after = evaluate([old, new], given)
            if before.shape != after.shape and len(before) == item.shape[0]:
                before = before[rows]
            tolerances = (1e-3, 1e-4 * np.abs(before).max()) if has_solves else (1e-6, 0)
            if before.shape != after.shape or not np.allclose(before, after, *tolerances):
                return False
        return True


def _without_row_limits(item: Observation) -> Observation:
    """A limit that differs from row to row has no value between the rows."""
    if item.distribution.name != "censored":
        return item
    *own, low, high = item.distribution.arguments
    with building():
        limits = (as_node(end) if x.ndim else x for x, end in ((low, -np.inf), (high, np.inf)))
        return replace(item, distribution=item.distribution.given([*own, *limits]))


def _smoothed(values: Array, width: int) -> Array:
    """Takes the noise of the random replicates out of a band, and keeps its slope at the ends."""
    padding = [(0, 0)] * (values.ndim - 1) + [(width, width)]
    padded = np.pad(values, padding, "reflect", reflect_type="odd")
    smooth = uniform_filter1d(np.nan_to_num(padded, posinf=0, neginf=0), width)[..., width:-width]
    return np.where(np.isfinite(values), smooth, np.nan)
