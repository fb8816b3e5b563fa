"""Steps that are a fixed sequence of compiled graphs, for samplers whose walkers are independent.

Each walker has a column of registers, and a register is a slice of its rows. A sampler lists the
instructions that it needs, and gives the order in which to run them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.graph.node import Node


@dataclass(frozen=True, eq=False)
class Stage:
    """A graph that a step calls.

    An output may be the register of an input if each element needs only that input's own, and sums
    over it. Outputs are written in order, so a later one may use that output, but not that input.
    """

    inputs: Sequence[Node]
    outputs: Sequence[Node]
    is_general: bool = False  # it holds no job's data, so its code may be kept for other jobs


@dataclass(frozen=True)
class Call:
    stage: Stage
    registers: Sequence[slice]  # for the inputs, and then the outputs
    shared: Mapping[str, Array] = field(default_factory=dict)  # the graph's other inputs, by name


@dataclass(frozen=True)
class Draw:
    """Fills a register of even length with uniforms, keyed by the step, the walker and `stream`."""

    register: slice
    stream: int  # added to the ensemble's


@dataclass(frozen=True)
class Record:
    """Appends a register to the trace."""

    register: slice


@dataclass(frozen=True)
class NextStep:
    pass


Instruction = Call | Draw | Record | NextStep


class Registers(Protocol):
    """Of one ensemble. Arrays have the shape (rows, walkers)."""

    def __getitem__(self, register: slice) -> Array: ...

    def __setitem__(self, register: slice, values: Array | float) -> None: ...


class Sequencer(Protocol):
    @property
    def width(self) -> int:
        """The walkers of an ensemble, with the padding that a step works on too."""

    def prepare(self, stages: Sequence[Stage]) -> None:
        """Begin to compile."""

    def registers(self, rows: int) -> Registers: ...

    def load(self, instructions: Sequence[Instruction]) -> None: ...

    def run(
        self,
        order: AnyArray,
        ensembles: Sequence[tuple[Registers, int]],
        first_step: int,
        work: int,
    ) -> list[Array]:
        """Run the instructions at these places, for each ensemble's registers and random stream.

        Return the rows that each has recorded. `work` is that of all together.
        """
