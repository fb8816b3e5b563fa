"""`tilewalk.Job`: a job on a server."""

import math
import time
import weakref
from functools import partial
from typing import Any, Self

from tilewalk.connection import ACTIVE, Connection, job_path
from tilewalk.errors import Error, Json, refusal, warn
from tilewalk.evaluation.evaluator import Evaluator
from tilewalk.evaluation.function import Likelihood, Pool
from tilewalk.evaluation.pools import workers_for
from tilewalk.progress import REFRESH_SECONDS, progress_bar
from tilewalk.result import Array, Result, download_chain
from tilewalk.tracing.traced import Traced

_LONG_POLL_SECONDS = 30.0  # below the time-outs that proxies come with


class JobFailed(Error):
    """A job ended with no result. It is in `job`."""

    __module__ = "tilewalk"

    def __init__(self, message: str, job: "Job | None" = None) -> None:
        super().__init__(message)
        self.job = job

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args  # a connection cannot leave its process


class Job:
    """Made by `Client.submit` and `Client.job`."""

    def __init__(
        self,
        connection: Connection,
        info: Json,
        results: weakref.WeakSet[Result],
        traced: Traced | None = None,
        likelihood: Likelihood | None = None,
    ) -> None:
        self._connection, self._info, self._results = connection, info, results
        self._traced, self._likelihood = traced, likelihood

    @property
    def id(self) -> str:
        return str(self._info["id"])

    @property
    def info(self) -> dict[str, Any]:
        """The job as the server last described it: its status, warnings, timings and so on."""
        return self._info

    def refresh(self) -> Self:
        """Ask the server for the job's `info` again."""
        return self._request("GET")

    def wait(
        self,
        timeout: float | None = None,
        *,
        progress: bool = True,
        processes: int | None = None,
        pool: Pool | None = None,
        vectorize: bool = False,
    ) -> Result:
        """Wait for the job's end, and return its result.

        Raises `JobFailed` if it fails, or is cancelled before its first draw, and `TimeoutError`
        after `timeout` seconds. Each of the job's warnings, such as that it did not converge, is
        a `TilewalkWarning`. Neither a time-out nor Ctrl-C stops the job.

        A job that was submitted with a `likelihood` is evaluated meanwhile, as by `evaluate`.
        """
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        if self._likelihood is None and (processes or pool is not None or vectorize):
            raise refusal("This job has no function here. Call `evaluate(function, ...)` instead.")
        try:
            if self._likelihood is not None:
                hire = partial(workers_for, self._likelihood, vectorize, processes, pool)
                Evaluator(self._connection, self.id, hire).run(deadline, progress)
            self._follow(deadline, progress)
        except KeyboardInterrupt as interruption:
            interruption.add_note(f"Job {self.id} goes on. Call its `wait` or `cancel` method.")
            raise
        info = self._info
        if info["status"] in ACTIVE:
            raise TimeoutError(f"Job {self.id} is still {info['status']} after {timeout} s.")
        if info["status"] == "failed":
            raise JobFailed(f"Job {self.id} failed: {info['error']['message']}", self)
        if info["status"] == "cancelled":
            if not info["progress"]["steps"]:
                raise JobFailed(f"Job {self.id} was cancelled before its first draw.", self)
            warn(f"Job {self.id} was cancelled. The result holds its draws so far.")
        for warning in info["warnings"]:
            warn(warning["message"])
        return self._result()

    def evaluate(
        self,
        likelihood: Likelihood,
        timeout: float | None = None,
        *,
        progress: bool = True,
        processes: int | None = None,
        pool: Pool | None = None,
        vectorize: bool = False,
    ) -> Result:
        """Compute an outside job's likelihood until the job ends, and return as `wait` does.

        It runs in this process, in so many `processes`, or through the `map` of a `pool`. With
        `vectorize`, each argument gets a first axis of points. Any number of evaluators may work
        at once. If the function raises, so does this, and the job waits for a mended one.
        """
        self._likelihood = likelihood
        return self.wait(
            timeout, progress=progress, processes=processes, pool=pool, vectorize=vectorize
        )

    def result(self) -> Result:
        """Return the draws so far, whatever the job's state, with no wait and no warnings."""
        return self.refresh()._result()

    def cancel(self) -> Self:
        """Stop the job, and keep its draws so far."""
        return self._request("POST", "cancel")

    def extend(self, *, steps: int | None = None, target_ess: float | None = None) -> Self:
        """Go on from where the job ended, to this many steps in all or to this sample size."""
        return self._request("POST", "extend", body={"steps": steps, "target_ess": target_ess})

    def delete(self) -> None:
        """Remove the job and its files."""
        for result in [result for result in self._results if result.info["id"] == self.id]:
            self._results.discard(result)
        self._connection.json("DELETE", job_path(self.id))

    def __repr__(self) -> str:
        return f"<tilewalk.Job {self.id}, last seen {self._info['status']}>"

    def _request(self, method: str, *rest: str, body: Json | None = None, **query: Any) -> Self:
        self._info = self._connection.json(method, job_path(self.id, *rest), body, **query)
        return self

    def _follow(self, deadline: float, progress: bool) -> None:
        def poll(seconds: float) -> bool:
            self._request("GET", wait=max(0, min(seconds, deadline - time.monotonic())))
            return self._info["status"] in ACTIVE and time.monotonic() < deadline

        if poll(REFRESH_SECONDS):  # most jobs end before a bar is worth drawing
            with progress_bar(progress) as bar:
                bar.show_job(self._info)
                while poll(REFRESH_SECONDS if bar.is_visible else _LONG_POLL_SECONDS):
                    bar.show_job(self._info)

    def _check_draws(self, traced: Traced, draws: Array, log_prob: Array) -> None:
        if mismatch := traced._mismatch_at_draws(draws, log_prob, self._info):
            raise JobFailed(
                f"The draws are not from the function's posterior: {mismatch}. Trace it again "
                "with that point as `p0` to look for the cause.",
                self,
            )

    def _result(self) -> Result:
        stored = self._info["progress"]["steps"] // (self._info["sampler"]["thin"] or 1)
        if self._traced and stored:
            some = download_chain(self._connection, self.id, thin=max(1, stored // 8))
            self._check_draws(self._traced, some.values, some.log_prob)
        summary = self._connection.json("GET", job_path(self.id, "summary"))
        result = Result(self._connection, self._info, summary)
        self._results.add(result)
        return result
