"""Where the known posterior ends abruptly: at a wall, or where a ridge bends out of reach.

No weight can tell of mass that was never proposed. But a tail that has been followed to its end
thins out, and one that was lost on the way does not. So warm-up probes round such an edge, and goes
on for as long as that moves it.
"""

from dataclasses import dataclass, field

import numpy as np

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.samplers.screened.mixture import Mixture


@dataclass(frozen=True)
class Edges:
    """Of one region, on both sides of each coordinate."""

    ends: list[Array] = field(default_factory=list)  # of the tails after each of the last rounds
    probes: list[Mixture] = field(default_factory=list)  # one round each abrupt end
    is_advancing: bool = False

    def after_round(self, mixture: Mixture, points: Array, weights: Array) -> "Edges":
        """The weights sum to 1."""
        signed = np.hstack([points, -points])
        scores = signed - weights @ signed
        scores /= np.sqrt(weights @ scores**2)
        variances, sides = weights[:, None] * scores**2, np.arange(signed.shape[1])
        order = np.argsort(-signed, axis=0, kind="stable")
        beyond = np.cumsum(variances[order, sides], axis=0)
        outer, inner = (order[(beyond < share).sum(axis=0), sides] for share in policy.TAIL_SHARES)
        is_abrupt = scores[inner, sides] > policy.ABRUPT_TAIL * scores[outer, sides]
        ends = [*self.ends[-policy.STILL_ROUNDS :], signed[outer, sides]]
        gained = np.sum(variances * (signed > ends[0]), axis=0)
        is_still = (gained < policy.LEAD_STAKE) & (len(ends) > policy.STILL_ROUNDS)
        probes = [_probe(mixture, points[place]) for place in np.unique(outer[is_abrupt])]
        return Edges(ends, probes, bool((is_abrupt & ~is_still).any()))


def _probe(mixture: Mixture, end: Array) -> Mixture:
    """The nearest component's shape, just beyond the end: shorter that way, and wider across it."""
    nearest = int(mixture.affinities(mixture.distances(end[None])).argmax())
    outward = mixture.whitened(end[None], nearest)
    outward /= np.linalg.norm(outward) + 1e-300
    factor, (length, width) = mixture.factors[nearest], policy.PROBE_SHAPE
    axes = width * factor + (length - width) * (factor @ outward) @ outward.T
    return Mixture.single(end + length * (factor @ outward)[:, 0], axes)
