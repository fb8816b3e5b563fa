"""Time to a posterior, from POST to summary, beside Stan from its source to its draws."""

from statistics import median

from benchmarks import chart, problems, stan, tables
from benchmarks.cases import read_cases
from benchmarks.options import Options, new_file
from benchmarks.problems import Problem
from benchmarks.served import fresh_servers, ours

_STANS = {"Stan": False, "Stan, `fast_math`": True}  # which, like Tilewalk, folds some sums
_RATIOS = ["Ratio", "Ratio to `fast_math`"]


def _default_jobs(cases: list[Problem], runner: stan.Runner) -> None:
    def seconds(problem: Problem, fast_math: bool) -> float:
        metrics = runner.fits(problem, stan.Settings(fast_math))
        return min(median(fit.seconds for fit in fits) for fits in metrics)

    columns, ratios = ["Model", "Tilewalk", *_STANS, *_RATIOS], []
    tables.print_head("Seconds for a default job", columns)
    with fresh_servers(runner.seeds) as servers:
        for problem in cases:
            mine = ours(servers, problem)
            theirs = [seconds(problem, fast_math) for fast_math in _STANS.values()]
            ratios.append([figure / mine.seconds for figure in theirs])
            tables.print_row([problem.name + mine.note, mine.seconds, *theirs, *ratios[-1]])
    tables.print_means(ratios, columns)
    runner.print_notes()


def _long_jobs(cases: list[Problem], runner: stan.Runner) -> dict[str, dict[str, float]]:
    def rate(problem: Problem, fast_math: bool) -> float:
        metrics = runner.fits(problem, stan.Settings(fast_math, samples=25_000))
        return max(median(fit.ess / fit.seconds for fit in fits) for fits in metrics)

    columns = ["Model", "Tilewalk", "Tilewalk, `fold: false`", *_STANS, *_RATIOS]
    tables.print_head("ESS a second, to an ESS of about 100,000", columns)
    rates, ratios = {}, []
    with fresh_servers(runner.seeds) as servers:
        for problem in cases:
            mine = ours(servers, problem, target_ess=100_000)
            plain = mine.folded and ours(servers, problem, target_ess=100_000, fold=False).rate
            theirs = {name: rate(problem, fast_math) for name, fast_math in _STANS.items()}
            rates[problem.name] = {"Tilewalk": mine.rate} | theirs
            ratios.append([mine.rate / figure for figure in theirs.values()])
            figures = [mine.rate, plain or "", *theirs.values(), *ratios[-1]]
            tables.print_row([problem.name + mine.note, *figures])
    tables.print_means(ratios, columns)
    runner.print_notes()
    return rates


def main() -> None:
    options = Options(__doc__, seeds=3)
    options.add_argument("--cases", type=read_cases, help="a folder of cases, not simulated data")
    options.add_argument("--chart", type=new_file, help="where to draw ESS a second")
    options.add_argument("--only", choices=["default", "long"], help="one of the two tables")
    options.add_stan_file()
    arguments = options.parse_args()
    cases = options.problems(arguments, arguments.cases or (make() for make in problems.POSTERIORS))
    runner = stan.Runner(arguments.seeds, arguments.stan)
    tables.print_machine(["tilewalk", "stanli", "arviz"])
    if arguments.only != "long":
        _default_jobs(cases, runner)
    if arguments.only != "default":
        rates = _long_jobs(cases, runner)
        if arguments.chart:
            chart.draw(rates, arguments.chart)


if __name__ == "__main__":
    main()
