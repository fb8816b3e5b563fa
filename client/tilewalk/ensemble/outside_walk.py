"""Takes a sampler's steps in an outside job, whose likelihood is the function, called here.

A step costs a call for each walker, as in emcee, but its proposals are nearly independent draws.
"""

import math
import time
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from tilewalk.client import Client
from tilewalk.ensemble.density import Density
from tilewalk.ensemble.server_walk import ServerWalk, Taken, Unfit
from tilewalk.ensemble.state import Steps
from tilewalk.errors import Refused, warn
from tilewalk.evaluation.evaluator import Evaluator
from tilewalk.evaluation.function import Outcome
from tilewalk.evaluation.pools import Workers, size_of
from tilewalk.job import Job
from tilewalk.tracing.graph import Array

MOST_DIMENSIONS = 20  # beyond, learning the proposals can cost more than the whole run
_LEARNING_CALLS = 800  # for each dimension and one more: what the search and warm-up usually take
_RUN_OVER_LEARNING = 3
_TRIAL_CALLS = 1024  # in the first steps, which show whether the proposals fit
_LEAST_ACCEPTANCE = 0.1  # under it they mix no faster than stretch moves, and walkers stick
_BATCH_SECONDS = 60.0  # of calls, before their steps are stored


def _learning_calls(dimensions: int) -> int:
    return _LEARNING_CALLS * (dimensions + 1)


def _least_steps(walkers: int, dimensions: int) -> int:
    """Of a run that is worth a job's warm-up."""
    return math.ceil(_RUN_OVER_LEARNING * _learning_calls(dimensions) / walkers)


class OutsideWalk(ServerWalk):
    UNSAID = ServerWalk.UNSAID | {"nan_density", "long_tail", "no_search"}

    def __init__(self, density: Density, server: str | Client | None) -> None:
        super().__init__(density.original, server)
        self._density = density
        self._pool: Any = None
        self._latest: Steps | None = None  # a caller that breaks off has not read them all
        self._step_seconds = 0.0
        # Of the job:
        self._calls, self._most_calls = 0, math.inf
        self._failed: list[Array] = []
        self._trial: Array | None = None  # its first draws
        self._blobs: dict[bytes, Any] = {}  # of the points that its next steps may hold

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_pool": None, "_blobs": {}, "_latest": None}

    def _unread(self, start: Array, thin: int) -> Steps | None:
        """The job's steps after that position, or None if it was never there."""
        if not (self._latest and self.is_at(self._latest.chain[-1], thin)):
            return None
        places = np.flatnonzero((self._latest.chain == start).all(axis=(1, 2)))
        return self._latest[places[-1] + 1 :] if len(places) else None

    def suits(self, start: Array, steps: float, thin: int) -> bool:
        return self._unread(start, thin) is not None or steps * thin >= _least_steps(*start.shape)

    def cost(self, start: Array) -> str:
        return (
            "The function is called in Python, for each walker at each step, as in emcee. A run of "
            f"{_least_steps(*start.shape):,} steps or more first spends about "
            f"{_learning_calls(start.shape[1]):,} calls on learning proposals that mix far faster."
        )

    def take(
        self,
        start: Array,
        most: int,
        left: float,
        thin: int,
        random: np.random.RandomState,
        progress: bool,
        pool: Any,
    ) -> Taken:
        if unread := self._unread(start, thin):
            return unread[:most], None
        if self.is_at(start, thin):
            wanted, self._most_calls = _BATCH_SECONDS / (self._step_seconds * thin), math.inf
        else:
            wanted = _TRIAL_CALLS / (len(start) * thin)
            usual, run = _learning_calls(start.shape[1]), left * thin * len(start)
            self._most_calls = max(usual * _RUN_OVER_LEARNING, run / _RUN_OVER_LEARNING)
            self._most_calls += math.ceil(wanted) * thin * len(start)
            self._calls, self._failed, self._trial, self._blobs = 0, [], None, {}
        self._pool, begun, before = pool, time.monotonic(), self._calls
        steps, interruption = self._take(
            start, min(most, math.ceil(wanted)), thin, random, progress
        )
        self._step_seconds = len(start) * (time.monotonic() - begun) / max(self._calls - before, 1)
        self._latest = self._with_blobs(steps) if self._blobs and len(steps) else steps
        return self._latest, interruption

    def _with_blobs(self, steps: Steps) -> Steps:
        rows = steps.chain.reshape(-1, steps.chain.shape[-1])
        blobs = np.concatenate([self._blobs[row.tobytes()] for row in rows])
        self._blobs = {row.tobytes(): self._blobs[row.tobytes()] for row in steps.chain[-1]}
        return replace(steps, blobs=blobs.reshape(*steps.log_prob.shape, *blobs.shape[1:]))

    def _submit(self, start: Array, **fields: Any) -> Job:
        """With no search, it keeps to the modes among its walkers, as emcee would."""
        return self._client().submit(
            f"param theta[{start.shape[1]}]",
            likelihood="outside",
            init_walkers={"theta": start},
            search=False,
            **fields,
        )

    def _follow(self, job: Job, progress: bool) -> None:
        count = 1 if self._pool is None else size_of(self._pool)
        workers = nullcontext(Workers(count, self._compute, tasks=1))
        evaluator = Evaluator(job._connection, job.id, lambda _: workers, is_resumable=False)
        try:
            evaluator.run(progress=progress)
        except Exception as error:
            job.cancel()
            if isinstance(error, Refused) and error.problems[0]["type"] == "different_likelihood":
                message = "The function is noisy, or changed while it ran."
                raise Unfit(message, lasts=True) from error
            raise
        super()._follow(job, progress)

    def _compute(self, tasks: list[Array]) -> Iterator[Outcome]:
        (points,) = tasks
        if self._calls > self._most_calls:
            raise Unfit(f"It had not learnt the posterior in {self._calls:,} calls.", lasts=True)
        log_prob, blobs = self._density.attempt(points, self._pool)
        self._calls += len(points)
        self._failed += list(points[np.isnan(log_prob)])
        if blobs is not None:
            for place in np.flatnonzero(log_prob > -np.inf):
                self._blobs[points[place].tobytes()] = blobs[place : place + 1]
        yield Outcome(log_prob.tolist())

    def _check(self, job: Job, chain: Array, log_prob: Array) -> None:
        if (acceptance := job.info["stats"]["acceptance"] or 0) < _LEAST_ACCEPTANCE:
            raise Unfit(f"Only {acceptance:.1%} of its proposals were accepted.", lasts=True)
        draws = chain.reshape(-1, chain.shape[-1])
        self._trial = draws if self._trial is None else self._trial
        if self._failed:
            self._judge_failures(np.array(self._failed), np.vstack([self._trial, draws]))

    def _judge_failures(self, points: Array, draws: Array) -> None:
        """Stretch moves would meet one that lies among the draws, and then emcee raises."""
        distances = _distances(points, draws)
        self._failed = [nearest := points[distances.argmin()]]
        if distances.min() < _distances(draws, draws).max():
            failure = self._density.failure_at(nearest)
            raise Unfit(f"The function {failure} at {nearest}, among the walkers.", lasts=True)
        if "failures" not in self._warned:
            self._warned.add("failures")
            warn(
                f"The function {self._density.failure_at(nearest)} at {nearest}, beyond the "
                "walkers. Such points are rejected. Return -np.inf where a point is impossible."
            )


def _distances(points: Array, draws: Array) -> Array:
    """Mahalanobis's, from the draws."""
    mean, sd = draws.mean(axis=0), draws.std(axis=0)
    whitening = np.linalg.pinv(np.linalg.qr((draws - mean) / sd, mode="r"))
    return np.asarray(np.linalg.norm((points - mean) / sd @ whitening, axis=1))
