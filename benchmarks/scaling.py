"""How time and memory grow with threads, rows, walkers and steps."""

import tracemalloc
from functools import partial

from benchmarks import engine, problems, tables
from benchmarks.judging import medians_in_turn


def _seconds(rows: int = 5_000, walkers: int = 128, steps: int = 200, threads: int = 1) -> float:
    return engine.stretch_seconds(problems.logistic(rows), walkers, steps, threads=threads)


def _time_ratio(changed: dict[str, int], base: dict[str, int], rounds: int = 5) -> float:
    timers = {"changed": partial(_seconds, **changed), "base": partial(_seconds, **base)}
    seconds = medians_in_turn(timers, rounds)
    return seconds["changed"] / seconds["base"]


def _peak_bytes(rows: int) -> tuple[int, int]:
    """What a whole job allocates at most, and the size of its data."""
    problem = problems.logistic(rows)
    tracemalloc.start()
    engine.stretch_seconds(problem, 128, 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak, sum(array.nbytes for array in problem.data.values())


def main() -> None:
    tables.print_head("Sampling `logistic`", ["Change", "Ratio"])
    # Many rounds, since a virtual machine's two processors may share one core for seconds on end.
    speed = 1 / _time_ratio({"threads": 2}, {}, rounds=101)
    tables.print_row(["Speed on two threads, against one", speed])
    for size, tenfold in {"rows": 50_000, "walkers": 1_280, "steps": 2_000}.items():
        tables.print_row([f"Time for ten times the {size}", _time_ratio({size: tenfold}, {})])
    large = _time_ratio({"rows": 1_000_000, "steps": 4}, {"rows": 100_000, "steps": 4})
    tables.print_row(["Time for 1,000,000 rows, against 100,000", large])
    (small_peak, small_data), (peak, data) = _peak_bytes(20_000), _peak_bytes(200_000)
    growth = (peak - small_peak) / (data - small_data)
    tables.print_row(["Added memory, for each added byte of data", growth])


if __name__ == "__main__":
    main()
