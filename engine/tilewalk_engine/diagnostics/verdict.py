"""Applies the checks to one moment of a run, and words its warnings."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tilewalk_engine.common.faults import Notice
from tilewalk_engine.diagnostics import advice
from tilewalk_engine.diagnostics.checks import CHECKS, Check
from tilewalk_engine.diagnostics.labels import label_switching
from tilewalk_engine.diagnostics.observed import Observed


class Verdict:
    """A check is made only when an answer depends on it, since some must sort the draws."""

    def __init__(self, observed: Observed) -> None:
        self.observed = observed
        self._findings: dict[str, Any] = {}

    def _finding(self, check: Check[Any]) -> Any:
        if check.name not in self._findings:
            self._findings[check.name] = check.find(self.observed)
        return self._findings[check.name]

    def _failed(self) -> Iterator[Check[Any]]:
        return (check for check in CHECKS if self._finding(check) is not None)

    @property
    def factor(self) -> float:
        """About how many times longer the chain must be to pass what more steps can pass."""
        factors = [
            check.factor(finding)
            for check in CHECKS
            if check.factor and (finding := self._finding(check)) is not None
        ]
        return max(factors, default=1.0)

    @property
    def converged(self) -> bool:
        return self.factor <= 1 and not any(self._failed())

    @property
    def steps_can_help(self) -> bool:
        fatal = (self._finding(check) is not None for check in CHECKS if check.fatal)
        return self.factor > 1 and not any(fatal)

    def warnings(self, ending: str) -> list[Notice]:
        observed, model = self.observed, self.observed.model
        failed = next(self._failed(), None)
        found = (
            failed.advise(observed, self._finding(failed), ending) if failed else self._caveats()
        )
        if failed and failed.fatal:
            return found
        for check in CHECKS:
            if check.caveat and check is not failed:
                found += check.caveat(observed)
        found = label_switching(model, observed.modes.real) + found
        if endless := np.flatnonzero(observed.record.tails.endless).tolist():
            found.insert(0, advice.endless_tail(model, endless))
        if (heavy := observed.without_variance(observed.ranks)).any():
            found.append(advice.no_variance(model, np.flatnonzero(heavy).tolist()))
        if long := np.flatnonzero(observed.with_long_tail & ~heavy).tolist():
            found.append(advice.long_tail(model, long, observed.sd_errors[long].max()))
        if undefined := np.flatnonzero(~np.isfinite(observed.moments.mean)).tolist():
            found.append(advice.undefined_values(model, undefined))
        return found

    def _caveats(self) -> list[Notice]:
        """For a job that has converged."""
        observed, modes, found = self.observed, self.observed.modes, []
        if observed.record.crossings and any(mode.isolated for mode in modes.real):
            found.append(advice.several_modes(modes))
        if not observed.tempered:
            own = observed.model.parameter_values
            found += advice.far_side_mode(observed.model, modes, observed.moments, own)
        one_chain = len(observed.ensembles) == 1 and not observed.record.independent
        return found + [advice.ONE_ENSEMBLE] * one_chain
