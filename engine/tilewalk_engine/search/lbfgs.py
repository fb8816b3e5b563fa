"""L-BFGS, in time and memory that are linear in the dimensions.

Its diagonal comes from a few random differences of gradients, which equilibrate the Hessian
(Bradley and Murray 2011) and make it blind to units. The history then stretches a few directions,
as in Pathfinder (Zhang et al. 2022).
"""

from dataclasses import dataclass

import numpy as np

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.samplers.metric import LowRank
from tilewalk_engine.samplers.posterior import Posterior
from tilewalk_engine.search.method import Method
from tilewalk_engine.search.probe import first_scales


@dataclass
class Lbfgs(Method):
    STALLS = 10  # its gains come in bursts

    probes: Array  # (climbers, probes, dimensions): of unit mean square, or 0 where pinned
    history: Array  # (climbers, iterations, 2, dimensions): points and gradients, the latest last
    scales: Array  # this and the next two are each climber's `LowRank`
    directions: Array
    stretches: Array
    log_volumes: Array

    @staticmethod
    def begin(
        posterior: Posterior, starts: Array, moving: AnyArray, generator: np.random.Generator
    ) -> "Lbfgs":
        count, dimensions = starts.shape
        # They stay the same, since a diagonal that jitters would slow the climb.
        probes = generator.standard_normal((count, policy.SCALING_PROBES, dimensions))
        probes *= moving[:, None] / np.sqrt(np.mean(probes**2, axis=1, keepdims=True))
        gradients, scales = _gradients(posterior, starts, probes), first_scales(starts)
        for _ in range(policy.MOST_FIRST_SCALINGS):
            before, scales = scales, _rescaled(posterior, starts, gradients, scales, probes)
            if np.all((scales < 2 * before) & (before < 2 * scales)):
                break
        history = np.stack([starts, gradients], axis=1)[:, None].repeat(policy.HISTORY + 1, axis=1)
        rank = min(2 * policy.HISTORY, dimensions)
        directions, stretches = np.zeros((count, rank, dimensions)), np.ones((count, rank))
        return Lbfgs(probes, history, scales, directions, stretches, np.log(scales).sum(axis=1))

    def renewed(
        self, posterior: Posterior, points: Array, log_densities: Array, stalls: AnyArray
    ) -> tuple["Lbfgs", Array]:
        gradients = _gradients(posterior, points, self.probes)
        scales = _rescaled(posterior, points, gradients, self.scales, self.probes)
        latest = np.stack([points, gradients], axis=1)[:, None]
        history = np.concatenate([self.history[:, 1:], latest], axis=1)
        stuck = np.all(points == self.history[:, -1, 0], axis=1)
        history[stuck] = latest[stuck]  # the history misled them
        changes = np.diff(history, axis=1)
        directions, stretches = _bfgs(
            changes[:, :, 0] / scales[:, None], -changes[:, :, 1] * scales[:, None]
        )
        steps = scales * _stretched((scales * gradients)[:, None], directions, stretches**2)[:, 0]
        log_volumes = np.log(scales).sum(axis=1) + np.log(stretches).sum(axis=1)
        renewed = Lbfgs(self.probes, history, scales, directions, stretches, log_volumes)
        return renewed, steps * self.probes.any(axis=1)

    def colour(self, whitened: Array) -> Array:
        return self.scales[:, None] * _stretched(whitened, self.directions, self.stretches)

    def metric(self, climber: int) -> LowRank:
        return LowRank(*(x[climber].copy() for x in (self.scales, self.directions, self.stretches)))


def _stretched(vectors: Array, directions: Array, stretches: Array) -> Array:
    return vectors + ((vectors @ directions.swapaxes(1, 2)) * (stretches[:, None] - 1)) @ directions


def _gradients(posterior: Posterior, points: Array, probes: Array) -> Array:
    """0 along coordinates that are pinned, or that have no finite slope."""
    gradients = posterior.gradient(points)[1]
    return np.where(np.isfinite(gradients) & probes.any(axis=1), gradients, 0)


def _rescaled(
    posterior: Posterior, points: Array, gradients: Array, scales: Array, probes: Array
) -> Array:
    """Nearer to the scales under which each row of the Hessian has unit length."""
    # Far from the peak or from 0, a short step's effect would be lost to rounding.
    lengths = np.maximum(1e-7 * np.abs(scales * gradients), 1e-13 * np.abs(points) / scales)
    lengths = np.maximum(lengths, policy.SCALING_STEP)
    offsets = (lengths * scales)[:, None] * probes
    log_densities, sides = posterior.gradient(points[:, None] + np.array([-offsets, offsets]))
    sides[log_densities == -np.inf] = np.nan
    changes = (sides - gradients[:, None]) * (scales / lengths)[:, None]
    # At a wall, the open side stands for both.
    changes = np.where(np.isfinite(changes), changes, -changes[::-1])
    known = np.isfinite(changes[0])
    squares = np.sum((changes[1] - changes[0]) ** 2, axis=1, where=known) / 4
    squares /= np.sum(probes**2, axis=1, where=known)
    most = policy.MOST_RESCALING
    factors = np.fmin(np.fmax(squares**-0.25, 1 / most), most)  # between walls, they shrink
    unseen = ~probes.any(axis=1) | ((squares == 0) & (gradients == 0))
    rescaled = np.clip(scales * factors, 1 / policy.LONGEST_STEP, policy.LONGEST_STEP)
    return np.where(unseen, scales, rescaled)


def _bfgs(steps: Array, falls: Array) -> tuple[Array, Array]:
    """Directions and stretches, from whitened steps and how the gradient fell over each."""
    lengths = np.linalg.norm(steps, axis=2, keepdims=True)
    steps, falls = steps / lengths, falls / lengths
    curvatures = np.sum(steps * falls, axis=2)
    least = policy.LEAST_SECANT_CURVATURE
    sound = (curvatures > least) & (np.sum(falls**2, axis=2) < curvatures / least)
    pairs = np.where(np.tile(sound, 2)[:, :, None], np.concatenate([steps, falls], axis=1), 0)
    # The updates change nothing outside the span of the history, so they are made inside it.
    basis, spanned = np.linalg.qr(pairs.swapaxes(1, 2))
    identity = np.eye(basis.shape[2])
    covariances = identity
    for number, weights in enumerate(np.where(sound, 1 / curvatures, 0).T[:, :, None, None]):
        step, fall = spanned[:, :, number, None], spanned[:, None, :, steps.shape[1] + number]
        keep = identity - weights * step * fall
        covariances = keep @ covariances @ keep.swapaxes(1, 2)
        covariances += weights * step * step.swapaxes(1, 2)
    variances, turns = np.linalg.eigh(covariances)
    return (basis @ turns).swapaxes(1, 2), np.sqrt(np.clip(variances, least, 1 / least))
