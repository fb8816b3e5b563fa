"""Finds the levels of a hierarchy: elements whose prior has a scale that other parameters set."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal
from weakref import WeakKeyDictionary

import numpy as np

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.known import whole_numbers
from tilewalk_engine.graph.maths import log, log1p, magnitude, sqrt, square, where
from tilewalk_engine.graph.node import Node, as_node, building, constant, in_order
from tilewalk_engine.graph.rewriting import rewrite
from tilewalk_engine.model.ancestry import Generation, Share, ancestry_of
from tilewalk_engine.model.distributions.distribution import REAL, Domain
from tilewalk_engine.model.model import Model, Parameter, Term
from tilewalk_engine.model.transforms import AROUND_ZERO, BOUNDS, TRANSFORMS
from tilewalk_engine.model.transforms.around_zero import STEEPEST

Kind = Literal["elements", "vectors", "walks"]
_Prior = tuple[Kind, AnyArray, tuple[Node, ...]]


@dataclass(frozen=True)
class Level:
    """Some of a parameter's unconstrained coordinates, with their prior, or one that is near it.

    The prior of `elements` is a location and a scale. `vectors` lie along the last axis, and their
    scale is a lower triangular factor. `walks` run along the first axis, and have a start, a drift,
    a persistence and a scale: each element's location is `drift + persistence * previous`.
    """

    parameter: Parameter
    kind: Kind
    places: AnyArray  # among the parameter's coordinates, flattened
    prior: tuple[Node, ...]
    log_prior: Node  # of those coordinates

    @property
    def rows(self) -> AnyArray:
        return np.asarray(self.parameter.rows.start + self.places)


_levels: WeakKeyDictionary[Model, list[Level]] = WeakKeyDictionary()


def levels_of(model: Model) -> list[Level]:
    """Each comes after the levels that its prior uses."""
    if model not in _levels:
        with building():
            _levels[model] = [
                level
                for generation in _with_differences(model)
                for share in sorted(generation.shares, key=lambda share: share.chained)
                if (level := _level(generation, share))
            ]
    return _levels[model]


def scale_coordinates(model: Model) -> AnyArray:
    """Marks the coordinates of the parameters that set the levels' scales."""
    used = set(in_order(level.prior[-1] for level in levels_of(model)))
    return np.concatenate([np.full(p.dimensions, p.free in used) for p in model.parameters])


def _with_differences(model: Model) -> Iterator[Generation]:
    """`diff(x) ~ normal(0, s)` says the same as `x[1:] ~ normal(x[:-1], s)`."""
    later = {parameter.free for parameter in model.parameters}
    for generation in ancestry_of(model):
        for term in model.terms:
            if share := _difference(generation, term, later):
                generation = replace(generation, shares=(*generation.shares, share))
        later.remove(generation.parameter.free)
        yield generation


def _difference(generation: Generation, term: Term, later: set[Node]) -> Share | None:
    left, distribution = term.left, term.distribution
    if not (left and distribution and left.operation == "subtract"):
        return None
    family, (own, previous) = distribution.family, left.arguments
    if family.support is not REAL or family.joint or family.location is None:
        return None
    reads = (generation.parameter.value,)
    if any(x.operation != "take" or x.arguments[:1] != reads for x in left.arguments):
        return None
    places, arguments = whole_numbers(own.arguments[1], "An index"), [*distribution.arguments]
    varying = [s for s in generation.shares if s.parents or s.chained]
    taken = np.concatenate([each.ravel() for each in (places, *(s.places for s in varying))])
    if len(np.unique(taken)) < len(taken) or later.intersection(in_order(arguments)):
        return None
    arguments[family.location] = previous + arguments[family.location]
    is_alike = own.shape == term.elements.shape if term.elements else False
    return Share(distribution.given(arguments), places, frozenset(), True) if is_alike else None


def picked(x: Node, places: AnyArray) -> Node:
    is_whole = np.array_equal(places.ravel(), np.arange(x.size))
    return arrays.reshape(x, places.shape) if is_whole else arrays.take(x, places)


def _level(generation: Generation, share: Share) -> Level | None:
    parameter, distribution = generation.parameter, share.distribution
    if not distribution.family.standard:
        return None
    location, scale = distribution.family.standard(*distribution.arguments)
    if scale.value is not None or not (prior := _prior(generation, share, location, scale)):
        return None
    jacobian = parameter.transform.forward(parameter.free, parameter.low, parameter.high)[1]
    log_prior = arrays.total(distribution.logpdf(picked(parameter.value, share.places)))
    return Level(parameter, *prior, log_prior + jacobian)


def _prior(generation: Generation, share: Share, location: Node, scale: Node) -> _Prior | None:
    parameter, family, places = generation.parameter, share.distribution.family, share.places
    is_independent = not family.joint and not share.chained
    if parameter.transform is TRANSFORMS["sum_to_zero"] and is_independent:
        is_alike = places.shape == parameter.shape and scale.shape[-1:] in ((), (1,))
        own = np.arange(parameter.dimensions).reshape(parameter.free_shape)
        return ("elements", own, (as_node(0), scale)) if is_alike else None
    low, high = parameter.low.value, parameter.high.value
    if parameter.transform not in (BOUNDS, AROUND_ZERO) or low is None or high is None:
        return None
    low, high = (np.broadcast_to(end, parameter.shape).ravel()[places] for end in (low, high))
    support = family.support if isinstance(family.support, Domain) else REAL
    is_mapped = support.low == 0  # `standard` is then of its logarithm or its log odds
    if np.any(low != support.low) or np.any(high != support.high):
        from_zero = (low == -high) | ((parameter.transform is AROUND_ZERO) & (low < 0) & (high > 0))
        if not is_independent or is_mapped or from_zero.any() != from_zero.all():
            return None
        prior = _between(low, high, location, scale, from_zero=bool(from_zero.all()))
        return prior and ("elements", places, prior)
    if share.chained:
        return None if is_mapped else _walks(generation, places, location, scale)
    return "vectors" if family.joint else "elements", places, (location, scale)


def _between(
    low: AnyArray, high: AnyArray, location: Node, scale: Node, *, from_zero: bool
) -> tuple[Node, Node] | None:
    """A coordinate is the log of the distance from a bound, or the difference of two such.

    Each log is given Laplace's approximation under a normal prior. Far from the bound that is the
    prior itself, stretched, and nearer than a scale it is the prior's tail.
    """
    logs, widths = [], []
    for numbers, sign in ((low, 1), (high, -1)):
        if np.isinf(numbers).all():
            continue
        if (np.abs(numbers) >= STEEPEST).any():
            return None
        end = constant(numbers)
        gap = sign * (location - end) / scale
        excess = 2 / (sqrt(square(gap) + 4) + magnitude(gap))
        distance = where(gap < 0, excess, gap + excess)  # in scales
        if from_zero:  # as a share of the distance to 0, which may be vast
            near_zero = log1p((sign * location + excess * scale) / abs(end))
            logs.append(sign * where(gap < 0, log(distance * scale / abs(end)), near_zero))
        else:
            logs.append(log(distance * scale) * (sign if logs else 1))
        widths.append(1 / sqrt(1 + square(distance)))
    return arrays.add_all(logs), arrays.add_all(widths)


def _walks(generation: Generation, places: AnyArray, location: Node, scale: Node) -> _Prior | None:
    """If the location is linear in the elements one step back along an axis, and in no others."""
    value = generation.parameter.value
    if not (previous := _linear_read(value, location, scale)) or previous.shape != places.shape:
        return None
    drift, moved = (
        rewrite([location], given={previous: arrays.filled(places.shape, x)})[0] for x in (0, 1)
    )
    chained = np.concatenate([s.places.ravel() for s in generation.shares if s.chained])
    sources = whole_numbers(previous.arguments[1], "An index")
    for axis in range(places.ndim):
        steps = np.moveaxis(np.arange(places.size).reshape(places.shape), axis, 0)
        own, earlier = places.ravel()[steps], sources.ravel()[steps]
        is_chain = len(own) > 1 and np.array_equal(own[:-1], earlier[1:])
        if is_chain and not np.isin(earlier[0], chained).any():
            tables = (arrays.broadcast_to(x, places.shape) for x in (drift, moved - drift, scale))
            start = arrays.take(value, np.asarray(earlier[0]))
            return "walks", own, (start, *(picked(table, steps) for table in tables))
    return None


def _linear_read(value: Node, location: Node, scale: Node) -> Node | None:
    """The only elements of `value` that are read, if `location` alone uses them, and linearly."""
    order = in_order([location, scale], {value})
    reads = [node for node in order if value in node.arguments]
    if len(reads) != 1 or reads[0].operation != "take" or value in (location, scale):
        return None
    moving = set(reads)
    for node in order:
        if any(marks := [argument in moving for argument in node.arguments]):
            if not _is_linear(node.operation, marks):
                return None
            moving.add(node)
    return None if scale in moving else reads[0]


def _is_linear(operation: str, marks: list[bool]) -> bool:
    """In the marked arguments."""
    if operation in ("multiply", "divide"):
        return not (marks[1] and (marks[0] or operation == "divide"))
    return operation in ("add", "subtract", "negative")
