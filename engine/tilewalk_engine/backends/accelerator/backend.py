"""Accelerators as a `Backend`. They take the walkers' steps, and their host does all else."""

from collections.abc import Callable, Sequence

from tilewalk_engine.backends.accelerator.attachment import Attachment
from tilewalk_engine.backends.accelerator.sequencer import AcceleratorSequencer
from tilewalk_engine.backends.accelerator.stepper import DeviceStepper
from tilewalk_engine.backends.backend import CompiledGraph, Density
from tilewalk_engine.backends.cpu.backend import CpuBackend
from tilewalk_engine.backends.sequences import Sequencer
from tilewalk_engine.graph.node import Node


class AcceleratorBackend:
    def __init__(self, host: CpuBackend, attachment: Attachment) -> None:
        self._host, self._attachment, self.threads = host, attachment, host.threads

    def compile(
        self, inputs: Sequence[Node], outputs: Sequence[Node], *, seldom: bool = False
    ) -> CompiledGraph:
        """Single calls are too small for a device, and need the host's float64."""
        return self._host.compile(inputs, outputs, seldom=seldom)

    def run_all(self, calls: Sequence[Callable[[], None]]) -> None:
        self._host.run_all(calls)

    def move_stepper(self, density: Density, walkers: int, seed: int) -> DeviceStepper:
        return DeviceStepper(self._host, self._attachment, density, walkers, seed)

    def sequencer(self, walkers: int, seed: int) -> Sequencer:
        return self._host.sequencer(walkers, seed)

    def device_sequencer(self, density: Density, walkers: int, seed: int) -> AcceleratorSequencer:
        return AcceleratorSequencer(self._host, self._attachment, density, walkers, seed)
