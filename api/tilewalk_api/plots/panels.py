"""What a panel of the fit plot holds, and the replicates from which its bands are made."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.graph.node import Node
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.model.model import Model
from tilewalk_engine.model.prediction.prediction import Observation
from tilewalk_jobs.chains import StoredChain

from tilewalk_api.exports.selection import as_given, parameter_places
from tilewalk_api.plots.sample import sample_points

LEVELS = (0.025, 0.16, 0.84, 0.975)

_MOST_DRAWS, _LEAST_DRAWS, _ALL_NUMBERS, _BATCH_NUMBERS = 2000, 40, 10**7, 2 * 10**6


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
    caveat: str = ""  # on comparing the observations with their replicates at all
    ticks: tuple[str, ...] = ()  # for each point, if x only names it
    censored: AnyArray | None = None  # -1 where the true value is this or less, 1 if this or more
    by: str = ""  # the column that gives its groups
    groups: tuple["Panel", ...] = ()  # its points again, apart, each named by its group

    def part(self, marks: AnyArray) -> "Panel":
        whole = self.points
        return replace(
            self,
            observed=self.observed[marks],
            points=Band(whole.x[marks], whole.centre[marks], whole.limits[:, marks]),
            errors=None if self.errors is None else self.errors[marks],
            censored=None if self.censored is None else self.censored[marks],
        )


def spans_decades(x: Array) -> bool:
    """Whether an even axis would crowd half the points into its first hundredth."""
    return bool(np.nanmin(x) > 0 and np.nanmax(x) > 100 * np.nanmedian(x))


class Replicator:
    def __init__(self, model: Model, chain: StoredChain) -> None:
        most = min(_MOST_DRAWS, max(_LEAST_DRAWS, _ALL_NUMBERS // model.parameter_values))
        points = sample_points(chain, parameter_places(model), most)
        self._model, self._points = model, np.resize(points, (most, points.shape[1]))

    def given(self, draws: slice) -> dict[Node, AnyArray]:
        return dict(as_given(self._model, self._points[draws]))

    def replicate(
        self, item: Observation, reduce: Callable[[Array], Array], most: int = _MOST_DRAWS
    ) -> tuple[Array, Array | None]:
        """Replicates and centres of shape (elements, draws), each batch reduced as it is made."""
        distribution, size = item.distribution, int(np.prod(item.shape))
        work = size * (distribution.width if distribution.family.categories else 1)
        draws = min(most, len(self._points), max(_LEAST_DRAWS, _ALL_NUMBERS // work))
        generator, batch = np.random.default_rng(0), max(1, _BATCH_NUMBERS // work)
        varying = [node for node in distribution.arguments if node.value is None]
        replicates, centres = [], []
        for start in range(0, draws, batch):
            end = min(draws, start + batch)
            shape, found = (
                (*item.shape, end - start),
                evaluate(varying, self.given(slice(start, end))),
            )
            arguments = [
                found[varying.index(node)] if node.value is None else node.value[..., None]
                for node in distribution.arguments
            ]
            drawn = distribution.draw(generator, shape, *arguments)
            replicates.append(reduce(drawn.reshape(size, -1)))
            if centre := distribution.family.centre:
                centres.append(reduce(np.broadcast_to(centre(*arguments), shape).reshape(size, -1)))
        return np.hstack(replicates), np.hstack(centres) if centres else None
