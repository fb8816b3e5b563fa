"""What a gradient sampler's trajectories show: divergences, and how well the energy mixes."""

from dataclasses import dataclass, field

import numpy as np

from tilewalk_engine.backends.ensemble import EnergySums, Walk
from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import Array


@dataclass
class Trajectories:
    divergences: int = 0
    divergent_points: Array | None = None  # rows: where the first of them began
    energies: dict[int, EnergySums] = field(default_factory=dict)  # by ensemble

    def add(self, walks: list[Walk]) -> None:
        for number, walk in enumerate(walks):
            self.divergences += walk.divergences
            if walk.divergent_points is not None and len(walk.divergent_points):
                self._keep(walk.divergent_points)
            if sums := walk.energies:
                before = self.energies.get(number)
                self.energies[number] = before + sums if before else sums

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
