"""Walker steps a second with the stretch move, in float64: Tilewalk, emcee and NumPyro."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from benchmarks import engine, problems, tables
from benchmarks.ensemble_peers import PEERS, best_rate

_WALKER_COUNTS = [128, 512]
_SECONDS = 0.4


def _peer_rate(peer: str, problem: problems.Problem) -> tuple[float, str]:
    # A process of its own, since Tilewalk holds BLAS to one thread and JAX keeps threads alive.
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(best_rate, peer, problem, _WALKER_COUNTS, _SECONDS).result()


def main() -> None:
    tables.print_machine(["tilewalk", "emcee", "numpyro", "jax", "numpy"])
    columns = ["Model", "Tilewalk", *PEERS, *(f"Ratio to {peer}" for peer in PEERS)]
    tables.print_head("Walker steps a second", columns)
    forms = []
    for make in problems.THROUGHPUT:
        problem = make()
        peers = {peer: _peer_rate(peer, problem) for peer in PEERS}
        rates = [rate for rate, _ in peers.values()]
        forms += [f"{peer} on {problem.name}: {form}" for peer, (_, form) in peers.items()]
        can_fold = engine.run(problem, steps=1, warmup=0).stats["folded"]
        for fold in (True, False) if can_fold else (False,):
            ours = max(engine.stretch_rate(problem, n, _SECONDS, fold=fold) for n in _WALKER_COUNTS)
            name = problem.name + ", `fold: false`" * (can_fold and not fold)
            tables.print_row([name, ours, *rates, *(ours / rate for rate in rates)])
    print("\nThe peers' fastest forms:", *forms, sep="\n- ")


if __name__ == "__main__":
    main()
