"""The prior on its own: whether it is proper, draws from it, and its mass within the bounds."""

import math
from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary

import numpy as np
from numpy.random import Generator

from tilewalk_engine.array_types import AnyArray, Array
from tilewalk_engine.graph.node import Node, Operand
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.language import tails
from tilewalk_engine.language.ancestry import Ancestry, Generation, Share, trace_ancestry
from tilewalk_engine.language.distributions import Distribution
from tilewalk_engine.language.transforms import unconstrain
from tilewalk_engine.model import Model

_REDRAWS = 30
_MASS_DRAWS = 50_000
_MASS_ELEMENTS = 1_000_000
_LEAST_EFFECTIVE_DRAWS = 50  # with fewer, the error of an importance sample is itself a guess

_ancestries: WeakKeyDictionary[Model, Ancestry] = WeakKeyDictionary()


def improper_parameters(model: Model) -> list[str]:
    """Return the parameters that keep the prior from being known to be proper."""
    improper = {g.parameter.name for g in _ancestry(model).generations if not g.proper}
    return [parameter.name for parameter in model.parameters if parameter.name in improper]


@np.errstate(all="ignore")
def draw_positions(
    model: Model,
    generator: Generator,
    count: int,
    fallback: Array,
    fixed: dict[str, Array] | None = None,
) -> Array:
    """Return positions of shape (dimensions, count), each parameter drawn within its bounds.

    Entries that cannot be drawn are those of `fallback`. `fixed` holds values to keep, on the
    user's scale, with NaN where there is none; one outside its bounds gives a NaN position.
    """
    positions = np.array(fallback, np.float64)
    given: dict[Node, AnyArray] = {model.position: positions}
    for generation in _ancestry(model).generations:
        parameter = generation.parameter
        low, high = _bounds(generation, given, count)
        value = _draw(generation, generator, given, low, high)
        kept = np.zeros(value.shape, bool)
        if fixed and parameter.name in fixed:
            wanted = np.broadcast_to(fixed[parameter.name], (*parameter.shape, count))
            kept = ~np.isnan(wanted.reshape(value.shape))
            value[kept] = wanted.reshape(value.shape)[kept]
        free = unconstrain(value, low, high)
        drawn = kept | np.isfinite(free)
        positions[parameter.rows][drawn] = free[drawn]
        if not drawn.all():
            value[~drawn] = evaluate([parameter.value], given)[0].reshape(value.shape)[~drawn]
        given[parameter.value] = value.reshape(*parameter.shape, count)
    return positions


@np.errstate(all="ignore")
def log_prior_mass(model: Model, generator: Generator) -> tuple[float, float] | None:
    """Return the log of the prior's integral within the bounds, and its standard error.

    That is None where the prior is not known to be proper, or the integral cannot be estimated.
    """
    if improper_parameters(model):
        return None
    count = min(_MASS_DRAWS, max(1000, _MASS_ELEMENTS // model.dimensions))
    shares = [share for g in _ancestry(model).generations for share in g.shares]
    if not _ancestry(model).parents and all(share.distribution.family.tails for share in shares):
        count = 1  # nothing is random
    given: dict[Node, AnyArray] = {model.position: np.broadcast_to(0.0, (model.dimensions, count))}
    log_weights = np.zeros(count)
    possible = np.ones(count, bool)
    for generation in _ancestry(model).generations:
        low, high = _bounds(generation, given, count)
        log_mass = _log_mass(generation, generator, given, low, high)
        log_weights += log_mass
        possible &= log_mass != -np.inf
        if (node := generation.parameter.value) in _ancestry(model).parents:
            value = _draw(generation, generator, given, low, high)
            if (possible & ~_inside(value, low, high)).any():
                return None  # the bounds leave too little for a draw to be found
            given[node] = value.reshape(*node.shape, count)
    for total in evaluate(_ancestry(model).extra, given):
        log_weights += np.where(np.isnan(total), -np.inf, total)  # as the sampler rejects NaN
    log_weights[~possible] = -np.inf
    if not np.isfinite(largest := log_weights.max()):
        return None
    weights = np.exp(log_weights - largest)
    if count > 1 and weights.sum() ** 2 < _LEAST_EFFECTIVE_DRAWS * (weights**2).sum():
        return None
    mean = weights.mean()
    return float(largest + math.log(mean)), float(weights.std() / mean / math.sqrt(count))


def _ancestry(model: Model) -> Ancestry:
    if model not in _ancestries:
        _ancestries[model] = trace_ancestry(model.parameters, model.terms)
    return _ancestries[model]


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
    for share in generation.shares:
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
    value, flat = np.empty(low.shape), generation.flat
    fraction = generator.random(low[flat].shape)
    value[flat] = low[flat] * (1 - fraction) + high[flat] * fraction
    for share, arguments, least, most in _shares(generation, given, low, high):
        drawn = share.distribution.draw(generator, least.shape, *arguments)
        redraw = _redraw_each if share.distribution.family.tails else _redraw_together
        redraw(drawn, share.distribution, generator, arguments, least, most)
        value[share.places] = drawn
    return value


def _log_mass(
    generation: Generation,
    generator: Generator,
    given: dict[Node, AnyArray],
    low: Array,
    high: Array,
) -> Array:
    """The log of one parameter's mass within its bounds, for each draw of its parents."""
    log_mass = np.log(high - low)
    for share, arguments, least, most in _shares(generation, given, low, high):
        distribution = share.distribution
        if sides := distribution.family.tails:
            mass = tails.log_mass_between(sides, arguments, least, most)
            possible = distribution.accepts(*arguments) & (least < most)
            log_mass[share.places] = np.where(possible, mass, -np.inf)
        else:  # whether one draw is inside has the mass as its mean
            drawn = distribution.draw(generator, least.shape, *arguments)
            log_mass[share.places] = np.where(_inside(drawn, least, most), 0, -np.inf)
    summed: Array = np.where(low < high, log_mass, -np.inf).sum(axis=0)
    return summed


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
    """Redraw the elements that are out of bounds, and invert the tails where that keeps failing."""
    family = distribution.family
    outside = ~_inside(drawn, low, high)
    if not outside.any():
        return
    places = np.flatnonzero(outside & (low < high) & distribution.accepts(*arguments))
    table = np.stack(
        [np.broadcast_to(a, drawn.shape).flat[places] for a in (low, high, *arguments)]
    )
    for _ in range(_REDRAWS):
        drawn.flat[places] = again = family.draw(generator, *table[2:])
        failed = ~_inside(again, table[0], table[1])
        places, table = places[failed], table[:, failed]
        if not places.size:
            return
    assert family.tails is not None
    drawn.flat[places] = tails.quantile_between(
        family.tails, list(table[2:]), table[0], table[1], generator.random(places.size)
    )
