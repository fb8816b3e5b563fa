"""What a gradient sampler's trajectories show: divergences, and how well the energy mixes."""

from dataclasses import dataclass, field

import numpy as np

from tilewalk_engine.backends.ensemble import EnergySums, Walk
from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import AnyArray, Array


@dataclass
class Trajectories:
    divergences: int = 0
    divergent_points: Array | None = None  # rows: where the first of them began
    energies: dict[int, EnergySums] = field(default_factory=dict)  # by ensemble
    # For each divergence, the next stored draw's place in (draws, all walkers). None if too many.
    divergent_draws: AnyArray | None = field(default_factory=lambda: np.zeros(0, int))

    def add(self, walks: list[Walk], draws: AnyArray) -> None:
        """`draws` numbers the stored draw that each record, and then the last step, leads to."""
        if any(walk.divergences for walk in walks):
            self._locate(walks, draws)
        for number, walk in enumerate(walks):
            self.divergences += walk.divergences
            if walk.divergent_points is not None and len(walk.divergent_points):
                self._keep(walk.divergent_points)
            if sums := walk.energies:
                before = self.energies.get(number)
                self.energies[number] = before + sums if before else sums

    def _locate(self, walks: list[Walk], draws: AnyArray) -> None:
        known, total = self.divergent_draws, self.divergences + sum(w.divergences for w in walks)
        given = [walk.divergence_counts for walk in walks if walk.divergence_counts is not None]
        if known is None or not given or total > policy.DIVERGENT_DRAWS:
            self.divergent_draws = None
            return
        counts = np.diff(np.hstack(given), axis=0, prepend=0).astype(int)
        records, walkers = np.nonzero(counts)
        places = np.repeat(draws[records] * counts.shape[1] + walkers, counts[records, walkers])
        self.divergent_draws = np.sort(np.concatenate([known, places]))

    def _keep(self, points: Array) -> None:
        kept = points[:0] if self.divergent_points is None else self.divergent_points
        most = min(policy.DIVERGENT_POINTS, policy.DIVERGENT_NUMBERS // points.shape[1] + 1)
        if len(kept) < most:
            self.divergent_points = np.concatenate([kept, points[: most - len(kept)]])

    @property
    def energy_mixing(self) -> float | None:
        """The worst ensemble's E-BFMI (Betancourt 2016, arXiv:1604.00695)."""
        found = [
            sums.squared_changes / spread
            for sums in self.energies.values()
            if sums.count and (spread := sums.squared_offsets - sums.offsets**2 / sums.count) > 0
        ]
        return min(found, default=None)
