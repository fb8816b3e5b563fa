"""The search for modes where the density is costly: rounds of candidates, and climbs from them."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.random import Generator

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.model.coordinates import unbounded
from tilewalk_engine.model.model import Model
from tilewalk_engine.model.prior import draw_positions
from tilewalk_engine.samplers.ellipsoid import Ellipsoid
from tilewalk_engine.samplers.metric import Dense
from tilewalk_engine.samplers.mode import REAL_SHARE, Mode
from tilewalk_engine.search.thrifty_climb import Climber


def draw_candidates(
    model: Model, generator: Generator, count: int, near: Array, decades: float
) -> Array:
    """From the priors. Where there is none, within so many `decades` of the size of `near`.

    The user's own code gets these points, so they are tamer than the ordinary search's.
    """
    shape = (model.dimensions, count)
    sizes = np.where(unbounded(model) & (near != 0), np.abs(near), 1)[:, None]
    spreads = 10 ** (decades * generator.uniform(-1, 1, shape) * generator.random(count))
    spreads = np.where(unbounded(model)[:, None], spreads, 1 + decades)
    wide = near[:, None] + sizes * spreads * generator.standard_normal(shape)
    return np.ascontiguousarray(draw_positions(model, generator, count, wide).T)


@dataclass
class ThriftySearch:
    climbers: list[Climber] = field(default_factory=list)
    pools: int = 0  # of candidates
    rounds: int = 0  # the pools that had a start in them
    name: Literal["search"] = "search"

    @property
    def climbing(self) -> list[Climber]:
        return [climber for climber in self.climbers if not climber.has_ended]

    def start(self, points: Array, log_densities: Array, given: int, climbers: int) -> None:
        """From the best of the first `given` points, the best of all, and any others."""
        self.pools += 1
        if not len(usable := np.flatnonzero(log_densities > -np.inf)):
            return
        self.rounds += 1
        ranked = usable[np.argsort(-log_densities[usable], kind="stable")]
        own, drawn = ranked[ranked < given], ranked[ranked >= given]
        order = [*own[: policy.GIVEN_CLIMBERS], *drawn[: climbers // 2], *usable[usable >= given]]
        low, high = np.quantile(points[usable], [0.25, 0.75], axis=0)
        for place in list(dict.fromkeys(order))[:climbers]:
            point = points[place].copy()
            spread = np.where(high > low, high - low, np.where(point == 0, 1, np.abs(point)))
            widths = np.maximum(policy.FIRST_AXES * spread, 1e-9 * np.abs(point))
            self.climbers.append(Climber.at(point, float(log_densities[place]), widths))

    def ask(self) -> Array:
        return np.concatenate([climber.ask() for climber in self.climbing])

    def tell(self, model: Model, log_densities: Array) -> None:
        bounded, climbing = ~unbounded(model), self.climbing
        for climber, own in zip(climbing, np.split(log_densities, len(climbing)), strict=True):
            climber.tell(own, bounded)
            climber.point = model.angles.in_window(climber.point)
        self.climbers.sort(key=lambda climber: -climber.log_density)
        if not climbing[0].is_trying or any(climber.has_ended for climber in climbing):
            self._thin_out(climbing)

    def _thin_out(self, moved: list[Climber]) -> None:
        """End the climbs that can show nothing new."""
        best, kept = self.climbers[0], list[Climber]()
        iterations = policy.THRIFTY_ITERATIONS + 2 * len(best.point)
        for climber in moved:
            deficit = best.log_density - climber.log_density - policy.LIGHT_REGION
            recent = climber.gains[-policy.STALLED_ITERATIONS :]
            is_slow = len(recent) < len(climber.gains) and policy.HOPEFUL * sum(recent) < deficit
            most = iterations * (1 if climber is not best else policy.LEADER_PATIENCE)
            climber.has_ended |= is_slow or len(climber.gains) >= most
        for climber in self.climbers:
            if leader := next((other for other in kept if _explains(other, climber)), None):
                leader.finds += climber.finds
            else:
                kept.append(climber)
        self.climbers = kept

    def modes(self, model: Model) -> list[Mode]:
        """Those that may matter, the heaviest first."""
        found = [
            Mode(
                Ellipsoid(model.angles.in_window(c.point), Dense.from_axes(c.axes)),
                c.log_density,
                c.log_mass,
                c.finds,
            )
            for c in self.climbers
        ]
        found.sort(key=lambda mode: -mode.log_mass)
        highest = max(found, key=lambda mode: mode.log_density)
        least = highest.log_mass - policy.LIGHT_REGION
        return [mode for mode in found if mode.log_mass > least]

    def is_sure(self, model: Model) -> bool:
        """Whether each heavy mode was reached so often that one like it is seldom missed."""
        modes = self.modes(model)
        heavy = [mode for mode in modes if mode.log_mass > modes[0].log_mass + np.log(REAL_SHARE)]
        is_rugged = len(heavy) > 1 and self.rounds == 1
        return not is_rugged and all(mode.finds >= policy.SURE_FINDS for mode in heavy)


def _explains(leader: Climber, other: Climber) -> bool:
    """Whether the lower climber is beside the leader, or on the slope that its peak predicts."""
    if not leader.is_scaled:
        return False
    fall, found = 0.5 * leader.squared_distance(other.point), leader.log_density - other.log_density
    if fall < policy.SAME_PEAK:
        return True
    return leader.has_ended and abs(found - fall) < policy.EXPLAINED_FALL * fall
