"""What a device offers to the layers above it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from tilewalk_engine.backends.move_steps import MoveStepper
from tilewalk_engine.backends.sequences import DeviceSequencer, Sequencer
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.graph.node import Node


@dataclass(frozen=True)
class Density:
    """A posterior, as far as a step loop knows it."""

    position: Node
    parts: Node  # the log prior, likelihood and Jacobian
    work: int
    describe: Callable[[Array], str]  # a position, in the user's words


class CompiledGraph(Protocol):
    """It may still be compiling, and then its first use waits."""

    lanes: int  # the walkers in one block

    @property
    def was_cached(self) -> bool: ...

    def wait(self) -> None: ...

    def __call__(self, *inputs: Array, shared: Mapping[str, Array] | None = None) -> list[Array]:
        """Return the outputs, for any number of walkers along the last axis.

        `shared` holds the graph's other inputs by name, which are the same for all walkers.
        """

    def map(self, *arrays: Array) -> None:
        """Fill the outputs from the inputs, all of shape (layers, elements, whole blocks)."""


class Backend(Protocol):
    threads: int

    def compile(
        self, inputs: Sequence[Node], outputs: Sequence[Node], *, seldom: bool = False
    ) -> CompiledGraph:
        """A graph that is `seldom` run is built for a short compile, and not for speed."""

    def run_all(self, calls: Sequence[Callable[[], None]]) -> None:
        """Run calls of compiled graphs side by side."""

    def move_stepper(self, density: Density, walkers: int, seed: int) -> MoveStepper:
        """The ensemble sampler's step loop. Each kind of loop has one such method."""

    def sequencer(self, walkers: int, seed: int) -> Sequencer:
        """The step loop of a sampler whose walkers are independent."""

    def device_sequencer(self, density: Density, walkers: int, seed: int) -> DeviceSequencer | None:
        """The same on an accelerator, if there is one. `sequencer` is then its host's."""
