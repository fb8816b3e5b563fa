"""The criteria that every parameter's draws must meet, and that a longer chain will meet."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.diagnostics.chance import allowance
from tilewalk_engine.diagnostics.observed import Observed
from tilewalk_engine.diagnostics.ranks import spaced_rows

# What was found, what is wanted, and about how many times longer the chain must be to get it.
Measured = tuple[Array | float, Array | float, Array | float]


class _Parameters:
    """Their statistics. Ranks are costly, so without `ranked` the more lenient guess is taken."""

    def __init__(self, observed: Observed, ranked: bool) -> None:
        self.observed, self.ranked, record = observed, ranked, observed.record
        self.own = own = slice(len(record.tails.heavy))  # derived values follow them
        self.ease = min(1, observed.target_ess / policy.DEFAULT_TARGET_ESS)
        self.rank_ease = self.ease
        if len(observed.stored) < record.draws:  # a bounded sample can show only so much
            worth = policy.SAMPLE_WORTH * len(observed.stored) * observed.walkers
            self.rank_ease = min(self.ease, worth / policy.DEFAULT_TARGET_ESS)
        self.exempt = observed.without_variance(observed.ranks) if ranked else record.tails.heavy
        by_ranks = observed.ranks.bulk_ess[own] if ranked else np.inf
        self.ess = np.where(self.exempt, by_ranks, observed.moments.ess[own])
        self.tau = record.thin * record.draws * observed.walkers / self.ess

    def allowance(self, ess: float, most_freedom: float = np.inf) -> float:
        """For the noise in the squared error of an average that has this ESS."""
        together = 1 if self.observed.record.independent else self.observed.shape[2]
        freedom = ess / (together * policy.TAUS_FOR_A_FREEDOM)
        return allowance(len(self.ess), min(freedom, most_freedom))


def _at_least(found: Array | float, wanted: Array | float) -> Measured:
    return found, wanted, wanted / found


def _rhat(each: _Parameters, rhat: Array, chains: int, most: float) -> Measured:
    """Its square, less that of chains in perfect accord, is a variance between their halves."""
    accord = 1 - 1 / max(1, each.observed.ranks.draws // 2 * each.observed.walkers // chains)
    most = (accord + (most**2 - accord) * allowance(len(each.ess), 2 * chains - 1)) ** 0.5
    return rhat[each.own], most, (rhat[each.own] - 1) / (most - 1)


def _ensemble_rhat(each: _Parameters) -> Measured:
    observed = each.observed
    return _rhat(each, observed.ranks.ensemble_rhat, len(observed.ensembles), policy.MAX_RHAT)


def _walker_rhat(each: _Parameters) -> Measured:
    """Sound chains give 1 + chains / ESS, so with many the limit must follow the ESS wanted."""
    observed = each.observed
    if not observed.record.independent:
        return 0, 0, 0
    expected = observed.walkers / (each.rank_ease * policy.DEFAULT_TARGET_ESS)
    most = 1 + max(policy.MAX_RHAT - 1, policy.WALKER_RHAT_MARGIN * expected)
    return _rhat(each, observed.ranks.rhat, observed.walkers, most)


def _movement(each: _Parameters) -> Measured:
    """One stuck walker among many hardly moves R-hat in a short run."""
    observed = each.observed
    if not observed.record.independent:
        return 0, 0, 0
    rows = spaced_rows(observed.chain, policy.WATCHED_DRAWS)
    first = int(observed.model.columns[0])
    draws = observed.chain.read(rows, slice(first, first + 1))
    moves = np.count_nonzero(np.diff(draws, axis=0), axis=0)
    wanted = policy.LEAST_MOVEMENT * np.median(moves)
    return moves.min(), np.ceil(wanted), 2 * (moves.min() < wanted)


def _tail(each: _Parameters) -> Measured:
    wanted = policy.TAIL_ESS * each.rank_ease
    return _at_least(each.observed.ranks.tail_ess[each.own], wanted / each.allowance(wanted))


def _sd(each: _Parameters) -> Measured:
    moments = each.observed.moments
    error = np.where(each.exempt | each.observed.with_long_tail, 0, each.observed.sd_errors)
    square = policy.SD_ERROR**2 / each.ease  # which is 1 / (2 ESS) for a Gaussian
    most = np.full(len(error), (square * each.allowance(0.5 / square, moments.freedom)) ** 0.5)
    if each.ranked:
        long_tailed = each.observed.ranks.kurtosis[each.own] > policy.LONG_TAIL_KURTOSIS
        risky = long_tailed & ((each.tau > policy.SLOW_TAU) | each.observed.record.has_arms)
        # The stricter limit is for a tail not visited yet, so it lapses as the ESS grows ample.
        ample = error * np.sqrt(each.ess / (each.ease * policy.AMPLE_ESS))
        strict = np.clip(ample, most * policy.LONG_TAIL_SD_ERROR / policy.SD_ERROR, most)
        most = np.where(risky, strict, most)
    return error, most, (error / most) ** 2


def _length(each: _Parameters) -> Measured:
    affordable = each.ease * each.observed.record.spare_steps / each.tau
    safe = max(policy.LEAST_TAUS, each.ease * policy.SAFE_TAUS)
    # Until ranks give it, an exempt parameter's `tau` is 0, so `affordable` can be NaN.
    wanted, walkers = np.fmin(np.fmax(affordable, policy.LEAST_TAUS), safe), each.observed.walkers
    return _at_least(each.ess / walkers, wanted / each.allowance(safe * walkers))


def _weights(each: _Parameters) -> Measured:
    """A proposal of vast weight shows mass that the others miss, long before the chain does."""
    if (found := each.observed.record.weights_ess) is None:
        return 0, 0, 0
    return _at_least(max(found, 1), policy.WEIGHTS_ESS * each.observed.target_ess)


@dataclass(frozen=True)
class Criterion:
    name: str
    measure: Callable[[_Parameters], Measured]
    finding: str
    needs_ranks: bool = False


CRITERIA = [
    Criterion(
        "rhat",
        _ensemble_rhat,
        "R-hat of `{name}` between ensembles is {found:.3f}, and must be under {wanted:.4g}",
        needs_ranks=True,
    ),
    Criterion(
        "walker_rhat",
        _walker_rhat,
        "R-hat of `{name}` is {found:.3f}, and must be under {wanted:.4g}",
        needs_ranks=True,
    ),
    Criterion(
        "stuck",
        _movement,
        "a walker is stuck, with {found:.0f} moves where it needs {wanted:.0f}",
        needs_ranks=True,  # it does not, but it reads the chain as they do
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
        "weights",
        _weights,
        "its proposals' weights have an ESS of {found:,.0f}, and need {wanted:,.0f}",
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
    ess: float  # of that parameter
    long_tail: bool  # it alone can leave an sd uncertain at this ESS


def shortfall(observed: Observed) -> Shortfall | None:
    """The criterion that is furthest from being met. Ranks wait until the others pass."""
    return _worst(_Parameters(observed, ranked=False)) or _worst(_Parameters(observed, ranked=True))


def ranked_factor(observed: Observed) -> float:
    """How many times longer the chain must be for ranks too, as far as they can tell."""
    worst = _worst(_Parameters(observed, ranked=True))
    return worst.factor if worst and worst.factor < np.inf else 1


def _worst(each: _Parameters) -> Shortfall | None:
    failed = []
    for criterion in CRITERIA:
        if criterion.needs_ranks and not each.ranked:
            continue
        found, wanted, factors = np.broadcast_arrays(*np.atleast_1d(*criterion.measure(each)))
        factors = np.where(np.isnan(factors), np.inf, factors)  # what is not known has not passed
        if len(factors) == len(each.ess) > 1:
            factors[each.observed.model.redundant] = 0
        if factors[place := int(factors.argmax())] > 1:
            name = each.observed.model.value_names[place]
            finding = criterion.finding.format(name=name, found=found[place], wanted=wanted[place])
            factor, ess = float(factors[place]), float(each.ess[place])
            long_tail = criterion.name == "sd" and ess > policy.LONG_TAIL_ESS * each.ease
            failed.append(Shortfall(factor, criterion.name, name, finding, ess, long_tail))
    return max(failed, key=lambda one: one.factor, default=None)
