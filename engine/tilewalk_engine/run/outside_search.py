"""Steers the thrifty search by a job's settings: its start, `search` and `temperatures`."""

import numpy as np

from tilewalk_engine.common import policy, streams
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.common.faults import RunFailure
from tilewalk_engine.model.bad_density import describe_point
from tilewalk_engine.model.coordinates import to_points
from tilewalk_engine.model.model import Model
from tilewalk_engine.model.prior import draw_positions
from tilewalk_engine.run.plan import Plan
from tilewalk_engine.search.thrifty import ThriftySearch, draw_candidates


class OutsideSearch:
    def __init__(self, model: Model, plan: Plan, search: ThriftySearch) -> None:
        self._model, self._plan, self._search = model, plan, search

    def _given(self) -> Array:
        """The user's walkers, or their `init` with draws for what it leaves out, or nothing."""
        model, start, count = self._model, self._plan.start, policy.THRIFTY_POOL[0] // 4
        if start.walkers is not None:
            return model.angles.in_window(start.walkers[:count])
        if not (missing := np.isnan(start.centre)).any():
            return to_points(model, start.centre[None])
        if missing.all():
            return np.empty((0, model.dimensions))
        generator = streams.generator(self._plan.seed, streams.Purpose.START)
        fixed = {
            p.name: np.repeat(start.centre[p.rows].reshape(*p.free_shape, 1), count, -1)
            for p in model.parameters
        }
        fallback = generator.standard_normal((model.dimensions, count))
        return draw_positions(model, generator, count, fallback, fixed).T

    def ask(self) -> Array:
        search, model = self._search, self._model
        if search.climbing:
            return search.ask()
        given, (least, most) = self._given(), policy.THRIFTY_POOL
        if len(given) and not self._plan.settings.search:
            return np.ascontiguousarray(given)
        generator = streams.generator(self._plan.seed, streams.Purpose.SEARCH, search.pools)
        near = np.nan_to_num(given[0]) if len(given) else np.zeros(model.dimensions)
        decades = (0.5 if len(given) else 2) + search.pools - search.rounds
        drawn = draw_candidates(model, generator, min(least << search.pools, most), near, decades)
        return drawn if search.pools else np.concatenate([given, drawn])

    def tell(self, points: Array, log_densities: Array) -> bool:
        """Return whether the search is over."""
        search, settings = self._search, self._plan.settings
        if search.climbing:
            search.tell(self._model, log_densities)
        else:
            self._start(points, log_densities)
        if search.climbing or not search.rounds:
            return False
        least, most = (
            policy.THRIFTY_ROUNDS if settings.temperatures == 1 else policy.TEMPERED_ROUNDS
        )
        is_sure = search.rounds >= least and search.is_sure(self._model)
        return is_sure or search.pools >= most or not settings.search

    def _start(self, points: Array, log_densities: Array) -> None:
        search, given = self._search, 0 if self._search.pools else len(self._given())
        if given and not (log_densities[:given] > -np.inf).any():
            message = (
                "The log density is not finite at the given start, "
                f"{describe_point(self._model, points[0])}. Start elsewhere."
            )
            raise RunFailure("bad_start", message)
        climbers = policy.THRIFTY_CLIMBERS if self._plan.settings.search else policy.GIVEN_CLIMBERS
        search.start(points, log_densities, given, climbers)
        if not search.rounds and search.pools >= policy.MOST_EMPTY_POOLS:
            message = (
                "The likelihood was -inf or NaN at every point that was tried, such as "
                f"{describe_point(self._model, points[0])}. Give `init`, or narrower priors."
            )
            raise RunFailure("no_start", message)
