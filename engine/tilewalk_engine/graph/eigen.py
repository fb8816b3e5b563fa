"""The eigenvalues and eigenvectors of a symmetric matrix, by Jacobi's rotations in a scan.

Each iteration turns disjoint pairs of axes at once (Brent and Luk 1985, SIAM J. Sci. Stat. Comput.
6, 69). The gradient does not pass through the scan: first-order perturbation theory gives it.
"""

import numpy as np

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph import arrays, matrices
from tilewalk_engine.graph.choices import numbers
from tilewalk_engine.graph.loop import Loop
from tilewalk_engine.graph.loops.batching import Batching
from tilewalk_engine.graph.maths import equal, sqrt, stop_gradient, where
from tilewalk_engine.graph.node import Node, check_shape, constant, make

_SPARE_SWEEPS = 8  # beyond the logarithm of the size, after which convergence is quadratic


def symmetric_eigen(matrix: Node) -> tuple[Node, Node]:
    """The values in increasing order, and the vectors as columns, each with either sign."""
    if matrix.value is not None and np.isfinite(matrix.value).all():
        found = np.linalg.eigh(matrix.value)
        return constant(found[0], uses_data=True), constant(found[1], uses_data=True)
    if matrix.loop:
        raise Fault("not_constant", "Eigenvalues cannot be found within a loop.")
    basis = stop_gradient(_sorted_vectors(stop_gradient(matrix)))
    turned = arrays.matmul(matrices.transposed(basis), arrays.matmul(matrix, basis))
    values = matrices.diagonal(turned)
    gaps = stop_gradient(values - arrays.index(values, ..., None))
    change = where(equal(gaps, 0), 0, (turned - stop_gradient(turned)) / (gaps + equal(gaps, 0)))
    return values, basis + arrays.matmul(basis, change)


def _partners(size: int) -> AnyArray:
    """A round robin: each axis meets each other once. With an odd size, one in each round rests."""
    odd = size - 1 + size % 2
    partners = (2 * np.arange(odd)[:, None] - np.arange(odd)) % odd
    if size % 2:
        return partners
    np.fill_diagonal(partners, odd)
    return np.column_stack([partners, np.arange(odd)])


def _sorted_vectors(matrix: Node) -> Node:
    size = matrix.shape[0]
    own, identity = np.arange(size), matrices.identity(size)
    partners = np.tile(_partners(size), (size.bit_length() + _SPARE_SWEEPS, 1))
    check_shape((len(partners), size, size))
    loop, batching = Loop(None, np.array([0, len(partners)])), Batching(lambda _: None)
    state, basis = loop.state_like(matrix), loop.state_like(identity)

    def pick(x: Node, places: AnyArray) -> Node:
        return make("take", x, loop.row(places))

    first, second = np.minimum(own, partners), np.maximum(own, partners)
    off = pick(state, first * size + second) * loop.row((first < second) * 1.0)
    half = 0.5 * (pick(state, second * (size + 1)) - pick(state, first * (size + 1)))
    radius = abs(half) + sqrt(half * half + off * off)
    tangent = where(half < 0, -off, off) / (radius + equal(radius, 0))
    cosine = 1 / sqrt(1 + tangent * tangent)
    sine = tangent * cosine * loop.row(np.where(own < partners, -1.0, 1.0))
    other_column, other_row = (
        own[:, None] * size + partners[:, None],
        partners[..., None] * size + own,
    )
    turned = state * cosine + pick(state, other_column) * sine
    down = [arrays.index(x, ..., None) for x in (cosine, sine)]
    carry = batching.recurrences.carry
    ends = (
        carry(state, matrix, turned * down[0] + pick(turned, other_row) * down[1]),
        carry(basis, identity, basis * cosine + pick(basis, other_column) * sine),
    )
    diagonalised, vectors = map(batching.recurrences.result, ends)
    values, places = matrices.diagonal(diagonalised), numbers(size)
    others = arrays.index(values, ..., None)
    before = (others < values) | (
        equal(others, values) & (arrays.index(places, ..., None) < places)
    )
    ranks = arrays.index(arrays.reduce("add", before, 0), ..., None)
    return arrays.matmul(vectors, where(equal(ranks, places), 1, 0))
