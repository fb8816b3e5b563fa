"""Default jobs on hierarchies, beside Stan's default run and its ESS."""

from statistics import median

from benchmarks import engine, multilevel, nutpie_peer, stan, tables
from benchmarks.cases import read_cases
from benchmarks.options import Options, count
from benchmarks.problems import Problem
from benchmarks.served import fresh_servers, ours

_ESS = 4_000
# In hundreds of dimensions, a dense metric costs much and its warm-up cannot estimate it.
STAN = stan.Settings(metrics=("diag_e", "dense_e"), most_patience=10)
_COLUMNS = [
    "Model", "Dimensions", "Our seconds", "Converged", "Our ESS", "Stan's seconds", "Stan's ESS",
    f"Stan's seconds to {_ESS:,}", "Ratio to its default run", f"Ratio at {_ESS:,}",
]  # fmt: skip


def stans_figures(metrics: list[list[stan.Fit]]) -> tuple[float, float, float, str]:
    """The quicker default run's seconds and ESS, and the least time to `_ESS`, with its metric."""
    seconds, ess = min(
        (median(fit.seconds for fit in fits), median(fit.ess for fit in fits)) for fits in metrics
    )
    needed, metric = min(
        (median(fit.seconds_to(_ESS) for fit in fits), fits[0].metric) for fits in metrics
    )
    return seconds, ess, needed, metric


def _beside_stan(
    cases: list[Problem], runner: stan.Runner, seeds: int, max_seconds: int | None
) -> dict[Problem, float]:
    """Returns our seconds. With no seeds, only Stan runs."""
    our_seconds, ratios = {}, []
    tables.print_head("Default jobs, beside Stan with `fast_math`", _COLUMNS)
    with fresh_servers(seeds) as servers:
        for problem in cases:
            seconds, ess, needed, metric = stans_figures(runner.fits(problem, STAN))
            model = [problem.name, f"{engine.compiled(problem).dimensions:,}"]
            theirs = [seconds, ess, f"{tables.rounded(needed)} (`{metric}`)"]
            if not servers:
                tables.print_row([*model, "", "", "", *theirs, "", ""])
                continue
            mine = ours(servers, problem, max_seconds=max_seconds)
            our_seconds[problem] = mine.seconds
            ratios.append([seconds / mine.seconds, needed / mine.seconds])
            tables.print_row([*model, mine.seconds, mine.converged, mine.ess, *theirs, *ratios[-1]])
    if ratios:
        tables.print_means(ratios, _COLUMNS)
    runner.print_notes()
    return our_seconds


def _beside_nutpie(cases: list[Problem], runner: stan.Runner, mine: dict[Problem, float]) -> None:
    title = "nutpie, with one seed: its gradients at Stan's time for one, and no compiling"
    columns = [
        "Model",
        "Seconds",
        "ESS",
        f"Seconds to {_ESS:,}",
        "Stan's",
        f"Our ratio at {_ESS:,}",
    ]
    tables.print_head(title, columns)
    for problem in cases:
        metrics = runner.fits(problem, STAN)
        fit = nutpie_peer.fit(problem, metrics[0][0], seed=1)
        needed = fit.seconds_to(_ESS)
        ratio = needed / mine[problem] if mine else ""
        stans = stans_figures(metrics)[2]
        tables.print_row([problem.name, fit.seconds, fit.ess, needed, stans, ratio])


def main() -> None:
    options = Options(__doc__, seeds=3)
    options.add_argument("--cases", type=read_cases, help="a folder of cases, not simulated data")
    options.add_argument("--max-seconds", type=count, help="for each of our jobs")
    options.add_argument("--peers", action="store_true", help="run nutpie too")
    options.add_argument("--only-peers", action="store_true", help="leave Tilewalk out")
    options.add_stan_file()
    arguments = options.parse_args()
    known = arguments.cases or (make() for make in multilevel.HIERARCHIES)
    cases, runner = options.problems(arguments, known), stan.Runner(arguments.seeds, arguments.stan)
    tables.print_machine(["tilewalk", "stanli", "arviz", *["nutpie"] * arguments.peers])
    seeds = 0 if arguments.only_peers else arguments.seeds
    mine = _beside_stan(cases, runner, seeds, arguments.max_seconds)
    if arguments.peers:
        _beside_nutpie(cases, runner, mine)


if __name__ == "__main__":
    main()
