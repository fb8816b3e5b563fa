"""How time and memory grow with threads, rows, walkers and steps."""

import timeit
import tracemalloc
from functools import partial

import numpy as np
from tilewalk_engine.backends.cpu.kernel import Kernel
from tilewalk_engine.backends.cpu.threads import run_all

from benchmarks import engine, problems, tables
from benchmarks.judging import medians_in_turn
from benchmarks.options import Options


def _seconds(rows: int = 5_000, walkers: int = 128, steps: int = 200, threads: int = 1) -> float:
    return engine.stretch_seconds(problems.logistic(rows), walkers, steps, threads=threads)


def _time_ratio(changed: dict[str, int], base: dict[str, int], rounds: int) -> float:
    timers = {"changed": partial(_seconds, **changed), "base": partial(_seconds, **base)}
    seconds = medians_in_turn(timers, rounds)
    return seconds["changed"] / seconds["base"]


def _thread_speedups(rounds: int) -> list[float]:
    """Of sampling, and of as many bare densities in two halves, which wait for nothing."""
    model = engine.compiled(problems.logistic())
    kernel = Kernel([model.position], [model.density])
    points = 0.3 * np.random.default_rng(0).standard_normal((100, model.dimensions, 128))
    halves = [partial(kernel.map, points, np.empty((100, 3, 128))) for _ in range(2)]
    timers = {}
    for threads in (1, 2):
        timers[f"sampling {threads}"] = partial(_seconds, threads=threads)
        timers[f"bare {threads}"] = partial(
            timeit.timeit, partial(run_all, halves, threads), number=1
        )
    # Many rounds, since a virtual machine's second processor can be slow for seconds on end.
    seconds = medians_in_turn(timers, 20 * rounds + 1)
    return [seconds[f"{work} 1"] / seconds[f"{work} 2"] for work in ("sampling", "bare")]


def _peak_bytes(rows: int) -> tuple[int, int]:
    """What a whole job allocates at most, and the size of its data."""
    problem = problems.logistic(rows)
    tracemalloc.start()
    engine.stretch_seconds(problem, 128, 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak, sum(array.nbytes for array in problem.data.values())


def main() -> None:
    options = Options(__doc__, rounds=5)
    arguments = options.parse_args()
    names, rounds = options.names(arguments, ["threads", "time", "memory"]), arguments.rounds
    tables.print_head("Sampling `logistic`", ["Change", "Ratio"])
    if "threads" in names:
        sampling, bare = _thread_speedups(rounds)
        tables.print_row(["Speed on two threads, against one", sampling])
        tables.print_row(["The same for bare densities, with no barrier", bare])
    if "time" in names:
        for size, tenfold in {"rows": 50_000, "walkers": 1_280, "steps": 2_000}.items():
            ratio = _time_ratio({size: tenfold}, {}, rounds)
            tables.print_row([f"Time for ten times the {size}", ratio])
        ratio = _time_ratio({"rows": 1_000_000, "steps": 4}, {"rows": 100_000, "steps": 4}, rounds)
        tables.print_row(["Time for 1,000,000 rows, against 100,000", ratio])
    if "memory" in names:
        (small_peak, small_data), (peak, data) = _peak_bytes(20_000), _peak_bytes(200_000)
        growth = (peak - small_peak) / (data - small_data)
        tables.print_row(["Added memory, for each added byte of data", growth])


if __name__ == "__main__":
    main()
