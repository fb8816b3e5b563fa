"""Moves ensembles with the native step loop."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from tilewalk_engine.backends.cpu import driver
from tilewalk_engine.backends.cpu.kernel import Kernel
from tilewalk_engine.backends.cpu.machine import Machine
from tilewalk_engine.backends.cpu.scratch import Scratch, aligned_zeros
from tilewalk_engine.backends.cpu.threads import run_all
from tilewalk_engine.backends.ensemble import Ensemble, Walk
from tilewalk_engine.backends.move_steps import Assignment, Proposal
from tilewalk_engine.backends.state_rows import DENSITY_ROWS
from tilewalk_engine.common import policy, streams
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.common.stopwatch import Stopwatch
from tilewalk_engine.graph.work import PER_SECOND, WORTH_A_THREAD

_WORTH_SHARING = PER_SECOND // 100_000  # a block's work that outweighs waiting for another thread


@lru_cache(maxsize=64)
def _kernel(proposal: Proposal, machine: Machine) -> Kernel:
    return Kernel(
        proposal.inputs,
        proposal.outputs,
        target=machine.target,
        lanes=machine.lanes,
        cache=machine.cache,
        triangular=proposal.triangular,
    )


class CpuStepper:
    def __init__(
        self,
        density: Kernel,
        work: int,
        walkers: int,
        seed: int,
        machine: Machine,
        watch: Stopwatch,
        scratch: Scratch,
    ) -> None:
        """`work` is the density's."""
        self.density, self.density_table = density, density.table()
        self.seed, self.lanes = seed, machine.lanes
        self._work, self._watch, self._threads = work, watch, machine.threads
        self._machine = replace(machine, threads=1)  # as a key: threads do not change the code
        self._driver = driver.load_driver(machine.target, self.lanes, machine.cache)
        self._scratch = scratch
        # Each half is padded to whole blocks, with copies that are never anyone's partner.
        self.half = half = walkers // 2
        padded = -(-half // self.lanes) * self.lanes
        self.width = 2 * padded
        self.padding = np.add.outer([0, half], np.arange(padded) % half).ravel()

    def prepare(self, proposals: Sequence[Proposal]) -> None:
        for proposal in proposals:
            _kernel(proposal, self._machine)

    def batch(self, ensembles: Sequence[Ensemble]) -> int:
        return 1

    def stride(self, ensembles: Sequence[Ensemble], step_work: int) -> int:
        return max(1, int(policy.STRIDE_SECONDS * PER_SECOND) // step_work)

    def end_window(self, ensembles: Sequence[Ensemble]) -> None:
        """It keeps nothing of the walkers."""

    def walk(
        self,
        proposals: Sequence[Proposal],
        assignments: Sequence[Assignment],
        purpose: streams.Purpose,
        steps: range,
        gap: int,
        step_work: int,
    ) -> tuple[int, list[tuple[Walk, Array]]]:
        with self._watch.timing("compile"):
            moves = [(proposal, _kernel(proposal, self._machine)) for proposal in proposals]
            for _, kernel in moves:
                kernel.wait()
        calls = [_Call(self, moves, assignment, purpose, steps, gap) for assignment in assignments]
        threads = self._threads if step_work * len(steps) >= WORTH_A_THREAD else 1
        # A thread joins an ensemble that is under way only when none is left to begin.
        shared = self._work * self.lanes > _WORTH_SHARING
        crew = min(threads, self.width // (2 * self.lanes)) if shared else 1
        run_all([partial(self._work_on, call) for call in calls * crew], threads)
        return len(steps), [call.finish() for call in calls]

    def unpadded(self, array: Array) -> Array:
        halves = array.reshape(*array.shape[:-1], 2, self.width // 2)[..., : self.half]
        return halves.reshape(*array.shape[:-1], 2 * self.half)

    def _work_on(self, call: "_Call") -> None:
        self._scratch.call(self._driver.walk, call.workspace_words, call.argument.ctypes.data)


class _Call:
    """The argument of one native call, and the arrays that it points into."""

    def __init__(
        self,
        stepper: CpuStepper,
        moves: Sequence[tuple[Proposal, Kernel]],
        assignment: Assignment,
        purpose: streams.Purpose,
        steps: range,
        gap: int,
    ) -> None:
        self._stepper, self._steps = stepper, len(steps)
        self._ensemble = ensemble = assignment.ensemble
        rungs, dimensions = ensemble.rungs, ensemble.state.shape[1] - DENSITY_ROWS
        width, kernels = stepper.width, [kernel for _, kernel in moves]
        self._tables = [
            kernel.table(proposal.named(tuned))
            for rung in assignment.tuned
            for (proposal, kernel), tuned in zip(moves, rung, strict=True)
        ]
        rows = [(kernel.address, move.partners, move.uniforms) for move, kernel in moves]
        self._arrays: dict[str, AnyArray] = {
            "moves": np.array(rows, np.int64),
            "move_tables": np.array([table.address for table in self._tables], np.int64),
            "schedule": np.ascontiguousarray(assignment.schedule, np.int64),
            "inverse_temperatures": np.ascontiguousarray(ensemble.inverse_temperatures),
            "state": aligned_zeros(rungs, dimensions + DENSITY_ROWS, width),
            "trace": np.empty(
                (steps.stop // gap - steps.start // gap, rungs, dimensions + DENSITY_ROWS, width)
            ),
            "tallies": aligned_zeros(rungs, len(moves), dimensions + 1, width),
            "faults": np.zeros((2, dimensions + 1, width)),
        }
        self._arrays["state"][:] = ensemble.state[..., stepper.padding]
        own_words = stepper.lanes * driver.workspace_rows(dimensions, max(row[2] for row in rows))
        scratch = max(kernel.scratch_words for kernel in [stepper.density, *kernels])
        self.workspace_words = own_words + scratch
        fields = {name: array.ctypes.data for name, array in self._arrays.items()} | {
            "next_ticket": 0,
            "finished_tickets": 0,
            "dimensions": dimensions,
            "rungs": rungs,
            "half": stepper.half,
            "width": width,
            "move_count": len(moves),
            "seed": stepper.seed,
            "stream": streams.stream(purpose, ensemble.number),
            "first_step": steps.start,
            "steps": len(steps),
            "first_record": (-1 - steps.start) % gap,
            "record_gap": gap,
            "density": stepper.density.address,
            "density_table": stepper.density_table.address,
            "scratch_offset": own_words,
        }
        self.argument = np.array([fields[name] for name in driver.WALK_FIELDS], np.int64)

    def finish(self) -> tuple[Walk, Array]:
        def taken(name: str) -> Array:
            """One at a time, so that each padded array is freed before the next is copied."""
            return self._stepper.unpadded(self._arrays.pop(name))

        self._ensemble.state = state = taken("state")
        tallies, faults, trace = taken("tallies").sum(axis=-1), taken("faults"), taken("trace")
        nan_point, infinite_point = (
            kind[:-1, kind[-1].argmax()].copy() if kind[-1].any() else None for kind in faults
        )
        evaluations, accepted = self._steps * state[:, 0].size, float(tallies[0, :, -1].sum())
        nans = int(faults[0, -1].sum())
        return Walk(trace, evaluations, accepted, nans, nan_point, infinite_point), tallies
