"""Distributions that are made of others. Each has its parts' arguments among its own."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import TypeVar

import numpy as np
from numpy.random import Generator

from tilewalk_engine.common.array_types import AnyArray, Shape
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.logarithms import log_of
from tilewalk_engine.graph.maths import (
    exp,
    isnan,
    log,
    logaddexp,
    maximum,
    minimum,
    stop_gradient,
    where,
)
from tilewalk_engine.graph.node import Node, Operand, as_node, as_number, count_joined, is_literal
from tilewalk_engine.model.distributions import tails
from tilewalk_engine.model.distributions.distribution import (
    PROBABILITY,
    REAL,
    Breach,
    Distribution,
    Domain,
    Family,
    sums_to_one,
    tighter,
)
from tilewalk_engine.model.distributions.drawing import draw_between
from tilewalk_engine.model.distributions.window import Window

LIMIT = Domain("a number, or `inf`", may_be_infinite=True)
_DEEPEST = 3

Argument = TypeVar("Argument")


def truncated(inner: Distribution, low: Node | None, high: Node | None) -> Distribution:
    inner.needs_one_variable("truncated")
    limits = as_number(low or -math.inf), as_number(high or math.inf)
    count_joined(len(inner.arguments))

    def support(low: Node, high: Node, *rest: Node) -> Domain:
        own = inner.given(rest).extent
        kind = "a whole number" if own.whole else "a number"
        return Domain(
            f"{kind} from `low` to `high` that `{inner.name}` can give",
            tighter(low, as_node(own.low), "maximum"),
            tighter(high, as_node(own.high), "minimum"),
            whole=own.whole,
            atoms=own.atoms,
        )

    def rules(low: Node, high: Node, *rest: Node) -> list[Breach]:
        part = inner.given(rest)
        crossed = high < low if part.support.whole else high <= low
        return [Breach(crossed, high, "high", "above `low`"), *part.family.rules(*rest)]

    standard = inner.family.standard if inner.family.support is REAL else None
    family = Family(
        numbered([("low", LIMIT), ("high", LIMIT), *inner.family.arguments.items()]),
        support,
        lambda x, low, high, *rest: Window(inner.given(rest), low, high).log_density(x),
        lambda generator, low, high, *rest: draw_between(inner, generator, rest, low, high),
        lambda x, low, high, *rest: Window(inner.given(rest), low, high).sides(x),
        rules=rules,
        depth=depth_of([inner]),
        extra_axes=(0, 0, *inner.extra_axes),
        standard=standard and (lambda low, high, *rest: standard(*rest)),
    )
    return Distribution("truncated", family, (*limits, *inner.arguments))


def mixture(weights: Node, parts: list[Distribution]) -> Distribution:
    count, joint = len(parts), parts[0].family.joint
    if weights.shape[-1:] != (count,):
        message = f"{count} components need {count} weights along the last axis, as in `[p, 1 - p]`"
        raise Fault("shapes", f"{message}, but these have the shape {weights.shape}.")
    if any(part.family.joint != joint or part.support.matrix for part in parts):
        raise Fault("shapes", "Components must all be of single numbers, or all of vectors.")
    count_joined(sum(len(part.arguments) for part in parts))

    def split(
        arguments: Sequence[Argument],
    ) -> Iterator[tuple[Argument, Distribution, list[Argument]]]:
        rest = iter(arguments[count:])
        for weight, part in zip(arguments, parts, strict=False):
            yield weight, part, [next(rest) for _ in part.arguments]

    def weighted(arguments: Sequence[Node]) -> list[tuple[Node, Distribution]]:
        return [(log_of(weight), part.given(own)) for weight, part, own in split(arguments)]

    def support(*arguments: Node) -> Domain:
        each = [part.support for _, part in weighted(arguments)]
        return Domain(
            "a value that some component can give",
            _widest([domain.low for domain in each], -math.inf),
            _widest([domain.high for domain in each], math.inf),
            open_low=all(domain.open_low for domain in each),
            whole=all(domain.whole for domain in each),
            simplex=all(domain.simplex for domain in each),
            atoms=any(domain.atoms for domain in each),
        )

    def log_density(x: Node, *arguments: Node) -> Node:
        return _log_sum([part.log_density_at(x) + share for share, part in weighted(arguments)])

    def sides(x: Node, *arguments: Node) -> tails.Sides:
        each = [[side + share for side in part.sides(x)] for share, part in weighted(arguments)]
        return tails.from_smaller(*map(_log_sum, zip(*each, strict=True)))

    def rules(*arguments: Node) -> list[Breach]:
        own = [b for _, part, rest in split(arguments) for b in part.family.rules(*rest)]
        return [sums_to_one(arrays.add_all(arguments[:count]), "sum(weights)"), *own]

    def draw_vectors(generator: Generator, shape: Shape, *arguments: AnyArray) -> AnyArray:
        left = generator.random((*shape[:-2], 1, shape[-1]))
        drawn = np.full(shape, np.nan)
        for weight, part, own in split(arguments):
            drawn = np.where(left >= 0, part.draw(generator, shape, *own), drawn)
            left = left - weight[..., None, :]
        return drawn

    def draw(generator: Generator, *arguments: AnyArray) -> AnyArray:
        ends = np.cumsum(arguments[:count], axis=0)
        chosen = (generator.random(ends.shape[1:]) * ends[-1] >= ends[:-1]).sum(axis=0)
        drawn = np.empty(chosen.shape)
        for number, (_, part, own) in enumerate(split(arguments)):
            here = chosen == number
            drawn[here] = part.family.draw(generator, *(argument[here] for argument in own))
        return drawn

    shares = [arrays.index(as_number(weights), ..., k, key=("weight", k)) for k in range(count)]
    domains = [(f"weights[{k}]", PROBABILITY) for k in range(count)]
    family = Family(
        numbered([*domains, *(item for part in parts for item in part.family.arguments.items())]),
        support,
        log_density,
        draw_vectors if joint else draw,
        None if joint else sides,
        rules=rules,
        joint=joint,
        depth=depth_of(parts),
        categories=parts[0].family.categories,
        extra_axes=(*[-joint] * count, *(extra for part in parts for extra in part.extra_axes)),
    )
    return Distribution("mixture", family, (*shares, *(a for p in parts for a in p.arguments)))


def along_last_axis(components: Distribution) -> list[Distribution]:
    """A distribution of arrays, as the components of a mixture."""
    count_joined(components.shape[-1] or 2**62)
    return [
        components.given(
            [
                arrays.index(a, ..., k % a.shape[-1 - extra], *[slice(None)] * extra)
                if a.ndim > extra
                else a
                for a, extra in zip(components.arguments, components.extra_axes, strict=True)
            ]
        )
        for k in range(components.shape[-1])
    ]


def depth_of(parts: list[Distribution]) -> int:
    """Each level asks its parts for their tails several times, so the work multiplies."""
    depth = 1 + max(part.family.depth for part in parts)
    if depth > _DEEPEST:
        message = f"Distributions may be nested {_DEEPEST} deep. Merge some of them."
        raise Fault("limit", message)
    return depth


def numbered(domains: list[tuple[str, Domain]]) -> dict[str, Domain]:
    """Arguments of one name are numbered, from the second on."""
    named: dict[str, Domain] = {}
    seen: dict[str, int] = {}
    for word, domain in domains:
        name = word.split(" #")[0]
        seen[name] = seen.get(name, 0) + 1
        named[name if seen[name] == 1 else f"{name} #{seen[name]}"] = domain
    return named


def _widest(bounds: list[Operand], end: float) -> Operand:
    if any(is_literal(as_node(bound), end) for bound in bounds):
        return end
    return reduce(maximum if end > 0 else minimum, bounds)


def _log_sum(terms: Sequence[Node]) -> Node:
    if len(terms) <= 2:
        return reduce(logaddexp, terms)
    largest = reduce(maximum, terms)
    shift = stop_gradient(where(isnan(largest - largest), 0, largest))
    return shift + log(arrays.add_all([exp(term - shift) for term in terms]))
