"""Orders a model's parameters so that each can be drawn from its prior, given those before it."""

from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from tilewalk_engine.common.array_types import AnyArray, Shape
from tilewalk_engine.graph.missing import follow_missing
from tilewalk_engine.graph.node import Node, in_order
from tilewalk_engine.model.distributions.distribution import Distribution
from tilewalk_engine.model.model import Model, Parameter, Term

# These give a bounded result from bounded arguments.
_KEEP_BOUNDED = {
    *["add", "subtract", "multiply", "negative", "minimum", "maximum", "abs", "floor", "sqrt"],
    *["exp", "sin", "cos", "where", "reshape", "take", "reduce", "cumsum", "concatenate", "matmul"],
}


@dataclass(frozen=True, eq=False)
class Share:
    """Elements of one parameter, to which a `~` gives a distribution directly."""

    distribution: Distribution
    places: AnyArray  # in the flattened parameter, and in the shape of the left side
    parents: frozenset[Node]
    chained: bool  # its arguments use earlier elements of the parameter, as a random walk does


@dataclass(frozen=True)
class Generation:
    """How to draw one parameter."""

    parameter: Parameter
    shares: tuple[Share, ...]
    flat: AnyArray  # the places that no share covers
    proper: bool


_ancestries: WeakKeyDictionary[Model, tuple[Generation, ...]] = WeakKeyDictionary()


def ancestry_of(model: Model) -> tuple[Generation, ...]:
    if model not in _ancestries:
        _ancestries[model] = trace(model.parameters, model.terms)
    return _ancestries[model]


def trace(parameters: Sequence[Parameter], terms: Sequence[Term]) -> tuple[Generation, ...]:
    by_value = {p.value: p for p in parameters if p.value.size}
    priors = [term for term in terms if term.is_prior]
    offers: dict[Node, list[Share]] = {value: [] for value in by_value}
    for term in priors:
        if found := _share(term, by_value):
            offers[found[0]].append(found[1])
    bounding = {value: _parents([p.low, p.high], by_value) for value, p in by_value.items()}
    bounded = _bounded(by_value)
    done: set[Node] = set()

    def generation(value: Node, known: set[Node]) -> Generation:
        parameter, covered, shares = by_value[value], np.zeros(value.shape, bool), []
        for share in offers[value]:
            if share.parents <= known and not covered.flat[share.places].any():
                covered.flat[share.places] = True
                shares.append(share)
        flat = np.flatnonzero(~covered)
        for share in shares:  # its density repeats without end
            covered.flat[share.places] = not share.distribution.support.angle
        held = (covered | _has_ends(parameter, bounded)).ravel()[parameter.free_places]
        proper = parameter.transform.is_compact or bool(held.all())
        return Generation(parameter, tuple(shares), flat, proper)

    def choose() -> Generation:
        blocked = []
        for value in by_value:
            if value not in done and bounding[value] <= done:
                option = generation(value, done)
                awaited = (s.parents - done for s in offers[value] if value not in s.parents)
                if not option.flat.size or not any(awaited):
                    return option
                blocked.append(option)
        return max(blocked, key=lambda option: option.proper)  # a cycle, broken where it is safe

    generations: list[Generation] = []
    for _ in by_value:
        generations.append(choose())
        done.add(generations[-1].parameter.value)
    return tuple(generations)


def _parents(nodes: Sequence[Node], parameters: dict[Node, Parameter]) -> frozenset[Node]:
    return frozenset(node for node in in_order(nodes, parameters) if node in parameters)


def _share(term: Term, parameters: dict[Node, Parameter]) -> tuple[Node, Share] | None:
    """The parameter that a `~` is about, if its left side is that or distinct elements of it."""
    left, distribution = term.left, term.distribution
    if left is None or distribution is None:
        return None
    if left in parameters:
        value, places = left, np.arange(left.size).reshape(left.shape)
    elif left.operation == "take" and left.arguments[0] in parameters:
        value, places = left.arguments[0], np.asarray(left.arguments[1].value)
    else:
        return None
    if len(distribution.shape) > left.ndim or np.unique(places).size < places.size:
        return None
    parents = _parents(distribution.arguments, parameters)
    chained = value in parents and _looks_back(distribution, value, places, parameters)
    return value, Share(distribution, places, parents - {value} if chained else parents, chained)


@dataclass
class _Reach:
    """Has the last element of a parameter that each element of a node uses, counting from 1."""

    shape: Shape
    value: AnyArray | None
    missing: AnyArray | None = None  # it spreads as a missing cell's number does


def _looks_back(
    distribution: Distribution, value: Node, places: AnyArray, parameters: dict[Node, Parameter]
) -> bool:
    """Whether each element's distribution uses only elements before it."""
    if distribution.family.joint:
        return False
    reach = {value: _Reach(value.shape, None, 1 + np.arange(value.size).reshape(value.shape))}
    for node in in_order(distribution.arguments, parameters):
        if node not in reach:
            reach[node] = _Reach(node.shape, node.value)
            parts = [] if node in parameters else [reach[argument] for argument in node.arguments]
            if any(part.missing is not None for part in parts):
                if node.operation in ("scan", "isnan"):
                    return False
                reach[node].missing = follow_missing(node.operation, node.detail, parts, node.shape)
    marks = [reach[argument].missing for argument in distribution.arguments]
    return all(mark is None or bool((mark <= places).all()) for mark in marks)


def _bounded(parameters: dict[Node, Parameter]) -> set[Node]:
    """The nodes of the bounds that are known to stay within a finite range.

    A flat prior up to a bound that can grow without end may have an infinite mass.
    """
    bounded: set[Node] = set()
    for value, parameter in parameters.items():
        for node in in_order([parameter.low, parameter.high], parameters):
            if node.value is not None:
                stays = bool(np.isfinite(node.value).all())
            elif node.operation == "divide":
                top, bottom = node.arguments
                stays = top in bounded and bottom.value is not None and bool(bottom.value.all())
            else:
                stays = node.operation in _KEEP_BOUNDED and bounded.issuperset(node.arguments)
            if stays or node.boolean:
                bounded.add(node)
        if bounded.issuperset([parameter.low, parameter.high]):
            bounded.add(value)
    return bounded


def _has_ends(parameter: Parameter, bounded: set[Node]) -> AnyArray:
    low, high = (
        bound in bounded if bound.value is None else np.isfinite(bound.value)
        for bound in (parameter.low, parameter.high)
    )
    return np.asarray(low & high)
