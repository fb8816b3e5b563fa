"""A cheap stand-in for a log density: a polynomial round each component of a mixture."""

import math
from dataclasses import dataclass

import numpy as np

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.samplers.screened.mixture import Mixture, normalised


def terms_of(dimensions: int, degree: int) -> int:
    return math.comb(dimensions + degree, degree)


def _monomials(columns: Array, count: int) -> Array:
    """The first so many, by rising degree, as rows. `count` must complete a degree."""
    rows = np.empty((count, columns.shape[1]))
    rows[0], starts, filled = 1, [0] * len(columns), 1
    while filled < count:
        end = filled
        for coordinate, column in enumerate(columns):
            lower, starts[coordinate] = rows[starts[coordinate] : end], filled
            np.multiply(lower, column, out=rows[filled : filled + len(lower)])
            filled += len(lower)
    return rows


@dataclass(frozen=True)
class Piece:
    """The surrogate where one component is the nearest."""

    coefficients: Array  # of its whitened coordinates; none, where too little is known
    peak: float  # the highest log density seen in its mode, which the polynomial is added to
    error: float  # of the fit, as a root mean square

    @staticmethod
    def unknown(peak: float) -> "Piece":
        return Piece(np.empty(0), peak, math.inf)

    def __call__(self, columns: Array) -> Array:
        return self.peak + self.coefficients @ _monomials(columns, len(self.coefficients))


def fit_pieces(mixture: Mixture, points: Array, log_densities: Array) -> list[Piece]:
    """By least squares, in which points far below the bulk hardly count."""
    dimensions, peak = points.shape[1], float(log_densities.max())
    heights = log_densities - peak
    bulk = dimensions / 2 + policy.SURROGATE_DEPTH * (1 + math.sqrt(dimensions))
    relevance = 1 / (1 + (heights / bulk) ** 6)
    # Softened, so that each piece sees a little beyond its own part.
    shares = normalised(0.5 * mixture.affinities(mixture.distances(points)))
    pieces = []
    for component, weights in enumerate(shares * relevance):
        near = weights > 1e-4
        columns = mixture.whitened(points[near], component)
        pieces.append(_fit_piece(columns, heights[near], weights[near], peak))
    return pieces


def _fit_piece(columns: Array, heights: Array, weights: Array, peak: float) -> Piece:
    """The highest degree that the points can pay for, unless a lower one is as good as exact."""
    best = Piece.unknown(peak)
    for degree, most in enumerate(policy.SURROGATE_TERMS, 2):
        count = terms_of(len(columns), degree)
        if count > min(most, weights.sum() / policy.POINTS_PER_TERM):
            break
        rows = _monomials(columns, count) * np.sqrt(weights)
        sizes = np.sqrt(np.einsum("ij,ij->i", rows, rows)) + 1e-300
        rows /= sizes[:, None]
        wanted = heights * np.sqrt(weights)
        solution = np.linalg.solve(rows @ rows.T + 1e-9 * np.eye(count), rows @ wanted)
        # Generalised cross-validation, so that more terms must earn their place.
        error = math.sqrt(np.sum((wanted - solution @ rows) ** 2) / weights.sum())
        error /= 1 - count / weights.sum()
        if error < best.error:
            best = Piece(solution / sizes, peak, error)
        if error < policy.EXACT_SURROGATE:
            break
    return best
