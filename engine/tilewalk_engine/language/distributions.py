"""What a distribution is. Each one's formula is a row of `families.py`."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tilewalk_engine.array_types import AnyArray, Shape
from tilewalk_engine.graph.maths import equal, floor, where
from tilewalk_engine.graph.node import Node, Operand, as_node, as_number, broadcast_shape
from tilewalk_engine.language.tails import Sides


@dataclass(frozen=True)
class Domain:
    """The values that an argument or a variable may take."""

    description: str
    low: Operand = -math.inf
    high: Operand = math.inf
    open_low: bool = False
    whole: bool = False

    def breaches(self, x: Node) -> list[Node]:
        """Tests that are true outside the domain, and false for NaN, which must stay NaN."""
        tests = []
        if isinstance(self.low, Node) or self.low > -math.inf:
            tests.append(x <= self.low if self.open_low else x < self.low)
            bounded = isinstance(self.high, Node) or self.high < math.inf
            tests.append(x > self.high if bounded else equal(x, math.inf))
        return [*tests, floor(x) < x] if self.whole else tests


@dataclass(frozen=True)
class Family:
    """One distribution of the language. Its functions take the arguments last, in order."""

    arguments: dict[str, Domain]
    support: Domain | Callable[..., Domain]
    log_density: Callable[..., Node]  # of x, where x and the arguments are in their domains
    draw: Callable[..., AnyArray]  # from a generator, and arrays already of the draws' shape
    tails: Callable[..., Sides] | None = None  # of x, for a continuous variable; see `tails.py`
    poles: tuple[float, ...] = ()  # the density at pole i is 0 or infinite, unless argument i is 1
    above_first: bool = False  # the second argument must exceed the first
    prepare: Callable[..., tuple[Node, ...]] | None = None  # checks and factorises the arguments
    joint: bool = False  # the last axis is one variable
    extra_axes: tuple[int, ...] = ()


@dataclass(frozen=True)
class Breach:
    """A way for the density to be minus infinity."""

    test: Node
    subject: Node
    argument: str | None  # None for the variable itself
    requirement: str


@dataclass(frozen=True)
class Distribution:
    name: str
    family: Family
    arguments: tuple[Node, ...]

    @property
    def shape(self) -> Shape:
        """The shape of one draw."""
        if self.family.joint:
            return broadcast_shape(self.arguments[0].shape, self.arguments[1].shape[-1:])
        return broadcast_shape(*(argument.shape for argument in self.arguments))

    @property
    def extra_axes(self) -> tuple[int, ...]:
        """For each argument, how many more axes it has than a draw."""
        return self.family.extra_axes or (0,) * len(self.arguments)

    @property
    def support(self) -> Domain:
        support = self.family.support
        return support if isinstance(support, Domain) else support(*self.arguments)

    def breaches(self, x: Node) -> list[Breach]:
        found = [
            Breach(test, argument, name, domain.description)
            for (name, domain), argument in zip(
                self.family.arguments.items(), self.arguments, strict=False
            )
            for test in domain.breaches(argument)
        ]
        if self.family.above_first:
            (first, second), (low, high) = self.family.arguments, self.arguments
            found.append(Breach(high <= low, high, second, f"above `{first}`"))
        support = self.support
        return found + [Breach(t, x, None, support.description) for t in support.breaches(x)]

    def logpdf(self, x: Node) -> Node:
        x = as_number(x)
        broadcast_shape(x.shape, self.shape)
        density = self.family.log_density(x, *self.arguments)
        tests = [breach.test for breach in self.breaches(x)]
        # Tests on single numbers go outermost, where a sum can take them out of its loop.
        for test in sorted(tests, key=lambda test: -test.ndim):
            if test.value is None or test.value.any():
                density = where(test, as_node(-math.inf), density)
        return density

    def draw(self, generator: np.random.Generator, shape: Shape, *values: AnyArray) -> AnyArray:
        """Draw an array of `shape`, given values of the arguments that broadcast to it.

        Walkers are the last axis throughout. Arguments outside their domains give NaN.
        """
        with np.errstate(all="ignore"):
            if self.family.joint:
                return self.family.draw(generator, np.broadcast_to(values[0], shape), values[1])
            arrays = [np.broadcast_to(value, shape) for value in values]
            valid = np.broadcast_to(self.accepts(*values), shape)
            draws = np.full(shape, np.nan)
            draws[valid] = self.family.draw(generator, *(array[valid] for array in arrays))
        return draws

    def accepts(self, *values: AnyArray) -> AnyArray:
        """Where these values of the arguments can be drawn from."""
        valid = values[1] > values[0] if self.family.above_first else np.array(True)
        for domain, value in zip(self.family.arguments.values(), values, strict=True):
            valid = valid & np.isfinite(value) & (value <= domain.high)
            valid &= value > domain.low if domain.open_low else value >= domain.low
            if domain.whole:
                valid &= value == np.floor(value)
        return valid
