"""Walker steps a second with the stretch move, in float64: Tilewalk, emcee and NumPyro."""

from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

from benchmarks import engine, problems, served, tables
from benchmarks.ensemble_peers import PEERS, Form, best_rate, ess_of_a_walker_step, form_rate
from benchmarks.judging import medians_in_turn
from benchmarks.options import Options
from benchmarks.problems import Problem

_WALKER_COUNTS = [128, 512]
_SECONDS = 0.25


def _our_timers(problem: Problem) -> dict[str, Callable[[], float]]:
    """By the name of their row."""
    can_fold = engine.run(problem, steps=1, warmup=0).stats["folded"]
    timers: dict[str, Callable[[], float]] = {}
    for fold in (True, False) if can_fold else (False,):
        rate = partial(engine.stretch_rate, problem, seconds=_SECONDS, fold=fold)
        name = problem.name + ", `fold: false`" * (can_fold and not fold)
        timers[name] = partial(rate, max(_WALKER_COUNTS, key=rate))
    return timers


def _peer_rate(process: Executor, peer: str, problem: Problem, form: Form) -> float:
    return process.submit(form_rate, peer, problem, form, _SECONDS).result()


def _compare(problem: Problem, rounds: int) -> tuple[dict[str, Form], list[float]]:
    """Print the problem's rows. Returns each peer's fastest form, and its ESS a second."""
    # The peers have a process of their own, since Tilewalk holds BLAS to one thread.
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        forms = {
            peer: process.submit(best_rate, peer, problem, _WALKER_COUNTS, _SECONDS).result()[1]
            for peer in PEERS
        }
        ours = _our_timers(problem)
        theirs = {peer: partial(_peer_rate, process, peer, problem, forms[peer]) for peer in PEERS}
        rates = medians_in_turn(ours | theirs, rounds)
        for name in ours:
            ratios = [rates[name] / rates[peer] for peer in PEERS]
            tables.print_row([name, rates[name], *(rates[peer] for peer in PEERS), *ratios])
        yields = {peer: process.submit(ess_of_a_walker_step, peer, problem) for peer in PEERS}
        return forms, [rates[peer] * ess.result() for peer, ess in yields.items()]


def main() -> None:
    options = Options(__doc__, seeds=3, rounds=7)
    arguments = options.parse_args()
    cases = options.problems(arguments, (make() for make in problems.THROUGHPUT))
    tables.print_machine(["tilewalk", "emcee", "numpyro", "jax", "numpy"])
    columns = ["Model", "Tilewalk", *PEERS, *(f"Ratio to {peer}" for peer in PEERS)]
    tables.print_head("Walker steps a second", columns)
    results = {problem: _compare(problem, arguments.rounds) for problem in cases}
    tables.print_head("ESS a second: our whole job, and the peers' sampling alone", columns)
    with served.fresh_servers(arguments.seeds) as servers:
        for problem, (_, rates) in results.items():
            ours = served.ours(servers, problem, target_ess=100_000).rate
            tables.print_row([problem.name, ours, *rates, *(ours / rate for rate in rates)])
    print("\nThe peers' fastest forms:")
    for problem, (forms, _) in results.items():
        for peer, form in forms.items():
            print(f"- {peer} on {problem.name}: {form}")


if __name__ == "__main__":
    main()
