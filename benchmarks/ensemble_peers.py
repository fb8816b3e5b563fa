"""emcee and NumPyro's AIES with the stretch move in float64, each in every form worth trying.

A density is written once, for NumPy or for JAX, over a batch of walkers on the user's scale.
"""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from benchmarks.judging import ess_of_ensembles
from benchmarks.problems import Data, Problem

Sample = Callable[[int], Any]  # takes that many steps, and returns (steps, walkers, dimensions)


def _gaussian(xp: Any, data: Data, theta: Any) -> Any:
    mu, sigma = theta.T
    residuals = data["y"] - mu[:, None]
    squares = xp.vecdot(residuals, residuals) if xp is np else (residuals**2).sum(axis=1)
    return xp.where(sigma > 0, -0.5 * squares / sigma**2 - len(data["y"]) * xp.log(sigma), -xp.inf)


def _logistic(xp: Any, data: Data, beta: Any) -> Any:
    against = beta @ data["signed"]
    # Quicker than logaddexp in both libraries, and safe for the walkers of a settled run.
    return -xp.log1p(xp.exp(against)).sum(axis=1) - (beta**2).sum(axis=1) / 50


def _sinusoid(xp: Any, data: Data, theta: Any) -> Any:
    amplitude, omega, phase, offset, scale = theta.T
    wave = amplitude[:, None] * xp.sin(omega[:, None] * data["t"] + phase[:, None])
    z = (data["y"] - offset[:, None] - wave) * (0.5 / scale)[:, None]
    likelihood = -2.5 * xp.log(1 + z * z).sum(axis=1) - len(data["t"]) * xp.log(scale)
    inside = (
        (abs(amplitude - 5) < 5) & (abs(omega - 1.3) < 0.3) & (abs(phase) < xp.pi) & (scale > 0)
    )
    return xp.where(inside, likelihood - offset**2 / 50 - scale**2 / 8, -xp.inf)


_DENSITIES = {"gaussian": _gaussian, "logistic": _logistic, "sinusoid": _sinusoid}


def _prepared(problem: Problem) -> Data:
    data = dict(problem.data)
    if "X" in data:
        data["signed"] = np.ascontiguousarray(data["X"].T * (1.0 - 2 * data["y"]))
    return data


def _start(problem: Problem, walkers: int) -> Any:
    centre = np.hstack(list(problem.start.values()))
    return centre + 1e-3 * np.random.default_rng(0).standard_normal((walkers, len(centre)))


def emcee_forms(problem: Problem, walkers: int) -> Iterator[tuple[str, Sample]]:
    import emcee

    density = partial(_DENSITIES[problem.name], np, _prepared(problem))
    cores = len(os.sched_getaffinity(0))

    def in_cache(theta: Any) -> Any:
        return np.concatenate(
            [density(theta[first : first + 8]) for first in range(0, len(theta), 8)]
        )

    def sample(batch: Callable[[Any], Any], steps: int) -> Any:
        start = _start(problem, walkers)
        sampler = emcee.EnsembleSampler(*start.shape, batch, vectorize=True)
        sampler.run_mcmc(start, steps)
        return sampler.get_chain()

    def threaded(batch: Callable[[Any], Any], theta: Any) -> Any:
        return np.concatenate(list(pool.map(batch, np.array_split(theta, cores))))

    with ThreadPoolExecutor(cores) as pool:
        for name, batch in {"vectorised": density, "in batches of 8": in_cache}.items():
            yield name, partial(sample, batch)
            yield f"{name}, on threads", partial(sample, partial(threaded, batch))


def numpyro_forms(problem: Problem, walkers: int) -> Iterator[tuple[str, Sample]]:
    import jax
    import jax.numpy as jnp
    from numpyro.infer import AIES

    jax.config.update("jax_enable_x64", True)
    density = partial(_DENSITIES[problem.name], jnp, _prepared(problem))
    kernel = AIES(potential_fn=lambda x: -density(x[None])[0], moves={AIES.StretchMove(): 1.0})
    keys = jax.random.split(jax.random.PRNGKey(0), walkers)
    first = kernel.init(keys, 0, jnp.asarray(_start(problem, walkers)), (), {})

    def step(state: Any, _: None) -> tuple[Any, Any]:
        state = kernel.sample(state, (), {})
        return state, state.z

    # One compiled loop of fixed length, so that no timed call compiles.
    twenty_steps = jax.jit(lambda state: jax.lax.scan(step, state, length=20))

    def sample(steps: int) -> Any:
        state, parts = first, []
        for _ in range(-(-steps // 20)):
            state, part = twenty_steps(state)
            parts.append(part)
        return np.concatenate(parts)

    yield "one compiled loop", sample


PEERS = {"emcee": emcee_forms, "NumPyro": numpyro_forms}


@dataclass(frozen=True, order=True)
class Form:
    walkers: int
    name: str

    def __str__(self) -> str:
        return f"{self.walkers} walkers, {self.name}"


def _step_rate(sample: Sample, seconds: float) -> float:
    sample(20)
    steps, best = 20, 0.0
    for _ in range(3):
        begun = time.perf_counter()
        taken = len(sample(steps))
        best = max(best, taken / (time.perf_counter() - begun))
        steps = max(20, int(best * seconds))
    return best


def best_rate(
    peer: str, problem: Problem, walker_counts: list[int], seconds: float
) -> tuple[float, Form]:
    """Walker steps a second in the peer's fastest form, and that form."""
    return max(
        (walkers * _step_rate(sample, seconds), Form(walkers, name))
        for walkers in walker_counts
        for name, sample in PEERS[peer](problem, walkers)
    )


def form_rate(peer: str, problem: Problem, form: Form, seconds: float) -> float:
    """Walker steps a second, at best of three."""
    return next(
        form.walkers * _step_rate(sample, seconds)
        for name, sample in PEERS[peer](problem, form.walkers)
        if name == form.name
    )


def ess_of_a_walker_step(peer: str, problem: Problem) -> float:
    """In a run of 3,000 steps, less the first 500. It is the same in every form."""
    _, sample = next(PEERS[peer](problem, 32))
    draws = sample(3_000)[500:]
    return ess_of_ensembles(draws, 1) / draws[..., 0].size
