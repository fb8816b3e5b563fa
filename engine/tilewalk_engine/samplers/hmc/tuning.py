"""What warm-up tunes on one rung: the coordinates, the metric, the step and the duration."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import erfcinv

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.samplers.metric import Diagonal, LowRank
from tilewalk_engine.samplers.noncentring import PseudoLikelihood

_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass
class RungTuning:
    pseudo: PseudoLikelihood
    metric: Diagonal | LowRank
    variances: Array  # of the walkers' coordinates
    step: float
    duration: float  # of a trajectory, on average
    adaptations: int = 0  # of the step, since the metric changed
    tau: float = 1.0  # of the slowest coordinate, from its jumps

    @property
    def rank(self) -> int:
        return len(self.metric.stretches) if isinstance(self.metric, LowRank) else 0

    @property
    def mean_leaps(self) -> float:
        return min(self.duration / self.step, policy.MOST_LEAPS / (1 + policy.DURATION_JITTER))

    def leaps(self, steps: range) -> AnyArray:
        """Lengths that vary cannot resonate, and any few of these cover their range evenly."""
        shares = np.arange(steps.start, steps.stop) % 2**20 * _GOLDEN % 1
        jittered = self.mean_leaps * (1 + policy.DURATION_JITTER * (2 * shares - 1))
        return np.asarray(np.maximum(1, np.rint(jittered)), np.int64)

    def adapt_step(self, acceptance: float, target: float) -> None:
        """The energy's error grows as a power of the step, and sets the acceptance through erfc."""
        wanted, found = erfcinv([target, np.clip(acceptance, 1e-3, 1 - 1e-6)])
        self.adaptations += 1
        change = np.clip((wanted / found) ** (1 / policy.ERROR_POWER), *policy.STEP_CHANGE)
        self.step *= float(change ** (1 / max(1, self.adaptations - 1)))

    def adapt_duration(
        self, jumps: Array, growths: Array, inside: float, fixed_leaps: float
    ) -> None:
        """Follow the slowest coordinates' effective draws for each gradient, uphill.

        `jumps` are their mean squared jumps, and `growths` those means' derivatives by the log of
        the duration, as in ChEES (Hoffman, Radul and Sountsov 2021). The share of trajectories that
        end `inside` all walls falls exponentially, so its logarithm adds to that derivative.
        """
        renewal = np.nan_to_num(jumps / (2 * self.variances), nan=1, posinf=1)  # 1 - correlation
        if not (renewal.min() > 0 and inside > 0):
            self.duration = max(self.duration * inside, self.step)
            return
        weights = (renewal.min() / renewal) ** policy.SLOWEST_POWER
        slowest = float(np.clip(np.average(renewal, weights=weights), 0, 1.9))
        growth = np.average(np.nan_to_num(growths / jumps), weights=weights) + math.log(inside)
        gain = growth * 2 / (2 - slowest) - self.mean_leaps / (self.mean_leaps + fixed_leaps)
        # Longer still, draws would be antithetic: good for means, but not for widths or tails.
        signal = min(gain, 3 * (policy.MOST_RENEWAL - slowest))
        change = math.exp(policy.DURATION_RATE * np.clip(signal, -1, 1))
        self.duration = max(self.mean_leaps * change, 1) * self.step
        self.tau = 2 / slowest - 1
