"""The CPU as a `Backend`: graphs become native code, with one walker in each SIMD lane."""

from collections.abc import Callable, Sequence
from pathlib import Path

from tilewalk_engine.backends.cpu.kernel import Kernel
from tilewalk_engine.backends.cpu.target import Target
from tilewalk_engine.backends.cpu.threads import run_all
from tilewalk_engine.graph.node import Node


class CpuBackend:
    def __init__(self, target: Target, lanes: int, threads: int, cache: Path | None) -> None:
        self.target, self.lanes, self.threads, self.cache = target, lanes, threads, cache
        self._kernels: dict[tuple[tuple[Node, ...], tuple[Node, ...], int], Kernel] = {}

    def compile(
        self, inputs: Sequence[Node], outputs: Sequence[Node], *, seldom: bool = False
    ) -> Kernel:
        """Each graph is compiled once, so a step loop shares its density with the search."""
        lanes = self.target.lanes(1) if seldom else self.lanes
        if (key := (tuple(inputs), tuple(outputs), lanes)) not in self._kernels:
            self._kernels[key] = Kernel(
                inputs, outputs, target=self.target, lanes=lanes, cache=self.cache
            )
        return self._kernels[key]

    def run_all(self, calls: Sequence[Callable[[], None]]) -> None:
        run_all(calls, self.threads)
