"""Time to a posterior, from POST to summary, beside Stan from its source to its draws."""

import argparse
import io
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import httpx
import numpy as np
import orjson

from benchmarks import chart, judging, problems, stan, tables
from benchmarks.cases import read_cases
from benchmarks.engine import compiled
from benchmarks.problems import Problem
from tests.service.harness import Server

_IDLE_SECONDS = 1.0  # in which a new device compiles what all models share


@dataclass(frozen=True)
class Outcome:
    seconds: float
    rate: float  # ESS a second
    converged: bool = True
    folded: bool = False

    @property
    def note(self) -> str:
        return "" if self.converged else " (not converged)"


def _median(runs: list[Outcome]) -> Outcome:
    seconds, rate = np.median([(run.seconds, run.rate) for run in runs], axis=0)
    return Outcome(seconds, rate, all(run.converged for run in runs), runs[0].folded)


@contextmanager
def _fresh_service() -> Iterator[httpx.Client]:
    """A server that has run one other job, and has compiled none of the benchmark's models."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(Path(folder), log_level="warning") as server,
        httpx.Client(base_url=server.url, timeout=600) as service,
    ):
        _job(service, Problem("other", "param other[4] ~ laplace(0, 1)", {}), seed=0)
        time.sleep(_IDLE_SECONDS)
        yield service


@contextmanager
def fresh_services() -> Iterator[list[httpx.Client]]:
    """One for each seed, so that every run compiles its model."""
    with ExitStack() as stack:
        yield [stack.enter_context(_fresh_service()) for _ in judging.SEEDS]


def ours(services: list[httpx.Client], problem: Problem, **sampler: Any) -> Outcome:
    pairs = zip(services, judging.SEEDS, strict=False)
    return _median([_job(service, problem, seed=seed, **sampler) for service, seed in pairs])


def _job(service: httpx.Client, problem: Problem, **sampler: Any) -> Outcome:
    spec = {"model": problem.model, "data": problem.data, "sampler": sampler}
    body = orjson.dumps(spec, option=orjson.OPT_SERIALIZE_NUMPY)
    headers = {"Content-Type": "application/json"}
    begun = time.perf_counter()
    job = service.post("/v1/jobs?wait=30", content=body, headers=headers).raise_for_status().json()
    while job["status"] in ("queued", "running"):
        job = service.get(f"/v1/jobs/{job['id']}?wait=30").json()
    service.get(f"/v1/jobs/{job['id']}/summary").raise_for_status()
    seconds = time.perf_counter() - begun
    chain = service.get(f"/v1/jobs/{job['id']}/chain?format=npz")
    ess = 0.0  # if the time ran out in warm-up
    if job["progress"]["steps"] >= 4 * (job["sampler"]["thin"] or 1):
        parameters = np.load(io.BytesIO(chain.content))["chain"][
            ..., : compiled(problem).parameter_values
        ]
        ess = judging.ess_of_ensembles(parameters, job["sampler"]["ensembles"])
    service.delete(f"/v1/jobs/{job['id']}")
    return Outcome(seconds, ess / seconds, job["converged"], job["stats"]["folded"])


def stans(
    problem: Problem, samples: int, fast_math: bool, metrics: tuple[str, ...] = stan.METRICS
) -> list[Outcome]:
    return [
        _median([Outcome(f.seconds, judging.ess_of_chains(f.draws) / f.seconds) for f in fits])
        for fits in stan.fits(problem, samples, fast_math, metrics)
    ]


_STANS = {"Stan": False, "Stan, `fast_math`": True}  # which, like Tilewalk, folds some sums
_RATIOS = ["Ratio", "Ratio to `fast_math`"]


def _default_jobs(cases: list[Problem]) -> None:
    tables.print_head("Seconds for a default job", ["Model", "Tilewalk", *_STANS, *_RATIOS])
    ratios = []
    with fresh_services() as services:
        for problem in cases:
            mine = ours(services, problem)
            theirs = [
                min(o.seconds for o in stans(problem, 1_000, fast)) for fast in _STANS.values()
            ]
            ratios.append([seconds / mine.seconds for seconds in theirs])
            tables.print_row([problem.name + mine.note, mine.seconds, *theirs, *ratios[-1]])
    tables.print_row(["Geometric mean", "", "", "", *map(geometric_mean, np.transpose(ratios))])


def _long_jobs(cases: list[Problem]) -> dict[str, dict[str, float]]:
    columns = ["Model", "Tilewalk", "Tilewalk, `fold: false`", *_STANS, *_RATIOS]
    tables.print_head("ESS a second, to an ESS of about 100,000", columns)
    rates, ratios = {}, []
    with fresh_services() as services:
        for problem in cases:
            mine = ours(services, problem, target_ess=100_000)
            plain = mine.folded and ours(services, problem, target_ess=100_000, fold=False).rate
            theirs = {
                name: max(o.rate for o in stans(problem, 25_000, fast))
                for name, fast in _STANS.items()
            }
            rates[problem.name] = {"Tilewalk": mine.rate} | theirs
            ratios.append([mine.rate / rate for rate in theirs.values()])
            figures = [mine.rate, plain or "", *theirs.values(), *ratios[-1]]
            tables.print_row([problem.name + mine.note, *figures])
    tables.print_row(["Geometric mean", "", "", "", "", *map(geometric_mean, np.transpose(ratios))])
    return rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=read_cases, help="a folder of cases, not simulated data")
    parser.add_argument("--chart", type=Path, help="where to draw ESS a second")
    arguments = parser.parse_args()
    if arguments.chart and not arguments.chart.parent.is_dir():
        parser.error(f"There is no folder {arguments.chart.parent} for the chart. Create it first.")
    cases = arguments.cases or [make() for make in problems.POSTERIORS]
    tables.print_machine(["tilewalk", "stanli", "arviz"])
    _default_jobs(cases)
    rates = _long_jobs(cases)
    if arguments.chart:
        chart.draw(rates, arguments.chart)


if __name__ == "__main__":
    main()
