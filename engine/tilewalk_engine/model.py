"""A compiled model: its parameters, the terms of its density, and the graphs that devices run."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import product

from tilewalk_engine.array_types import Shape
from tilewalk_engine.data import Data
from tilewalk_engine.faults import Notice
from tilewalk_engine.graph.node import Node
from tilewalk_engine.language.distributions import Distribution


@dataclass(frozen=True)
class Quantity:
    """A named array on the user's scale."""

    name: str
    line: int
    value: Node
    labels: tuple[tuple[str, ...] | None, ...]  # for each axis that `levels` sized

    @property
    def shape(self) -> Shape:
        return self.value.shape

    def element_names(self) -> list[str]:
        if not self.value.size:  # another axis may be very long
            return []
        places = product(*(map(str, range(size)) for size in self.shape))
        return [f"{self.name}[{','.join(place)}]" if place else self.name for place in places]

    def element_labels(self) -> list[str | None]:
        if not any(self.labels) or not self.value.size:
            return [None] * self.value.size
        axes = zip(self.labels, self.shape, strict=True)
        return [",".join(p) for p in product(*(text or map(str, range(n)) for text, n in axes))]


@dataclass(frozen=True)
class Parameter(Quantity):
    rows: slice  # its place in a position
    low: Node
    high: Node


@dataclass(frozen=True)
class Term:
    """One statement's share of the log density."""

    line: int
    total: Node
    is_prior: bool
    text: str = ""  # the left side of a `~`, as written
    left: Node | None = None
    distribution: Distribution | None = None


@dataclass(frozen=True, eq=False)
class Model:
    text: str
    data: Data
    parameters: tuple[Parameter, ...]
    derived: tuple[Quantity, ...]
    terms: tuple[Term, ...]
    named: dict[str, Node]  # the last value of each of the model's own names
    warnings: list[Notice]
    position: Node  # the input: all parameters, unconstrained, as one vector
    values: Node  # a draw: all parameters and derived values, as one vector
    density: Node  # [log prior, log likelihood, log Jacobian]
    prior_density: Node = field(repr=False)  # the same, with the likelihood left out

    @property
    def dimensions(self) -> int:
        return self.position.size

    @cached_property
    def value_names(self) -> list[str]:
        return [name for q in (*self.parameters, *self.derived) for name in q.element_names()]

    @cached_property
    def value_labels(self) -> list[str | None]:
        return [label for q in (*self.parameters, *self.derived) for label in q.element_labels()]
