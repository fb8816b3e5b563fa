"""Walker steps a second with the stretch move, in float64: Tilewalk, emcee and NumPyro."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from benchmarks import engine, posteriors, problems, tables
from benchmarks.ensemble_peers import PEERS, best_rate, ess_of_a_walker_step

_WALKER_COUNTS = [128, 512]
_SECONDS = 0.4


def _measure(peer: str, problem: problems.Problem) -> tuple[float, str, float]:
    return *best_rate(peer, problem, _WALKER_COUNTS, _SECONDS), ess_of_a_walker_step(peer, problem)


def _peer_rate(peer: str, problem: problems.Problem) -> tuple[float, str, float]:
    # A process of its own, since Tilewalk holds BLAS to one thread and JAX keeps threads alive.
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(_measure, peer, problem).result()


def main() -> None:
    tables.print_machine(["tilewalk", "emcee", "numpyro", "jax", "numpy"])
    columns = ["Model", "Tilewalk", *PEERS, *(f"Ratio to {peer}" for peer in PEERS)]
    tables.print_head("Walker steps a second", columns)
    forms, ess_rates = [], {}
    for make in problems.THROUGHPUT:
        problem = make()
        peers = {peer: _peer_rate(peer, problem) for peer in PEERS}
        rates = [rate for rate, *_ in peers.values()]
        forms += [f"{peer} on {problem.name}: {form}" for peer, (_, form, _) in peers.items()]
        ess_rates[problem] = [rate * ess for rate, _, ess in peers.values()]
        can_fold = engine.run(problem, steps=1, warmup=0).stats["folded"]
        for fold in (True, False) if can_fold else (False,):
            ours = max(engine.stretch_rate(problem, n, _SECONDS, fold=fold) for n in _WALKER_COUNTS)
            name = problem.name + ", `fold: false`" * (can_fold and not fold)
            tables.print_row([name, ours, *rates, *(ours / rate for rate in rates)])
    tables.print_head("ESS a second: our whole job, and the peers' sampling alone", columns)
    with posteriors.fresh_services() as services:
        for problem, rates in ess_rates.items():
            ours = posteriors.ours(services, problem, target_ess=100_000).rate
            tables.print_row([problem.name, ours, *rates, *(ours / rate for rate in rates)])
    print("\nThe peers' fastest forms:", *forms, sep="\n- ")


if __name__ == "__main__":
    main()
