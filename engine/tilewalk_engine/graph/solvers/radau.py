"""Radau IIA of order 5, for stiff systems: Hairer and Wanner, Solving ODEs II, section IV.8.

Sensitivities share y's Jacobian in the Newton iteration, so they cost no larger matrices.
"""

import math
from collections.abc import Sequence

import numpy as np

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.maths import equal, maximum, where
from tilewalk_engine.graph.node import Node, as_node, constant
from tilewalk_engine.graph.solvers.control import repeat_while
from tilewalk_engine.graph.solvers.solve import identity
from tilewalk_engine.graph.solvers.system import System, combined, largest

_ROOT = math.sqrt(6)
_NODES = np.array([(4 - _ROOT) / 10, (4 + _ROOT) / 10, 1])
_ERROR = np.array([-13 - 7 * _ROOT, -13 + 7 * _ROOT, -1]) / 3
_POWERS = _NODES[:, None] ** np.arange(1, 4)
_TO_POLYNOMIAL = np.linalg.inv(_POWERS)  # from the stages' increments
_TO_SLOPES = (_POWERS / _NODES[:, None] * np.arange(1, 4)) @ _TO_POLYNOMIAL
# In this basis the three stages part into a real system and a complex one. The eigenvalues are the
# roots of the method's stability function's denominator, and each vector ends in 1.
_REAL = 3 + 3 ** (2 / 3) - 3 ** (1 / 3)
_COMPLEX = complex(3 + (3 ** (1 / 3) - 3 ** (2 / 3)) / 2, -(3 ** (5 / 6) + 3 ** (7 / 6)) / 2)


def _eigenvector(value: complex) -> AnyArray:
    shifted = _TO_SLOPES - value * np.eye(3)
    return np.append(np.linalg.solve(shifted[:2, :2], -shifted[:2, 2]), 1)


_BASIS = np.column_stack(
    [_eigenvector(_REAL).real, _eigenvector(_COMPLEX).real, _eigenvector(_COMPLEX).imag]
)
_FROM_BASIS = np.linalg.inv(_BASIS)

_MOST_ITERATIONS, _USUAL_ITERATIONS = 8, 3
_NEWTON_TOLERANCE = 0.01  # of the step's
_FURTHEST_GUESS = 10  # times the last step, beyond which its polynomial says nothing
_MOST_UNROLLED_PIVOTS = 8


class Radau:
    """Its memory is the last step's length and increments, from which the next are guessed."""

    def first_memory(self, system: System, t: Node, z: Node) -> list[Node]:
        return [as_node(0), *[arrays.filled(z.shape, 0)] * 3]

    def attempt(
        self, system: System, t: Node, z: Node, h: Node, memory: Sequence[Node]
    ) -> tuple[Node, Node, list[Node]]:
        size, rate = z.shape[0], 1 / h
        jacobian, unit = system.jacobian(t, z), identity(size) * rate
        real = _inverse(unit * _REAL - jacobian)
        diagonal, across = unit * _COMPLEX.real - jacobian, unit * _COMPLEX.imag
        halves = [arrays.concatenate(row, 1) for row in ([diagonal, across], [-across, diagonal])]
        paired = _inverse(arrays.concatenate(halves))

        def iterate(_: Node, before: Node, *stages: Node) -> list[Node]:
            residuals = [
                system.slope(t + h * float(node), z + stage) - rate * combined(weights, stages)
                for node, stage, weights in zip(_NODES, stages, _TO_SLOPES, strict=True)
            ]
            first, *rest = (combined(weights, residuals) for weights in _FROM_BASIS)
            both = arrays.matmul(paired, arrays.concatenate(rest))
            parts = [arrays.matmul(real, first)]
            parts += [arrays.along(both, 0, half) for half in (slice(size), slice(size, None))]
            changes = [combined(weights, parts) for weights in _BASIS]
            stages = tuple(old + change for old, change in zip(stages, changes, strict=True))
            change = maximum(maximum(abs(changes[0]), abs(changes[1])), abs(changes[2]))
            now = largest(change / system.tolerance(z, z + stages[2]))
            # If the changes fall as a geometric series, this is what remains of it.
            return [where(now < 0.5 * before, now * now / (before - now), now), now, *stages]

        remaining, _, *stages = repeat_while(
            lambda remaining, *_: remaining > _NEWTON_TOLERANCE,
            iterate,
            [math.inf, 0, *_guess(h, memory)],
            most=_MOST_ITERATIONS,
            usual=_USUAL_ITERATIONS,
        )
        reached = z + stages[2]
        estimate = arrays.matmul(real, system.slope(t, z) + rate * combined(_ERROR, stages))
        error = largest(estimate / system.tolerance(z, reached))
        return reached, where(remaining <= _NEWTON_TOLERANCE, error, math.nan), [h, *stages]


def _guess(h: Node, memory: Sequence[Node]) -> list[Node]:
    before, *stages = memory
    ratio = where(abs(h) < _FURTHEST_GUESS * abs(before), h / before, 0)
    linear, quadratic, cubic = (combined(weights, stages) for weights in _TO_POLYNOMIAL)
    places = [1 + ratio * float(node) for node in _NODES]
    return [((cubic * x + quadratic) * x + linear) * x - stages[2] for x in places]


def _inverse(matrix: Node) -> Node:
    """By Gauss and Jordan. A poor pivot only fails the step, and a shorter one has good pivots."""
    size = matrix.shape[0]

    def eliminate(k: Node, matrix: Node) -> list[Node]:
        is_column = equal(constant(np.arange(size, dtype=float)), k)
        is_row = arrays.reshape(is_column, (size, 1))
        row = arrays.reduce("add", where(is_row, matrix, 0), 0)
        column = arrays.reduce("add", where(is_column, matrix, 0), 1, keepdims=True)
        row = where(is_column, 1, row) * (1 / arrays.reduce("add", where(is_column, row, 0)))
        return [k + 1, where(is_row, row, where(is_column, 0, matrix) - column * row)]

    if size > _MOST_UNROLLED_PIVOTS:
        return repeat_while(lambda k, _: k < size, eliminate, [0, matrix], most=size, usual=size)[1]
    for k in range(size):
        _, matrix = eliminate(as_node(k), matrix)
    return matrix
