"""One moment of a run, as the checks see it. Each statistic is computed when it is first wanted."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tilewalk_engine.backends.ensemble import Ensemble
from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import AnyArray, Array, Shape
from tilewalk_engine.common.chain import Chain
from tilewalk_engine.diagnostics.circular import CentredChain
from tilewalk_engine.diagnostics.ranks import (
    LEAST_RANKED_DRAWS,
    Ranks,
    correlations_with_density,
    rank_statistics,
    spaced_rows,
)
from tilewalk_engine.diagnostics.record import Record
from tilewalk_engine.diagnostics.series import Moments
from tilewalk_engine.model.coordinates import to_points
from tilewalk_engine.model.model import Model
from tilewalk_engine.samplers.mode import Modes
from tilewalk_engine.samplers.posterior import Posterior

_MOST_NUMBERS = 2**21  # of a sample of whole draws


@dataclass(frozen=True)
class Observed:
    model: Model
    stored: Chain
    record: Record
    ensembles: Sequence[Ensemble]
    modes: Modes
    search_incomplete: bool  # it has probably missed modes
    warmup_too_short: bool  # the user's `warmup` ended before the walkers had settled
    target_ess: float
    threads: int
    moves_are_given: bool = False  # by the user, in place of `auto`
    solving: Posterior | None = None  # only if its density has a solver
    prior_only: bool = False
    folded: bool = False

    @property
    def shape(self) -> Shape:
        """Of one draw."""
        return len(self.ensembles), self.model.values.size + 1, self.ensembles[0].state.shape[-1]

    @property
    def walkers(self) -> int:
        """In all ensembles."""
        return self.shape[0] * self.shape[2]

    @property
    def tempered(self) -> bool:
        return self.ensembles[0].rungs > 1

    @cached_property
    def chain(self) -> Chain:
        """With each angle centred on its mean."""
        angles = self.model.angles
        return CentredChain(self.stored, self.shape, angles) if len(angles) else self.stored

    @cached_property
    def moments(self) -> Moments:
        assert self.record.stored is not None
        moments = self.record.stored.moments()
        return self.chain.corrected(moments) if isinstance(self.chain, CentredChain) else moments

    def some_points(self, wanted: int) -> Array:
        """About so many of the draws, in the walkers' coordinates."""
        model, own = self.model, self.model.parameter_values
        rows = spaced_rows(self.stored, max(1, min(wanted, _MOST_NUMBERS // own) // self.walkers))
        draws = np.moveaxis(self.stored.read(rows, slice(0, own)), 2, -1)
        return to_points(model, draws.reshape(-1, own)[:, model.columns])

    def _ranks_of(self, draws: int) -> Ranks:
        """Of the parameters, since no check rests on a derived value."""
        return rank_statistics(
            self.chain,
            self.shape,
            self.model.parameter_values,
            draws,
            self.threads,
            independent=self.record.independent,
            bulk=bool(self.record.tails.heavy.any()),
        )

    def glimpse(self) -> Ranks:
        """Rough ranks, cheap enough for each slice of a job that is still running."""
        draws = max(LEAST_RANKED_DRAWS, policy.GLIMPSED_SAMPLES // self.walkers)
        affordable = policy.GLIMPSED_NUMBERS // (self.walkers * self.shape[1])
        return self._ranks_of(min(draws, max(policy.LEAST_GLIMPSED_DRAWS, affordable)))

    @cached_property
    def ranks(self) -> Ranks:
        samples = policy.RANKED_SAMPLES
        if self.record.tails.heavy.any():  # then ranks give the ESS, which must reach its target
            samples = max(samples, min(2**22, int(8 * self.target_ess)))
        return self._ranks_of(max(LEAST_RANKED_DRAWS, samples // self.walkers))

    @cached_property
    def density_links(self) -> Array:
        """How closely each parameter follows the log density, from 0 to 1."""
        own = self.model.parameter_values
        return correlations_with_density(self.chain, self.shape, own, self.threads)

    def without_variance(self, ranks: Ranks) -> AnyArray:
        """Marks the parameters whose density has too heavy a tail, where the draws show it too."""
        heavy = self.record.tails.heavy
        _, low, _, high, _ = ranks.quantiles[:, : len(heavy)]
        return np.asarray(heavy & ~(self.moments.sd[: len(heavy)] < policy.HEAVY_SD * (high - low)))

    @cached_property
    def sd_errors(self) -> Array:
        """Of the parameters. Draws that have not yet been far out understate their own."""
        own = slice(self.model.parameter_values)
        if (kurtoses := self.record.kurtoses) is None:
            return self.moments.sd_error[own]
        expected = 0.5 * np.sqrt((kurtoses - 1) / self.moments.ess[own])
        return np.asarray(np.maximum(self.moments.sd_error[own], expected))

    @cached_property
    def with_long_tail(self) -> AnyArray:
        """Marks the parameters whose sd is still uncertain, after a great many independent draws.

        It then rests on rare draws far out, and no affordable run would settle it. There is no such
        excuse with ensemble moves or known arms, since it can be the sign of an arm seldom entered.
        """
        own, scale = slice(self.model.parameter_values), self.target_ess / policy.DEFAULT_TARGET_ESS
        uncertain = self.sd_errors > policy.SD_ERROR / min(1, scale) ** 0.5
        ample = self.moments.ess[own] > policy.LONG_TAIL_ESS * scale
        return np.asarray(
            (self.record.independent and not self.record.has_arms) & uncertain & ample
        )
