"""How ESS a second falls with the dimensions, in default jobs beside Stan's."""

from collections.abc import Callable
from statistics import median

from benchmarks import problems, stan, tables
from benchmarks.options import Options, count
from benchmarks.problems import Problem
from benchmarks.served import fresh_servers, ours

_SIZES = [10, 30, 100, 300, 1_000, 10_000]
_MOST_REPEATED = 100  # dimensions; beyond them Tilewalk runs with one seed
_WIDE, _MOST_ENTRIES = 1_000, 2_000_000  # of the regression's matrix
_SHORT_ITERATIONS = 250
_SHORT_NOTE = f"""
\\* Stan ran {_SHORT_ITERATIONS} iterations of warm-up and as many of sampling. The rest of a
default run is charged at its speed in sampling, and the ESS is scaled up. A short run's worst ESS
is noisier, and so tends to be low."""


def _logistic(dimensions: int) -> tuple[str, Problem, bool]:
    """The row's name, its problem, and whether Stan's run is cut short."""
    if dimensions < _WIDE:
        return "Logistic, 2,000 rows", problems.logistic(2_000, dimensions), False
    rows = _MOST_ENTRIES // dimensions
    return f"Logistic, {rows:,} rows, narrow prior", problems.wide_logistic(rows, dimensions), True


def _hierarchy(dimensions: int) -> tuple[str, Problem, bool]:
    return "Non-centred hierarchy", problems.eight_schools(dimensions - 2), dimensions > _WIDE


_FAMILIES: dict[str, Callable[[int], tuple[str, Problem, bool]]] = {
    "logistic": _logistic,
    "hierarchy": _hierarchy,
}


def _stans_rate(runner: stan.Runner, problem: Problem, iterations: int, label: str) -> float:
    """In a default run, which is scaled from one of `iterations` in each phase."""
    # These posteriors are hardly correlated, so a dense metric would only cost time.
    settings = stan.Settings(warmup=iterations, samples=iterations, metrics=("diag_e",))
    (fits,) = runner.fits(problem, settings, label)
    scale = stan.DEFAULT_ITERATIONS / iterations
    return median(scale * fit.ess / (fit.seconds + 2 * (scale - 1) * fit.sampling) for fit in fits)


def main() -> None:
    options = Options(__doc__, seeds=3)
    options.add_argument("--sizes", type=count, nargs="+", default=_SIZES, help="dimensions")
    options.add_argument("--max-seconds", type=count, default=180, help="for each of our jobs")
    options.add_stan_file()
    arguments = options.parse_args()
    families = [_FAMILIES[name] for name in options.names(arguments, _FAMILIES)]
    runner, any_short = stan.Runner(arguments.seeds, arguments.stan), False
    tables.print_machine(["tilewalk", "stanli", "arviz"])
    title = f"ESS a second, in a default job of {arguments.max_seconds} s at most"
    columns = ["Model", "Dimensions", "Our seconds", "Converged", "Tilewalk", "Stan", "Ratio"]
    tables.print_head(title, columns)
    for dimensions in arguments.sizes:
        # New servers for each size, since sizes can share their compiled code.
        with fresh_servers(arguments.seeds if dimensions <= _MOST_REPEATED else 1) as servers:
            for family in families:
                name, problem, is_short = family(dimensions)
                mine = ours(servers, problem, max_seconds=arguments.max_seconds)
                iterations = _SHORT_ITERATIONS if is_short else stan.DEFAULT_ITERATIONS
                theirs = _stans_rate(runner, problem, iterations, f"{name}, in {dimensions:,}")
                figures = [mine.rate, tables.rounded(theirs) + "\\*" * is_short, mine.rate / theirs]
                tables.print_row([name, dimensions, mine.seconds, mine.converged, *figures])
                any_short |= is_short
    runner.print_notes()
    if any_short:
        print(_SHORT_NOTE)


if __name__ == "__main__":
    main()
