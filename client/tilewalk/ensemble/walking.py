"""Takes a sampler's steps on a server, by extending its job for as long as nothing has changed."""

import atexit
import os
import warnings
import weakref
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from tilewalk.client import Client
from tilewalk.ensemble.state import State, Steps
from tilewalk.errors import Error, Refused, TilewalkWarning, warn
from tilewalk.installed import has_server
from tilewalk.job import Job, JobFailed
from tilewalk.result import download_chain
from tilewalk.tracing.graph import Array
from tilewalk.tracing.original import Original
from tilewalk.tracing.traced import Traced
from tilewalk.tracing.tracer import trace_original

# An emcee chain includes its burn-in, so these verdicts on the whole of it would mislead.
_ABOUT_CONVERGENCE = {"not_converged", "one_ensemble", "slow_mixing", "funnel", "heavy_tail"}


@cache
def _shared_client(url: str | None, process: int) -> Client:
    """A script that makes a sampler for each of many objects starts one private server."""
    atexit.register((client := Client(url)).close)
    return client


_abandoned: list[Job] = []  # on private servers; they are deleted outside the garbage collector


class Unfit(Exception):
    """The steps cannot be taken on a server, for this reason. It `lasts` whatever the start."""

    def __init__(self, reason: object, lasts: bool) -> None:
        super().__init__(str(reason))
        self.lasts = lasts


def server_obstacle(server: str | Client | None) -> str | None:
    if server or os.environ.get("TILEWALK_SERVER") or has_server():
        return None
    return "No server is installed or named. Give `server=URL`, or set TILEWALK_SERVER."


@dataclass
class _Leg:
    """One job, and where it has got to."""

    job: Job
    thin: int
    position: Array
    stored: int = 0
    moves_accepted: float = 0.0


class Walk:
    def __init__(self, original: Original, server: str | Client | None, fields: Any) -> None:
        self.original, self._server, self._fields = original, server, fields
        self._traced: Traced | None = None
        self._leg: _Leg | None = None
        self._is_fresh = False  # the function was compared with its model since the last steps
        self._warned: set[str] = set()
        self._client()  # a private server loads while the script goes on

    def __reduce__(self) -> tuple[Any, ...]:
        url = self._server.url if isinstance(self._server, Client) else self._server
        return object.__new__, (Walk,), vars(self) | {"_server": url, "_leg": None, "_traced": None}

    def _client(self) -> Client:
        if isinstance(self._server, Client):
            return self._server
        return _shared_client(self._server or os.environ.get("TILEWALK_SERVER"), os.getpid())

    def forget_job(self) -> None:
        self._leg = None

    def trace(self, start: Array) -> Traced:
        """Trace the function, unless it has been traced and is still the same."""
        if self._traced is not None and self._traced._reference.still_holds():
            self._is_fresh = True
            return self._traced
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
        return traced

    def can_start(self, state: State) -> bool:
        """Whether all walkers are strictly inside the traced model's support."""
        assert self._traced is not None
        if self._leg and np.array_equal(self._leg.position, state.coords):
            return True
        leeway = self._traced._reference.leeway
        is_inside = ((leeway.low < state.coords) & (state.coords < leeway.high)).all(axis=1)
        return bool(np.all(is_inside & (state.log_prob > leeway.stand_in)))

    def take(
        self, start: Array, draws: int, thin: int, random: np.random.RandomState, progress: bool
    ) -> tuple[Steps, KeyboardInterrupt | None]:
        traced = self._traced if self._is_fresh and self._traced else self.trace(start)
        self._is_fresh = False
        leg, self._leg = self._leg, None  # after any error, the next call starts a job of its own
        try:
            if leg and leg.thin == thin and np.array_equal(leg.position, start):
                leg.job.extend(steps=(leg.stored + draws) * thin)
            else:
                leg = self._begin(traced, start, draws, thin, random)
        except Refused as refused:
            reason = " ".join(problem["msg"] for problem in refused.problems)
            raise Unfit(reason, lasts=False) from refused
        interruption = self._wait(leg.job, progress)
        chain, log_prob, _ = download_chain(leg.job._connection, leg.job.id, discard=leg.stored)
        if len(chain):
            try:
                leg.job._check_draws(traced, chain, log_prob)
            except JobFailed as mismatch:
                raise Unfit(mismatch, lasts=True) from mismatch
        if len(chain) < draws and not interruption:
            message = f"Job {leg.job.id} ended after {len(chain):,} of {draws:,} steps."
            raise JobFailed(message, leg.job)
        accepted = self._accepted(leg, chain)
        if not interruption:
            leg.position, leg.stored, self._leg = chain[-1].copy(), leg.stored + draws, leg
        return Steps(chain, log_prob, accepted), interruption

    def _begin(
        self, traced: Traced, start: Array, draws: int, thin: int, random: np.random.RandomState
    ) -> _Leg:
        while _abandoned:
            with suppress(Error):
                _abandoned.pop().delete()
        client, place = self._client(), self.original.place
        job = client.submit(
            traced,
            name=place.function[:200] if place else None,
            init_walkers=traced._by_name(start),
            walkers=len(start),
            steps=draws * thin,
            thin=thin,
            warmup=0,
            seed=int(random.randint(2**53, dtype=np.int64)),
            **self._fields,
        )
        leg = _Leg(job, thin, start)
        if client._connection.private and not self._server:
            weakref.finalize(leg, _abandoned.append, job)
        return leg

    def _wait(self, job: Job, progress: bool) -> KeyboardInterrupt | None:
        try:
            job._follow(np.inf, progress)
        except KeyboardInterrupt as interruption:
            job.cancel()._follow(np.inf, False)
            return interruption
        if job.info["status"] == "failed":
            raise Unfit(f"Job {job.id} failed: {job.info['error']['message']}", lasts=False)
        for warning in job.info["warnings"]:
            if warning["code"] not in _ABOUT_CONVERGENCE | self._warned:
                self._warned.add(warning["code"])
                warn(warning["message"])
        return None

    @staticmethod
    def _accepted(leg: _Leg, chain: Array) -> Array:
        if leg.thin > 1:  # the steps between draws are not kept, so all walkers get the job's rate
            total = (leg.job.info["stats"]["acceptance"] or 0) * (leg.stored + len(chain))
            rate, leg.moves_accepted = (total - leg.moves_accepted) / max(len(chain), 1), total
            return np.full(chain.shape[:2], rate)
        moved: Array = np.empty(chain.shape[:2], bool)
        moved[1:] = (chain[1:] != chain[:-1]).any(axis=2)
        # A given start comes back rounded, from the scale on which walkers move.
        rounding = 1e-9 * np.ptp(leg.position, axis=0) + 8 * np.spacing(np.abs(leg.position))
        moved[:1] = (np.abs(chain[:1] - leg.position) > rounding * (not leg.stored)).any(axis=2)
        return moved
