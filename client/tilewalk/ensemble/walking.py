"""Takes a sampler's steps on a server, by extending its job for as long as nothing has changed."""

import atexit
import os
import weakref
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from tilewalk.client import Client
from tilewalk.errors import Error, warn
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


@dataclass(frozen=True)
class Steps:
    chain: Array
    log_prob: Array
    accepted: Array  # for each step and walker
    interruption: KeyboardInterrupt | None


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
        self.has_blobs = False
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

    def take(
        self, start: Array, draws: int, thin: int, random: np.random.RandomState, progress: bool
    ) -> Steps:
        if self._traced is None or not self._traced._reference.still_holds():
            self._leg = None
            self._traced = trace_original(self.original, start, None)
            self.has_blobs = self.original.has_blobs(self._traced._reference.points[0])
        leg, self._leg = self._leg, None  # after any error, the next call starts a job of its own
        if leg and leg.thin == thin and np.array_equal(leg.position, start):
            leg.job.extend(steps=(leg.stored + draws) * thin)
        else:
            leg = self._begin(self._traced, start, draws, thin, random)
        interruption = self._wait(leg.job, progress)
        chain, log_prob, _ = download_chain(leg.job._connection, leg.job.id, discard=leg.stored)
        if len(chain):
            leg.job._check_draws(self._traced, chain, log_prob)
        if len(chain) < draws and not interruption:
            message = f"Job {leg.job.id} ended after {len(chain):,} of {draws:,} steps."
            raise JobFailed(message, leg.job)
        accepted = self._accepted(leg, chain)
        if not interruption:
            leg.position, leg.stored, self._leg = chain[-1].copy(), leg.stored + draws, leg
        return Steps(chain, log_prob, accepted, interruption)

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
            raise JobFailed(f"Job {job.id} failed: {job.info['error']['message']}", job)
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
