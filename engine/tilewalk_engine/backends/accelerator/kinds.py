"""The kinds of accelerator, and what fits on them."""

from dataclasses import dataclass
from typing import Literal

from tilewalk_engine.graph.node import Node, in_order
from tilewalk_engine.graph.scan import scans_in
from tilewalk_engine.graph.solvers.solve import solves_in
from tilewalk_engine.graph.unrolling import steps_to_unroll

_MOST_UNROLLED_STEPS = 10_000  # PopTorch has no loop that could hold a scan
_ARRAYS_AT_ONCE = 6  # of a density's largest size, where nothing fuses them
_BY_COLUMN = ("cholesky", "solve", "logdet")
_LARGEST_MATRIX = 500  # each column is some twenty operations
_LONGEST_TABLE = 2**24  # places are floats, and float32 holds no larger one exactly


@dataclass(frozen=True)
class Kind:
    """The figures for real hardware are cautious guesses: none has been measured."""

    name: str
    precision: Literal["float32", "float64"]
    most_iterations: int  # steps in one call
    speed: float  # in CPU cores; it sets only the length of a stride
    compile_seconds: float | None = None  # None keeps `auto` away
    memory: int = 0  # the bytes that `auto` counts on

    @property
    def item_bytes(self) -> int:
        return 4 if self.precision == "float32" else 8


# In the order in which `auto` prefers them.
KINDS = {
    kind.name: kind
    for kind in [
        Kind("cuda", "float64", 16, speed=100, compile_seconds=30, memory=8 * 2**30),
        Kind("ipu", "float32", 64, speed=100, compile_seconds=120, memory=450 * 2**20),
        Kind("torch-cpu", "float32", 1, speed=0.05),
    ]
}


def working_bytes(kind: Kind, density: Node, walkers: int) -> int:
    """Roughly what a step of `walkers` needs. Half of them move at once."""
    nodes = in_order([density])
    largest = max(node.size for node in nodes if node.value is None)
    constants = sum(node.size for node in nodes if node.value is not None)
    return kind.item_bytes * (_ARRAYS_AT_ONCE * largest * walkers // 2 + constants)


def too_long(density: Node) -> str | None:
    """Why no accelerator's program has room for this density."""
    if solves := solves_in([density]):
        return (
            f"`{solves[0].name}` on line {solves[0].settings.line} chooses its own number of "
            "steps, and an accelerator's program has a fixed length"
        )
    if (steps := steps_to_unroll(density)) > _MOST_UNROLLED_STEPS:
        return (
            f"its loops take {steps:,} operations one after another, and an accelerator's "
            f"program has room for {_MOST_UNROLLED_STEPS:,}"
        )
    nodes = in_order([density])
    nodes += [each for node in nodes for scan in scans_in(node) for each in scan.nodes]
    if any(node.operation == "expm" for node in nodes):
        return "`expm` takes as many steps as its matrix needs, and an accelerator's are fixed"
    rows = max((n.arguments[0].shape[0] for n in nodes if n.operation == "gather"), default=0)
    if rows > _LONGEST_TABLE:
        return f"a table has {rows:,} points, and an accelerator can look up {_LONGEST_TABLE:,}"
    size = max((n.arguments[0].shape[-1] for n in nodes if n.operation in _BY_COLUMN), default=0)
    if size > _LARGEST_MATRIX:
        return (
            f"a matrix that uses parameters has {size:,} rows, and an accelerator's program "
            f"can factorise {_LARGEST_MATRIX}"
        )
    return None
