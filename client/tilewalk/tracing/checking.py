"""Compares a model's log densities, whoever computed them, with the function's own."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tilewalk.tracing.graph import Array
from tilewalk.tracing.original import Original
from tilewalk.tracing.solver_reading import Readings

_ABSOLUTE, _RELATIVE = 1e-6, 1e-8
_MOST_ROUNDING = 0.01  # that is put down to a badly conditioned function
_LEAST_POINTS, _SECONDS = 24, 2.0  # a slow function is called at fewer points


def is_same(first: float | None, second: float | None) -> bool:
    """Threads may sum in another order, but no more may change from call to call."""
    if first is None or second is None:
        return first is second
    return math.isclose(first, second, rel_tol=1e-13)


@dataclass(frozen=True)
class Mismatch:
    point: Array
    expected: float
    found: float

    def __str__(self) -> str:
        point = np.array2string(self.point, separator=", ", threshold=12, precision=8)
        return (
            f"at {point} the function gives {self.expected:.12g}, and the model {self.found:.12g}"
        )


@dataclass(frozen=True)
class Leeway:
    """Where a model's -inf and the function's finite value, or the reverse, mean the same."""

    stand_in: float  # values up to this are the function's own word for -inf
    underflow: float  # below this, and within the bounds, one formula alone may round to -inf
    low: Array
    high: Array
    solvers: Readings | None = None  # whose tolerances may make a difference too


@dataclass(frozen=True)
class Reference:
    """The function's values at some points."""

    original: Original
    points: Array
    values: list[float]
    leeway: Leeway
    errors: list[Array]  # the points that are left out, since the function raised there

    @classmethod
    def at(cls, original: Original, points: Array, leeway: Leeway) -> "Reference":
        deadline = time.monotonic() + _SECONDS
        errors: list[Array] = []
        found: dict[int, float] = {}
        for place, point in enumerate(points):
            if len(found) >= _LEAST_POINTS and time.monotonic() > deadline:
                break
            if (value := original.at(point)) is None:
                errors.append(point)
            else:
                found[place] = value
        values = list(found.values())
        return cls(original, points[list(found)], values, leeway, errors)

    def still_holds(self) -> bool:
        """False once the function, or data that it reads, has been changed.

        Every point counts: a widened bound shows only at those that were outside it.
        """
        return all(map(is_same, map(self.original.at, self.points), self.values)) and all(
            self.original.at(point) is None for point in self.errors
        )

    def mismatch(self, found: Iterable[float | None], slack: float = 0.0) -> Mismatch | None:
        """The first of these log densities that is wrong. None is one that is not finite."""
        for point, expected, value in zip(self.points, self.values, found, strict=False):
            if value is None:
                value = math.inf if expected == math.inf else -math.inf
            given = point, expected, -math.inf if math.isnan(value) else value, slack
            if not (self._agrees(*given) or self._is_solvers_error(*given)):
                return Mismatch(point, expected, value)
        return None

    def _agrees(self, point: Array, expected: float, found: float, slack: float) -> bool:
        if found == expected or max(found, expected) <= self.leeway.stand_in:
            return True
        if math.inf in (found, expected):
            return False
        if -math.inf in (found, expected):
            is_inside = bool(np.all((self.leeway.low < point) & (point < self.leeway.high)))
            return is_inside and max(found, expected) < self.leeway.underflow
        gap = abs(found - expected) - (slack + _ABSOLUTE + _RELATIVE * abs(expected))
        if gap <= 0 or gap > _MOST_ROUNDING * (1 + 1e-3 * abs(expected)):
            return gap <= 0
        is_steady = is_same(self.original.at(point), expected)
        return is_steady and gap <= 10 * self._rounding(point, expected)

    def _is_solvers_error(self, point: Array, expected: float, found: float, slack: float) -> bool:
        if not (solvers := self.leeway.solvers):
            return False
        if (own := solvers.as_given(point)) is None:  # then the function's value means nothing
            return True
        # A solve that fails in the model alone is counted and reported, if a walker gets there.
        is_far = found == -math.inf or expected < self.leeway.underflow
        if is_far and math.isfinite(own + expected) and not np.array_equal(point, self.points[0]):
            return True
        gap = abs(found - expected) - slack
        return math.isfinite(gap) and solvers.explain(point, gap)

    def _rounding(self, point: Array, expected: float) -> float:
        """How much the function itself moves when the point changes in its last digits."""
        signs = np.random.default_rng(0).choice([-4, -2, 2, 4], (6, point.size))
        values = [self.original.at(point + sign * np.spacing(point)) for sign in signs]
        finite = [value for value in values if value is not None and math.isfinite(value)]
        return max((abs(value - expected) for value in finite), default=0.0)
