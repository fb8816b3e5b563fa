"""Linear interpolation on a grid. A lookup reads the corners of one cell, and nothing else."""

import math
import operator
from collections.abc import Sequence
from functools import reduce

import numpy as np

from tilewalk_engine.common.faults import Fault, listing
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.composite import composite
from tilewalk_engine.graph.maths import isnan, maximum, minimum, where
from tilewalk_engine.graph.node import (
    Node,
    as_node,
    as_number,
    broadcast_shape,
    building,
    in_order,
    make,
)
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.graph.scan import scans_in
from tilewalk_engine.graph.signals import gather, is_in_order
from tilewalk_engine.graph.solvers.solve import solves_in

MOST_AXES = 6  # each doubles the corners of a cell
_CORNERS, _FAR = 8, 1e12  # pairs of opposite positions, at which every transform is at its end


@composite(lambda *_: 1, None, None, strict=(0,))
def _on_grid(x: Node, low: Node, high: Node) -> Node:
    """A coordinate, or NaN beyond its axis. It is one node, so that `is_outside` can find it."""
    return where((x < low) | (x > high), math.nan, x)


def is_outside(output: Node) -> Node | None:
    """Whether any lookup that the output needs is outside its grid. Scans keep theirs hidden."""
    tests = [
        arrays.reduce("add", isnan(node) & ~isnan(node.arguments[0])) > 0
        for node in in_order([output])
        if node.operation == "on_grid"
    ]
    return reduce(operator.or_, tests) if tests else None


def can_leave_grid(output: Node, position: Node) -> bool:
    """Whether a lookup's coordinates can pass an edge, judged at some corners of the bounds."""
    nodes = in_order([output])
    if any(n.operation == "on_grid" for node in nodes for s in scans_in(node) for n in s.nodes):
        return True
    with building():
        if (outside := is_outside(output)) is None:
            return False
    if any(node.operation == "scan" for node in in_order([outside])) or solves_in([outside]):
        return True  # too slow to try, and bounds seldom hold the result
    signs = np.random.default_rng(0).choice([-1, 1], (position.size, _CORNERS))
    signs[:, 0] = 1
    with np.errstate(all="ignore"):
        return bool(evaluate([outside], {position: _FAR * np.hstack([signs, -signs])})[0].any())


def with_edges(log_density: Node) -> Node:
    """-inf in place of the NaN that a point outside a grid gives, since that is no mistake."""
    outside = is_outside(log_density)
    return where(isnan(log_density) & outside, -math.inf, log_density) if outside else log_density


def interpn(axes: Sequence[Node], values: Node, coordinates: Sequence[Node]) -> Node:
    """The result has the coordinates' axes, broadcast, and then the further axes of `values`."""
    _check_shapes(axes, values, coordinates)
    points, kept = broadcast_shape(*(x.shape for x in coordinates)), values.shape[len(axes) :]
    table = arrays.reshape(as_number(values), (math.prod(values.shape[: len(axes)]), *kept))
    # The row of the table at each corner, and its weight.
    corners = [(as_node(0), as_node(1))]
    for number, (axis, x) in enumerate(zip(axes, coordinates, strict=True)):
        cell, fraction = _locate(number, as_number(axis), as_number(x))
        length, sides = arrays.count(axis.size), [(cell, 1 - fraction), (cell + 1, fraction)]
        corners = [
            (row * length + knot, share * weight) if number else (knot, share)
            for row, weight in corners
            for knot, share in sides
        ]
    spread = (*points, *[1] * len(kept))
    return arrays.add_all(
        [arrays.reshape(w, spread if points else ()) * gather(table, row) for row, w in corners]
    )


def _locate(number: int, axis: Node, x: Node) -> tuple[Node, Node]:
    """The cell along one axis, and the fraction of its width. Any x has a cell that exists."""
    if axis.value is not None:
        _check_known(number, axis.value, x)
        if axis.value[0] > axis.value[1]:
            axis, x = -axis, -x
    last = axis.size - 1
    cell = minimum(maximum(make("search", axis, x) - 1, 0), arrays.count(last - 1))
    low, high = gather(axis, cell), gather(axis, cell + 1)
    x = _on_grid(x, *(arrays.take(axis, np.array(end)) for end in (0, last)))
    fraction = (x - low) / (high - low)
    return cell, where(is_in_order(axis), fraction, math.nan) if axis.value is None else fraction


def _check_known(number: int, knots: np.ndarray, x: Node) -> None:
    if (
        not np.isfinite(knots).all()
        or not ((steps := np.diff(knots)) * np.sign(steps[0]) > 0).all()
    ):
        raise Fault(
            "argument",
            f"Axis {number} of the grid must increase or decrease, with no repeated, missing or "
            "infinite value. Give each of its values once, in the order that `values` has them.",
        )
    low, high = knots.min(), knots.max()
    if x.value is not None and (beyond := x.value[(x.value < low) | (x.value > high)]).size:
        raise Fault(
            "argument",
            f"The coordinate {beyond[0]:.15g} is outside axis {number} of the grid, which runs "
            f"from {low:.15g} to {high:.15g}. Leave such rows out, or `clip` them.",
        )


def _check_shapes(axes: Sequence[Node], values: Node, coordinates: Sequence[Node]) -> None:
    if not 1 <= len(axes) <= MOST_AXES:
        message = f"A grid has from 1 to {MOST_AXES} axes, not {len(axes):,}."
        raise Fault("limit", f"{message} List them, as in `interpn([xs, ys], values, [x, y])`.")
    for number, axis in enumerate(axes):
        if axis.ndim != 1 or axis.size < 2:
            message = f"Axis {number} of the grid must be a vector of two or more values, but has"
            raise Fault("shapes", f"{message} the shape {axis.shape}. Write `[xs]` for one axis.")
    if len(coordinates) != len(axes):
        message = f"A grid of {len(axes)} axes needs as many coordinates, not {len(coordinates):,}."
        raise Fault("shapes", f"{message} List them in the order of the axes.")
    lengths = tuple(axis.size for axis in axes)
    if values.shape[: len(axes)] != lengths:
        raise Fault(
            "shapes",
            f"The grid's axes have {listing(lengths)} values, so the shape of `values` must begin "
            f"with those, but is {values.shape}. Is a `transpose` or a `reshape` missing?",
        )
