"""Takes a sampler's steps: on a server if it can, and otherwise here, with a warning."""

from functools import partial
from typing import Any

import numpy as np

from tilewalk.client import Client
from tilewalk.ensemble.arguments import Mixture
from tilewalk.ensemble.density import Density
from tilewalk.ensemble.errors import invalid
from tilewalk.ensemble.moves import Model
from tilewalk.ensemble.outside_walk import MOST_DIMENSIONS, OutsideWalk
from tilewalk.ensemble.server_walk import Taken, Unfit, server_obstacle
from tilewalk.ensemble.state import State, Steps
from tilewalk.ensemble.walking import Walk
from tilewalk.errors import warn
from tilewalk.tracing.checking import is_same

_COST = (
    "The steps are taken in Python, at about emcee's speed, with a call of the function for each "
    "walker at each step."
)
_STRAYS = (
    "Some walkers start on a bound, or where the probability is 0. The compiled model takes over "
    "once none is left there."
)


class Stepper:
    def __init__(
        self, density: Density, mixture: Mixture, server: str | Client | None, dimensions: int
    ) -> None:
        self.density, self._mixture = density, mixture
        self.random = np.random.RandomState()
        self.pool: Any = None
        self._lasting = mixture.obstacle() or server_obstacle(server)  # for the sampler's life
        self._obstacle = self._lasting  # for this run
        self._walk = None if self._lasting else Walk(density.original, server, mixture.fields())
        may_learn = self._walk and mixture.is_default and dimensions <= MOST_DIMENSIONS
        self._outside = OutsideWalk(density, server) if may_learn else None
        self._is_untraced = False
        self._warned: set[str] = set()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"pool": None}

    def set_random_state(self, state: Any) -> None:
        self.random.set_state(state)
        for walk in filter(None, [self._walk, self._outside]):
            walk.forget_job()

    def prepare(self, state: State) -> None:
        """Decide where a run from this state goes, and complete the state."""
        self._obstacle = self._lasting
        self._is_untraced &= bool(self._lasting)
        if not self._obstacle and state.coords.dtype != float:
            self._obstacle = f"The walkers are {state.coords.dtype}, and servers have only float64."
        if self._walk and not self._obstacle:
            try:
                self._walk.trace(state.coords)
            except Unfit as unfit:
                self._obstacle = f"The function cannot be traced. {unfit}"
                self._is_untraced = True
                # A function that failed at the start may be mended, or be started elsewhere.
                self._lasting = self._obstacle if unfit.lasts else None
        if not self._obstacle:  # the function may have changed, and is cheap enough to call again
            state.log_prob, state.blobs = self.density.compute(state.coords)
        elif state.log_prob is None or self._is_stale(state):
            if self._outside and state.log_prob is not None:
                self._outside.forget_job()
            state.log_prob, state.blobs = self.density.compute(state.coords, self.pool)
        state.log_prob = np.array(state.log_prob, float)
        state.blobs = None if state.blobs is None else np.array(state.blobs)
        if state.log_prob.shape != state.coords.shape[:1] or np.isnan(state.log_prob).any():
            raise invalid("The start's `log_prob` must have a number, not NaN, for each walker.")

    def _is_stale(self, state: State) -> bool:
        """Whether the function has changed since the state was made. A noisy one has not."""

        def call() -> float:
            return float(self.density.compute(state.coords[best : best + 1], self.pool)[0][0])

        if np.shape(state.log_prob) != state.coords.shape[:1] or np.isnan(state.log_prob).any():
            return False  # it is refused
        best = int(np.argmax(state.log_prob))
        return not is_same(now := call(), float(state.log_prob[best])) and is_same(now, call())

    def take(
        self, state: State, most: int, left: float, thin: int, *, tune: bool, progress: bool
    ) -> Taken:
        """Up to `most` of the steps `left` from a server, or else one from here.

        A compiled model's steps lack their blobs.
        """
        if self._walk and not self._obstacle:
            if not self._walk.can_start(state):
                self._warn(_STRAYS)
            else:
                try:
                    return self._walk.take(state.coords, most, thin, self.random, progress)
                except Unfit as unfit:
                    self._obstacle = f"The server cannot take these steps. {unfit}"
                    self._lasting = self._obstacle if unfit.lasts else None
        if self._obstacle:
            outside = self._outside if self._is_untraced else None
            self._warn(self._obstacle, outside.cost(state.coords) if outside else _COST)
            if outside and outside.suits(state.coords, left, thin):
                try:
                    return outside.take(
                        state.coords, most, left, thin, self.random, progress, self.pool
                    )
                except Unfit as unfit:
                    self._outside = None
                    self._warn(f"A server cannot propose them. {unfit}")
        return self._take_here(state, thin, tune), None

    def _warn(self, reason: str, cost: str = _COST) -> None:
        if reason not in self._warned:
            self._warned.add(reason)
            warn(f"{cost} {reason}")

    def _take_here(self, start: State, thin: int, tune: bool) -> Steps:
        compute = partial(self.density.compute, pool=self.pool)
        mapping = map if self.pool is None else self.pool.map
        model = Model(self.density.function, compute, mapping, self.random)
        state = start.copy()  # moves write into it
        total = np.zeros(len(state.coords))
        for _ in range(thin):
            move = self._mixture.choose(self.random)
            state, accepted = move.propose(model, state)
            if tune:
                move.tune(state, accepted)
            total += accepted
        return Steps.of(state, total / thin)
