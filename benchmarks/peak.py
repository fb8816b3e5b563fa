"""How near the densities' inner loops come to one core's peak of vector arithmetic."""

import ctypes
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from llvmlite import ir
from tilewalk_engine.backends.cpu import native
from tilewalk_engine.backends.cpu.code import NOTHING, POINTER, Code, Variable
from tilewalk_engine.backends.cpu.kernel import Kernel
from tilewalk_engine.backends.cpu.scratch import aligned_zeros
from tilewalk_engine.backends.cpu.target import host

from benchmarks import engine, problems, tables
from benchmarks.options import Options

_CHAINS, _ROUNDS = 3, 100_000
_MODELS = [problems.gaussian, problems.logistic, problems.sinusoid, problems.diamonds]
# Multiplications, fused or not, for each row of data. Additions and the rest have other pipes.
_MULTIPLICATIONS = {
    "gaussian": 1,
    "logistic": 8 + (11 if host().has("avx512f") else 16),
    "sinusoid": 21,
    "diamonds": 24 + 1,
}


def _least_seconds(call: Callable[[], None], rounds: int) -> float:
    times = []
    for _ in range(rounds):
        begun = time.perf_counter()
        call()
        times.append(time.perf_counter() - begun)
    return min(times)


def _peak(rounds: int) -> float:
    """Fused multiply-adds a second, counted by lane, in a loop that does nothing else."""
    lanes = host().lanes()
    code = Code(ir.Module(), "peak", NOTHING, [POINTER], host(), lanes)
    places = [code.arguments[0].at(chain * lanes) for chain in range(_CHAINS)]
    chains = [Variable(place.load(code.reals)) for place in places]
    with code.repeat(code.whole(_ROUNDS)):
        for chain in chains:
            chain.set(code.intrinsic("fmuladd", chain.get(), 0.75, 1))
    for place, chain in zip(places, chains, strict=True):
        place.store(chain.get())
    code.builder.ret_void()
    library = native.load(str(code.module), ["peak"], host(), None)
    function = ctypes.CFUNCTYPE(None, ctypes.c_int64)(library.address("peak"))
    memory = aligned_zeros(_CHAINS * lanes)
    return _CHAINS * _ROUNDS * lanes / _least_seconds(lambda: function(memory.ctypes.data), rounds)


def main() -> None:
    options = Options(__doc__, rounds=500)
    arguments = options.parse_args()
    cases = options.problems(arguments, (make() for make in _MODELS))
    rounds = arguments.rounds
    peak = _peak(rounds)
    title = f"One core's peak: {peak / 1e9:.1f} billion fused multiply-adds a second"
    tables.print_head(title, ["Model, not folded", "Densities a second", "Share of the peak"])
    for problem in cases:
        multiplications = _MULTIPLICATIONS[problem.name]
        model = engine.compiled(problem)
        kernel = Kernel([model.position], [model.density])
        points = 0.3 * np.random.default_rng(0).standard_normal((1, model.dimensions, 128))
        rate = 128 / _least_seconds(partial(kernel.map, points, np.empty((1, 3, 128))), rounds)
        rows = max(np.shape(value)[0] for value in problem.data.values() if np.ndim(value))
        tables.print_row([problem.name, rate, f"{rate * rows * multiplications / peak:.0%}"])


if __name__ == "__main__":
    main()
