"""What is kept of the sampling steps, beside the chain itself."""

from dataclasses import dataclass

import numpy as np

from tilewalk_engine.backends.cpu.walker import Walk, Walker
from tilewalk_engine.backends.state_rows import LOG_LIKELIHOOD, POSITION
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.common.chain import Chain
from tilewalk_engine.diagnostics.circular import unwrapped
from tilewalk_engine.diagnostics.crossings import Crossings
from tilewalk_engine.diagnostics.evidence import Evidence
from tilewalk_engine.diagnostics.series import Series
from tilewalk_engine.diagnostics.tails import Tails
from tilewalk_engine.samplers.mode import Mode

_UNTHINNED_STEPS = (1024, 2048)
_UNTHINNED_DRAWS = 128


@dataclass
class Record:
    thin: int
    tails: Tails
    crossings: Crossings | None  # with several modes
    evidence: Evidence | None
    spare_steps: int  # to be taken for safety, where the posterior is far from Gaussian
    steps: int = 0
    stored: Series | None = None
    # Stored draws cannot show an autocorrelation time below `thin`, so the first steps are all
    # measured too.
    unthinned: Series | None = None
    best: Array | None = None  # the draw of highest log_prob, which comes last

    @property
    def draws(self) -> int:
        return self.steps // self.thin

    def unthinned_steps(self, ensembles: int) -> int:
        least, most = _UNTHINNED_STEPS
        wanted = max(_UNTHINNED_DRAWS * self.thin, least) // (2 if ensembles >= 4 else 1)
        return min(wanted, most) if self.thin > 1 else 0

    def gap(self, ensembles: int) -> int:
        return 1 if self.steps < self.unthinned_steps(ensembles) else self.thin

    def add(
        self, walker: Walker, modes: list[Mode], steps: int, walks: list[Walk], chain: Chain
    ) -> None:
        kept = slice(None)
        traces = [walk.trace for walk in walks]
        draws, angles = walker.draws(traces), walker.posterior.model.angles
        smooth = unwrapped(draws, angles, angles.walls[0])
        if self.gap(len(walks)) < self.thin:
            kept = slice((-1 - self.steps) % self.thin, None, self.thin)
            with walker.watch.timing("diagnose"):
                self.unthinned = _added(self.unthinned, smooth)
        self.steps += steps
        if len(draws := np.ascontiguousarray(draws[kept])):
            with walker.watch.timing("diagnose"):
                self.stored = _added(self.stored, smooth[kept] if len(angles) else draws)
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


def _added(series: Series | None, draws: Array) -> Series:
    series = series or Series.like(draws[0, :, :-1])
    series.add(draws[:, :, :-1])
    return series
