"""What a distribution is. Each one's formula is a row of `families.py`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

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
from tilewalk_engine.graph.ranges import value_range
from tilewalk_engine.model.distributions.tails import Sides

_BATCH_ELEMENTS = 2_000_000
_GAP, _TINY = 2.0**-52, 2.0**-1022  # the least steps from a float, and from 0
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
    matrix: str = ""  # the last two axes are one variable, with the constraint of this name
    open_high: bool = False
    total: Node | None = None  # the last axis sums to this
    atoms: bool = False  # some single points have mass, even if it is not whole

    def breaches(self, x: Node) -> list[Node]:
        """Tests that are true outside the domain, and false for NaN, which must stay NaN."""
        tests = []
        least, most = value_range(x) if x.value is None else (-math.inf, math.inf)
        has_low = isinstance(self.low, Node) or self.low > -math.inf
        if isinstance(self.low, Node) or least < self.low or (self.open_low and has_low):
            tests.append(x <= self.low if self.open_low else x < self.low)
        may_pass = isinstance(self.high, Node) or most > self.high
        if may_pass or self.open_high:
            tests.append(x >= self.high if self.open_high else x > self.high)
        elif has_low and most == math.inf:
            tests.append(equal(x, math.inf))
        return [*tests, floor(x) < x] if self.whole else tests


REAL = Domain("a number")
POSITIVE = Domain("above 0 and finite", 0, open_low=True)
NOT_NEGATIVE = Domain("0 or more, and finite", 0)
PROBABILITY = Domain("from 0 to 1", 0, 1)
COUNT = Domain("a whole number, 0 or more", 0, whole=True)
BINARY = Domain("0 or 1", 0, 1, whole=True)
SHARES = replace(PROBABILITY, simplex=True)
TOTAL = replace(COUNT, may_be_infinite=True)  # of a vector of counts; see `is_left_out`


def is_left_out(total: Node) -> bool:
    """The total is then that of the observed counts."""
    return total.literal and total.value is not None and bool(np.isnan(total.value))


@dataclass(frozen=True)
class Breach:
    """A way for the density to be minus infinity."""

    test: Node
    subject: Node
    argument: str | None  # None for the variable itself
    requirement: str
    axes: int = 0  # the test's last ones, which belong to one value of the variable


def tighter(first: Node, second: Node, operation: str) -> Node:
    """The tighter of two bounds, where an infinite one must not make a fixed one vary."""
    for bound, other in ((first, second), (second, first)):
        if is_literal(other, -math.inf if operation == "maximum" else math.inf):
            return bound
    return elementwise(operation, first, second)


def sums_to_one(total: Node, argument: str | None, axes: int = 0) -> Breach:
    return Breach(abs(total - 1) > _SUM_TOLERANCE, total, argument, "1 in sum", axes)


@dataclass(frozen=True)
class Family:
    """One distribution of the language. Its functions take the arguments last, in order."""

    arguments: dict[str, Domain]
    support: Domain | Callable[..., Domain]
    log_density: Callable[..., Node]  # of x, where x and the arguments are in their domains
    # From a generator and arrays already of the draws' shape, with any extra axes after it.
    # If joint, that shape comes second, and the arrays broadcast to it, with walkers last.
    draw: Callable[..., AnyArray]
    tails: Callable[..., Sides] | None = None  # of x, for one variable; see `tails.py`
    poles: tuple[float, ...] = ()  # the density at pole i is 0 or infinite, unless argument i is 1
    rules: Callable[..., list[Breach]] = lambda *_: []  # between the arguments
    joint: bool = False  # the last axis is one variable
    # If joint: the log density of each element of x along that axis, given all the others.
    conditionals: Callable[..., Node] | None = None
    extra_axes: tuple[int, ...] = ()  # see `Distribution.extra_axes`
    depth: int = 0  # of distributions within it
    categories: Literal["unordered", "ordered", None] = None  # if its values only name outcomes
    skips_missing: bool = False  # a missing observation is summed over, and its conditional is 0
    # If it, or its logarithm or log odds, is nearly a fixed shape moved and stretched: the location
    # and the scale. A joint one's scale is a lower triangular matrix.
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
        """For each argument, how many more axes it has than a draw, or fewer."""
        return self.family.extra_axes or (0,) * len(self.arguments)

    @property
    def shape(self) -> Shape:
        """The shape of one draw."""
        pairs = zip(self.arguments, self.extra_axes, strict=True)
        return broadcast_shape(*((*a.shape, 1, 1)[: a.ndim - extra] for a, extra in pairs))

    @property
    def categories(self) -> int:
        """Their number, if its values are categories."""
        last = self.support.high
        assert isinstance(last, Node)
        return 1 + int(np.max(np.asarray(last.value)))

    @property
    def width(self) -> int:
        """The most elements of an argument that one element of a draw rests on."""
        return max(map(math.prod, self._own_shapes), default=1)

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
        found = []
        for (name, domain), argument, extra in named:
            axes, wanted = self.family.joint + bool(self.support.matrix) + extra, domain.description
            found += [Breach(t, argument, name, wanted, axes) for t in domain.breaches(argument)]
            if domain.simplex:
                summed = f"sum({name}{', axis=-1' * (argument.ndim > 1)})"
                found.append(sums_to_one(arrays.reduce("add", argument, -1), summed, axes - 1))
        return found + self.family.rules(*self.arguments)

    def variable_breaches(self, x: Node) -> list[Breach]:
        support = self.support
        joint = self.family.joint
        found = [Breach(t, x, None, support.description, joint) for t in support.breaches(x)]
        if support.simplex and x.ndim:
            found.append(sums_to_one(arrays.reduce("add", x, -1), None))
        if support.total and x.ndim:
            total = arrays.reduce("add", x, -1)
            found.append(Breach(abs(total - support.total) > 0, total, None, "`n` in sum"))
        return found

    @property
    def lacks_totals(self) -> bool:
        return any(map(self._is_lacking, self.family.arguments.values(), self.arguments))

    @staticmethod
    def _is_lacking(domain: Domain, argument: Node) -> bool:
        return domain is TOTAL and is_left_out(argument)

    def with_totals_of(self, counts: Node) -> "Distribution":
        pairs = zip(self.family.arguments.values(), self.arguments, strict=True)
        return self.given(
            [arrays.reduce("add", counts, -1) if self._is_lacking(*p) else p[1] for p in pairs]
        )

    def logpdf(self, x: Node) -> Node:
        return _ruled_out(self.log_density_at(x), self.argument_breaches())

    def has_valid_arguments(self) -> Node:
        return equal(_ruled_out(as_node(0), self.argument_breaches()), 0)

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
        before = x < extent.low if extent.whole or extent.atoms else x <= extent.low
        for test, ends in ((before, (-math.inf, 0)), (x >= extent.high, (0, -math.inf))):
            if test.value is None or test.value.any():
                below, above = where(test, ends[0], below), where(test, ends[1], above)
        return below, above

    def sides_before(self, x: Node) -> Sides:
        """As `sides`, with any mass at x itself counted above."""
        if self.support.whole:
            return self.sides(-floor(-x) - 1)
        return self.sides(x * (1 - where(x < 0, -_GAP, _GAP)) - _TINY if self.support.atoms else x)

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
            own = [
                np.moveaxis(_spread(value, shape, axes), -1, -1 - len(axes))
                for value, axes in zip(values, self._own_shapes, strict=True)
            ]
            for some in _batches(valid, self.width):
                draws[some] = self.family.draw(generator, *(value[some] for value in own))
        return draws

    def accepts(self, *values: AnyArray) -> AnyArray:
        """Where these values of the arguments can be drawn from."""
        inputs, density = self._if_accepted
        pairs = list(zip(values, self._own_shapes, strict=True))
        shape = np.broadcast_shapes(
            *(v.shape[: -1 - len(axes)] + v.shape[-1:] for v, axes in pairs)
        )
        given = {}
        for node, (value, axes) in zip(inputs, pairs, strict=True):
            spread = _spread(value, shape, axes).reshape(-1, node.size, shape[-1])
            given[node] = spread.swapaxes(0, 1).reshape(*axes, -1)
        return np.asarray(evaluate([density], given)[0].reshape(shape) == 0)

    @property
    def _own_shapes(self) -> list[Shape]:
        """The arguments' extra axes."""
        pairs = zip(self.arguments, self.extra_axes, strict=True)
        return [argument.shape[max(argument.ndim - extra, 0) :] for argument, extra in pairs]

    @cached_property
    def _if_accepted(self) -> tuple[list[Node], Node]:
        """Inputs for the arguments, and a node that is 0 if they are valid."""
        with building(Limits()):
            inputs = [input_node("argument", shape) for shape in self._own_shapes]
            breaches = self.given(inputs).argument_breaches()
            for domain, x in zip(self.family.arguments.values(), inputs, strict=True):
                test = isnan(x if domain.may_be_infinite else x - x)
                breaches.append(Breach(test, x, None, "", x.ndim))
            return inputs, _ruled_out(as_node(0), breaches)


def _batches(valid: AnyArray, width: int) -> list[AnyArray | tuple[AnyArray, ...]]:
    """Indices of the valid draws. Each draw gets its own copy of a row of `width` categories."""
    if width == 1 or valid.size * width <= _BATCH_ELEMENTS:
        return [valid]
    batches = np.array_split(np.flatnonzero(valid), 1 + valid.size * width // _BATCH_ELEMENTS)
    return [np.unravel_index(places, valid.shape) for places in batches]


def _spread(value: AnyArray, shape: Shape, own: Shape) -> AnyArray:
    """An argument for each draw: its own axes come before the walkers'."""
    return np.broadcast_to(value, (*shape[:-1], *own, shape[-1]))


def first_argument(first: AnyArray, *_: AnyArray) -> AnyArray:
    return first


def _ruled_out(density: Node, breaches: list[Breach]) -> Node:
    tests = [
        arrays.reduce("add", b.test, tuple(range(-axes, 0))) > 0 if axes else b.test
        for b in breaches
        for axes in [min(b.axes, b.test.ndim)]
    ]
    # Tests on single numbers go outermost, where a sum can take them out of its loop.
    for test in sorted(tests, key=lambda test: -test.ndim):
        if test.value is None or test.value.any():
            density = where(test, as_node(-math.inf), density)
    return density
