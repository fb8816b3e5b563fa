"""The parts of warm-up that go back to the search: rescuing strays, and looking for thin arms.

Both are pooled. They look at the walkers of all ensembles, and what they find goes to all.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewalk_engine.backends.ensemble import Ensemble
from tilewalk_engine.common import policy, streams
from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.run.rescue import rescue, strays
from tilewalk_engine.samplers.posterior import Posterior
from tilewalk_engine.samplers.sampler import FitsModes, SamplerState, TakesArms
from tilewalk_engine.search.arms import find_arms
from tilewalk_engine.search.rounds import Search


def add_arms(
    posterior: Posterior,
    seed: int,
    search: Search,
    ensembles: list[Ensemble],
    sampler: TakesArms[Any],
    state: SamplerState,
) -> None:
    if ensembles[0].rungs == 1:  # hot rungs enter the arms by themselves
        points = np.concatenate([ensemble.points for ensemble in ensembles])
        fitted, log_mass = sampler.fit(state), search.modes.found[0].log_mass
        generator = streams.generator(seed, streams.Purpose.ARMS)
        arms, weights = find_arms(posterior, points, fitted, log_mass, generator)
        if arms:
            sampler.add_arms(state, arms, weights)


@dataclass
class Exploration:
    strays: AnyArray  # marks the walkers of all ensembles, at the end of the window before
    sought_arms: bool = False


@dataclass(frozen=True)
class Explorer:
    """Each method changes nothing until its last evaluation, so an interrupted one can rerun."""

    exploration: Exploration
    posterior: Posterior
    seed: int
    search: Search
    ensembles: list[Ensemble]
    sampler: FitsModes[Any]
    state: SamplerState

    def needs_arms(self, steps: int) -> bool:
        return (
            self.state.window is not None
            and steps == self.state.window.start >= policy.ARMS_STEP
            and self.state.mixing.far_from_gaussian
            and not self.exploration.sought_arms
        )

    def add_arms(self) -> None:
        add_arms(self.posterior, self.seed, self.search, self.ensembles, self.sampler, self.state)
        self.exploration.sought_arms = True

    def rescue(self, steps: int) -> tuple[int, bool]:
        """Look into walkers that have strayed for a whole window.

        Return how many were moved, and whether the real modes changed.
        """
        search, exploration = self.search, self.exploration
        now = strays(self.ensembles, search.modes)
        if not (suspects := now & exploration.strays).any():
            exploration.strays = now
            return 0, False
        generator = streams.generator(self.seed, streams.Purpose.RESCUE, steps.bit_length())
        modes = search.modes.copy()
        moved = rescue(self.posterior, self.ensembles, modes, suspects, generator)
        before = {id(mode.extent) for mode in search.modes.real}
        if changed := before != {id(mode.extent) for mode in modes.real}:
            self.sampler.refit(self.state, [mode.extent for mode in modes.real])
            exploration.sought_arms = False  # they went with the old fit
        search.modes, exploration.strays = modes, now & ~moved
        return int(moved.sum()), changed
