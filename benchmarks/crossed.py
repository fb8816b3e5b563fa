"""Crossed random effects, with 100,000 parameters and a million rows, against simulated truth."""

import json
import threading
import tracemalloc
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import psutil

from benchmarks import engine, gradients, served, tables
from benchmarks.judging import medians_in_turn
from benchmarks.options import Options, count
from benchmarks.problems import Problem

_MODEL = """param level ~ normal(0, 5)
param user_spread ~ halfnormal(1)
param item_spread ~ halfnormal(1)
param noise ~ halfnormal(2)
param user_effect[U] ~ normal(0, user_spread)
param item_effect[I] ~ normal(0, item_spread)
y ~ normal(level + user_effect[user] + item_effect[item], noise)"""
_HYPERPARAMETERS = {"level": 1.0, "user_spread": 0.7, "item_spread": 0.4, "noise": 1.0}
_ROWS_FOR_A_PARAMETER = 10
_WATCH_SECONDS = 0.1
_MIB = 2**20


def _simulated(parameters: int) -> tuple[Problem, dict[str, Any]]:
    """The problem, and its true effects. Rows come in no order."""
    generator, truth = np.random.default_rng(21), _HYPERPARAMETERS
    items, rows = parameters // 5, _ROWS_FOR_A_PARAMETER * parameters
    users = parameters - items - len(truth)
    user_effect = generator.normal(0, truth["user_spread"], users)
    item_effect = generator.normal(0, truth["item_spread"], items)
    user, item = generator.integers(users, size=rows), generator.integers(items, size=rows)
    y = generator.normal(truth["level"] + user_effect[user] + item_effect[item], truth["noise"])
    data = {"U": users, "I": items, "user": user, "item": item, "y": y}
    effects = {"user_effect": user_effect, "item_effect": item_effect}
    return Problem("crossed", _MODEL, data), effects


@contextmanager
def _resident_bytes(pid: int) -> Iterator[list[int]]:
    """Readings of a process and its descendants together. Each counts the pages that they share."""
    root, readings, ended = psutil.Process(pid), [], threading.Event()
    family = [root, *root.children(recursive=True)]

    def watch() -> None:
        while not ended.wait(_WATCH_SECONDS):
            with suppress(psutil.NoSuchProcess):
                readings.append(sum(process.memory_info().rss for process in family))
            family[1:] = root.children(recursive=True)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield readings
    finally:
        ended.set()
        watcher.join()


def _print_truth(summary: dict[str, Any], effects: dict[str, Any]) -> None:
    tables.print_head("Hyperparameters", ["Name", "Truth", "Mean", "sd", "z-score", "ESS"])
    for name, true in _HYPERPARAMETERS.items():
        mean, sd, ess = (summary[name][key] for key in ("mean", "sd", "ess"))
        tables.print_row([name, true, f"{mean:.4f}", sd, (mean - true) / sd, ess or ""])
    tables.print_head("Effects", ["Name", "Count", "Within their 90% intervals", "Least ESS"])
    for name, values in effects.items():
        rows = [summary[f"{name}[{place}]"] for place in range(len(values))]
        low, high, ess = (np.array([r[key] for r in rows], float) for key in ("q05", "q95", "ess"))
        share = np.mean((low <= values) & (values <= high))
        tables.print_row([name, f"{len(values):,}", f"{share:.1%}", ess.min()])


def _job(parameters: int, seed: int, changes: dict[str, Any]) -> None:
    problem, effects = _simulated(parameters)
    sampler = {"target_ess": 400, "keep": list(_HYPERPARAMETERS), "seed": seed} | changes
    tables.print_head(f"{parameters:,} parameters, with `{json.dumps(sampler)}`", ["Job", "Result"])
    with served.fresh_server() as server, _resident_bytes(server.process.pid) as readings:
        seconds, job, summary = served.timed_job(server, problem, **sampler)
    tables.print_row(["Seconds, from POST to summary", seconds])
    for phase, spent in job["timings"].items():
        tables.print_row([f"Seconds in `{phase}`", spent])
    tables.print_row(["Converged", "yes" if job["converged"] else "no"])
    tables.print_row(["Warnings", ", ".join(each["code"] for each in job["warnings"]) or "none"])
    tables.print_row(["Gradients", job["stats"]["gradients"]])
    peak = max(readings, default=0) / _MIB
    tables.print_row(
        [f"Peak MiB of all the server's processes, read each {_WATCH_SECONDS} s", peak]
    )
    if summary["parameters"]:
        _print_truth(summary["parameters"], effects)


def _gradient_growth(parameters: int, rounds: int) -> None:
    timers, memory = {}, {}
    for size in (parameters // 10, parameters):
        problem, _ = _simulated(size)
        tracemalloc.start()
        model = engine.compiled(problem)
        timers[f"{size:,}"], kernel = gradients.timer(model, gradients.with_gradient(model))
        memory[f"{size:,}"] = tracemalloc.get_traced_memory()[1] / _MIB, kernel.lanes
        tracemalloc.stop()
    seconds = medians_in_turn(timers, rounds)
    columns = ["Parameters", "Milliseconds for a walker", "Peak MiB, with compiling", "Lanes"]
    tables.print_head("A gradient on one core", columns)
    for name in timers:
        tables.print_row([name, 1e3 * seconds[name], *memory[name]])
    small, large = timers
    tables.print_row(
        ["Ratio", seconds[large] / seconds[small], memory[large][0] / memory[small][0], ""]
    )


def main() -> None:
    options = Options(__doc__, seeds=1, rounds=5)
    options.add_argument("--parameters", type=count, default=100_000, help="with 10 rows for each")
    text = "settings of the job to change, as JSON"
    options.add_argument("--sampler", type=json.loads, default={}, help=text)
    arguments = options.parse_args()
    names = options.names(arguments, ["gradient", "job"])
    tables.print_machine(["tilewalk"])
    if "gradient" in names:
        _gradient_growth(arguments.parameters, arguments.rounds)
    if "job" in names:
        for seed in range(1, arguments.seeds + 1):
            _job(arguments.parameters, seed, arguments.sampler)


if __name__ == "__main__":
    main()
