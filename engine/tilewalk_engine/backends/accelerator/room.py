"""What an accelerator's program has room for."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from tilewalk_engine.backends.accelerator.kinds import Kind
from tilewalk_engine.backends.accelerator.trouble import Unsuitable
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.node import Node, building, in_order
from tilewalk_engine.graph.scan import scans_in
from tilewalk_engine.graph.solvers.solve import solves_in
from tilewalk_engine.graph.unrolling import all_unrolled, steps_to_unroll

_MOST_UNROLLED_STEPS = 10_000
_MOST_LOOPED_STEPS = 100_000  # a cancel waits for a whole step, of many densities
_ARRAYS_AT_ONCE = 6  # of a density's largest size, where nothing fuses them
GRADIENT_OVER_MOVE = 4  # it holds the arrays of its forward pass, and all walkers move at once
_BY_COLUMN = ("cholesky", "solve", "logdet")
_LARGEST_MATRIX = 500  # each column is some twenty operations
_LONGEST_TABLE = 2**24  # places are floats, and float32 holds no larger one exactly


@contextmanager
def building_for(kind: Kind, limits: Limits) -> Iterator[None]:
    try:
        with building(limits.for_passes()):
            yield
    except Fault as fault:
        raise Unsuitable("device_memory", kind.name, fault.message.rstrip(".")) from None


def largest_array(outputs: Sequence[Node]) -> int:
    return max((node.size for node in in_order(outputs) if node.value is None), default=1)


def working_bytes(kind: Kind, outputs: Sequence[Node], walkers: int) -> int:
    """Roughly what a step of ensemble moves needs. Half of the `walkers` move at once."""
    constants = sum(node.size for node in in_order(outputs) if node.value is not None)
    return kind.item_bytes * (_ARRAYS_AT_ONCE * largest_array(outputs) * walkers // 2 + constants)


def check_memory(kind: Kind, limits: Limits, outputs: Sequence[Node], walkers: int) -> None:
    if kind.name == "torch-cpu":  # the others have memory of their own, and say when it is full
        size, fix = working_bytes(kind, outputs, walkers), "Use fewer walkers or less data."
        limits.check("max_working_bytes", size, "Bytes that a step needs", fix)


def with_device_loops(kind: Kind, outputs: Sequence[Node]) -> list[Node]:
    """Loops are written out where there is room, since only then can they be centred."""
    if reason := obstacle_in(kind, outputs):  # as when warm-up changes to gradients
        raise Unsuitable("device_unsupported", kind.name, reason)
    fits = steps_to_unroll(*outputs) <= _MOST_UNROLLED_STEPS
    return all_unrolled(*outputs) if fits else list(outputs)


def obstacle_in(kind: Kind, outputs: Sequence[Node]) -> str | None:
    """Why this kind's program cannot hold the graph."""
    if solves := solves_in(outputs):
        return (
            f"`{solves[0].name}` on line {solves[0].settings.line} chooses its own number of "
            "steps, and an accelerator's program has a fixed length"
        )
    nodes = in_order(outputs)
    nodes += [each for node in nodes for scan in scans_in(node) for each in scan.nodes]
    if reason := _long_loops(kind, nodes, steps_to_unroll(*outputs)):
        return reason
    if any(node.operation in ("expm", "expm_slope") for node in nodes):
        return "`expm` takes as many steps as its matrix needs, and an accelerator's are fixed"
    if any(node.operation == "beta_fraction_slope" for node in nodes):
        return (
            "it has the tail of a distribution such as `gamma` or `student_t`, whose gradient is a "
            "series of no fixed length"
        )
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


def _long_loops(kind: Kind, nodes: list[Node], steps: int) -> str | None:
    if steps <= _MOST_UNROLLED_STEPS:
        return None
    most, why = _MOST_UNROLLED_STEPS, ""
    if kind.has_loops:
        if any(len(scans_in(node)) > 1 for node in nodes):
            why = " where one is inside another"
        elif any(node.operation == "put" and _repeats_a_place(node) for node in nodes):
            why = " where a pass sets one element twice"
        else:
            most = _MOST_LOOPED_STEPS
    if steps <= most:
        return None
    return (
        f"its loops take {steps:,} operations one after another, and the device's program "
        f"has room for {most:,}{why}"
    )


def _repeats_a_place(put: Node) -> bool:
    """Then the last must count, and a device's scatter promises no order."""
    places = put.arguments[1]
    table = places.arguments[0] if places.loop else places
    return not np.diff(np.sort(np.asarray(table.value).reshape(-1, places.size))).all()
