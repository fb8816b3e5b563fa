"""Times jobs from POST to summary, on real servers that have not compiled the model."""

import io
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from benchmarks import judging
from benchmarks.engine import compiled
from benchmarks.problems import Problem
from tests.service.harness import Server

_IDLE_SECONDS = 1.0  # in which a new device compiles what all models share
_LEAST_DRAWS = 8  # of each walker, for an ESS


@dataclass(frozen=True)
class Outcome:
    """Medians over the seeds."""

    seconds: float
    ess: float
    rate: float  # ESS a second
    waited: float  # all the seconds but those of warm-up, sampling and diagnosis
    jobs: list[dict[str, Any]]
    summaries: list[dict[str, Any]]

    @property
    def converged(self) -> str:
        return f"{sum(bool(job['converged']) for job in self.jobs)} of {len(self.jobs)}"

    @property
    def folded(self) -> bool:
        return self.jobs[0]["stats"]["folded"]

    @property
    def note(self) -> str:
        return " (not converged)" * any(not job["converged"] for job in self.jobs)


@contextmanager
def fresh_server() -> Iterator[Server]:
    """A server that has run one other job, and has compiled none of the benchmark's models."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(Path(folder), log_level="warning") as server,
    ):
        timed_job(server, Problem("other", "param other[4] ~ laplace(0, 1)", {}), seed=0)
        time.sleep(_IDLE_SECONDS)
        yield server


@contextmanager
def fresh_servers(seeds: int) -> Iterator[list[Server]]:
    """One for each seed, so that every run compiles its model."""
    with ExitStack() as stack:
        yield [stack.enter_context(fresh_server()) for _ in range(seeds)]


def timed_job(server: Server, problem: Problem, **sampler: Any) -> tuple[float, Any, Any]:
    """The seconds, the job and its summary."""
    spec = {"model": problem.model, "data": problem.data, "sampler": sampler}
    spec["language"] = problem.language
    body = orjson.dumps(spec, option=orjson.OPT_SERIALIZE_NUMPY)
    headers = {"Content-Type": "application/json"}
    begun = time.perf_counter()
    reply = server.http.post("/v1/jobs?wait=30", content=body, headers=headers)
    if reply.is_error:
        raise SystemExit(f"The server refused {problem.name}: {reply.text}")
    job = reply.json()
    while job["status"] in ("queued", "running"):
        job = server.job(job["id"], wait=30)
    if job["error"]:
        raise SystemExit(f"The job of {problem.name} failed: {job['error']['message']}")
    summary = server.get(f"/v1/jobs/{job['id']}/summary")
    return time.perf_counter() - begun, job, summary.json()


def _ess(server: Server, job: dict[str, Any], parameters: int) -> float:
    """Of the stored draws. It is 0 if the time ran out before there were enough."""
    if not job["progress"]["steps"]:
        return 0.0
    draws = np.load(io.BytesIO(server.npz(job["id"])))["chain"][..., :parameters]
    if len(draws) < _LEAST_DRAWS:
        return 0.0
    if "hmc" in job["sampler"]["moves"]:  # its walkers are independent chains
        return judging.ess_of_chains(draws.swapaxes(0, 1))
    return judging.ess_of_ensembles(draws, job["sampler"]["ensembles"])


def ours(servers: list[Server], problem: Problem, **sampler: Any) -> Outcome:
    figures, jobs, summaries, parameters = [], [], [], compiled(problem).parameter_values
    for seed, server in enumerate(servers, 1):
        seconds, job, summary = timed_job(server, problem, seed=seed, **sampler)
        ess = _ess(server, job, parameters)
        server.http.delete(f"/v1/jobs/{job['id']}")
        stepping = sum(job["timings"][phase] for phase in ("warmup", "sampling", "diagnose"))
        figures.append((seconds, ess, ess / seconds, seconds - stepping))
        jobs.append(job)
        summaries.append(summary)
    return Outcome(*np.median(figures, axis=0), jobs, summaries)
