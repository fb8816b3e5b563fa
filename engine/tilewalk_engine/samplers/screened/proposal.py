"""Draws from a mixture, of which a surrogate lets only the promising ones be paid for.

This is delayed acceptance (Christen and Fox 2005) with a first stage that ignores the walker's
place, as in Tierney's (1994) rejection sampling chain. What passes is a draw from the mixture times
the chance of passing. That product is known at every point, so the second stage corrects any
surrogate exactly, and a batch of any length can be evaluated at once.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.samplers.screened.mixture import Mixture
from tilewalk_engine.samplers.screened.surrogate import Piece


def flattened(log_densities: Array, peak: float, flattening: float) -> Array:
    """Tempered near the peak only, since a heavy tail might otherwise have no finite mass."""
    return log_densities + np.clip(flattening * (peak - log_densities), 0, policy.MOST_FLATTENING)


@dataclass(frozen=True)
class Proposal:
    mixture: Mixture
    pieces: list[Piece]  # one for each component
    boosts: Array  # for each component: the log of the factor by which its mode is oversampled
    flattening: float = 0.0  # one less the inverse temperature that it aims at
    trust: float = 0.0  # the power of the surrogate's verdict; with 0, everything passes
    level: float = 0.0  # the surrogate's log weight from which a point is sure to pass
    bypass: float = 1.0  # the chance of passing whatever the surrogate says

    @property
    def _freedom(self) -> int:
        return policy.EXPLORING_FREEDOM if self.flattening else policy.PROPOSAL_FREEDOM

    def _judged(self, points: Array) -> tuple[Array, Array]:
        """The mixture's log density, and the log weight that the surrogate expects, or NaN."""
        distances = self.mixture.distances(points)
        log_density = self.mixture.log_density(distances, self._freedom)
        expected = np.full(len(points), np.nan)
        nearest = self.mixture.affinities(distances).argmax(axis=0)
        for component, piece in enumerate(self.pieces):
            if len(piece.coefficients):
                own = nearest == component
                guess = piece(self.mixture.whitened(points[own], component))
                guess = flattened(guess, piece.peak, self.flattening)
                expected[own] = guess + self.boosts[component]
        return log_density, expected - log_density

    def _chances(self, expected: Array) -> Array:
        """Between `bypass` and 1, whatever the surrogate gives."""
        verdict = np.exp(np.fmin(self.trust * (expected - self.level), 0))
        return np.asarray(self.bypass + (1 - self.bypass) * verdict)

    def log_density(self, points: Array) -> Array:
        """Of the draws that pass, times the share that do."""
        log_density, expected = self._judged(points)
        return log_density + np.log(self._chances(expected))

    def draw(self, generator: Generator, tries: int) -> tuple[Array, Array, Array]:
        """The points that pass, their `log_density`, and the chance that each try had."""
        points = self.mixture.draw(generator, tries, self._freedom)
        log_density, expected = self._judged(points)
        chances = self._chances(expected)
        passed = generator.random(tries) < chances
        return points[passed], (log_density + np.log(chances))[passed], chances

    def tuned(
        self, generator: Generator, points: Array, log_densities: Array, weights: Array
    ) -> tuple["Proposal", float]:
        """With the screen that suits this weighted sample of its target, and its passing share."""
        log_density, expected = self._judged(points)
        if not (known := np.isfinite(expected)).any():
            return self, 1.0
        tried = self._judged(self.mixture.draw(generator, policy.PILOT_TRIES, self._freedom))[1]
        order = np.argsort(expected[known], kind="stable")
        mass = np.cumsum(weights[known][order])
        level = min(
            expected[known][order][np.searchsorted(mass, policy.SCREENED_MASS * mass[-1])],
            np.quantile(np.nan_to_num(tried, nan=np.inf), 1 - policy.LEAST_PASSING, method="lower"),
        )
        options = []
        for trust in policy.SURROGATE_TRUSTS:
            option = replace(self, trust=trust, level=float(level), bypass=0.0)
            odds = policy.BYPASS_SHARE / (1 - policy.BYPASS_SHARE)
            option = replace(option, bypass=odds * float(option._chances(tried).mean()))
            chances, passing = option._chances(expected), float(option._chances(tried).mean())
            log_weights = log_densities - log_density - np.log(chances)
            cost = np.logaddexp.reduce(np.log(weights) + log_weights) + np.log(passing)
            options.append((cost, option, passing))
        return min(options, key=lambda each: each[0])[1:]
