"""Steps that are a fixed sequence of compiled graphs, for samplers whose walkers are independent.

Each walker has a column of registers, and a register is a slice of its rows. A sampler lists the
instructions that it needs, and gives the order in which to run them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from tilewalk_engine.backends.ensemble import Ensemble
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.common.faults import RunFailure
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


@dataclass(frozen=True)
class Listing:
    """Instructions, with what an accelerator must know of them before it compiles."""

    instructions: Sequence[Instruction]
    blocks: Sequence[list[int]]  # places that always run together. Records make a block alone.
    rows: int
    states: slice  # the register that lasts from stride to stride
    shown: Sequence[slice]  # the registers that may be read
    # In float32, each row is held as its offset from its origin. The `centred` stages, which have
    # one input, are rewritten for that. The others must be right on offsets as they stand.
    origins: Array | None
    centred: Mapping[Stage, Sequence[Node]]  # each with what it is the gradient of, if it is one


@dataclass(frozen=True)
class Outcome:
    """What a batch's stride has left, with each point's own density in its last rows."""

    batch: slice
    inverse_temperatures: Array  # which all ensembles share
    states: Array  # (ensembles, rungs, rows, walkers)
    proposals: Array  # (ensembles, rows, walkers): the last, of whichever rung
    rejected: Sequence[Array]  # some proposals that had no density
    step: int
    gradients: int
    is_stored: bool


class DeviceSequencer(Protocol):
    """Runs instructions on an accelerator. Arrays have the shape (ensembles, rows, walkers)."""

    @property
    def centre(self) -> Array | None:
        """A typical walker's state, if the device's precision needs one."""

    @property
    def took_last_stride(self) -> bool: ...

    def centre_on(self, ensembles: Sequence[Ensemble]) -> None:
        """The checkpoint keeps the centre. It counts from the next listing."""

    def batches(self, ensembles: int) -> list[slice]:
        """Those that move together. They are of one size, and take turns."""

    def load(self, listing: Listing, ensembles: int) -> None:
        """For batches of so many ensembles."""

    def stride(self, work: int, operations: int, ensembles: int, recorded_rows: int) -> int:
        """How many steps to take at once, where each has so many operations in a row."""

    def run(
        self,
        order: AnyArray,
        given: Sequence[tuple[slice, Array]],
        batch: slice,
        streams: Sequence[int],
        steps: range,
    ) -> Array:
        """Return the records of each ensemble in the batch, to which `given` and `streams` belong.

        Registers that are not given start at their origins.
        """

    def read(self, register: slice, *, summed: bool = False) -> Array:
        """As the last run left it, or `summed` over the walkers."""

    def check_chances(self, states: Array, found: Array, expected: Array) -> RunFailure | None:
        """Why the device will not do, if its chances of acceptance are too far from the CPU's."""

    def settle(self, outcomes: Sequence[Outcome]) -> RunFailure | None:
        """Likewise for a stride's densities. If they pass, that stride counts as the device's."""

    def give_way(self) -> None:
        """The CPU takes this stride."""

    def count_gradients(self, gradients: int) -> None:
        """Those that it has taken beside its strides."""
