"""How time and memory grow with threads, rows, walkers and steps."""

import tracemalloc

from benchmarks import engine, problems, tables


def _seconds(rows: int = 5_000, walkers: int = 128, steps: int = 200, threads: int = 1) -> float:
    problem = problems.logistic(rows)
    return min(engine.stretch_seconds(problem, walkers, steps, threads=threads) for _ in range(3))


def _peak_bytes(rows: int) -> tuple[int, int]:
    """What a whole job allocates at most, and the size of its data."""
    problem = problems.logistic(rows)
    tracemalloc.start()
    engine.stretch_seconds(problem, 128, 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak, sum(array.nbytes for array in problem.data.values())


def main() -> None:
    base = _seconds()
    tables.print_head("Sampling `logistic`", ["Change", "Ratio"])
    tables.print_row(["Speed on two threads, against one", base / _seconds(threads=2)])
    tables.print_row(["Time for ten times the rows", _seconds(rows=50_000) / base])
    tables.print_row(["Time for ten times the walkers", _seconds(walkers=1_280) / base])
    tables.print_row(["Time for ten times the steps", _seconds(steps=2_000) / base])
    large = _seconds(rows=1_000_000, steps=4) / _seconds(rows=100_000, steps=4)
    tables.print_row(["Time for 1,000,000 rows, against 100,000", large])
    (small_peak, small_data), (peak, data) = _peak_bytes(20_000), _peak_bytes(200_000)
    growth = (peak - small_peak) / (data - small_data)
    tables.print_row(["Added memory, for each added byte of data", growth])


if __name__ == "__main__":
    main()
