"""A compiled model: its parameters, the terms of its density, and the graphs that devices run."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product

import numpy as np

from tilewalk_engine.common.array_types import AnyArray, Array, Shape
from tilewalk_engine.common.faults import Notice
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph import arrays, maths
from tilewalk_engine.graph.grids import with_edges
from tilewalk_engine.graph.node import Node, as_node, building, constant
from tilewalk_engine.graph.rewriting import with_merged_scans
from tilewalk_engine.model.angles import Angles
from tilewalk_engine.model.data import Data
from tilewalk_engine.model.distributions.distribution import Distribution
from tilewalk_engine.model.names import ValueNames, element_names
from tilewalk_engine.model.transforms.transform import Transform
from tilewalk_engine.model.tree import Program, Statement


@dataclass(frozen=True)
class Quantity:
    """A named array on the user's scale."""

    name: str
    line: int
    value: Node
    labels: tuple[tuple[str, ...] | None, ...]  # for each axis that `levels` sized
    first_index: int = field(default=0, kw_only=True)  # from which its language counts elements

    @property
    def shape(self) -> Shape:
        return self.value.shape

    def element_names(self) -> list[str]:
        return element_names(self.name, self.shape, self.first_index)

    def element_labels(self) -> list[str | None]:
        if not any(self.labels) or not self.value.size:
            return [None] * self.value.size
        axes = zip(self.labels, self.shape, strict=True)
        return [",".join(p) for p in product(*(text or map(str, range(n)) for text, n in axes))]


@dataclass(frozen=True)
class Parameter(Quantity):
    rows: slice  # its place in a position
    columns: slice  # and in a draw
    transform: Transform
    low: Node  # of all its elements; a circle's ends
    high: Node
    free: Node  # its coordinates: a window of the position

    @property
    def free_shape(self) -> Shape:
        return self.transform.free_shape(self.shape)

    @property
    def dimensions(self) -> int:
        return math.prod(self.free_shape)

    @property
    def free_places(self) -> AnyArray:
        """The elements that have a coordinate, as places in the flattened value."""
        return self.transform.free_part(np.arange(self.value.size).reshape(*self.shape, 1)).ravel()


@dataclass(frozen=True)
class Term:
    """One statement's share of the log density."""

    statement: Statement
    total: Node
    is_prior: bool
    text: str = ""  # the left side of a `~`, as written
    left: Node | None = None
    distribution: Distribution | None = None
    elements: Node | None = None  # what `total` is the sum of
    rejects: str = ""  # what it asks of a point, if it is only a test, and NaN where that fails

    @property
    def line(self) -> int:
        return self.statement.span.line


@dataclass(frozen=True, eq=False)
class Model:
    program: Program
    data: Data
    parameters: tuple[Parameter, ...]
    derived: tuple[Quantity, ...]
    terms: tuple[Term, ...]
    named: dict[str, Node]  # the last value of each of the model's own names
    warnings: list[Notice]
    position: Node  # the input: all parameters, unconstrained, as one vector
    values: Node  # a draw: all parameters and derived values, as one vector, with NaN for these:
    drawn: tuple[Quantity, ...]  # the derived values that rest on `draw`
    density: Node  # [log prior, log likelihood, log Jacobian]
    prior_density: Node = field(repr=False)  # the same, with the likelihood left out
    totals: tuple[Node, Node, Node] = field(repr=False)  # from which those two are made
    angles: Angles
    has_jumps: bool  # a parameter is compared, is rounded, bounds a support, or can leave a grid
    unclear_line: int | None = None  # of a term that may be prior or likelihood, if any is
    # If its statements hold built values, which no other data would change: it at other data.
    rerun: "Callable[[Data], Model] | None" = None

    def cut_at(self, cut: Array | None) -> "Model":
        """The same model, with its angles kept to one turn from `cut`."""
        if cut is None:
            return self
        angles = self.angles.cut_at(cut)
        with building(Limits()):
            density, prior_density = densities(*self.totals, self.position, angles)
        return replace(self, density=density, prior_density=prior_density, angles=angles)

    @property
    def dimensions(self) -> int:
        return self.position.size

    @property
    def parameter_values(self) -> int:
        """How many of a draw's values are parameters. A simplex has more than coordinates."""
        return sum(parameter.value.size for parameter in self.parameters)

    @cached_property
    def columns(self) -> AnyArray:
        """For each coordinate, the place of its value in a draw."""
        return np.concatenate([p.columns.start + p.free_places for p in self.parameters])

    @cached_property
    def drawn_columns(self) -> AnyArray:
        marks = [np.full(q.value.size, q in self.drawn) for q in (*self.parameters, *self.derived)]
        return np.flatnonzero(np.concatenate(marks))

    @cached_property
    def redundant(self) -> AnyArray:
        """Marks the parameters' values that are constant or repeated, as in a correlation."""
        return np.concatenate([p.transform.redundant(p.shape).ravel() for p in self.parameters])

    @cached_property
    def coordinate_names(self) -> list[str]:
        return [self.value_names[column] for column in self.columns]

    @cached_property
    def value_names(self) -> list[str]:
        quantities = (*self.parameters, *self.derived)
        names = (name for q in quantities for name in q.element_names())
        return ValueNames(names, {q.name: q.labels for q in quantities if any(q.labels)})

    @cached_property
    def value_labels(self) -> list[str | None]:
        return [label for q in (*self.parameters, *self.derived) for label in q.element_labels()]


def find_angles(parameters: list[Parameter]) -> Angles:
    table = [np.zeros((4, 0))]
    for p in parameters:
        if p.transform.periodic:
            ends = (np.broadcast_to(np.asarray(e.value), p.shape).ravel() for e in (p.low, p.high))
            table.append(np.array([np.r_[p.rows], np.r_[p.columns], *ends]))
    rows, columns, low, high = np.concatenate(table, axis=1)
    return Angles(rows.astype(int), columns.astype(int), low, high - low)


def densities(
    prior: Node, likelihood: Node, jacobian: Node, position: Node, angles: Angles
) -> tuple[Node, Node]:
    """Return a model's `density` and `prior_density`."""
    prior, likelihood, jacobian = map(with_edges, (prior, likelihood, jacobian))
    # Where the prior rules a point out, a NaN further on is no news.
    outside = maths.equal(jacobian, -math.inf) | maths.equal(prior, -math.inf)
    if len(angles):
        turned, (low, high) = arrays.take(position, angles.rows), map(constant, angles.walls)
        outside |= arrays.reduce("add", (turned < low) | (turned >= high)) > 0
    prior, jacobian = maths.where(outside, -math.inf, prior), maths.where(outside, 0, jacobian)
    return (
        with_merged_scans(
            arrays.stack([prior, maths.where(outside, -math.inf, likelihood), jacobian])
        ),
        with_merged_scans(arrays.stack([prior, as_node(0), jacobian])),
    )
