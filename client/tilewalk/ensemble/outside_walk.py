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
        self._calls, self._failed = 0, list[Array]()
        self._blobs: dict[bytes, Any] = {}  # of the points that the next steps may hold
        self._step_seconds = 0.0

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_pool": None, "_blobs": {}}

    def suits(self, start: Array, steps: float, thin: int) -> bool:
        return self.is_at(start, thin) or steps * thin >= _least_steps(*start.shape)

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
        thin: int,
        random: np.random.RandomState,
        progress: bool,
        pool: Any,
    ) -> Taken:
        self._pool, begun, before = pool, time.monotonic(), self._calls
        if self.is_at(start, thin):
            wanted = _BATCH_SECONDS / (self._step_seconds * thin)
        else:
            wanted, self._blobs = _TRIAL_CALLS / (len(start) * thin), {}
        draws = min(most, math.ceil(wanted))
        steps, interruption = self._take(start, draws, thin, random, progress)
        self._step_seconds = len(start) * (time.monotonic() - begun) / max(self._calls - before, 1)
        if self._blobs and len(steps):
            rows = steps.chain.reshape(-1, start.shape[1])
            blobs = np.concatenate([self._blobs[row.tobytes()] for row in rows])
            steps = replace(steps, blobs=blobs.reshape(*steps.log_prob.shape, *blobs.shape[1:]))
            self._blobs = {row.tobytes(): self._blobs[row.tobytes()] for row in steps.chain[-1]}
        return steps, interruption

    def _submit(self, start: Array, **fields: Any) -> Job:
        """With no search, the walkers keep to the modes that they start in, as emcee's would."""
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
        if not self._failed:
            return
        draws = chain.reshape(-1, chain.shape[-1])
        distances = _distances(np.array(self._failed), draws)
        failure = f"The function raised or gave NaN at {self._failed[distances.argmin()]}"
        if distances.min() < _distances(draws, draws).max():
            raise Unfit(f"{failure}, among the walkers.", lasts=True)
        if "failures" not in self._warned:
            self._warned.add("failures")
            warn(
                f"{failure}, beyond the walkers. Such points are rejected. Return -np.inf where a "
                "point is impossible."
            )


def _distances(points: Array, draws: Array) -> Array:
    """Mahalanobis's, from the draws."""
    mean, sd = draws.mean(axis=0), draws.std(axis=0)
    whitening = np.linalg.pinv(np.linalg.qr((draws - mean) / sd, mode="r"))
    return np.asarray(np.linalg.norm((points - mean) / sd @ whitening, axis=1))
