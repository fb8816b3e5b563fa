"""Takes an outside job's points, has them computed, and brings back their values."""

import math
import secrets
import time
from contextlib import suppress
from typing import Any

import numpy as np

from tilewalk.connection import ACTIVE, Connection, job_path
from tilewalk.errors import Error, Json, printable, warn
from tilewalk.evaluation.pools import Hire, Workers
from tilewalk.progress import Bar, calls_text, progress_bar

# Of work in one handout. A crash loses that much, and a round trip should be a small part of it.
_HANDOUT_SECONDS = 2.0
_TASK_SECONDS = 0.05  # in one message to a worker, whose passing takes about a millisecond
_MOST_POINTS = 16_384
_HOLD_FACTOR, _HOLD_MARGIN_SECONDS = 3, 2.0  # over the expected time; then others get the points
_FIRST_HOLD_SECONDS = 15.0
_POLL_SECONDS = 20.0
_DEAR_SECONDS = 600.0  # of calls, which are worth a server that outlives a crash


class Evaluator:
    def __init__(
        self, connection: Connection, job_id: str, hire: Hire, is_resumable: bool = True
    ) -> None:
        """A job `is_resumable` if the user knows of it, and so could evaluate it again."""
        self._connection, self._job_id = connection, job_id
        self._hire, self._is_resumable = hire, is_resumable
        self._name = secrets.token_hex(8)
        self._seconds: float | None = None  # for each point, with all workers at it
        self._values: Json = {"ids": [], "values": []}  # that the server has not had yet
        self._is_at_risk = is_resumable and bool(connection.private)  # and has not said so

    def run(self, deadline: float = math.inf, progress: bool = True) -> None:
        """Until the job ends, or the monotonic clock passes `deadline`."""
        probes = self._exchange(probes=True)
        with self._hire(probes["parameters"]) as workers:
            if probes["status"] not in ACTIVE:
                return
            if probes["ids"]:
                self._compute(workers, probes)
                self._exchange(count=0)  # a function that differs is refused here
            try:
                with progress_bar(progress) as bar:
                    self._work(workers, deadline, bar, probes)
            except BaseException as error:
                if self._is_resumable and not isinstance(error, Error):
                    life = ", while its private server lasts" if self._connection.private else ""
                    error.add_note(f"Job {self._job_id} waits{life}. `evaluate` goes on with it.")
                self._leave()
                raise

    def _leave(self) -> None:
        """Hand in what was computed, and give the other points back."""
        with suppress(Error):
            self._exchange(count=0)

    def _exchange(self, **query: Any) -> Json:
        values, self._values = self._values, {"ids": [], "values": []}
        path = job_path(self._job_id, "points")
        reply: Json = self._connection.json("POST", path, values, evaluator=self._name, **query)
        return reply

    def _work(self, workers: Workers, deadline: float, bar: Bar, probes: Json) -> None:
        """The search's first points may all be ruled out, so one probe waits until it is over."""
        is_checked, owes_probe = bool(probes["ids"]), _is_searching(probes)
        while (left := deadline - time.monotonic()) > 0:
            count, hold = workers.count, _FIRST_HOLD_SECONDS
            if self._seconds is not None:
                count *= max(1, int(min(left, _HANDOUT_SECONDS) / (self._seconds * count)))
                count = min(count, _MOST_POINTS)
                hold = _HOLD_FACTOR * count * self._seconds + _HOLD_MARGIN_SECONDS
            reply = self._exchange(count=count, hold=hold, wait=min(left, _POLL_SECONDS))
            if reply["status"] not in ACTIVE:
                return
            self._show(bar, reply)
            self._compute(workers, reply)
            if not is_checked:
                is_checked = self._check_first(workers, reply)
            elif owes_probe and not (owes_probe := _is_searching(reply)):
                self._probe(workers)
        self._exchange(count=0)

    def _check_first(self, workers: Workers, handout: Json) -> bool:
        """If it joined with no probes, repeat a point for noise, and look for probes again."""
        values = np.array(self._values["values"])
        if not np.isfinite(values).any():
            return False
        best = int(np.where(np.isfinite(values), values, -np.inf).argmax())
        self._compute(
            workers, {"ids": [-handout["ids"][best]], "points": [handout["points"][best]]}
        )
        self._probe(workers)
        return True

    def _probe(self, workers: Workers) -> None:
        """The latest. Its value goes in with the others, which count only if it agrees."""
        probes = self._connection.json("POST", job_path(self._job_id, "points"), probes=True)
        self._compute(workers, {field: probes[field][-1:] for field in ("ids", "points")})

    def _compute(self, workers: Workers, handout: Json) -> None:
        if not (ids := handout["ids"]):
            return
        rows, begun = np.array(handout["points"], float), time.monotonic()
        turns = min(len(ids), len(ids) * (self._seconds or math.inf) / _TASK_SECONDS)
        tasks = min(len(ids), workers.tasks or workers.count * max(1, int(turns)))
        shares = np.array_split(np.array(ids), tasks)
        failure = None
        for share, outcome in zip(shares, workers.map(np.array_split(rows, tasks)), strict=True):
            self._values["ids"] += share[: len(outcome.values)].tolist()
            self._values["values"] += outcome.values
            failure = failure or outcome.error
            if failure and workers.count == 1:
                break
        if failure:
            raise failure
        # Workers that had no point of a small handout would have had time for one.
        self._seconds = max(time.monotonic() - begun, 1e-6) / max(len(ids), workers.count)

    def _show(self, bar: Bar, reply: Json) -> None:
        progress = reply["progress"]
        if expected := progress.get("expected_calls"):
            detail = calls_text(reply["calls"], expected)
            if self._seconds:
                left = (expected - reply["calls"]) * self._seconds
                detail += f", about {left:,.0f} s left"
                self._tell_of_risk(left)
            bar.show(printable(progress["phase"]), progress["fraction"], detail)

    def _tell_of_risk(self, seconds_left: float) -> None:
        if self._is_at_risk and seconds_left > _DEAR_SECONDS:
            self._is_at_risk = False
            warn(
                f"This job may need {seconds_left / 60:,.0f} more minutes, and its private server "
                "would lose every call if this process ended. To keep them through a crash, start "
                "`tilewalk serve`, and set TILEWALK_SERVER to its address."
            )


def _is_searching(reply: Json) -> bool:
    return reply["progress"]["phase"] not in ("warmup", "sampling")
