"""What is kept of the sampling steps, beside the chain itself."""

from dataclasses import dataclass, field

import numpy as np

from tilewalk_engine.backends.ensemble import Walk
from tilewalk_engine.backends.state_rows import LOG_LIKELIHOOD, POSITION
from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.common.chain import Chain
from tilewalk_engine.common.stopwatch import Stopwatch
from tilewalk_engine.diagnostics.circular import unwrapped
from tilewalk_engine.diagnostics.crossings import Crossings
from tilewalk_engine.diagnostics.evidence import Evidence
from tilewalk_engine.diagnostics.series import Series
from tilewalk_engine.diagnostics.tails import Tails
from tilewalk_engine.diagnostics.trajectories import Trajectories
from tilewalk_engine.diagnostics.walker_series import WalkerSeries
from tilewalk_engine.samplers.mode import Mode
from tilewalk_engine.samplers.posterior import Posterior


@dataclass
class Record:
    thin: int
    tails: Tails
    crossings: Crossings | None  # with several modes
    evidence: Evidence | None
    spare_steps: int  # to be taken for safety, where the posterior is far from Gaussian
    independent: bool = False  # each walker is a chain of its own
    overthinned: bool = True  # perhaps, so that stored draws cannot show the autocorrelation time
    has_arms: bool = False  # which independent walkers enter only by jumps
    steps: int = 0
    accepted: float = 0.0  # proposals, on the cold rungs
    stored: Series | WalkerSeries | None = None
    unthinned: Series | WalkerSeries | None = None  # the first steps, if `overthinned`
    best: Array | None = None  # the draw of highest log_prob, which comes last
    weights_ess: float | None = None  # of the proposals, where they are an importance sample
    kurtoses: Array | None = None  # of the parameters, where warm-up has weighed their tails
    trajectories: Trajectories = field(default_factory=Trajectories)

    @property
    def draws(self) -> int:
        return self.steps // self.thin

    def unthinned_steps(self, ensembles: int) -> int:
        least, most = policy.UNTHINNED_STEPS
        wanted = max(policy.UNTHINNED_DRAWS * self.thin, least) // (2 if ensembles >= 4 else 1)
        return min(wanted, most) if self.thin > 1 and self.overthinned else 0

    def gap(self, ensembles: int) -> int:
        return 1 if self.steps < self.unthinned_steps(ensembles) else self.thin

    def add(
        self,
        posterior: Posterior,
        watch: Stopwatch,
        modes: list[Mode],
        steps: int,
        walks: list[Walk],
        chain: Chain,
        seed: int,
    ) -> None:
        kept = slice(None)
        traces = [walk.trace for walk in walks]
        gap, angles = self.gap(len(walks)), posterior.model.angles
        recorded = range((self.steps // gap + 1) * gap, self.steps + steps + 1, gap)
        draws = posterior.draws(traces, seed, recorded)
        smooth = unwrapped(draws, angles, angles.walls[0])
        if gap < self.thin:
            kept = slice((-1 - self.steps) % self.thin, None, self.thin)
            with watch.timing("diagnose"):
                self.unthinned = self._added(self.unthinned, smooth, posterior)
        self.steps += steps
        self.accepted += sum(walk.accepted for walk in walks)
        self.trajectories.add(walks, (np.array([*recorded, self.steps]) - 1) // self.thin)
        if len(draws := np.ascontiguousarray(draws[kept])):
            with watch.timing("diagnose"):
                stored = smooth[kept] if len(angles) else draws
                self.stored = self._added(self.stored, stored, posterior)
                self._measure(draws, [trace[kept] for trace in traces], modes)
            chain.append(draws)

    def _measure(self, draws: Array, traces: list[Array], modes: list[Mode]) -> None:
        log_prob = draws[:, :, -1]
        row, ensemble, walker = np.unravel_index(log_prob.argmax(), log_prob.shape)
        if self.best is None or log_prob[row, ensemble, walker] > self.best[-1]:
            self.best = draws[row, ensemble, :, walker].copy()
        if self.crossings:
            for number, trace in enumerate(traces):
                self.crossings.add(number, modes, trace[:, 0, POSITION].swapaxes(1, 2))
        if self.evidence:
            self.evidence.add(np.stack([trace[:, :, LOG_LIKELIHOOD] for trace in traces], axis=1))

    def _added(
        self, series: Series | WalkerSeries | None, draws: Array, posterior: Posterior
    ) -> Series | WalkerSeries:
        values = draws[:, :, :-1]
        series = series or (WalkerSeries if self.independent else Series).like(values[0])
        if isinstance(series, WalkerSeries):
            series.add(values, posterior.backend.run_all)
        else:
            series.add(values)
        return series
