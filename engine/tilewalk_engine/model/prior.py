"""The prior on its own: whether it is proper, and draws from it."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.random import Generator

from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.graph.node import Node, Operand
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.model.ancestry import Generation, Share, ancestry_of
from tilewalk_engine.model.distributions.distribution import Distribution
from tilewalk_engine.model.distributions.drawing import draw_between
from tilewalk_engine.model.model import Model
from tilewalk_engine.model.transforms import BOUNDS

_REDRAWS = 30


def improper_parameters(model: Model) -> list[str]:
    """Return the parameters that keep the prior from being known to be proper."""
    improper = {g.parameter.name for g in ancestry_of(model) if not g.proper}
    return [parameter.name for parameter in model.parameters if parameter.name in improper]


def why_unclear(model: Model) -> str:
    return (
        f"line {model.unclear_line} may belong to the prior or to the likelihood. Only a "
        "distribution of a parameter, or of data, is known to be one or the other."
    )


@np.errstate(all="ignore")
def draw_positions(
    model: Model,
    generator: Generator,
    count: int,
    fallback: Array,
    fixed: dict[str, Array] | None = None,
    modest: Array | None = None,
    vast: float = 0,
) -> Array:
    """Return positions of shape (dimensions, count), each parameter drawn within its bounds.

    Entries that cannot be drawn are those of `fallback`. `fixed` holds values to keep, on the
    user's scale, with NaN where there is none; one outside its bounds gives a NaN position.
    `modest` has values, in the positions' shape, to stand in for draws larger than `vast`.
    """
    positions = np.array(fallback, np.float64)
    given: dict[Node, AnyArray] = {model.position: positions}
    for generation in ancestry_of(model):
        parameter = generation.parameter
        low, high = _bounds(generation, given, count)
        value = _draw(generation, generator, given, low, high)
        transform, shape = parameter.transform, (*parameter.shape, count)
        if modest is not None and transform.name in ("bounds", "ordered", "positive_ordered"):
            value = _moderated(value, modest[parameter.rows], vast, low, high)
        value = transform.arranged(
            value.reshape(shape), generator, has_prior=bool(generation.shares)
        )
        part = transform.free_part(value)
        wanted = np.broadcast_to((fixed or {}).get(parameter.name, np.nan), part.shape)
        kept = ~np.isnan(wanted)
        whole = transform.completed(np.where(kept, wanted, part))
        free = transform.inverse(whole, low.reshape(shape), high.reshape(shape))
        drawn = kept | np.isfinite(free)
        positions[parameter.rows][drawn.reshape(parameter.dimensions, count)] = free[drawn]
        if not drawn.all() or transform is not BOUNDS:
            whole = evaluate([parameter.value], given)[0]
        given[parameter.value] = whole
    return model.angles.in_window(positions.T).T


@np.errstate(all="ignore")
def draw_parameter(
    generation: Generation, generator: Generator, given: dict[Node, AnyArray], count: int
) -> Array:
    """From its prior, within its bounds, given those before it. NaN where no value is found."""
    low, high = _bounds(generation, given, count)
    value = _draw(generation, generator, given, low, high)
    value[(value < low) | (value > high)] = np.nan
    return value.reshape(*generation.parameter.shape, count)


def _moderated(value: Array, modest: Array, vast: float, low: Array, high: Array) -> Array:
    """A bound or a prior's scale such as 1e30 is seldom meant as a guess at the value."""
    size = np.where(np.isfinite(value), np.abs(value), np.minimum(np.abs(low), np.abs(high)))
    modest = np.where(_inside(modest, low, high), modest, -modest)
    is_open = ~np.isfinite(value) & (low < 0) & (high > 0)  # as with no bounds, it may be tiny
    gives_way = ((size > vast) | (is_open & (vast < np.inf))) & (size < np.inf)
    return np.where(gives_way & _inside(modest, low, high), modest, value)


def _values(operands: Sequence[Operand], given: dict[Node, AnyArray]) -> list[AnyArray]:
    """Each operand with a last axis, which is 1 long where all draws agree."""
    known = [x.value if isinstance(x, Node) else np.array(x, np.float64) for x in operands]
    varying = [x for x in operands if isinstance(x, Node) and x.value is None]
    computed = iter(evaluate(varying, given) if varying else [])
    return [next(computed) if value is None else value[..., None] for value in known]


def _bounds(generation: Generation, given: dict[Node, AnyArray], count: int) -> list[Array]:
    """The lower and upper bounds, each of shape (elements, count)."""
    parameter = generation.parameter
    return [
        np.broadcast_to(bound, (*parameter.shape, count)).reshape(parameter.value.size, count)
        for bound in _values([parameter.low, parameter.high], given)
    ]


def _shares(
    generation: Generation, given: dict[Node, AnyArray], low: Array, high: Array
) -> Iterator[tuple[Share, list[Array], Array, Array]]:
    """Each share, with the values of its arguments and of its two bounds."""
    for share in (share for share in generation.shares if not share.chained):
        # A `~` on a later line does not cut the bounds to its support, as a `param` line does.
        support = share.distribution.support
        own_low, own_high, *arguments = _values(
            [support.low, support.high, *share.distribution.arguments], given
        )
        places = share.places
        yield share, arguments, np.maximum(low[places], own_low), np.minimum(high[places], own_high)


def _draw(
    generation: Generation,
    generator: Generator,
    given: dict[Node, AnyArray],
    low: Array,
    high: Array,
) -> Array:
    """Return one parameter's values. Where none is found, they are NaN or out of bounds."""
    value, flat = np.full(low.shape, np.nan), generation.flat
    fraction = generator.random(low[flat].shape)
    value[flat] = low[flat] * (1 - fraction) + high[flat] * fraction
    for share, arguments, least, most in _shares(generation, given, low, high):
        drawn = share.distribution.draw(generator, least.shape, *arguments)
        if share.distribution.support.angle:
            start = np.where(np.isfinite(least), least, np.minimum(most, np.pi) - 2 * np.pi)
            drawn = start + (drawn - start) % (2 * np.pi)
        redraw = _redraw_each if share.distribution.family.tails else _redraw_together
        redraw(drawn, share.distribution, generator, arguments, least, most)
        value[share.places] = drawn
    return value


def _inside(value: Array, low: Array, high: Array) -> AnyArray:
    return (low < value) & (value < high)


def _redraw_together(
    drawn: Array,
    distribution: Distribution,
    generator: Generator,
    arguments: list[Array],
    low: Array,
    high: Array,
) -> None:
    """Redraw each vector of a joint distribution that has an element out of bounds."""
    for _ in range(_REDRAWS):
        outside = ~_inside(drawn, low, high).all(axis=-2, keepdims=True)
        if not outside.any():
            return
        np.copyto(drawn, distribution.draw(generator, drawn.shape, *arguments), where=outside)


def _redraw_each(
    drawn: Array,
    distribution: Distribution,
    generator: Generator,
    arguments: list[Array],
    low: Array,
    high: Array,
) -> None:
    """Redraw the elements that are out of bounds."""
    places = np.flatnonzero(~_inside(drawn, low, high) & (low < high) & ~np.isnan(drawn))
    if places.size:
        least, most, *own = (
            np.broadcast_to(a, drawn.shape).flat[places] for a in (low, high, *arguments)
        )
        drawn.flat[places] = draw_between(distribution, generator, own, least, most)
