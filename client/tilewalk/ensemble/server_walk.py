"""Takes a sampler's steps in a job, and extends that job for as long as nothing has changed."""

import atexit
import os
import weakref
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from tilewalk.client import Client
from tilewalk.ensemble.state import Steps
from tilewalk.errors import Error, Refused, warn
from tilewalk.installed import has_server
from tilewalk.job import Job, JobFailed
from tilewalk.result import download_chain
from tilewalk.tracing.graph import Array
from tilewalk.tracing.original import Original

Taken = tuple[Steps, KeyboardInterrupt | None]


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


class ServerWalk:
    # An emcee chain includes its burn-in, so these verdicts on the whole of it would mislead.
    UNSAID = frozenset({"not_converged", "one_ensemble", "slow_mixing", "funnel", "heavy_tail"})

    def __init__(self, original: Original, server: str | Client | None) -> None:
        self.original, self._server = original, server
        self._leg: _Leg | None = None
        self._warned: set[str] = set()
        self._client()  # a private server loads while the script goes on

    def __getstate__(self) -> dict[str, Any]:
        url = self._server.url if isinstance(self._server, Client) else self._server
        return vars(self) | {"_server": url, "_leg": None}

    def _client(self) -> Client:
        if isinstance(self._server, Client):
            return self._server
        return _shared_client(self._server or os.environ.get("TILEWALK_SERVER"), os.getpid())

    def forget_job(self) -> None:
        self._leg = None

    def is_at(self, position: Array, thin: int | None = None) -> bool:
        """Whether its job can go on from there."""
        leg = self._leg
        return bool(leg and thin in (None, leg.thin) and np.array_equal(leg.position, position))

    def _submit(self, start: Array, **fields: Any) -> Job:
        raise NotImplementedError

    def _follow(self, job: Job, progress: bool) -> None:
        job._follow(np.inf, progress)

    def _check(self, job: Job, chain: Array, log_prob: Array) -> None:
        """Raise `Unfit` if these steps must not be used."""
        raise NotImplementedError

    def _take(
        self, start: Array, draws: int, thin: int, random: np.random.RandomState, progress: bool
    ) -> Taken:
        leg = self._leg if self.is_at(start, thin) else None
        self._leg = None  # after any error, the next call starts a job of its own
        try:
            if leg:
                leg.job.extend(steps=(leg.stored + draws) * thin)
            else:
                leg = self._begin(start, draws, thin, random)
        except Refused as refused:
            reason = " ".join(problem["msg"] for problem in refused.problems)
            raise Unfit(reason, lasts=False) from refused
        interruption = self._wait(leg.job, progress)
        chain, log_prob, _ = download_chain(leg.job._connection, leg.job.id, discard=leg.stored)
        if len(chain):
            self._check(leg.job, chain, log_prob)
        if len(chain) < draws and not interruption:
            message = f"Job {leg.job.id} ended after {len(chain):,} of {draws:,} steps."
            raise JobFailed(message, leg.job)
        accepted = _accepted(leg, chain)
        if not interruption:
            self._pass_on_warnings(leg.job)
            leg.position, leg.stored, self._leg = chain[-1].copy(), leg.stored + draws, leg
        return Steps(chain, log_prob, accepted), interruption

    def _begin(self, start: Array, draws: int, thin: int, random: np.random.RandomState) -> _Leg:
        while _abandoned:
            with suppress(Error):
                _abandoned.pop().delete()
        place = self.original.place
        job = self._submit(
            start,
            name=place.function[:200] if place else None,
            walkers=len(start),
            steps=draws * thin,
            thin=thin,
            seed=int(random.randint(2**53, dtype=np.int64)),
        )
        leg = _Leg(job, thin, start)
        if self._client()._connection.private and not self._server:
            weakref.finalize(leg, _abandoned.append, job)
        return leg

    def _wait(self, job: Job, progress: bool) -> KeyboardInterrupt | None:
        try:
            self._follow(job, progress)
        except KeyboardInterrupt as interruption:
            job.cancel()._follow(np.inf, False)
            return interruption
        if job.info["status"] == "failed":
            raise Unfit(f"Job {job.id} failed: {job.info['error']['message']}", lasts=False)
        return None

    def _pass_on_warnings(self, job: Job) -> None:
        for warning in job.info["warnings"]:
            if warning["code"] not in self.UNSAID | self._warned:
                self._warned.add(warning["code"])
                warn(warning["message"])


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
