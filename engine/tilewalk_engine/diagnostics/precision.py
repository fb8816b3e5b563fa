"""The criteria that every parameter's draws must meet, and that a longer chain will meet."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.diagnostics.observed import Observed

# What was found, what is wanted, and about how many times longer the chain must be to get it.
Measured = tuple[Array | float, Array | float, Array | float]


class _Parameters:
    """Their statistics. Ranks are costly, so without `ranked` the more lenient guess is taken."""

    def __init__(self, observed: Observed, ranked: bool) -> None:
        self.observed, self.ranked, record = observed, ranked, observed.record
        self.own = own = slice(len(record.tails.heavy))  # derived values follow them
        self.ease = min(1, observed.target_ess / policy.DEFAULT_TARGET_ESS)
        self.exempt = observed.without_variance(observed.ranks) if ranked else record.tails.heavy
        by_ranks = observed.ranks.bulk_ess[own] if ranked else np.inf
        self.ess = np.where(self.exempt, by_ranks, observed.moments.ess[own])
        self.tau = record.thin * record.draws * observed.walkers / self.ess


def _at_least(found: Array | float, wanted: Array | float) -> Measured:
    return found, wanted, wanted / found


def _rhat(each: _Parameters) -> Measured:
    rhat = each.observed.ranks.rhat[each.own]
    return rhat, policy.MAX_RHAT, (rhat - 1) / (policy.MAX_RHAT - 1)


def _tail(each: _Parameters) -> Measured:
    return _at_least(each.observed.ranks.tail_ess[each.own], policy.TAIL_ESS * each.ease)


def _sd(each: _Parameters) -> Measured:
    error = np.where(each.exempt, 0, each.observed.moments.sd_error[each.own])
    most = np.full(len(error), policy.SD_ERROR / each.ease**0.5)
    if each.ranked:
        long_tailed = each.observed.ranks.kurtosis[each.own] > policy.LONG_TAIL_KURTOSIS
        risky = long_tailed & (each.tau > policy.SLOW_TAU)
        most[risky] *= policy.LONG_TAIL_SD_ERROR / policy.SD_ERROR
    return error, most, (error / most) ** 2


def _length(each: _Parameters) -> Measured:
    affordable = each.ease * each.observed.record.spare_steps / each.tau
    safe = max(policy.LEAST_TAUS, each.ease * policy.SAFE_TAUS)
    return _at_least(each.ess / each.observed.walkers, np.clip(affordable, policy.LEAST_TAUS, safe))


@dataclass(frozen=True)
class Criterion:
    name: str
    measure: Callable[[_Parameters], Measured]
    finding: str
    needs_ranks: bool = False


CRITERIA = [
    Criterion(
        "rhat",
        _rhat,
        "R-hat of `{name}` is {found:.3f}, and must be under {wanted}",
        needs_ranks=True,
    ),
    Criterion(
        "tail",
        _tail,
        "a tail of `{name}` has an ESS of {found:,.0f}, and needs {wanted:,.0f}",
        needs_ranks=True,
    ),
    Criterion(
        "ess",
        lambda each: _at_least(each.ess, each.observed.target_ess),
        "`{name}` has an effective sample size of {found:,.0f}, and needs {wanted:,.0f}",
    ),
    Criterion(
        "sd",
        _sd,
        "the sd of `{name}` is uncertain by {found:.1%}, and must be within {wanted:.1%}",
    ),
    Criterion(
        "length",
        _length,
        "it spans {found:.1f} autocorrelation times of `{name}`, and needs {wanted:.0f}",
    ),
    Criterion(
        "draws",
        lambda each: _at_least(each.observed.record.draws, policy.LEAST_DRAWS),
        "it has {found:.0f} stored draws, and the checks need {wanted:.0f}",
    ),
]


@dataclass(frozen=True)
class Shortfall:
    factor: float  # about how many times longer the chain must be
    criterion: str
    name: str  # of the parameter
    finding: str


def shortfall(observed: Observed) -> Shortfall | None:
    """The criterion that is furthest from being met. Ranks wait until the others pass."""
    return _worst(_Parameters(observed, ranked=False)) or _worst(_Parameters(observed, ranked=True))


def _worst(each: _Parameters) -> Shortfall | None:
    failed = []
    for criterion in CRITERIA:
        if criterion.name in policy.SKIPPED_CHECKS or (criterion.needs_ranks and not each.ranked):
            continue
        found, wanted, factors = np.broadcast_arrays(*np.atleast_1d(*criterion.measure(each)))
        factors = np.where(np.isnan(factors), np.inf, factors)  # what is not known has not passed
        if factors[place := int(factors.argmax())] > 1:
            name = each.observed.model.value_names[place]
            finding = criterion.finding.format(name=name, found=found[place], wanted=wanted[place])
            failed.append(Shortfall(float(factors[place]), criterion.name, name, finding))
    return max(failed, key=lambda one: one.factor, default=None)
