"""Draws from a distribution between two limits, however little of its mass is there."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.node import building, constant
from tilewalk_engine.model.distributions.distribution import Distribution
from tilewalk_engine.model.distributions.window import Window

_FEWEST_REDRAWS, _MOST_REDRAWS = 8, 300
_BATCH = 20_000  # every step of a tail's formula is held for all of them at once
_WORTH_REDRAWING = 0.01  # the share of a round that succeeds


def draw_between(
    distribution: Distribution,
    generator: Generator,
    arguments: Sequence[Array],
    low: Array,
    high: Array,
) -> Array:
    """All are vectors of one length, with valid arguments. The limits themselves may be drawn."""
    table = [low, high, *arguments]
    drawn, places = np.empty(len(low)), np.arange(len(low))
    in_vain = 0  # draws since the last success: one round of a few stragglers proves nothing
    for attempt in range(_MOST_REDRAWS):
        drawn[places] = again = distribution.family.draw(generator, *table[2:])
        failed = ~((table[0] <= again) & (again <= table[1]))
        places, table = places[failed], [column[failed] for column in table]
        if not places.size:
            return drawn
        in_vain = in_vain + places.size if failed.all() else 0
        few_succeed = in_vain * _WORTH_REDRAWING > 1 or 0 < np.mean(~failed) < _WORTH_REDRAWING
        if attempt >= _FEWEST_REDRAWS and few_succeed:
            break
    if distribution.support.whole:
        table[0] = np.ceil(table[0]) - 1
    fractions = generator.random(places.size)
    for first in range(0, places.size, _BATCH):
        some = slice(first, first + _BATCH)
        least, most, *own = (column[some] for column in table)
        sides = partial(_sides, distribution, own)
        points = _limiting_quantile(distribution, own, least, most, fractions[some])
        if np.isnan(points).any():
            points = np.where(
                np.isnan(points), _quantile(sides, least, most, fractions[some]), points
            )
        drawn[places[some]] = points
    return drawn


def _sides(distribution: Distribution, arguments: list[Array], x: Array) -> list[AnyArray]:
    """As constants, since some tails are sums whose length the numbers decide."""
    with building(Limits()):
        sides = distribution.given([constant(a) for a in arguments]).sides(constant(x))
    return [np.asarray(side.value) for side in sides]


def _limiting_quantile(
    distribution: Distribution, arguments: list[Array], *rest: Array
) -> AnyArray:
    with building(Limits()):
        low, high, fraction = map(constant, rest)
        window = Window(distribution.given([constant(a) for a in arguments]), low, high)
        return np.asarray(window.limiting_quantile(fraction).value)


def _quantile(
    sides: Callable[[Array], list[AnyArray]], low: Array, high: Array, fraction: Array
) -> Array:
    """The point with `fraction` of the interval's mass on the side of its nearer tail."""
    (below_low, above_low), (below_high, above_high) = sides(low), sides(high)
    upper = above_low < below_high
    larger, smaller = np.where(upper, [above_low, above_high], [below_high, below_low])
    wanted = np.logaddexp(np.log(fraction) + larger, np.log1p(-fraction) + smaller)
    # Halving the count of floats between the ends finds a point of any scale in 64 steps.
    left, right = (_ordered(np.array(end).view(np.int64)) for end in (low, high))
    for _ in range(64):
        middle = (left >> 1) + (right >> 1) + ((left | right) & 1)
        below, above = sides(_ordered(middle).view(np.float64))
        past = np.where(upper, above < wanted, below > wanted)
        left, right = np.where(past, left, middle), np.where(past, middle, right)
    return np.where(np.isfinite(wanted), _ordered(right).view(np.float64), np.nan)


def _ordered(bits: NDArray[np.int64]) -> NDArray[np.int64]:
    """Turn floats' bits into integers of the same order, or back."""
    return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)
