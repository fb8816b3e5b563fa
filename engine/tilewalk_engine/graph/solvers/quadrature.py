"""Integrals in one variable.

A Gauss rule, or else a finer one, settles most. The rest are taken in panels of adapted width, from
the middle towards both ends, in the logarithm of the distance to the end. There a singularity or an
infinite limit is a falling exponential, and what floating point cannot reach is extrapolated so.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import legendre

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.maths import equal, exp, log, maximum, minimum, sqrt, square, where
from tilewalk_engine.graph.node import Node, as_node, as_number, constant
from tilewalk_engine.graph.solvers.control import call, for_each, repeat_while
from tilewalk_engine.graph.solvers.solve import Settings, between_limits, jacobian, solved

Integrand = Callable[[Node], Node]  # gives a vector: the user's function, and then its derivatives

_GAUSS_POINTS = 20, 60
_FEW_POINTS, _MANY_PIECES = 5, 100  # so few are tried first, on so many pieces of one range
# A panel's points include its edges, so that no step in the function can hide between two panels.
_PANEL = (1 - np.cos(np.linspace(0, np.pi, 17))) / 2
_EPSILON = float(np.finfo(float).eps)
_DEEPEST = 230  # in e-folds of the distance: 1e100, of which a cube is still finite
_TAIL_FROM = 3  # e-folds
_USUAL_PANELS = 12


def quad(f: Callable[[Node], Node], low: Node, high: Node, settings: Settings) -> Node:
    function, arguments, shape = between_limits(f, low, high)
    if not math.prod(shape):
        return arrays.filled(shape, 0)
    endless = any(x.value is not None and np.isinf(x.value).any() for x in (low, high))
    rules = _GAUSS_POINTS[: 1 if endless else None]
    if (order := None if endless else _running_order(arguments)) is not None:
        ends = arrays.take(arguments[1], order)
        arguments[:2] = arrays.concatenate([arguments[0], arrays.along(ends, 0, slice(-1))]), ends
        rules = (_FEW_POINTS, *rules) if len(order) >= _MANY_PIECES else rules

    def integrals(inputs: Sequence[Node], places: Sequence[int]) -> Node:
        parts = [function, jacobian(function, places)] if places else [function]

        def integrand(x: Node) -> Node:
            return arrays.concatenate([arrays.flatten(call(p, x, *inputs[2:])) for p in parts])

        return _integral(integrand, inputs[0], inputs[1], settings, rules)

    def rule(inputs: Sequence[Node], _: Node, active: tuple[int, ...]) -> Node:
        """Leibniz's. At a singular limit its two terms diverge, and their finite parts remain."""
        columns = []
        for place in (place for place in active if place < 2):
            limit, other = inputs[place], inputs[1 - place]
            near = limit + where(other < limit, -1e-9, 1e-9) * abs(limit)
            at_limit, nearby = (call(function, x, *inputs[2:]) for x in (limit, near))
            # Rounding can leave a singularity finite, but not level.
            is_plain = (abs(at_limit) < 2 * abs(nearby)) & _is_finite(limit)
            at_limit = at_limit if place else -at_limit
            columns.append(arrays.flatten(where(is_plain, at_limit, 0)))
        if places := [place - 1 for place in active if place > 1]:
            columns.append(arrays.along(integrals(inputs, places), 0, slice(1, None)))
        return arrays.concatenate(columns)

    def solver(inputs: Sequence[Node]) -> Node:
        return arrays.reshape(integrals(inputs, []), ())

    result = solved("quad", function, settings, arguments, solver, rule)
    if order is not None:
        result = arrays.take(arrays.cumsum(result, 0), np.argsort(order))
    return arrays.reshape(result, shape)


def _running_order(arguments: Sequence[Node]) -> AnyArray | None:
    """That of the upper limits, if nothing else differs, so that each integral extends the last."""
    low, high, *rest = arguments
    if low.value is None or high.value is None or any(x.shape[0] > 1 for x in (low, *rest)):
        return None
    is_running = high.size > 1 and (high.value >= low.value).all()
    return np.argsort(high.value, kind="stable") if is_running else None


def _is_finite(x: Node) -> Node:
    return abs(x) < math.inf


def _all(flags: Node) -> Node:
    return arrays.reduce("minimum", flags) > 0


def _estimates(points: AnyArray, values: Node) -> tuple[Node, Node, Node]:
    """Over [0, 1], along the first axis: the integral, that of the magnitude, and the error.

    The error is the size of the two highest terms of the polynomial through the values.
    """
    terms = np.linalg.inv(legendre.legvander(2 * points - 1, len(points) - 1))

    def summed(degree: int, x: Node) -> Node:
        return arrays.reduce("add", constant(terms[degree].reshape(-1, *[1] * (x.ndim - 1))) * x, 0)

    error = abs(summed(-1, values)) + abs(summed(-2, values))
    return summed(0, values), summed(0, abs(values)), error


def _gauss(f: Integrand, a: Node, b: Node, settings: Settings, count: int) -> tuple[Node, Node]:
    """The integral by one rule, and whether that will do."""
    points, span = (1 + legendre.leggauss(count)[0]) / 2, b - a
    values = for_each(lambda share: f(a + span * share), constant(points))
    total, mass, error = (span * each for each in _estimates(points, values))
    is_close = _all((error <= float(settings.atol) + settings.rtol * mass) & _is_finite(mass))
    # Where every value is 0, the points may have missed a narrow peak.
    return total, is_close & (arrays.take(mass, np.array(0)) > 0)


def _integral(
    f: Integrand, low: Node, high: Node, settings: Settings, rules: Sequence[int]
) -> Node:
    a, b = minimum(low, high), maximum(low, high)

    def further(method: Callable[[Node, Node], Sequence[Node]], usual: int) -> Any:
        """The limits are passed in, so that no part of the method is computed unless wanted."""
        return repeat_while(
            lambda wanted, *_: wanted > 0,
            lambda _, a, b, *__: [as_node(0), a, b, *method(a, b)],
            [equal(is_done, 0), a, b, total, is_done],
            most=1,
            usual=usual,
        )[3:]

    total, is_done = _gauss(f, a, b, settings, rules[0])
    total, is_done = where(equal(a, b), 0, total), is_done | ~(a < b)
    for count in rules[1:]:
        total, is_done = further(partial(_gauss, f, settings=settings, count=count), usual=0)
    usual = int(len(rules) == 1)  # a limit is infinite
    total, _ = further(lambda a, b: [_Halves(f, a, b, settings).integral(), as_node(1)], usual)
    return where(high < low, -total, total)


class _Progress(NamedTuple):
    done: Node  # from 0 to 1
    width: Node  # of the next panel
    total: Node
    mass: Node  # the integral of the magnitude
    seen: Node  # a guess at the whole mass, on the low side
    faded: Node  # for each half, whether the last value was negligible
    mark: Node  # a place ahead on which a panel must end
    height: Node  # of the integrand there


class _Halves:
    """The two halves of a range, side by side. In each, `depth` is 0 in the middle."""

    def __init__(self, f: Integrand, a: Node, b: Node, settings: Settings) -> None:
        self._f, self._a, self._b, self._settings = f, a, b, settings
        self._bounded = _is_finite(b - a)
        nearest = minimum(abs(a), abs(b))
        unit = where(_is_finite(nearest), maximum(1, nearest * 2.0**-20), 1)
        self._size = where(self._bounded, b - a, unit)
        ends = abs(arrays.stack([a, b]))
        self._rounding = where(_is_finite(ends), _EPSILON * ends / self._size, 0)
        # Nearer to an end than this, the distance to it has lost half its digits.
        self._deepest = maximum(minimum(-log(sqrt(self._rounding) / 16), _DEEPEST), 2 * _TAIL_FROM)

    def _sample(self, depth: Node, is_upper: Node) -> Node:
        a, b, inward = self._a, self._b, where(is_upper, -1, 1)
        end, other, u = where(is_upper, b, a), where(is_upper, a, b), exp(-depth)
        damping = 1 / (1 + where(self._bounded, u, 0))
        near, far = self._size * u * damping, self._size / u
        origin = where(_is_finite(other), other, inward)
        x = where(_is_finite(end), end + inward * near, origin - inward * far)
        return self._f(x) * where(_is_finite(end), near * damping, far)

    def _samples(self, depths: Node) -> Node:
        """For each row of two depths, the integrand with respect to the depth in each half."""
        is_upper = constant(np.arange(depths.size) % 2 == 1)
        values = for_each(self._sample, arrays.flatten(depths), is_upper)
        return arrays.reshape(values, (*depths.shape, values.shape[-1]))

    def _tolerance(self, mass: Node) -> Node:
        return float(self._settings.atol) + self._settings.rtol * mass

    def _panel(self, *parts: Node) -> _Progress:
        """The depth grows with the fourth power of `done`, since the far part is dull."""
        done, wanted, total, mass, seen, faded, mark, height = parts
        goal = where(done < mark, mark, 1)
        width = minimum(wanted, goal - done)
        places = done + width * constant(_PANEL[:, None])
        cubed = (self._deepest - 2) * places * square(places)
        depths = (2 + cubed) * places
        values = self._samples(depths)
        # Far out, formulas overflow where they have long ceased to count.
        in_tail = (faded > 0) & (_columns(depths) > _TAIL_FROM)
        values = where(in_tail & ~_is_finite(values), 0, values)
        weighted = values * _columns(width * (2 + 4 * cubed))
        part, size, error = (arrays.reduce("add", x, 0) for x in _estimates(_PANEL, weighted))
        # A rejected panel hints at the whole, which spares an endless approach to a step from 0.
        seen = where(_is_finite(size), maximum(seen, 1e-3 * size), seen)
        tolerance = self._tolerance(maximum(mass + size, seen))
        rounding = 8 * self._rounding * exp(minimum(_last(depths), self._deepest))
        noise = arrays.reduce("add", _columns(rounding) * abs(_last(weighted)), 0)
        excess = arrays.reduce("maximum", error / (tolerance + noise + 1e-300))
        ok = excess <= 1
        factor = minimum(maximum(0.8 / sqrt(sqrt(sqrt(excess))), 0.25), 3)
        following = width * where(_is_finite(excess), factor, 0.25)
        # The highest point of a rejected panel will be the edge of one: no peak is seen and lost.
        heights = arrays.reduce("add", abs(arrays.index(values, ..., 0)), 1, keepdims=True)
        highest = arrays.reduce("maximum", heights)
        place = arrays.reduce("maximum", where(equal(heights, highest), places, 0))
        is_marked = ~ok & (done < place) & (place < 1) & ((highest > height) | (done >= mark))
        return _Progress(
            where(ok, where(width < goal - done, done + width, goal), done),
            minimum(where(ok & (factor > 1), maximum(wanted, following), following), 0.25),
            where(ok, total + part, total),
            where(ok, mass + size, mass),
            seen,
            where(ok, as_number(abs(_last(values)) <= tolerance), faded),
            where(is_marked, place, mark),
            where(is_marked, highest, height),
        )

    def integral(self) -> Node:
        ends = self._samples(self._deepest - constant(np.array([[4.0], [2.0], [0.0]])))
        zeros = arrays.filled(ends.shape[2:], 0)
        zero, unfaded = as_node(0), arrays.filled(ends.shape[1:], 0)
        first = _Progress(zero, as_node(0.125), zeros, zeros, zeros, unfaded, zero, zero)
        done, _, total, mass, *_ = repeat_while(
            lambda done, width, *_: (done < 1) & (width > _EPSILON * (done + _EPSILON)),
            self._panel,
            first,
            most=self._settings.max_steps,
            usual=_USUAL_PANELS,
        )
        tails = _tails(ends, self._tolerance(mass))
        return where(done < 1, math.nan, total + arrays.reduce("add", tails, 0))


def _columns(x: Node) -> Node:
    return arrays.reshape(x, (*x.shape, 1))


def _last(x: Node) -> Node:
    return arrays.index(x, -1)


def _tails(ends: Node, tolerance: Node) -> Node:
    """What lies beyond three samples, two e-folds apart. NaN if it diverges or is no power law."""
    inner, middle, outer = (arrays.index(ends, k) for k in range(3))
    rate, earlier = 0.5 * log(middle / outer), 0.5 * log(inner / middle)
    tail = outer / rate
    is_sound = (rate > 0) & (abs(tail * (1 - earlier / rate)) <= 100 * tolerance)
    counts = _is_finite(outer) & (abs(outer) > 0.01 * tolerance)
    own = where(counts, where(is_sound, tail, math.nan), 0)
    if ends.shape[-1] == 1:
        return own

    def first(x: Node) -> Node:
        return arrays.along(x, x.ndim - 1, slice(1))

    # A derivative by the exponent is the function times a logarithm, which is linear in the depth.
    ratios = [each / first(each) for each in (inner, middle, outer)]
    rise = ratios[2] - ratios[1]
    is_linear = abs(rise - (ratios[1] - ratios[0])) < 0.01 * abs(rise)
    tail = where(is_linear, first(tail) * (ratios[2] + 0.5 * rise / first(rate)), tail)
    is_derivative = constant(np.arange(ends.shape[-1]) > 0)
    return where(is_derivative, where(counts & _is_finite(tail), tail, 0), own)
