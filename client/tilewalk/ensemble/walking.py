"""Takes a sampler's steps with its own moves, on a server that compiles its traced function."""

import warnings
from typing import Any

import numpy as np

from tilewalk.client import Client
from tilewalk.ensemble.server_walk import ServerWalk, Taken, Unfit
from tilewalk.ensemble.state import State
from tilewalk.errors import TilewalkWarning, warn
from tilewalk.job import Job, JobFailed
from tilewalk.tracing.graph import Array
from tilewalk.tracing.original import Original
from tilewalk.tracing.traced import Traced
from tilewalk.tracing.tracer import trace_original


class Walk(ServerWalk):
    def __init__(self, original: Original, server: str | Client | None, fields: Any) -> None:
        super().__init__(original, server)
        self._fields = fields
        self._traced: Traced | None = None
        self._is_fresh = False  # the function was compared with its model since the last steps

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_traced": None}

    def trace(self, start: Array) -> None:
        """Trace the function, unless it has been traced and is still the same."""
        if self._traced is not None and self._traced._reference.still_holds():
            self._is_fresh = True
            return
        self._leg = self._traced = None
        # Remarks on a model are held back until it is known that there is one.
        with warnings.catch_warnings(record=True, action="always") as remarks:
            try:
                traced = trace_original(self.original, start, None)
            except Exception as error:  # the function's own is raised again when it is next called
                lasts = self.original.at(start[0]) not in (None, -np.inf)
                raise Unfit(error, lasts=lasts) from error
        self._traced, self._is_fresh = traced, True
        for remark in remarks:
            if remark.category is TilewalkWarning:
                warn(str(remark.message))

    def can_start(self, state: State) -> bool:
        """Whether all walkers are strictly inside the traced model's support."""
        assert self._traced is not None
        if self.is_at(state.coords):
            return True
        leeway = self._traced._reference.leeway
        is_inside = ((leeway.low < state.coords) & (state.coords < leeway.high)).all(axis=1)
        return bool(np.all(is_inside & (state.log_prob > leeway.stand_in)))

    def take(
        self, start: Array, draws: int, thin: int, random: np.random.RandomState, progress: bool
    ) -> Taken:
        if not (self._is_fresh and self._traced):
            self.trace(start)
        self._is_fresh = False
        return self._take(start, draws, thin, random, progress)

    def _submit(self, start: Array, **fields: Any) -> Job:
        assert self._traced is not None
        walkers = self._traced._by_name(start)
        return self._client().submit(
            self._traced, init_walkers=walkers, warmup=0, **fields, **self._fields
        )

    def _check(self, job: Job, chain: Array, log_prob: Array) -> None:
        assert self._traced is not None
        try:
            job._check_draws(self._traced, chain, log_prob)
        except JobFailed as mismatch:
            raise Unfit(mismatch, lasts=True) from mismatch
