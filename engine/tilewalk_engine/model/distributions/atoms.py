"""Distributions that pile some of another's mass on single points: at its limits, or at 0."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.logarithms import log_complement, log_of
from tilewalk_engine.graph.maths import equal, logaddexp, maximum, minimum, where
from tilewalk_engine.graph.node import (
    Node,
    Operand,
    as_node,
    as_number,
    broadcast_shape,
    check_shape,
    count_joined,
    is_literal,
)
from tilewalk_engine.model.distributions import tails
from tilewalk_engine.model.distributions.composites import LIMIT, depth_of, numbered
from tilewalk_engine.model.distributions.distribution import (
    PROBABILITY,
    Breach,
    Distribution,
    Domain,
    Family,
    tighter,
)
from tilewalk_engine.model.distributions.drawing import draw_between

_Case = tuple[Node, Callable[..., Node]]  # a test, and the formula that holds where it is true


def _around(inner: Distribution, own: dict[str, Domain], family: Family) -> Family:
    """The inner arguments come first, so that its poles and its location keep their numbers."""
    count_joined(len(inner.arguments))
    return replace(
        family,
        arguments=numbered([*inner.family.arguments.items(), *own.items()]),
        extra_axes=(*inner.extra_axes, *[0] * len(own)),
        depth=depth_of([inner]),
    )


def censored(inner: Distribution, low: Node | None, high: Node | None) -> Distribution:
    inner.needs_one_variable("censored")
    if any(end and end.boolean for end in (low, high)):
        message = "`censored` takes the limits' values, not flags. For rows that are lower limits,"
        raise Fault("argument", f"{message} write `high=where(flag == 1, y, inf)`.")
    limits = as_number(low or -math.inf), as_number(high or math.inf)
    if any((end.varies or end.recurs) if end.loop else end.value is None for end in limits):
        message = "`censored`'s limits cannot depend on parameters, since data must equal them."
        raise Fault("not_constant", f"{message} For a threshold that is fitted, add a `logcdf`.")

    def support(*arguments: Node) -> Domain:
        *rest, low, high = arguments
        own = inner.given(rest).extent
        kind = "a whole number" if own.whole else "a number"
        least, most = [
            tighter(tighter(as_node(end), low, "maximum"), high, "minimum")
            for end in (own.low, own.high)
        ]
        description = f"{kind} from `low` to `high` that `{inner.name}` can give, or a limit"
        open_low = own.open_low and is_literal(low, -math.inf)
        return Domain(description, least, most, open_low, whole=own.whole, atoms=True)

    def log_density(x: Node, *arguments: Node) -> Node:
        *rest, low, high = arguments
        cases: list[_Case] = [
            (x <= low, lambda x, *own: inner.given(own).sides(x)[0]),
            (x >= high, lambda x, *own: inner.given(own).sides_before(x)[1]),
        ]
        cases = [c for c, end in zip(cases, (low, -high), strict=True) if not _is_open(end)]
        by_case = _everywhere if any(inner.extra_axes) else _where_needed
        return by_case(cases, lambda x, *own: inner.given(own).log_density_at(x), [x, *rest])

    def rules(*arguments: Node) -> list[Breach]:
        *rest, low, high = arguments
        return [Breach(high <= low, high, "high", "above `low`"), *inner.family.rules(*rest)]

    centre = inner.family.centre
    family = Family(
        {},
        support,
        log_density,
        lambda generator, *own: np.clip(inner.family.draw(generator, *own[:-2]), *own[-2:]),
        lambda x, *own: inner.given(own[:-2]).sides(x),
        tuple(pole if _is_beside(pole, *limits) else math.nan for pole in inner.family.poles),
        rules,
        centre=centre and (lambda *own: centre(*own[:-2])),
    )
    limit = replace(LIMIT, description="a whole number, or `inf`", whole=True)
    own = dict.fromkeys(["low", "high"], limit if inner.support.whole else LIMIT)
    return Distribution("censored", _around(inner, own, family), (*inner.arguments, *limits))


def _is_open(low: Node) -> bool:
    return is_literal(low, -math.inf)


def _is_beside(pole: float, *limits: Node) -> bool:
    return all(end.value is not None and (end.value != pole).all() for end in limits)


def _everywhere(cases: list[_Case], otherwise: Callable[..., Node], operands: list[Node]) -> Node:
    result = otherwise(*operands)
    for test, formula in reversed(cases):
        result = where(test, formula(*operands), result)
    return result


def _where_needed(cases: list[_Case], otherwise: Callable[..., Node], operands: list[Node]) -> Node:
    """As `_everywhere`, but if the data decides the tests, each element meets only one formula."""
    shape = broadcast_shape(*(node.shape for node in (*operands, *(test for test, _ in cases))))
    is_decided = all(test.value is not None and test.missing is None for test, _ in cases)
    if not is_decided or not math.prod(shape) or any(node.loop for node in operands):
        return _everywhere(cases, otherwise, operands)
    check_shape(shape)
    which = np.full(shape, len(cases))
    for number, (test, _) in reversed(list(enumerate(cases))):
        which = np.where(np.asarray(test.value), number, which)
    parts = []
    for number, formula in enumerate([*(formula for _, formula in cases), otherwise]):
        if count := int((which == number).sum()):
            own = (_selected(node, which == number) for node in operands)
            parts.append(arrays.broadcast_to(formula(*own), (count,)))
    order = np.argsort(np.argsort(which, axis=None, kind="stable"))
    return arrays.take(arrays.concatenate(parts), order.reshape(shape))


def _selected(x: Node, mask: AnyArray) -> Node:
    if x.size == 1:
        return arrays.reshape(x, ())
    return arrays.take(x, np.broadcast_to(np.arange(x.size).reshape(x.shape), mask.shape)[mask])


def zero_inflated(p_zero: Node, inner: Distribution) -> Distribution:
    return _with_zeros("zero_inflated", p_zero, inner, is_hurdle=False)


def hurdle(p_zero: Node, inner: Distribution) -> Distribution:
    """A continuous distribution has no zeros of its own to lose."""
    low = as_node(inner.support.low).value
    if inner.support.whole and low is not None and (low < 0).any():
        raise Fault("argument", f"`hurdle` needs counts, and this `{inner.name}` can be below 0.")
    return _with_zeros("hurdle", p_zero, inner, is_hurdle=inner.support.whole)


def _with_zeros(name: str, p_zero: Node, inner: Distribution, is_hurdle: bool) -> Distribution:
    inner.needs_one_variable(name)
    if inner.support.atoms and not inner.support.whole:
        message = f"`{name}` cannot take `{inner.name}`, which has mass on single points already."
        raise Fault("argument", f"{message} Put `{name}` innermost.")

    def support(*arguments: Node) -> Domain:
        own = inner.given(arguments[:-1]).extent
        low, high = _reaching_zero(own.low, -math.inf), _reaching_zero(own.high, math.inf)
        return Domain(f"0, or {own.description}", low, high, whole=own.whole, atoms=True)

    def parts(arguments: Sequence[Node]) -> tuple[Distribution, Node, Node]:
        """The inner distribution, and the logs of the extra mass at 0 and of the inner's factor."""
        part, p = inner.given(arguments[:-1]), arguments[-1]
        if not is_hurdle:
            return part, log_of(p), log_complement(p)
        lost = part.log_density_at(as_node(0))
        rest = log_complement(p) - tails.complement(lost)
        return part, log_of(p), where(lost >= 0, -math.inf, rest)

    def log_density(x: Node, *arguments: Node) -> Node:
        part, zero, rest = parts(arguments)
        others = rest + part.log_density_at(x)
        both = part.support.whole and not is_hurdle
        return where(equal(x, 0), logaddexp(zero, others) if both else zero, others)

    def sides(x: Node, *arguments: Node) -> tails.Sides:
        part, zero, rest = parts(arguments)
        below, above = own = part.sides(x)
        if is_hurdle:
            below = where(x < 1, -math.inf, tails.between(part.sides(as_node(0)), own))
        return tails.from_smaller(
            logaddexp(where(x < 0, -math.inf, zero), rest + below),
            logaddexp(where(x < 0, zero, -math.inf), rest + above),
        )

    def draw(generator: Generator, *arguments: AnyArray) -> AnyArray:
        *rest, p = arguments
        if is_hurdle:
            ends = np.ones(p.shape), np.full(p.shape, np.inf)
            others = draw_between(inner, generator, rest, *ends)
        else:
            others = inner.family.draw(generator, *rest)
        return np.where(generator.random(p.shape) < p, 0, others)

    centre = None if is_hurdle else inner.family.centre
    family = Family(
        {},
        support,
        log_density,
        draw,
        sides,
        tuple(pole or math.nan for pole in inner.family.poles),
        lambda *own: inner.family.rules(*own[:-1]),
        centre=centre and (lambda *own: centre(*own[:-1]) * (1 - own[-1])),
    )
    family = _around(inner, {"p_zero": PROBABILITY}, family)
    return Distribution(name, family, (*inner.arguments, as_number(p_zero)))


def _reaching_zero(bound: Operand, end: float) -> Operand:
    if isinstance(bound, Node):
        return (maximum if end > 0 else minimum)(bound, 0)
    return (max if end > 0 else min)(bound, 0)
