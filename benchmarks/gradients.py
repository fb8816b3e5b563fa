"""What a gradient costs on one core, beside the density alone and beside Stan's."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from tilewalk_engine.backends.cpu.kernel import Kernel
from tilewalk_engine.backends.cpu.scratch import aligned_zeros
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.gradient.reverse import value_and_gradient
from tilewalk_engine.graph.node import Node, building
from tilewalk_engine.model.model import Model

from benchmarks import engine, multilevel, problems, stan, tables
from benchmarks.cases import read_cases
from benchmarks.judging import medians_in_turn
from benchmarks.options import Options
from benchmarks.problems import Problem

_MODELS = [problems.logistic, problems.sinusoid, problems.garch, multilevel.item_response]
_SECONDS = 0.05  # of each measure in a round
_BATCH_NUMBERS = 2**15  # in one call: enough to hide Python's time, and few enough for the cache


def _seconds_of(call: Callable[[], Any]) -> float:
    begun, calls = time.perf_counter(), 0
    while (seconds := time.perf_counter() - begun) < _SECONDS or not calls:
        call()
        calls += 1
    return seconds / calls


def _points(*shape: int) -> Any:
    points = aligned_zeros(*shape)
    points[:] = 0.3 * np.random.default_rng(0).standard_normal(shape)
    return points


def with_gradient(model: Model) -> list[Node]:
    """The density's graph, which is not folded, and its gradient's."""
    with building(Limits().for_passes()):
        density, (gradient,) = value_and_gradient(model.density, [model.position])
    return [density, gradient]


def timer(model: Model, outputs: list[Node]) -> tuple[Callable[[], float], Kernel]:
    """A measure of the seconds for one point, in a native loop with full lanes."""
    kernel = Kernel([model.position], outputs)
    layers = min(max(1, _BATCH_NUMBERS // (model.dimensions * kernel.lanes)), 32)
    results = [aligned_zeros(layers, output.size, kernel.lanes) for output in outputs]
    call = partial(kernel.map, _points(layers, model.dimensions, kernel.lanes), *results)
    call()
    if not all(np.isfinite(result).all() for result in results):
        raise SystemExit("The density is not finite near the origin, so its time would mislead.")
    return lambda: _seconds_of(call) / (layers * kernel.lanes), kernel


def _leapfrog_seconds(model: Any) -> float:
    """In a real run of one chain, where Python has no part."""
    begun = time.perf_counter()
    fit = model.sample(chains=1, warmup=150, samples=150, max_depth=6, save_warmup=True, refresh=0)
    return (time.perf_counter() - begun) / fit.sampler_stats[..., stan.LEAPFROGS].sum()


def _compare(problem: Problem, rounds: int) -> None:
    model, theirs = engine.compiled(problem), stan.compiled(problem)
    measures = {
        "density": timer(model, [model.density])[0],
        "gradient": timer(model, with_gradient(model))[0],
        "a leapfrog": partial(_leapfrog_seconds, theirs),
        "`log_prob_grad`": partial(
            _seconds_of, partial(theirs.log_prob_grad, _points(theirs.n_unconstrained))
        ),
    }
    seconds = medians_in_turn(measures, rounds)
    density, gradient = seconds.pop("density"), seconds.pop("gradient")
    way = min(seconds, key=seconds.__getitem__)
    figures = [1 / density, 1 / gradient, gradient / density, 1 / seconds[way]]
    tables.print_row([problem.name, *figures, way, seconds[way] / gradient])


def main() -> None:
    options = Options(__doc__, rounds=7)
    text = "a folder whose cases replace the simulated ones of the same names, or can be named"
    options.add_argument("--cases", type=read_cases, action="extend", default=[], help=text)
    arguments = options.parse_args()
    simulated = [make() for make in _MODELS]
    arguments.names = arguments.names or [problem.name for problem in simulated]
    cases = options.problems(arguments, [*simulated, *arguments.cases])
    tables.print_machine(["tilewalk", "stanli"])
    columns = ["Model", "Densities", "With gradients", "Cost, in densities"]
    columns += ["Stan, `fast_math`", "Timed by", "Ratio"]
    tables.print_head("Evaluations a second on one core, not folded", columns)
    for problem in cases:
        _compare(problem, arguments.rounds)
    if made := [problem.name for problem in cases if problem in simulated]:
        print(f"\nOn simulated data: {', '.join(made)}.")


if __name__ == "__main__":
    main()
