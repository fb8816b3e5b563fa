"""Default jobs on the cookbook's everyday analyses, beside Stan's default run."""

from dataclasses import replace

from benchmarks import stan, tables
from benchmarks.analyses.analysis import analyses
from benchmarks.hierarchies import STAN, stans_figures
from benchmarks.options import Options, count
from benchmarks.served import fresh_servers, ours

_COLUMNS = ["Analysis", "Seconds", "Converged", "ESS", "Stan's seconds", "Stan's ESS", "Ratio"]


def main() -> None:
    options = Options(__doc__, seeds=3)
    options.add_argument("--patience", type=count, default=600, help="seconds, for a Stan run")
    options.add_stan_file()
    arguments = options.parse_args()
    problems = options.problems(arguments, (analysis.problem() for analysis in analyses()))
    runner, patience = stan.Runner(arguments.seeds, arguments.stan), arguments.patience
    settings = replace(STAN, metrics=stan.METRICS, first_patience=patience)
    tables.print_machine(["tilewalk", "stanli", "arviz"])
    tables.print_head("Default jobs, beside Stan with `fast_math`", _COLUMNS)
    with fresh_servers(arguments.seeds) as servers:
        for problem in problems:
            mine, fits = ours(servers, problem), runner.fits(problem, settings)
            theirs: list[str | float]
            if fits:
                seconds, ess, *_ = stans_figures(fits)
                theirs = [seconds, ess, seconds / mine.seconds]
            else:
                theirs = [f"over {patience}", "", f"over {tables.rounded(patience / mine.seconds)}"]
            tables.print_row([problem.name, mine.seconds, mine.converged, mine.ess, *theirs])
    runner.print_notes()


if __name__ == "__main__":
    main()
