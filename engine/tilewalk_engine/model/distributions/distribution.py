"""What a distribution is. Each one's formula is a row of `families.py`."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from tilewalk_engine.common.array_types import AnyArray, Shape
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.maths import equal, floor, isnan, where
from tilewalk_engine.graph.node import (
    Node,
    Operand,
    as_node,
    as_number,
    broadcast_shape,
    building,
    elementwise,
    input_node,
    is_literal,
)
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.model.distributions.tails import Sides

_SUM_TOLERANCE = 1e-5  # wide enough for float32, and for shares saved with six digits


@dataclass(frozen=True)
class Domain:
    """The values that an argument or a variable may take."""

    description: str
    low: Operand = -math.inf
    high: Operand = math.inf
    open_low: bool = False
    whole: bool = False
    may_be_infinite: bool = False
    simplex: bool = False  # the last axis sums to 1
    angle: bool = False  # the density repeats with each turn

    def breaches(self, x: Node) -> list[Node]:
        """Tests that are true outside the domain, and false for NaN, which must stay NaN."""
        tests = []
        has_low = isinstance(self.low, Node) or self.low > -math.inf
        if has_low:
            tests.append(x <= self.low if self.open_low else x < self.low)
        if isinstance(self.high, Node) or self.high < math.inf:
            tests.append(x > self.high)
        elif has_low:
            tests.append(equal(x, math.inf))
        return [*tests, floor(x) < x] if self.whole else tests


REAL = Domain("a number")
POSITIVE = Domain("above 0 and finite", 0, open_low=True)
NOT_NEGATIVE = Domain("0 or more, and finite", 0)
PROBABILITY = Domain("from 0 to 1", 0, 1)
COUNT = Domain("a whole number, 0 or more", 0, whole=True)
BINARY = Domain("0 or 1", 0, 1, whole=True)


@dataclass(frozen=True)
class Breach:
    """A way for the density to be minus infinity."""

    test: Node
    subject: Node
    argument: str | None  # None for the variable itself
    requirement: str
    each_element: bool = False  # of a joint distribution's vector


def tighter(first: Node, second: Node, operation: str) -> Node:
    """The tighter of two bounds, where an infinite one must not make a fixed one vary."""
    for bound, other in ((first, second), (second, first)):
        if is_literal(other, -math.inf if operation == "maximum" else math.inf):
            return bound
    return elementwise(operation, first, second)


def sums_to_one(total: Node, argument: str | None) -> Breach:
    return Breach(abs(total - 1) > _SUM_TOLERANCE, total, argument, "1 in sum")


@dataclass(frozen=True)
class Family:
    """One distribution of the language. Its functions take the arguments last, in order."""

    arguments: dict[str, Domain]
    support: Domain | Callable[..., Domain]
    log_density: Callable[..., Node]  # of x, where x and the arguments are in their domains
    # From a generator and arrays already of the draws' shape. If joint, that shape comes second.
    draw: Callable[..., AnyArray]
    tails: Callable[..., Sides] | None = None  # of x, for one variable; see `tails.py`
    poles: tuple[float, ...] = ()  # the density at pole i is 0 or infinite, unless argument i is 1
    rules: Callable[..., list[Breach]] = lambda *_: []  # between the arguments
    joint: bool = False  # the last axis is one variable
    # If joint: the log density of each element of x along that axis, given all the others.
    conditionals: Callable[..., Node] | None = None
    extra_axes: tuple[int, ...] = ()  # see `Distribution.extra_axes`
    depth: int = 0  # of distributions within it
    # If it, or its logarithm, is a fixed shape moved and stretched: the location and the scale.
    standard: Callable[..., tuple[Node, Node]] | None = None
    # For plots: the argument that moves it, as against those that widen it, if there is one,
    location: int | None = 0
    centre: Callable[..., AnyArray] | None = None  # and its centre, from the arguments' values


@dataclass(frozen=True)
class Distribution:
    name: str
    family: Family
    arguments: tuple[Node, ...]
    support: Domain = field(init=False)

    def __post_init__(self) -> None:  # now, since nodes cannot be made once a model is compiled
        own = self.family.support
        object.__setattr__(
            self, "support", own if isinstance(own, Domain) else own(*self.arguments)
        )

    def given(self, arguments: Sequence[Node]) -> "Distribution":
        return replace(self, arguments=tuple(arguments))

    @property
    def extra_axes(self) -> tuple[int, ...]:
        """For each argument, how many more axes it has than a draw: 1, 0 or -1."""
        return self.family.extra_axes or (0,) * len(self.arguments)

    @property
    def shape(self) -> Shape:
        """The shape of one draw."""
        pairs = zip(self.arguments, self.extra_axes, strict=True)
        return broadcast_shape(*((*a.shape, 1)[: a.ndim - extra] for a, extra in pairs))

    @property
    def extent(self) -> Domain:
        """The range over which the mass adds up to 1. For an angle, that is one turn."""
        if not (support := self.support).angle:
            return support
        return replace(support, low=self.arguments[0] - math.pi, high=self.arguments[0] + math.pi)

    def needs_one_variable(self, user: str) -> None:
        if self.family.joint:
            message = (
                f"`{user}` needs a distribution of one variable, and `{self.name}` is of vectors."
            )
            raise Fault("argument", message)

    def argument_breaches(self) -> list[Breach]:
        named = zip(self.family.arguments.items(), self.arguments, self.extra_axes, strict=False)
        return [
            Breach(test, argument, name, domain.description, self.family.joint and extra == 0)
            for (name, domain), argument, extra in named
            for test in domain.breaches(argument)
        ] + self.family.rules(*self.arguments)

    def variable_breaches(self, x: Node) -> list[Breach]:
        support = self.support
        joint = self.family.joint
        found = [Breach(t, x, None, support.description, joint) for t in support.breaches(x)]
        if support.simplex and x.ndim:
            found.append(sums_to_one(arrays.reduce("add", x, -1), None))
        return found

    def logpdf(self, x: Node) -> Node:
        return _ruled_out(self.log_density_at(x), self.argument_breaches())

    def log_density_at(self, x: Node) -> Node:
        """Where the arguments are valid."""
        x = as_number(x)
        broadcast_shape(x.shape, self.shape)
        return _ruled_out(self.family.log_density(x, *self.arguments), self.variable_breaches(x))

    def log_conditionals(self, x: Node) -> Node:
        """For leaving one element out, where the density is finite. It has the shape of x."""
        assert self.family.conditionals is not None
        return self.family.conditionals(as_number(x), *self.arguments)

    def sides(self, x: Node) -> Sides:
        """The logs of the mass up to x and above it, where the arguments are valid."""
        assert self.family.tails is not None
        x, extent = as_number(x), self.extent
        broadcast_shape(x.shape, self.shape)
        x = floor(x) if extent.whole else x
        below, above = self.family.tails(x, *self.arguments)
        if extent.whole:
            below = self._at_an_end(x, equal(x, extent.low), below)
        if extent.whole and isinstance(extent.high, Node):
            above = self._at_an_end(x + 1, equal(x + 1, extent.high), above)
        before = x < extent.low if extent.whole else x <= extent.low
        for test, ends in ((before, (-math.inf, 0)), (x >= extent.high, (0, -math.inf))):
            if test.value is None or test.value.any():
                below, above = where(test, ends[0], below), where(test, ends[1], above)
        return below, above

    def _at_an_end(self, count: Node, test: Node, tail: Node) -> Node:
        """A tail of one count is its mass, which keeps its slope where the other tail is empty."""
        if test.value is not None and not test.value.any():
            return tail
        return where(test, self.family.log_density(count, *self.arguments), tail)

    def log_tail(self, x: Node, *, upper: bool) -> Node:
        self.needs_one_variable("logsf" if upper else "logcdf")
        return _ruled_out(self.sides(x)[upper], self.argument_breaches())

    def draw(self, generator: np.random.Generator, shape: Shape, *values: AnyArray) -> AnyArray:
        """Draw an array of `shape`, given values of the arguments that broadcast to it.

        Walkers are the last axis throughout. Arguments outside their domains give NaN.
        """
        with np.errstate(all="ignore"):
            if self.family.joint:
                return self.family.draw(generator, shape, *values)
            valid = np.broadcast_to(self.accepts(*values), shape)
            draws = np.full(shape, np.nan)
            own = [np.broadcast_to(value, shape)[valid] for value in values]
            draws[valid] = self.family.draw(generator, *own)
        return draws

    def accepts(self, *values: AnyArray) -> AnyArray:
        """Where these values of the arguments can be drawn from."""

        def refused(*arguments: Node) -> list[Node]:
            tests = [breach.test for breach in self.given(arguments).argument_breaches()]
            for domain, argument in zip(self.family.arguments.values(), arguments, strict=True):
                tests.append(isnan(argument if domain.may_be_infinite else argument - argument))
            return [reduce(operator.or_, tests)]

        return ~numerically(refused, len(values))(*values)[0]


def first_argument(first: AnyArray, *_: AnyArray) -> AnyArray:
    return first


def _ruled_out(density: Node, breaches: list[Breach]) -> Node:
    tests = [
        arrays.reduce("add", b.test, -1) > 0 if b.each_element and b.test.ndim else b.test
        for b in breaches
    ]
    # Tests on single numbers go outermost, where a sum can take them out of its loop.
    for test in sorted(tests, key=lambda test: -test.ndim):
        if test.value is None or test.value.any():
            density = where(test, as_node(-math.inf), density)
    return density


def numerically(
    formula: Callable[..., Sequence[Node]], count: int
) -> Callable[..., list[AnyArray]]:
    """Turn a formula on `count` single numbers into a function of arrays that broadcast."""
    with building(Limits()):
        inputs = [input_node("argument", ()) for _ in range(count)]
        outputs = formula(*inputs)

    def function(*values: AnyArray) -> list[AnyArray]:
        spread = np.broadcast_arrays(*values)
        given = {node: value.ravel() for node, value in zip(inputs, spread, strict=True)}
        return [result.reshape(spread[0].shape) for result in evaluate(outputs, given)]

    return function
