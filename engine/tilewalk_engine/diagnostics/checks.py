"""The rule for `converged`."""

from dataclasses import dataclass

import numpy as np

from tilewalk_engine.array_types import AnyArray, Array
from tilewalk_engine.diagnostics.ranks import Ranks
from tilewalk_engine.diagnostics.series import Moments
from tilewalk_engine.settings import DEFAULT_TARGET_ESS

MAX_RHAT = 1.01
_SD_ERROR = 0.02
_TAIL_ESS = 2000
_LEAST_TAUS = 10  # in a shorter chain the autocorrelation time itself is not known
LEAST_DRAWS = 32
LEAST_ENTRIES = 20


@dataclass
class Shortfall:
    """The check that is furthest from passing."""

    factor: float  # about how many times longer the chain must be; it passes at 1 or less
    check: str
    coordinate: int
    found: float
    wanted: float


def by_quantiles(heavy: AnyArray, moments: Moments, ranks: Ranks) -> AnyArray:
    """Marks the parameters with no variance, where the draws show it too."""
    _, low, _, high, _ = ranks.quantiles[:, : len(heavy)]
    return np.asarray(heavy & ~(moments.sd[: len(heavy)] < 0.6 * (high - low)))


def shortfall(
    target_ess: float,
    draws: int,
    walkers: int,
    heavy: AnyArray,
    moments: Moments,
    ranks: Ranks | None,
) -> Shortfall:
    """`walkers` counts all ensembles. Without `ranks`, only the cheap checks are made."""
    own = slice(len(heavy))
    ease = min(1, target_ess / DEFAULT_TARGET_ESS)
    exempt = heavy if ranks is None else by_quantiles(heavy, moments, ranks)
    ess = np.where(exempt, np.inf if ranks is None else ranks.bulk_ess[own], moments.ess[own])
    sd_error, most_error = np.where(exempt, 0, moments.sd_error[own]), _SD_ERROR / ease**0.5
    checks: list[tuple[str, Array, float, Array]] = [
        ("ess", ess, target_ess, target_ess / ess),
        ("sd", sd_error, most_error, (sd_error / most_error) ** 2),
        ("length", ess / walkers, _LEAST_TAUS, _LEAST_TAUS * walkers / ess),
        ("draws", np.array([draws]), LEAST_DRAWS, np.array([LEAST_DRAWS / draws])),
    ]
    if ranks is not None:
        rhat, tail_ess, least = ranks.rhat[own], ranks.tail_ess[own], _TAIL_ESS * ease
        checks.append(("rhat", rhat, MAX_RHAT, (rhat - 1) / (MAX_RHAT - 1)))
        checks.append(("tail", tail_ess, least, least / tail_ess))
    worst = []
    for name, found, wanted, factors in checks:
        factors = np.where(np.isnan(factors), np.inf, factors)  # what is not known has not passed
        place = int(factors.argmax())
        worst.append(Shortfall(float(factors[place]), name, place, float(found[place]), wanted))
    return max(worst, key=lambda one: one.factor)
