"""A mixture of Student's t, and its fit to weighted points. Points are rows."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.random import Generator

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.samplers.metric import Dense


def log_sum(logarithms: Array) -> Array:
    """Along the first axis. SciPy's takes ten times as long on small arrays."""
    most = np.nan_to_num(logarithms.max(axis=0))
    return np.asarray(most + np.log(np.exp(logarithms - most).sum(axis=0)))


def normalised(logarithms: Array) -> Array:
    """Weights that sum to 1 along the first axis."""
    weights = np.exp(logarithms - logarithms.max(axis=0))
    return np.asarray(weights / weights.sum(axis=0))


def effective_size(weights: Array) -> float:
    """Kish's."""
    return float(weights.sum() ** 2 / max(weights @ weights, 1e-300))


@dataclass(frozen=True)
class Mixture:
    weights: Array  # (components,)
    centres: Array  # (components, dimensions)
    factors: Array  # (components, dimensions, dimensions): lower triangular roots of the scales

    @staticmethod
    def single(centre: Array, axes: Array) -> "Mixture":
        return Mixture(np.ones(1), centre[None], Dense.from_axes(axes).factor[None])

    @staticmethod
    def joined(mixtures: list["Mixture"], shares: Array) -> "Mixture":
        return Mixture(
            np.concatenate([m.weights * share for m, share in zip(mixtures, shares, strict=True)]),
            np.concatenate([m.centres for m in mixtures]),
            np.concatenate([m.factors for m in mixtures]),
        )

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def _inverses(self) -> Array:
        scales = np.abs(self.factors).max(axis=2, keepdims=True)  # units may be decades apart
        return np.asarray(np.linalg.inv(self.factors / scales) / scales.swapaxes(1, 2))

    @cached_property
    def _log_heights(self) -> Array:
        volumes = np.log(self.factors.diagonal(axis1=1, axis2=2)).sum(axis=1)
        return np.asarray(np.log(self.weights) - volumes)[:, None]

    def whitened(self, points: Array, component: int) -> Array:
        """As columns."""
        return np.asarray(self._inverses[component] @ (points - self.centres[component]).T)

    def distances(self, points: Array) -> Array:
        """Squared, of shape (components, points)."""
        each = (self.whitened(points, component) for component in range(len(self)))
        return np.array([np.einsum("ij,ij->j", columns, columns) for columns in each])

    def affinities(self, distances: Array) -> Array:
        """The components' log densities if they were Gaussian, which part the space sharply."""
        return self._log_heights - 0.5 * distances

    def log_density(self, distances: Array, freedom: int = policy.PROPOSAL_FREEDOM) -> Array:
        dimensions = self.centres.shape[1]
        power = 0.5 * (freedom + dimensions)
        constant = math.lgamma(power) - math.lgamma(0.5 * freedom)
        constant -= 0.5 * dimensions * math.log(freedom * math.pi)
        return log_sum(constant + self._log_heights - power * np.log1p(distances / freedom))

    def draw(self, generator: Generator, count: int, freedom: int) -> Array:
        chosen = generator.choice(len(self), count, p=self.weights)
        points = generator.standard_normal((count, self.centres.shape[1]))
        points *= np.sqrt(freedom / generator.chisquare(freedom, (count, 1)))
        for component, (centre, factor) in enumerate(zip(self.centres, self.factors, strict=True)):
            own = chosen == component
            points[own] = centre + points[own] @ factor.T
        return points

    def reaching(self, point: Array) -> "Mixture":
        """With one more component, last: the nearest one's shape, drawn out towards the point."""
        nearest = int(self.distances(point[None]).argmin())
        along = policy.LEAD_LENGTH * (point - self.centres[nearest])
        added = Mixture.single(point, np.column_stack([self.factors[nearest], along]))
        return Mixture.joined([self, added], np.array([1 - policy.LEAD_SHARE, policy.LEAD_SHARE]))

    def refitted(self, points: Array, weights: Array, components: int) -> "Mixture":
        """By expectation and maximisation from this one, once it is split into so many."""
        prior = fit = self
        for iteration in range(policy.MIXTURE_ITERATIONS if max(components, len(self)) > 1 else 1):
            shares = normalised(fit.affinities(fit.distances(points))) * weights
            if iteration == 1 and len(fit) < components:
                prior, shares = fit._split(points, shares, components)
            alive = shares.sum(axis=1) > policy.LEAST_COMPONENT_WEIGHT * weights.sum()
            prior = prior._taken(np.flatnonzero(alive))
            fit = prior._maximised(points, shares[alive])
        return fit

    def _taken(self, places: AnyArray) -> "Mixture":
        if np.array_equal(places, np.arange(len(self))):
            return self
        return Mixture(self.weights[places], self.centres[places], self.factors[places])

    def _maximised(self, points: Array, shares: Array) -> "Mixture":
        """Each component's present shape counts as a few points, so that none can collapse."""
        dimensions, totals = points.shape[1], shares.sum(axis=1)
        centres, factors = shares @ points / totals[:, None], np.empty(self.factors.shape)
        for component, share in enumerate(shares):
            offsets = self._inverses[component] @ (points - centres[component]).T
            trust = 1 / (1 + dimensions / effective_size(share))
            scatter = trust / totals[component] * (offsets * share) @ offsets.T
            scatter += (1 - trust + 1e-12 * scatter.trace()) * np.eye(dimensions)
            factors[component] = self.factors[component] @ np.linalg.cholesky(scatter)
        return replace(self, weights=totals / totals.sum(), centres=centres, factors=factors)

    def _split(self, points: Array, shares: Array, components: int) -> tuple["Mixture", Array]:
        """Halve the most bent components, across the direction that their third moments lie in."""
        bends, sides = [], []
        for component, share in enumerate(shares):
            columns = self.whitened(points, component)
            bounded = columns / np.sqrt(1 + np.mean(columns**2, axis=0) / 4)  # or outliers decide
            moments = np.array([(bounded * (row * share)) @ bounded.T for row in bounded])
            flat = moments.reshape(len(moments), -1)
            sizes, directions = np.linalg.eigh(flat @ flat.T)
            bends.append(sizes[-1] / max(share.sum(), 1e-300))
            sides.append(directions[:, -1] @ columns > 0)
        chosen = np.argsort(np.negative(bends), kind="stable")[: components - len(self)]
        halves = shares[chosen] * np.array(sides)[chosen]
        shares = np.concatenate([shares, halves])
        shares[chosen] -= halves
        return self._taken(np.concatenate([np.arange(len(self)), chosen])), shares
