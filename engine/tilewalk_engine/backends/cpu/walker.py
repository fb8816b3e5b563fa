"""Moves ensembles with the native step loop."""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from tilewalk_engine.backends.cpu import driver
from tilewalk_engine.backends.cpu.backend import CpuBackend
from tilewalk_engine.backends.cpu.kernel import Kernel, aligned_zeros
from tilewalk_engine.backends.cpu.target import Target
from tilewalk_engine.backends.cpu.threads import run_all
from tilewalk_engine.backends.state_rows import DENSITY_ROWS, LOG_LIKELIHOOD, LOG_PRIOR
from tilewalk_engine.common import streams
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.common.stopwatch import Stopwatch
from tilewalk_engine.graph.node import building, input_node
from tilewalk_engine.graph.work import PER_SECOND, WORTH_A_THREAD
from tilewalk_engine.samplers.ensemble import Ensemble, Tuning
from tilewalk_engine.samplers.moves import MOVES
from tilewalk_engine.samplers.moves.move import Given, Move
from tilewalk_engine.samplers.posterior import Posterior

_WORTH_SHARING = PER_SECOND // 100_000  # a block's work that outweighs waiting for another thread


@dataclass(frozen=True)
class Walk:
    """What some steps of one ensemble left."""

    trace: Array  # (records, rungs, dimensions + 3, walkers)
    nan_proposals: int
    nan_point: Array | None
    infinite_point: Array | None


@lru_cache(maxsize=64)
def _move_kernel(
    move: Move,
    dimensions: int,
    components: int,
    target: Target,
    lanes: int,
    cache: Path | None,
) -> Kernel:
    with building(Limits()):
        position, *partners = (
            input_node("position", (dimensions,)) for _ in range(1 + driver.MOST_PARTNERS)
        )
        uniforms = input_node("uniforms", (move.uniforms(dimensions),))
        shapes = Tuning.shapes(dimensions, components)
        tuned = {name: input_node(name, shape) for name, shape in shapes.items()}
        outputs = move.propose(Given(position, partners, uniforms, tuned))
    inputs = [position, *partners, uniforms]
    triangular = [tuned[name] for name in Tuning.TRIANGULAR]
    return Kernel(inputs, outputs, target=target, lanes=lanes, cache=cache, triangular=triangular)


class Walker:
    def __init__(self, posterior: Posterior, walkers: int, seed: int, watch: Stopwatch) -> None:
        self.posterior, self.seed, self.watch = posterior, seed, watch
        assert isinstance(posterior.backend, CpuBackend)
        self.cpu = cpu = posterior.backend
        self.density = cpu.compile([posterior.model.position], [posterior.density])
        self.dimensions, self.lanes = posterior.model.dimensions, cpu.lanes
        self._driver = driver.load_driver(self.cpu.target, self.lanes, self.cpu.cache)
        self.density_table = self.density.table()
        self._local = threading.local()
        # Each half is padded to whole blocks, with copies that are never anyone's partner.
        self.half = half = walkers // 2
        padded = -(-half // self.lanes) * self.lanes
        self.width = 2 * padded
        self.padding = np.add.outer([0, half], np.arange(padded) % half).ravel()

    def move_kernels(self, names: Iterable[str], components: int) -> list[Kernel]:
        """For a `fitted` proposal of so many components."""
        build = self.dimensions, components, self.cpu.target, self.lanes, self.cpu.cache
        return [_move_kernel(MOVES[name], *build) for name in names]

    def step_work(self, ensembles: Sequence[Ensemble]) -> int:
        """The cost of one step of them all."""
        modes = len(ensembles[0].tunings[0].components)
        move_work = 500 + self.dimensions * (100 + modes * self.dimensions)
        return (
            len(ensembles)
            * len(ensembles[0].heats)
            * self.width
            * (self.posterior.work + move_work)
        )

    def affordable_steps(
        self, ensembles: Sequence[Ensemble], purpose: streams.Purpose, work: int
    ) -> int:
        return work // self.step_work(ensembles)

    def walk(
        self, ensembles: Sequence[Ensemble], purpose: streams.Purpose, steps: range, gap: int
    ) -> list[Walk]:
        """Take `steps`, and record the state after each one that completes a `gap`."""
        calls = [_Call(self, ensemble, purpose, steps, gap) for ensemble in ensembles]
        threads = self.cpu.threads
        if self.step_work(ensembles) * len(steps) < WORTH_A_THREAD:
            threads = 1
        # A thread joins an ensemble that is under way only when none is left to begin.
        shared = self.posterior.work * self.lanes > _WORTH_SHARING
        crew = min(threads, self.width // (2 * self.lanes)) if shared else 1
        run_all([partial(self._work_on, call) for call in calls * crew], threads)
        return [call.finish() for call in calls]

    def draws(self, traces: Sequence[Array]) -> Array:
        """The cold rungs on the user's scale, with `log_prob`, as a chain holds them."""
        values = self.posterior.model.values.size
        draws = np.empty((len(traces[0]), len(traces), values + 1, self.width))
        for number, trace in enumerate(traces):
            cold = (
                trace[:, 0] if self.width == 2 * self.half else trace[:, 0].take(self.padding, -1)
            )
            self.posterior.values_kernel.map(cold, draws[:, number])
            np.add(cold[:, LOG_PRIOR], cold[:, LOG_LIKELIHOOD], out=draws[:, number, -1])
        return self.unpadded(draws)

    def unpadded(self, array: Array) -> Array:
        halves = array.reshape(*array.shape[:-1], 2, self.width // 2)[..., : self.half]
        return halves.reshape(*array.shape[:-1], 2 * self.half)

    def _work_on(self, call: "_Call") -> None:
        if len(getattr(self._local, "workspace", ())) < call.workspace_words:
            self._local.workspace = aligned_zeros(call.workspace_words)
        self._driver.walk(call.argument.ctypes.data, self._local.workspace.ctypes.data)


class _Call:
    """The argument of one native call, and the arrays that it points into."""

    def __init__(
        self, walker: Walker, ensemble: Ensemble, purpose: streams.Purpose, steps: range, gap: int
    ) -> None:
        self._walker, self._ensemble = walker, ensemble
        dimensions, width = walker.dimensions, walker.width
        rungs, moves = len(ensemble.heats), [MOVES[name] for name in ensemble.shares]
        tuned = [tuning.arrays() for tuning in ensemble.tunings]
        with walker.watch.timing("compile"):
            self._kernels = walker.move_kernels(ensemble.shares, len(tuned[0]["centres"]))
            for kernel in self._kernels:
                kernel.wait()
        self._tables = [kernel.table(arrays) for arrays in tuned for kernel in self._kernels]
        rows = [
            (kernel.address, move.partners, move.uniforms(dimensions))
            for kernel, move in zip(self._kernels, moves, strict=True)
        ]
        self._arrays: dict[str, AnyArray] = {
            "moves": np.array(rows, np.int64),
            "move_tables": np.array([table.address for table in self._tables], np.int64),
            "schedule": ensemble.schedule(walker.seed, purpose, steps.start, len(steps)),
            "heats": np.ascontiguousarray(ensemble.heats),
            "state": aligned_zeros(rungs, dimensions + DENSITY_ROWS, width),
            "trace": np.empty(
                (steps.stop // gap - steps.start // gap, rungs, dimensions + DENSITY_ROWS, width)
            ),
            "tallies": aligned_zeros(rungs, len(moves), dimensions + 1, width),
            "faults": np.zeros((2, dimensions + 1, width)),
        }
        self._arrays["state"][:] = ensemble.state[..., walker.padding]
        own_words = walker.lanes * driver.workspace_rows(dimensions, max(row[2] for row in rows))
        scratch = max(kernel.scratch_words for kernel in [walker.density, *self._kernels])
        self.workspace_words = own_words + scratch
        fields = {name: array.ctypes.data for name, array in self._arrays.items()} | {
            "next_ticket": 0,
            "finished_tickets": 0,
            "dimensions": dimensions,
            "rungs": rungs,
            "half": walker.half,
            "width": width,
            "move_count": len(moves),
            "seed": walker.seed,
            "stream": streams.stream(purpose, ensemble.number),
            "first_step": steps.start,
            "steps": len(steps),
            "first_record": (-1 - steps.start) % gap,
            "record_gap": gap,
            "density": walker.density.address,
            "density_table": walker.density_table.address,
            "scratch_offset": own_words,
        }
        self.argument = np.array([fields[name] for name in driver.WALK_FIELDS], np.int64)

    def finish(self) -> Walk:
        ensemble = self._ensemble
        state, trace, tallies, faults = (
            self._walker.unpadded(self._arrays[name])
            for name in ("state", "trace", "tallies", "faults")
        )
        ensemble.state = state
        taken = np.bincount(self._arrays["schedule"], minlength=len(ensemble.shares))
        for place, name in enumerate(ensemble.shares):
            ensemble.count(name, int(taken[place]), tallies[:, place].sum(axis=-1))
        nan_point, infinite_point = (
            kind[:-1, kind[-1].argmax()].copy() if kind[-1].any() else None for kind in faults
        )
        return Walk(trace, int(faults[0, -1].sum()), nan_point, infinite_point)
