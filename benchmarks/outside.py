"""Calls of a Python likelihood to an ESS of 1,000, beside emcee, nautilus and pocoMC.

A peer that is not installed is left out, as is the transit without batman-package. `--timed` takes
two timings through a private server instead.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import emcee
import numpy as np
import tilewalk
from scipy.stats import gmean, uniform

from benchmarks.outside_problems import PROBLEMS, Array, Problem, line

ESS, WALKERS, EMCEE_STEPS = 1000, 32, 10_000
DROP_IN_STEPS = 300  # the shortest run of the line that is an outside job

Found = tuple[float, Array, Array | None]  # calls, draws, and their weights


def _emcee_sampler(
    problem: Problem, steps: int, make: Callable[..., Any] = emcee.EnsembleSampler
) -> Any:
    def log_prob(x: Array) -> float:
        is_inside = ((problem.low < x) & (x < problem.high)).all()
        return problem.log_likelihood(x) if is_inside else -np.inf

    np.random.seed(1)
    start = np.resize(problem.peaks, (WALKERS, len(problem.low)))
    start += 1e-4 * np.random.default_rng(1).standard_normal(start.shape)
    sampler = make(WALKERS, len(problem.low), log_prob)
    sampler.run_mcmc(start, steps)
    return sampler


def by_emcee(problem: Problem, steps: int = EMCEE_STEPS) -> Found:
    """From its autocorrelation time, with a start at the peaks and no burn-in counted."""
    sampler = _emcee_sampler(problem, steps)
    tau = sampler.get_autocorr_time(discard=steps // 10, tol=0).max()
    return ESS * tau, sampler.get_chain(discard=steps // 10, flat=True), None


def by_nautilus(problem: Problem) -> Found:
    """With a quarter of its default live points, which saves it calls."""
    import nautilus

    sampler = nautilus.Sampler(
        lambda unit: problem.low + unit * (problem.high - problem.low),
        problem.log_likelihood,
        len(problem.low),
        n_live=500,
        n_networks=1,
        seed=1,
    )
    sampler.run(n_eff=ESS)
    draws, log_weights, _ = sampler.posterior()
    return sampler.n_like, draws, np.exp(log_weights)


def by_pocomc(problem: Problem) -> Found:
    import pocomc

    prior = pocomc.Prior(list(map(uniform, problem.low, problem.high - problem.low)))
    sampler = pocomc.Sampler(prior, problem.log_likelihood, random_state=1)
    sampler.run(n_total=ESS, n_evidence=0, progress=False)
    draws, weights, *_ = sampler.posterior()
    return sampler.calls, draws, weights


def by_tilewalk(client: tilewalk.Client, seed: int, problem: Problem) -> Found:
    job = client.submit(problem.model, likelihood=problem.log_likelihood, target_ess=ESS, seed=seed)
    draws = job.wait(progress=False).draws["x"]
    return job.info["stats"]["evaluations"] if job.info["converged"] else np.inf, draws, None


PEERS: dict[str, Callable[[Problem], Found]] = {"nautilus": by_nautilus, "pocomc": by_pocomc}


def _moments(draws: Array, weights: Array | None) -> tuple[Array, Array]:
    mean = np.average(draws, 0, weights)
    return mean, np.sqrt(np.average((draws - mean) ** 2, 0, weights))


def _show(problem: Problem, name: str, runs: list[Found], exact: tuple[Array, Array]) -> None:
    """The errors are the worst of any run: of a mean in sds, and of an sd as a share."""
    means, sds = np.swapaxes([_moments(*run[1:]) for run in runs], 0, 1)
    errors = np.abs((means - exact[0]) / exact[1]).max(), np.abs(sds / exact[1] - 1).max()
    calls = " ".join(f"{run[0]:,.0f}" for run in runs)
    print(f"{problem.name:10} {name:9} errors {errors[0]:.2f} {errors[1]:.2f}  calls {calls}")


def count_calls(client: tilewalk.Client, seeds: int, peers: list[str]) -> None:
    ratios = []
    for make in PROBLEMS:
        if make.__name__ == "transit" and not find_spec("batman"):
            continue
        problem = make()
        theirs = by_emcee(problem)
        exact = problem.exact or _moments(*theirs[1:])
        ours = [by_tilewalk(client, seed, problem) for seed in range(1, seeds + 1)]
        _show(problem, "emcee", [theirs], exact)
        _show(problem, "tilewalk", ours, exact)
        for name in filter(find_spec, peers):
            _show(problem, name, [PEERS[name](problem)], exact)
        ratios.append(theirs[0] / gmean([run[0] for run in ours]))
    print(f"emcee needs {gmean(ratios):.1f} times the calls, in the geometric mean.")


def _padded(seconds: float, log_likelihood: Callable[[Array], float], x: Array) -> float:
    end = time.perf_counter() + seconds
    value = log_likelihood(np.frombuffer(x.tobytes()))  # which cannot be traced
    while time.perf_counter() < end:
        pass
    return value


def take_timings(client: tilewalk.Client) -> None:
    """Each from submission to result, on a server that has run the model before."""
    plain = line()

    def timed(seconds: float, seed: int, processes: int = 1) -> tuple[float, int]:
        begun, padded = time.perf_counter(), partial(_padded, seconds, plain.log_likelihood)
        job = client.submit(plain.model, likelihood=padded, target_ess=ESS, seed=seed)
        job.wait(progress=False, processes=processes)
        return time.perf_counter() - begun, job.info["stats"]["evaluations"]

    timed(0, 0)
    ours = " ".join(f"{timed(20e-6, seed)[0]:.2f}" for seed in range(1, 6))
    cheap = replace(plain, log_likelihood=partial(_padded, 20e-6, plain.log_likelihood))
    steps = round(by_emcee(plain)[0] / WALKERS)
    print(f"20 microseconds a call: a job takes {ours} s")
    drop_in = partial(tilewalk.EnsembleSampler, server=client)
    runs = [("emcee", emcee.EnsembleSampler, steps), ("the drop-in", drop_in, DROP_IN_STEPS)]
    for name, make, length in runs * 5:
        begun = time.perf_counter()
        sampler = _emcee_sampler(cheap, length, make)
        seconds, tau = time.perf_counter() - begun, sampler.get_autocorr_time(tol=0).max()
        print(f"  {name} takes {seconds:.2f} s, for an ESS of {WALKERS * length / tau:,.0f}")
    for seed in range(1, 4):
        seconds, calls = timed(0.01, seed, processes=2)
        print(f"10 ms a call: two processes are {0.01 * calls / (2 * seconds):.1%} busy")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--peers", nargs="*", choices=list(PEERS), default=list(PEERS))
    parser.add_argument("--timed", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with tilewalk.Client() as client:
        if options.timed:
            take_timings(client)
        else:
            count_calls(client, options.seeds, options.peers)


if __name__ == "__main__":
    main()
