"""For each kind of level: its coordinates' Gaussian, given their prior and a pseudo-likelihood.

Each maps standard normals to that Gaussian, and back. None divides by the prior's scale on the way
there, so none loses its digits in a funnel's neck.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from tilewalk_engine.graph import arrays, matrices
from tilewalk_engine.graph.loop import Loop, carry
from tilewalk_engine.graph.maths import log, sqrt, square
from tilewalk_engine.graph.node import Node, make
from tilewalk_engine.graph.scan import result, scan_for, scan_node
from tilewalk_engine.model.hierarchy import Kind


class Pseudo(NamedTuple):
    """One level's part of the pseudo-likelihood."""

    centre: Node
    slope: Node
    precision: Node  # for vectors, a matrix for each, or else the diagonal of one

    def slope_at(self, x: Node) -> Node:
        if self.precision.ndim > self.centre.ndim:
            return self.slope - matrices.times_vectors(self.precision, x - self.centre)
        return self.slope - self.precision * (x - self.centre)


class Rescaling(Protocol):
    log_jacobian: Node  # of `coloured`

    def coloured(self, z: Node) -> Node: ...

    def whitened(self, x: Node) -> Node: ...


class _Elements:
    def __init__(self, pseudo: Pseudo, location: Node, scale: Node) -> None:
        self._sd = scale * (1 / sqrt(1 + pseudo.precision * square(scale)))
        self._mean = location + self._sd * (self._sd * pseudo.slope_at(location))
        self.log_jacobian = arrays.reduce("add", log(self._sd))

    def coloured(self, z: Node) -> Node:
        return self._mean + self._sd * z

    def whitened(self, x: Node) -> Node:
        return (x - self._mean) / self._sd


class _Vectors:
    """With x = location + F u, the precision of u is I + F' D F, where D is the pseudo's."""

    def __init__(self, pseudo: Pseudo, location: Node, factor: Node) -> None:
        self._location, self._factor = location, factor
        turned, shape = matrices.transposed(factor), pseudo.centre.shape
        if pseudo.precision.ndim > len(shape):
            half = matrices.transposed(arrays.matmul(pseudo.precision, factor))
        else:
            half = turned * arrays.index(pseudo.precision, ..., None, slice(None))
        self._root = matrices.cholesky(arrays.matmul(half, factor) + matrices.identity(shape[-1]))
        slopes = matrices.times_vectors(turned, pseudo.slope_at(location))
        self._shift = matrices.solve_vectors(self._root, slopes, "lower")
        each = matrices.log_diagonal(factor) - matrices.log_diagonal(self._root)
        self.log_jacobian = arrays.reduce("add", each) * arrays.count(
            math.prod(shape[:-1]) // each.size
        )

    def coloured(self, z: Node) -> Node:
        u = matrices.solve_vectors(matrices.transposed(self._root), z + self._shift, "upper")
        return self._location + matrices.times_vectors(self._factor, u)

    def whitened(self, x: Node) -> Node:
        u = matrices.solve_vectors(self._factor, x - self._location, "lower")
        return matrices.times_vectors(matrices.transposed(self._root), u) - self._shift


class _Walks:
    """A backward information filter gives each element the pseudo-likelihood of all later ones."""

    def __init__(
        self, pseudo: Pseudo, start: Node, drift: Node, persistence: Node, scale: Node
    ) -> None:
        def back(later: Sequence[Node], row: Sequence[Node]) -> tuple[list[Node], list[Node]]:
            slope, precision, variance, persistence, offset = row
            slope, precision = slope + later[0], precision + later[1]
            kept = persistence / (1 + precision * variance)
            earlier = [kept * (slope - precision * offset), kept * persistence * precision]
            return earlier, [slope, precision]

        # Slopes are taken at the centres, so that a walk far from 0 keeps its digits.
        before = _previous(arrays.index(pseudo.centre, 0), pseudo.centre)
        offset = drift + persistence * before - pseudo.centre
        tables = [pseudo.slope, pseudo.precision, square(scale), persistence, offset]
        nothing = arrays.filled(start.shape, 0)
        slope, precision = _scan(back, [nothing] * 2, tables, backwards=True)
        self._steps = _Elements(Pseudo(pseudo.centre, slope, precision), drift, scale)
        self._start, self._carried = start, persistence / (1 + precision * square(scale))
        self.log_jacobian = self._steps.log_jacobian

    def coloured(self, z: Node) -> Node:
        def step(previous: Sequence[Node], row: Sequence[Node]) -> tuple[list[Node], list[Node]]:
            following = [row[0] * previous[0] + row[1]]
            return following, following

        return _scan(step, [self._start], [self._carried, self._steps.coloured(z)])[0]

    def whitened(self, x: Node) -> Node:
        return self._steps.whitened(x - self._carried * _previous(self._start, x))


def _previous(start: Node, x: Node) -> Node:
    return arrays.concatenate([arrays.index(start, None), arrays.along(x, 0, slice(-1))])


def _scan(
    step: Callable[[Sequence[Node], Sequence[Node]], tuple[list[Node], list[Node]]],
    firsts: Sequence[Node],
    tables: Sequence[Node],
    *,
    backwards: bool = False,
) -> list[Node]:
    """From the states and a row of each table, `step` gives the next states and result rows."""
    order = slice(None, None, -1 if backwards else 1)
    places = np.arange(tables[0].size).reshape(tables[0].shape)[order]
    loop = Loop(None, np.array([0, len(places)]))
    states, row = [loop.state_like(first) for first in firsts], loop.row(places.copy())
    following, wanted = step(states, [make("take", table, row) for table in tables])
    recurrence = {each[0]: carry(*each) for each in zip(states, firsts, following, strict=True)}
    scan = scan_node(scan_for(wanted, recurrence))
    found = [result(scan, node) for node in wanted]
    return [arrays.along(each, 0, order) for each in found] if backwards else found


RESCALINGS: dict[Kind, Callable[..., Rescaling]] = {
    "elements": _Elements,
    "vectors": _Vectors,
    "walks": _Walks,
}
