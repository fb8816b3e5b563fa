"""The CPU as a `Backend`: graphs become native code, with one walker in each SIMD lane."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

from tilewalk_engine.backends.backend import Density
from tilewalk_engine.backends.cpu.kernel import Kernel
from tilewalk_engine.backends.cpu.machine import Machine
from tilewalk_engine.backends.cpu.scratch import Scratch
from tilewalk_engine.backends.cpu.sequencer import CpuSequencer
from tilewalk_engine.backends.cpu.stepper import CpuStepper
from tilewalk_engine.backends.cpu.threads import run_all
from tilewalk_engine.backends.sequences import Stage
from tilewalk_engine.common.stopwatch import Stopwatch
from tilewalk_engine.graph.node import Node


@lru_cache(maxsize=256)
def _general_kernel(stage: Stage, machine: Machine) -> Kernel:
    target, lanes, cache = machine.target, machine.lanes, machine.cache
    return Kernel(stage.inputs, stage.outputs, target=target, lanes=lanes, cache=cache)


class CpuBackend:
    def __init__(self, machine: Machine, watch: Stopwatch, scratch: Scratch | None = None) -> None:
        self.machine, self.watch, self.threads = machine, watch, machine.threads
        self._scratch = scratch or Scratch()
        self._kernels: dict[tuple[tuple[Node, ...], tuple[Node, ...], int], Kernel] = {}

    def compile(
        self, inputs: Sequence[Node], outputs: Sequence[Node], *, seldom: bool = False
    ) -> Kernel:
        """Each graph is compiled once, so a step loop shares its density with the search."""
        target, cache = self.machine.target, self.machine.cache
        lanes = target.lanes(1) if seldom else self.machine.lanes
        if (key := (tuple(inputs), tuple(outputs), lanes)) not in self._kernels:
            self._kernels[key] = Kernel(
                inputs, outputs, target=target, lanes=lanes, cache=cache, scratch=self._scratch
            )
        return self._kernels[key]

    def run_all(self, calls: Sequence[Callable[[], None]]) -> None:
        run_all(calls, self.threads)

    def move_stepper(self, density: Density, walkers: int, seed: int) -> CpuStepper:
        kernel = self.compile([density.position], [density.parts])
        return CpuStepper(
            kernel, density.work, walkers, seed, self.machine, self.watch, self._scratch
        )

    def sequencer(self, walkers: int, seed: int) -> CpuSequencer:
        def compiled(stage: Stage) -> Kernel:
            if stage.is_general:
                return _general_kernel(stage, replace(self.machine, threads=1))
            return self.compile(stage.inputs, stage.outputs)

        return CpuSequencer(compiled, walkers, seed, self.machine, self.watch, self._scratch)

    def device_sequencer(self, density: Density, walkers: int, seed: int) -> None:
        return None
