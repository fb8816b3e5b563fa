"""One moment of a run, as the checks see it. Each statistic is computed when it is first wanted."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tilewalk_engine.backends.ensemble import Ensemble
from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import AnyArray, Shape
from tilewalk_engine.common.chain import Chain
from tilewalk_engine.diagnostics.circular import CentredChain
from tilewalk_engine.diagnostics.ranks import Ranks, rank_statistics
from tilewalk_engine.diagnostics.record import Record
from tilewalk_engine.diagnostics.series import Moments
from tilewalk_engine.model.model import Model
from tilewalk_engine.samplers.mode import Modes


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

    def ranks_of(self, samples: int) -> Ranks:
        values = self.model.values.size
        return rank_statistics(self.chain, self.shape, values, samples, self.threads)

    @cached_property
    def ranks(self) -> Ranks:
        samples = policy.RANKED_SAMPLES
        if self.record.tails.heavy.any():  # then ranks give the ESS, which must reach its target
            samples = max(samples, min(2**22, int(8 * self.target_ess)))
        return self.ranks_of(samples)

    def without_variance(self, ranks: Ranks) -> AnyArray:
        """Marks the parameters whose density has too heavy a tail, where the draws show it too."""
        heavy = self.record.tails.heavy
        _, low, _, high, _ = ranks.quantiles[:, : len(heavy)]
        return np.asarray(heavy & ~(self.moments.sd[: len(heavy)] < policy.HEAVY_SD * (high - low)))

    @cached_property
    def log_evidence(self) -> tuple[float, float] | None:
        """With its standard error."""
        return self.record.evidence.estimate() if self.record.evidence else None
