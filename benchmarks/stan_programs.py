"""Default jobs on Stan programs, beside Stan: whether they are right, and how much sooner."""

import json
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import numpy as np

from benchmarks import chart, stan, tables
from benchmarks.hierarchies import STAN, stans_figures
from benchmarks.options import Options, count, new_file
from benchmarks.problems import Problem
from benchmarks.served import fresh_servers, ours
from benchmarks.stan_densities import add_programs, read_programs

_SLOW_SECONDS = 2  # where Stan needs less, either is quick enough
_TOLERANCE = 0.1  # for the centre, in posterior widths; for the width, relative
_REFERENCE_DRAWS = 2_500  # for each chain
_COLUMNS = ["Posterior", "Our seconds", "To the first step", "Converged", "Right"]
_COLUMNS += ["Stan's seconds to 4,000", "Ratio"]

Quantiles = dict[str, dict[str, float]]


class _Row(NamedTuple):
    name: str
    seconds: float
    waited: float
    converged: bool
    right: bool | None
    stans: float


def stans_quantiles(problem: Problem) -> Quantiles:
    """From a long run with small steps, for a program that has no reference."""
    import arviz

    model = stan.compiled(problem)
    fit = model.sample(seed=1, samples=_REFERENCE_DRAWS, delta=0.95, refresh=0)
    found = {}
    for name, draws in zip(fit.names, np.moveaxis(fit.draws(), -1, 0), strict=True):
        if draws.std() > 1e-9:
            levels = np.quantile(draws, [0.16, 0.5, 0.84])
            found[name] = dict(zip(("q16", "q50", "q84"), levels, strict=True))
            found[name]["ess"] = float(arviz.ess(draws))
    return found


def error_of(found: dict[str, Any], reference: Quantiles) -> float:
    """The worst of a centre or of a width, less three times the reference's own."""
    errors = [0.0]
    for name, known in reference.items():
        if found.get(name, {}).get("q50") is None:
            return np.inf
        width, own = ((each["q84"] - each["q16"]) / 2 for each in (known, found[name]))
        error = max(abs(found[name]["q50"] - known["q50"]) / width, abs(own / width - 1))
        errors.append(error - 3 / known.get("ess", np.inf) ** 0.5)
    return max(errors)


def _reference_file(folder: Path, name: str) -> Path:
    return folder / "references" / f"{name}.json"


def _reference(folder: Path | None, problem: Problem) -> Quantiles | None:
    if folder is None:
        return stans_quantiles(problem)
    path = _reference_file(folder, problem.name)
    return json.loads(path.read_text()) if path.exists() else None


def _print_totals(rows: list[_Row]) -> None:
    judged = [row for row in rows if row.right is not None]
    ratios = [row.stans / row.seconds for row in rows if row.stans > _SLOW_SECONDS]
    quick = [row.seconds for row in rows if row.stans <= _SLOW_SECONDS]
    waits = [row.waited for row in rows]
    good = sum(bool(row.right and row.converged) for row in judged)
    print(f"\nRight and converged: {good} of {len(judged)}.")
    print(f"Wrong and marked converged: {sum(r.converged and not r.right for r in judged)}.")
    if ratios:
        mean, behind = geometric_mean(ratios), sum(ratio < 1 for ratio in ratios)
        lost = f"and behind on {behind} of {len(ratios)}"
        print(f"Where Stan needs over 2 s: {mean:.1f} times as quick, {lost}.")
    if quick:
        print(f"Where it needs less: a median of {median(quick):.2f} s, over {len(quick)}.")
    print(f"To the first step: a median of {median(waits):.2f} s, and at most {max(waits):.1f} s.")


def main() -> None:
    options = Options(__doc__, seeds=1)
    add_programs(options)
    options.add_argument("--all", action="store_true", help="those with no reference too")
    options.add_argument("--every", type=count, default=1, help="take every n-th, to save time")
    options.add_argument("--max-seconds", type=count, help="for each of our jobs")
    options.add_argument("--chart", type=new_file, help="a PNG file, for all the ratios")
    options.add_stan_file()
    arguments = options.parse_args()
    known, runner = read_programs(arguments.programs), stan.Runner(arguments.seeds, arguments.stan)
    tables.print_machine(["tilewalk", "stanli", "arviz"])
    tables.print_head("Default jobs, beside Stan with `fast_math`", _COLUMNS)
    rows, names, folder = [], options.names(arguments, known), arguments.programs
    if folder and not (arguments.all or arguments.names):
        names = [name for name in names if _reference_file(folder, name).exists()]
    with fresh_servers(arguments.seeds) as servers:
        for name in names[:: arguments.every]:
            reference = _reference(folder, problem := known[name]())
            stans = stans_figures(runner.fits(problem, STAN))[2]
            mine = ours(servers, problem, max_seconds=arguments.max_seconds)
            errors = [error_of(each["parameters"], reference or {}) for each in mine.summaries]
            right = max(errors) < _TOLERANCE if reference else None
            converged = all(job["converged"] for job in mine.jobs)
            rows.append(_Row(name, mine.seconds, mine.waited, converged, right, stans))
            verdict = {True: "yes", False: "NO", None: ""}[right]
            cells = [
                mine.seconds,
                mine.waited,
                mine.converged,
                verdict,
                stans,
                stans / mine.seconds,
            ]
            tables.print_row([name, *cells])
    runner.print_notes()
    _print_totals(rows)
    if arguments.chart:
        chart.draw_ratios(
            [(row.stans, row.seconds, row.converged) for row in rows], arguments.chart
        )


if __name__ == "__main__":
    main()
