"""The search for modes where the density is costly: rounds of candidates, and climbs from them."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.random import Generator

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.model.coordinates import unbounded
from tilewalk_engine.model.model import Model
from tilewalk_engine.model.prior import draw_positions
from tilewalk_engine.samplers.ellipsoid import Ellipsoid
from tilewalk_engine.samplers.metric import Dense
from tilewalk_engine.samplers.mode import Mode
from tilewalk_engine.search.oddness import oddest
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
    pool: Array | None = None  # this round's candidates and their log densities, until scouts leave
    learnt: int = 0  # warm-up's rounds before this one began
    hills: int = 0  # on which the last round's climbs ended, however low
    is_rugged: bool = False  # it has found peaks that are apart, so there may be more

    @property
    def climbing(self) -> list[Climber]:
        return [climber for climber in self.climbers if not climber.has_ended]

    @property
    def _high(self) -> list[Climber]:
        """Those that are near enough to the first, which is the highest, to matter."""
        least = self.climbers[0].log_density - policy.LIGHT_REGION
        return [climber for climber in self.climbers if climber.log_density > least]

    def start(self, points: Array, log_densities: Array, given: int, scouts: bool) -> None:
        """From the best of the first `given` points, the best of all, and any others.

        With no `scouts` to look among them, every given point is climbed from.
        """
        climbers = policy.THRIFTY_CLIMBERS if scouts else given or policy.GIVEN_CLIMBERS
        self.pools += 1
        if not len(usable := np.flatnonzero(log_densities > -np.inf)):
            return
        self.rounds += 1
        self.pool = np.column_stack([points, log_densities])[usable] if scouts else None
        ranked = usable[np.argsort(-log_densities[usable], kind="stable")]
        own, drawn = ranked[ranked < given], ranked[ranked >= given]
        others = usable[usable >= given]
        order = [*own[: policy.GIVEN_CLIMBERS], *drawn[: climbers // 2], *others, *own]
        self._launch(points, log_densities, list(dict.fromkeys(order))[:climbers])

    def _launch(self, points: Array, log_densities: Array, places: list[int]) -> None:
        low, high = np.quantile(points[log_densities > -np.inf], [0.25, 0.75], axis=0)
        for place in places:
            point = points[place].copy()
            spread = np.where(high > low, high - low, np.where(point == 0, 1, np.abs(point)))
            widths = np.maximum(policy.FIRST_AXES * spread, 1e-9 * np.abs(point))
            self.climbers.append(Climber.at(point, float(log_densities[place]), widths))

    @property
    def wants_scouts(self) -> bool:
        """Once the highest climb has ended, its peak shows which candidates are odd."""
        if self.pool is None:
            return False
        return max(self.climbers, key=lambda climber: climber.log_density).has_ended

    def nearer(self, generator: Generator, candidates: Array) -> Array:
        """The same, drawn some way in towards the highest peak, near which others often lie."""
        peak = self.climbers[0].point
        return np.asarray(
            peak + generator.random((len(candidates), 1)) ** 0.5 * (candidates - peak)
        )

    def send_scouts(self, model: Model, points: Array, log_densities: Array) -> None:
        """Climb from the candidates that are highest for their distance from the known peaks.

        One call thus tests for a mode's basin, where a climb takes hundreds.
        """
        assert self.pool is not None
        pool = np.vstack([self.pool, np.column_stack([points, log_densities])])
        pool, self.pool = pool[pool[:, -1] > -np.inf], None
        points, log_densities, best = pool[:, :-1], pool[:, -1], self.climbers[0].log_density
        peaks = [climber for climber in self._high if climber.has_ended]
        odd = oddest(model, peaks, points, best - log_densities)
        self._launch(points, log_densities, odd.tolist())

    def ask(self) -> Array:
        shares = np.array(policy.PATH_SHARES)[:, None]
        paths = [low.point + shares * (high.point - low.point) for low, high in self._paths()]
        return np.concatenate([climber.ask() for climber in self.climbing] + paths)

    def _paths(self) -> list[tuple[Climber, Climber]]:
        """From each climber that has found its slope to the nearest top above it, lowest first."""
        tops, paths = [climber for climber in self._high if climber.is_near_top], []
        for low in reversed(self.climbing):
            higher = [top for top in tops if top.log_density > low.log_density]
            if higher and low.is_trying and len(low.gains) >= policy.OWN_ITERATIONS:
                paths.append((low, min(higher, key=lambda top: top.squared_distance(low.point))))
        return paths

    def _join(self, along: Array) -> None:
        """Two climbers with no valley between them are on one hill (Ursem 1999)."""
        rows = along.reshape(-1, len(policy.PATH_SHARES))
        for (low, high), between in zip(self._paths(), rows, strict=True):
            heights = np.array([low.log_density, *between, high.log_density])
            if (heights > np.maximum.accumulate(heights) - policy.RIPPLE).all():
                high.finds += low.finds
                self.climbers = [climber for climber in self.climbers if climber is not low]

    def tell(self, model: Model, log_densities: Array) -> None:
        bounded, climbing = ~unbounded(model), self.climbing
        ends = np.cumsum([len(climber.ask()) for climber in climbing])
        *each, along = np.split(log_densities, ends)
        self._join(along)
        for climber, own in zip(climbing, each, strict=True):
            climber.tell(own, bounded)
            climber.point = model.angles.in_window(climber.point)
        self.climbers.sort(key=lambda climber: -climber.log_density)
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

    def end_round(self) -> None:
        """The peaks stay, so that later climbs join them early, and scouts look elsewhere."""
        self.hills = len(self.climbers)
        self.climbers = [replace(climber, finds=0) for climber in self._high]

    def peaks(self, model: Model) -> list[Mode]:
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
        if not found:
            return []
        highest = max(found, key=lambda mode: mode.log_density)
        least = highest.log_mass - policy.LIGHT_REGION
        return [mode for mode in found if mode.log_mass > least]


def _explains(leader: Climber, other: Climber) -> bool:
    """Whether the lower climber is beside the leader, or on the slope that its peak predicts."""
    if not leader.is_scaled:
        return False
    fall, found = 0.5 * leader.squared_distance(other.point), leader.log_density - other.log_density
    if fall < policy.SAME_PEAK * (1 if leader.has_ended else 0.25):
        return True
    return leader.has_ended and abs(found - fall) < policy.EXPLAINED_FALL * fall
