"""What moves have in common, under emcee's protocol, so that its moves and users' own run too."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tilewalk.ensemble.density import widened
from tilewalk.ensemble.errors import BadUse, invalid
from tilewalk.ensemble.state import State
from tilewalk.tracing.graph import Array

Random = np.random.RandomState
Proposal = tuple[Array, Array]  # the points, and log q(back) - log q(forth) for each


class Model(NamedTuple):
    """What a move's `propose` is given."""

    log_prob_fn: Callable[..., Any]
    compute_log_prob_fn: Callable[[Array], tuple[Array, Array | None]]
    map_fn: Callable[..., Any]
    random: Random


class Move:
    def propose(self, model: Model, state: State) -> tuple[State, Array]:
        """Take one step, and return the new state and which walkers accepted."""
        raise NotImplementedError("A move must define `propose(model, state)`.")

    def tune(self, state: State, accepted: Array) -> None:
        """Called after each step of a run with `tune=True`."""

    def update(
        self, old_state: State, new_state: State, accepted: Array, subset: Array | None = None
    ) -> State:
        """Move the accepted walkers. `new_state` has a row for each walker in the mask `subset`."""
        taken = accepted if subset is None else accepted[subset]
        moved = accepted if subset is None else accepted & subset
        if not taken.any():
            return old_state
        if (new_state.blobs is None) != (old_state.blobs is None):
            raise invalid(
                "The function must give blobs at every allowed point or at none. A start that "
                "comes with its `log_prob` must come with its `blobs` too."
            )
        old_state.coords[moved] = new_state.coords[taken]
        old_state.log_prob[moved] = new_state.log_prob[taken]
        if new_state.blobs is not None:
            old_state.blobs = widened(old_state.blobs, new_state.blobs)
            old_state.blobs[moved] = new_state.blobs[taken]
        return old_state

    def _decide(self, model: Model, state: State, group: Array, proposal: Proposal) -> Array:
        """The Metropolis-Hastings rule, for the walkers in the mask `group`."""
        points, log_factors = proposal
        offered = State(points, *model.compute_log_prob_fn(points))
        accepted = np.zeros(len(group), bool)
        with np.errstate(invalid="ignore"):  # from -inf to -inf is refused
            log_ratio = offered.log_prob - state.log_prob[group] + log_factors
        accepted[group] = log_ratio > -model.random.standard_exponential(len(points))
        self.update(state, offered, accepted, group)
        return accepted


class MHMove(Move):
    """Each walker moves alone, by `proposal_function(coords, random) -> (points, log_factors)`."""

    def __init__(
        self, proposal_function: Callable[[Array, Random], Proposal], ndim: int | None = None
    ) -> None:
        self.get_proposal, self.ndim = proposal_function, ndim

    def propose(self, model: Model, state: State) -> tuple[State, Array]:
        walkers, dimensions = state.coords.shape
        if self.ndim not in (None, dimensions):
            raise invalid(f"The move has {self.ndim} dimensions, and the walkers {dimensions}.")
        proposal = self.get_proposal(state.coords.copy(), model.random)
        return state, self._decide(model, state, np.ones(walkers, bool), proposal)


class RedBlueMove(Move):
    """Groups of walkers move in turn, each by the positions of the others.

    Foreman-Mackey et al. (2013), "emcee: the MCMC hammer". Subclasses define `get_proposal`.
    """

    def __init__(
        self, nsplits: int = 2, randomize_split: bool = True, live_dangerously: bool = False
    ) -> None:
        if nsplits < 2:
            raise invalid("`nsplits` must be 2 or more.")
        self.nsplits = int(nsplits)
        self.randomize_split, self.live_dangerously = randomize_split, live_dangerously

    def setup(self, coords: Array) -> None:
        """Called before each step."""

    def get_proposal(self, sample: Array, complement: list[Array], random: Random) -> Proposal:
        raise NotImplementedError("Define `get_proposal(sample, complement, random)`.")

    def propose(self, model: Model, state: State) -> tuple[State, Array]:
        walkers, dimensions = state.coords.shape
        if walkers < (least := max(self.nsplits, 0 if self.live_dangerously else 2 * dimensions)):
            raise invalid(f"{type(self).__name__} needs at least {least} walkers here.", BadUse)
        self.setup(state.coords)
        order = model.random.permutation(walkers) if self.randomize_split else np.arange(walkers)
        groups = list(order % self.nsplits == np.arange(self.nsplits)[:, None])
        accepted = np.zeros(walkers, bool)
        for group in groups:
            others = [state.coords[other] for other in groups if other is not group]
            proposal = self.get_proposal(state.coords[group], others, model.random)
            accepted |= self._decide(model, state, group, proposal)
        return state, accepted
