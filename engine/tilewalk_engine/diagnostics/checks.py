"""The rule for `converged`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.diagnostics.ranks import Ranks
from tilewalk_engine.diagnostics.series import Moments

MAX_RHAT = 1.01
_SD_ERROR = 0.02
_TAIL_ESS = 2000
# In a chain of fewer than ten autocorrelation times, that time itself is not known. Far from a
# Gaussian it can keep growing for longer, so there the chain goes on while steps are cheap.
_LEAST_TAUS, _SAFE_TAUS = 10, 100
# Where a slow chain has a long tail, the part not visited yet is missing from the sd and from its
# error alike. With 2%, the widths of a banana were up to 9% too small when the job stopped.
_SLOW_TAU, _LONG_TAIL_KURTOSIS, _LONG_TAIL_SD_ERROR = 20, 5, 0.008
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
    heavy: AnyArray,
    moments: Moments,
    ranks: Ranks | None,
    *,
    target_ess: float,
    draws: int,
    thin: int,
    spare_steps: int,
    walkers: int,
) -> Shortfall:
    """`walkers` counts all ensembles. Without `ranks`, only the cheap checks are made."""
    own = slice(len(heavy))
    ease = min(1, target_ess / policy.DEFAULT_TARGET_ESS)
    exempt = heavy if ranks is None else by_quantiles(heavy, moments, ranks)
    ess = np.where(exempt, np.inf if ranks is None else ranks.bulk_ess[own], moments.ess[own])
    sd_error = np.where(exempt, 0, moments.sd_error[own])
    most_error = np.full(len(heavy), _SD_ERROR / ease**0.5)
    tau = thin * draws * walkers / ess
    least_taus = np.clip(ease * spare_steps / tau, _LEAST_TAUS, max(_LEAST_TAUS, ease * _SAFE_TAUS))
    checks: list[tuple[str, Any, Any, Any]] = []  # name, found, wanted, factor
    if ranks is not None:
        risky = (tau > _SLOW_TAU) & (ranks.kurtosis[own] > _LONG_TAIL_KURTOSIS)
        most_error[risky] *= _LONG_TAIL_SD_ERROR / _SD_ERROR
        rhat, tail_ess, least = ranks.rhat[own], ranks.tail_ess[own], _TAIL_ESS * ease
        checks.append(("rhat", rhat, MAX_RHAT, (rhat - 1) / (MAX_RHAT - 1)))
        checks.append(("tail", tail_ess, least, least / tail_ess))
    checks += [
        ("ess", ess, target_ess, target_ess / ess),
        ("sd", sd_error, most_error, (sd_error / most_error) ** 2),
        ("length", ess / walkers, least_taus, least_taus * walkers / ess),
        ("draws", [draws], LEAST_DRAWS, LEAST_DRAWS / draws),
    ]
    worst = []
    for name, *columns in checks:
        found, wanted, factors = np.broadcast_arrays(*columns)
        factors = np.where(np.isnan(factors), np.inf, factors)  # what is not known has not passed
        place = int(factors.argmax())
        worst.append(
            Shortfall(float(factors[place]), name, place, float(found[place]), float(wanted[place]))
        )
    return max(worst, key=lambda one: one.factor)
