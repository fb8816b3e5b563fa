"""The search, in rounds of climbs. It goes on while its finds suggest that there is more."""

from dataclasses import dataclass, field, replace

import numpy as np

from tilewalk_engine.common import policy, streams
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.model.angles import Angles
from tilewalk_engine.model.bad_density import no_start
from tilewalk_engine.samplers.mode import Modes
from tilewalk_engine.samplers.posterior import Posterior
from tilewalk_engine.search import budget, candidates
from tilewalk_engine.search.climb import Climb, climb
from tilewalk_engine.search.method import Method
from tilewalk_engine.search.modes import add_base, add_best_guess, add_bulk, add_peaks
from tilewalk_engine.search.noise import is_noise
from tilewalk_engine.search.spikes import spike_starts


@dataclass
class Search:
    modes: Modes = field(default_factory=Modes)
    rounds: int = 0
    skipped: bool = False  # then one climb only finds where to start
    seam: Array | None = None  # where each angle's turn begins, for comparing peaks
    cut: Array | None = None  # and for sampling, once the search has finished

    @property
    def finished(self) -> bool:
        if not self.modes.found or self.skipped:
            return bool(self.modes.found)
        rugged = len(self.modes.found) > 1
        doubtful = (
            self.rounds < policy.LEAST_RUGGED_ROUNDS or self._fewest_finds < policy.SURE_FINDS
        )
        return self.rounds >= policy.MOST_ROUNDS or not (rugged and doubtful)

    @property
    def incomplete(self) -> bool:
        """An isolated mode that only one climb found is a sign of others that none did."""
        return len(self.modes.found) > 1 and self._fewest_finds == 1

    @property
    def _fewest_finds(self) -> int:
        return min(
            (mode.finds for mode in self.modes.real if mode.isolated), default=policy.SURE_FINDS
        )

    def cut_angles(self, angles: Angles) -> None:
        """Put each angle's window where it parts no mode."""
        self.cut = angles.widest_gap(np.array([mode.extent.centre for mode in self.modes.real]))
        for mode in self.modes.found:
            centre = angles.cut_at(self.cut).in_window(mode.extent.centre)
            mode.extent = replace(mode.extent, centre=centre)

    def next_round(
        self, posterior: Posterior, seed: int, given: Array, *, rough: bool = False
    ) -> None:
        """`given` holds the user's own starting points, if any. `rough` is as for `climb`."""
        generator = streams.generator(seed, streams.Purpose.SEARCH, self.rounds)
        climbers = budget.affordable_climbs(posterior, policy.ROUND_SECONDS)
        climbers = int(np.clip(climbers, *policy.CLIMBERS))
        is_lost = self.rounds > 0 and not self.modes.found  # then no prior's scale is believed
        count, vast = budget.pool_size(posterior, rough), 0 if is_lost else policy.VAST_DRAW
        pool = candidates.draw(posterior.model, generator, count, vast=vast)
        starts = _starts(posterior, pool, climbers, generator)
        if self.rounds and len(starts):
            # A scan leads to the highest peak, so the others must stay free to find lower ones.
            starts[::2] = candidates.scan(posterior, starts[::2], pool, generator)
        given = given[: 0 if self.rounds else policy.GIVEN_CLIMBERS]
        starts = np.concatenate([given, starts])[: 1 if self.skipped else None]
        if len(starts):
            # The round changes nothing until it is whole, so an interrupted one can be run again.
            modes = self.modes.copy()
            finds = np.where(np.arange(len(starts)) < len(given), policy.SURE_FINDS, 1)
            result = climb(posterior, starts, generator, rough=rough)
            seam = _gather(posterior.model.angles, result, self.seam)
            add_peaks(posterior, modes, result, finds, generator)
            add_bulk(posterior, modes, result, generator)
            if not modes.found:
                add_best_guess(posterior, modes, starts[0], generator)
            if self.skipped:
                del modes.found[1:]
            else:
                if len(spikes := spike_starts(posterior, modes, generator, rough=rough)):
                    result = climb(posterior, spikes, generator, rough=rough)
                    _gather(posterior.model.angles, result, seam)
                    add_peaks(posterior, modes, result, np.ones(len(spikes)), generator)
                add_base(posterior, modes, generator)
            self.modes, self.seam = modes, seam
        elif self.rounds + 1 == policy.MOST_ROUNDS and not self.modes.found:
            raise no_start(posterior.model, pool[0], posterior.failed_solves(pool[:1])[0])
        self.rounds += 1


def _gather(angles: Angles, result: Climb[Method], seam: Array | None) -> Array:
    """Turn the climbers' angles into one turn, so that each peak is in one place."""
    if seam is None:
        best = angles.in_window(result.ends.points[result.log_densities.argmax()])
        seam = best[angles.rows] - policy.SEAM_TURNS * angles.period
    for places in (result.ends, result.best_elbo):
        places.points[:] = angles.cut_at(seam).in_window(places.points)
    return seam


def _starts(
    posterior: Posterior, pool: Array, climbers: int, generator: np.random.Generator
) -> Array:
    log_densities = posterior.log_density(pool)
    best = np.argsort(-log_densities, kind="stable")[: 4 * climbers]
    log_densities[best[is_noise(posterior, pool[best], log_densities[best])]] = -np.inf
    ranked = np.argsort(-log_densities, kind="stable")[: np.isfinite(log_densities).sum()]
    # The best candidates tend to share a basin, so half of the climbers start elsewhere.
    others = generator.permutation(ranked[climbers // 2 : max(climbers, len(ranked) * 4 // 5)])
    near_zero = generator.uniform(-1, 1, (policy.STARTS_NEAR_ZERO, pool.shape[1]))
    near_zero = near_zero[np.isfinite(posterior.log_density(near_zero))]
    return np.concatenate([pool[ranked[: climbers // 2]], near_zero, pool[others[:climbers]]])[
        :climbers
    ]
