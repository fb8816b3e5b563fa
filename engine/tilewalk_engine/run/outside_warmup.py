"""Steers an outside job's search and warm-up, by its settings and by what they find.

They alternate, since only warm-up can tell whether two climbs ended on one ridge or in two modes.
"""

import numpy as np

from tilewalk_engine.common import policy, streams
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.common.faults import RunFailure
from tilewalk_engine.model.bad_density import describe_point
from tilewalk_engine.model.coordinates import to_points
from tilewalk_engine.model.model import Model
from tilewalk_engine.model.prior import draw_positions
from tilewalk_engine.run.outside_state import Outside
from tilewalk_engine.run.plan import Plan
from tilewalk_engine.samplers.screened.learning import Learning
from tilewalk_engine.search.thrifty import draw_candidates


class OutsideWarmup:
    def __init__(self, model: Model, plan: Plan, outside: Outside) -> None:
        self._model, self._plan = model, plan
        self._outside, self._search = outside, outside.search

    def generator(self) -> np.random.Generator:
        self._outside.generators += 1
        return streams.generator(self._plan.seed, streams.Purpose.WARMUP, self._outside.generators)

    def _given(self) -> Array:
        """The user's walkers, or their `init` with draws for what it leaves out, or nothing."""
        model, start, count = self._model, self._plan.start, policy.MOST_GIVEN
        generator = streams.generator(self._plan.seed, streams.Purpose.START)
        if start.walkers is not None:
            return model.angles.in_window(generator.permutation(start.walkers)[:count])
        if not (missing := np.isnan(start.centre)).any():
            return to_points(model, start.centre[None])
        if missing.all():
            return np.empty((0, model.dimensions))
        fixed = {
            p.name: np.repeat(start.centre[p.rows].reshape(*p.free_shape, 1), count, -1)
            for p in model.parameters
        }
        fallback = generator.standard_normal((model.dimensions, count))
        return draw_positions(model, generator, count, fallback, fixed).T

    def ask(self) -> Array:
        search, model = self._search, self._model
        if self._outside.stage == "warmup":
            assert self._outside.learning
            return self._outside.learning.ask(self.generator())
        if search.climbing and not search.wants_scouts:
            return model.angles.in_window(search.ask())
        given, (least, most) = self._given(), policy.THRIFTY_POOL
        generator, count = self.generator(), min(least << search.pools, most)
        if len(given) and not self._plan.settings.search:  # it keeps to the box that they span
            shape = (count if search.pools else 0, model.dimensions)
            drawn = generator.uniform(given.min(axis=0), given.max(axis=0), shape)
        else:
            near = np.nan_to_num(given[0]) if len(given) else np.zeros(model.dimensions)
            decades = (0.5 if len(given) else 2) + search.pools - search.rounds
            drawn = draw_candidates(model, generator, count, near, decades)
        if search.wants_scouts:
            return search.nearer(generator, drawn)
        return drawn if search.pools else np.concatenate([given, drawn])

    def climb(self, points: Array, log_densities: Array) -> bool:
        """Return whether that ends a round of the search."""
        search, trail = self._search, np.column_stack([points, log_densities])
        if self._outside.trail is not None:
            trail = np.vstack([self._outside.trail, trail])
        self._outside.trail = trail[trail[:, -1] > trail[:, -1].max() - policy.LIGHT_REGION]
        if search.wants_scouts:
            search.send_scouts(self._model, points, log_densities)
        elif search.climbing:
            search.tell(self._model, log_densities)
        else:
            self._start(points, log_densities)
        return bool(search.climbers and not search.climbing and search.pool is None)

    def take_peaks(self) -> None:
        """Pass a round's finds on to warm-up."""
        outside = self._outside
        outside.learning = outside.learning or Learning.empty(self._model.dimensions)
        outside.is_incomplete |= not outside.learning.add_peaks(self._search.peaks(self._model))
        self._search.end_round()
        self._choose_stage(outside.learning)

    def learn(self, points: Array, log_densities: Array) -> None:
        learning = self._outside.learning
        assert learning
        learning.tell(self.generator(), points, log_densities)
        self._choose_stage(learning)

    def _choose_stage(self, learning: Learning) -> None:
        outside, search, plan = self._outside, self._search, self._plan
        if (trail := outside.trail) is not None:
            trail[:, :-1] = self._model.angles.in_window(trail[:, :-1])
            outside.trail = learning.follow_leads(trail)
        least, each = policy.MOST_LEARNING_CALLS
        given = (plan.settings.warmup or 0) * plan.ensembles * plan.walkers
        may_learn = learning.calls < (given or least + each * self._model.dimensions**2)
        is_learning = may_learn and not learning.is_settled
        # A rugged density's fit is not worth finishing while a higher peak may turn up.
        if is_learning and len(learning.rounds) < search.learnt + policy.ROUNDS_TO_TELL_MODES:
            outside.stage = "warmup"
            return
        finds = min((mode.finds for mode in learning.modes().real), default=0)
        search.is_rugged |= len(learning.regions) > 1
        is_tempered = plan.settings.temperatures != 1
        fewest, most = policy.TEMPERED_ROUNDS if is_tempered else policy.THRIFTY_ROUNDS
        # With no search no scouts have left, so even a low hill calls for a second round.
        has_doubts = search.is_rugged or (search.hills > 1 and not plan.settings.search)
        is_sure = finds >= policy.SURE_FINDS and search.rounds >= fewest + has_doubts
        may_search = plan.settings.search or len(self._given()) > 1
        if may_search and not is_sure and search.pools < most:
            outside.stage, search.learnt = "start", len(learning.rounds)
        elif is_learning:
            outside.stage = "warmup"
        else:
            outside.is_incomplete |= may_search and search.is_rugged and finds < 2
            outside.stage = "tails"

    def _start(self, points: Array, log_densities: Array) -> None:
        search, given = self._search, 0 if self._search.pools else len(self._given())
        if given and not (log_densities[:given] > -np.inf).any():
            message = (
                "The log density is not finite at the given start, "
                f"{describe_point(self._model, points[0])}. Start elsewhere."
            )
            raise RunFailure("bad_start", message)
        search.start(points, log_densities, given, self._plan.settings.search or search.rounds > 0)
        if not search.rounds and search.pools >= policy.MOST_EMPTY_POOLS:
            message = (
                "The likelihood was -inf or NaN at every point that was tried, such as "
                f"{describe_point(self._model, points[0])}. Give `init`, or narrower priors."
            )
            raise RunFailure("no_start", message)
