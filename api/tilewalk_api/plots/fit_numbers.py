"""The numbers of the fit plot: each observation, the model's curve and its predictive band."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import uniform_filter1d
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.common.faults import Fault, Refusal, listing, suggestion
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.model.data import Variable
from tilewalk_engine.model.model import Model
from tilewalk_engine.model.prediction.prediction import Observation, Prediction
from tilewalk_jobs.chains import StoredChain

from tilewalk_api.exports.selection import as_given, parameter_places
from tilewalk_api.plots.sample import sample_points

LEVELS = (0.025, 0.16, 0.84, 0.975)
MAX_PANELS = 6

_MAX_POINTS, _GRID_POINTS = 5000, 600
_MOST_DRAWS, _LEAST_DRAWS, _ALL_NUMBERS, _BATCH_NUMBERS = 2000, 40, 10**7, 2 * 10**6
_ERROR_NAME = re.compile(r"(?i)(?!.*(var|sq))(.*(err|sig|unc|std)|(e|sd|se)_|.*_(sd|se|e)$|dy$)")


@dataclass(frozen=True)
class Band:
    x: Array
    centre: Array
    limits: Array  # the quantiles of `LEVELS` of the replicates, along a first axis


@dataclass(frozen=True)
class Panel:
    name: str  # of the observation
    x_label: str
    y_label: str
    observed: Array  # at `points.x`, which ascends; the residuals are `observed - points.centre`
    points: Band
    curve: Band | None = None  # on a fine grid, if the model is a function of x alone
    errors: Array | None = None
    error_name: str = ""
    edges: Array | None = None  # if the points are the bins of a histogram
    note: str = ""


def fit_panels(
    model: Model, chain: StoredChain, limits: Limits, names: list[str], x: str | None = None
) -> tuple[list[Panel], int]:
    """Return a panel for each of the first observations and the count of all, or refuse."""
    fit = Prediction(model, {}, limits)
    found = {
        name: item
        for name, item in fit.observations.items()
        if isinstance(item, Observation) and item.observed is not None and item.observed.size
    }
    if not found:
        message = (
            "The model has no `~` with data alone on its left, so there is nothing to compare."
        )
        raise Refusal(Fault("no_observation", message, ()))
    wanted = [part for name in names for part in ([name] if name in found else name.split(","))]
    for name in wanted:
        if name not in found:
            known = listing(f"`{known[:40]}`" for known in found)
            message = f"The model has no observation `{name[:60]}`. It has {known}."
            raise Refusal(Fault("unknown_name", message, ("names",)))
    if x is not None and x not in fit.data_read:
        message = f"The model reads no `{x[:60]}`.{suggestion(x, fit.data_read)}"
        raise Refusal(Fault("unknown_name", message, ("x",)))
    most = min(_MOST_DRAWS, max(_LEAST_DRAWS, _ALL_NUMBERS // model.parameter_values))
    points = sample_points(chain, parameter_places(model), most)
    panels = _Panels(model, fit, limits, np.resize(points, (most, points.shape[1])))
    chosen = list(dict.fromkeys(wanted or found))
    with np.errstate(all="ignore"):
        return [panels.panel(name, found[name], x) for name in chosen[:MAX_PANELS]], len(chosen)


class _Panels:
    def __init__(self, model: Model, fit: Prediction, limits: Limits, points: Array) -> None:
        self._model, self._fit, self._limits = model, fit, limits
        self._points = points

    def panel(self, name: str, item: Observation, x_name: str | None) -> Panel:
        assert item.observed is not None
        observed = np.broadcast_to(item.observed, item.shape).ravel().astype(float)
        if x_name is None and not item.distribution.shape and observed.size > 1:
            return self._histogram(name, item, observed)
        location, others = self._fit.data_behind(item)
        predictors = [n for n in location if self._fit.column(n, item) is not None]
        is_single = len(predictors) == 1 and x_name in (None, *predictors)
        if is_single and not self._model.data[min(predictors)].labels:
            x_name = min(predictors)
        kept = np.unique(np.linspace(0, observed.size - 1, _MAX_POINTS).astype(int))
        band = self._band(item, kept)
        x, x_label = (band.centre, f"predicted {name}") if len(predictors) > 1 else (band.x, "row")
        if x_name:
            if (column := self._fit.column(x_name, item)) is None:
                message = f"`{x_name}` does not have one value for each element of `{name[:60]}`."
                raise Refusal(Fault("shapes", message, ("x",)))
            x, x_label = column[kept], x_name
        order = np.argsort(x, kind="stable")
        points = Band(x[order], band.centre[order], band.limits[:, order])
        note = f"{len(kept):,} of {observed.size:,} points" if len(kept) < observed.size else ""
        panel = Panel(name, x_label, name, observed[kept][order], points, note=note)
        for other in filter(_ERROR_NAME.match, sorted(others)):
            if (column := self._fit.column(other, item)) is not None and (column >= 0).all():
                panel = replace(panel, errors=column[kept][order], error_name=other)
                break
        if x_name and is_single:
            panel = replace(panel, curve=self._curve(name, item, x_name, sorted(others), kept))
        return panel

    def _replicate(
        self, item: Observation, reduce: Callable[[Array], Array], most: int = _MOST_DRAWS
    ) -> tuple[Array, Array | None]:
        """Replicates and centres of shape (elements, draws), each batch reduced as it is made."""
        distribution, size = item.distribution, int(np.prod(item.shape))
        draws = min(most, len(self._points), max(_LEAST_DRAWS, _ALL_NUMBERS // size))
        generator, batch = np.random.default_rng(0), max(1, _BATCH_NUMBERS // size)
        replicates, centres = [], []
        for start in range(0, draws, batch):
            some = self._points[start : min(draws, start + batch)]
            shape, given = (*item.shape, len(some)), as_given(self._model, some)
            arguments = [
                evaluate([node], given)[0] if node.value is None else node.value[..., None]
                for node in distribution.arguments
            ]
            drawn = distribution.draw(generator, shape, *arguments)
            replicates.append(reduce(drawn.reshape(size, -1)))
            if centre := distribution.family.centre:
                centres.append(reduce(np.broadcast_to(centre(*arguments), shape).reshape(size, -1)))
        return np.hstack(replicates), np.hstack(centres) if centres else None

    def _band(self, item: Observation, kept: np.ndarray) -> Band:
        replicates, centres = self._replicate(item, lambda drawn: drawn[kept])
        # With no centre of its own, a distribution has the median of its replicates.
        centre = np.median(replicates if centres is None else centres, axis=1)
        return Band(kept.astype(float), centre, np.quantile(replicates, LEVELS, axis=1))

    def _histogram(self, name: str, item: Observation, observed: Array) -> Panel:
        finite = observed[np.isfinite(observed)]
        low, high = np.quantile(finite, [0.001, 0.999]) if len(finite) > 2000 else _span(finite)
        bins = int(np.clip(np.sqrt(len(finite)), 5, 60))
        edges = np.histogram_bin_edges(finite, bins, (low, high))
        if (finite == np.floor(finite)).all():
            width = max(1.0, np.ceil((high - low) / bins))
            edges = np.arange(np.floor(low) - 0.5, high + width, width)

        def counts(drawn: Array) -> Array:
            return np.stack([np.histogram(column, edges)[0] for column in drawn.T], 1).astype(float)

        replicates, _ = self._replicate(item, counts, most=1000)
        middles = (edges[:-1] + edges[1:]) / 2
        band = Band(middles, replicates.mean(axis=1), np.quantile(replicates, LEVELS, axis=1))
        return Panel(name, name, "count", counts(finite[:, None])[:, 0], band, edges=edges)

    def _curve(
        self, name: str, item: Observation, x_name: str, others: list[str], kept: np.ndarray
    ) -> Band | None:
        """Predict on a grid, with other columns such as the errors held at their medians."""
        data, x = self._model.data, self._model.data[x_name].values
        if x.shape != item.shape or x.ndim != 1 or len(np.unique(x[kept])) < 4:
            return None
        columns = [other for other in others if data[other].values.shape == x.shape]
        if any(data[other].labels or data[other].boolean for other in columns):
            return None

        def at(grid: Array, rows: np.ndarray | None = None) -> Observation | None:
            changed = {x_name: Variable(grid)}
            for other in columns:
                values = data[other].values
                held = np.full(len(grid), np.sort(values)[len(values) // 2])
                changed[other] = Variable(held if rows is None else values[rows])
            found = Prediction(self._model, changed, self._limits, self._fit).observations.get(name)
            return found if isinstance(found, Observation) and found.shape == grid.shape else None

        # A convolution or a running sum depends on the whole of x, and has no value on a new grid.
        rows = kept[:: max(2, len(kept) // 20)][::-1]
        grid = np.linspace(*_span(x), _GRID_POINTS)
        trial, dense = at(x[rows], rows), at(grid)
        if trial is None or dense is None or not self._agree(item, trial, rows):
            return None
        band = self._band(dense, np.arange(len(grid)))
        has_centre = dense.distribution.family.centre is not None
        centre = band.centre if has_centre else _smoothed(band.centre, 5)
        return Band(grid, centre, centre + _smoothed(band.limits - centre, 15))

    def _agree(self, item: Observation, trial: Observation, rows: np.ndarray) -> bool:
        given = as_given(self._model, self._points[:2])
        for old, new in zip(item.distribution.arguments, trial.distribution.arguments, strict=True):
            before, after = evaluate([old, new], given)
            if before.shape != after.shape and len(before) == item.shape[0]:
                before = before[rows]
            if before.shape != after.shape or not np.allclose(before, after, 1e-6, 0):
                return False
        return True


def _span(values: Array) -> tuple[float, float]:
    return float(np.nanmin(values)), float(np.nanmax(values))


def _smoothed(values: Array, width: int) -> Array:
    """Takes the noise of the random replicates out of a band, and keeps its slope at the ends."""
    padding = [(0, 0)] * (values.ndim - 1) + [(width, width)]
    padded = np.pad(values, padding, "reflect", reflect_type="odd")
    smooth = uniform_filter1d(np.nan_to_num(padded, posinf=0, neginf=0), width)[..., width:-width]
    return np.where(np.isfinite(values), smooth, np.nan)
