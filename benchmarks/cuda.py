"""Walker steps a second on one GPU, with the stretch move in float64: Tilewalk and NumPyro.

It needs CUDA builds of torch and JAX. `--device torch-cpu --rows 5000` tries it with no GPU.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing import get_context

from tilewalk_engine.backends.accelerator.kinds import KINDS
from tilewalk_engine.backends.accelerator.link import Link
from tilewalk_engine.backends.accelerator.trouble import DeviceTrouble

from benchmarks import engine, problems, tables
from benchmarks.ensemble_peers import best_rate

_WALKER_COUNTS = [128, 512]
_SECONDS = 2.0


def _numpyro(problem: problems.Problem) -> tuple[float, str]:
    import jax

    rate, form = best_rate("NumPyro", problem, _WALKER_COUNTS, _SECONDS)
    return rate, f"{form}, on {jax.devices()[0].device_kind}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "torch-cpu"], default="cuda")
    parser.add_argument("--rows", type=int, default=10**6)
    arguments = parser.parse_args()
    problem = problems.logistic(arguments.rows)
    # One after the other, each in a process that ends: both would take all of the GPU's memory.
    with closing(Link(KINDS[arguments.device])) as link:
        try:
            (found,) = link.start()
        except DeviceTrouble as trouble:
            parser.exit(1, f"{trouble}\n")
        ours = max(engine.stretch_rate(problem, n, _SECONDS, link=link) for n in _WALKER_COUNTS)
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        theirs, form = process.submit(_numpyro, problem).result()
    tables.print_machine(["tilewalk", "torch", "numpyro", "jax"])
    tables.print_head("Walker steps a second", ["Model", "Tilewalk", "NumPyro", "Ratio"])
    tables.print_row([f"logistic, {arguments.rows:,} rows", ours, theirs, ours / theirs])
    print(f"\nTilewalk ran on {found.get('hardware', 'the CPU, in float32')}. NumPyro: {form}.")


if __name__ == "__main__":
    main()
