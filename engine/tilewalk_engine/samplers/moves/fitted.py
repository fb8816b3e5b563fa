"""An independent draw from Student-t distributions fitted in warm-up, one for each mode.

Tierney (1994), "Markov chains for exploring posterior distributions", section 2.3.3.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tilewalk_engine.backends.move_steps import Tuned
from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.graph.arrays import concatenate, count, index, matmul, reduce, reshape
from tilewalk_engine.graph.maths import cos, exp, log, log1p, sin, sqrt, square, where
from tilewalk_engine.graph.node import Node
from tilewalk_engine.samplers.ellipsoid import Ellipsoid
from tilewalk_engine.samplers.fit import refit
from tilewalk_engine.samplers.moves.move import Given, Move
from tilewalk_engine.samplers.sampler import Options


def _pairs(dimensions: int) -> int:
    return (dimensions + 1) // 2


def _freedom(dimensions: int) -> int:
    """About 10 + D: with fewer, the radius would vary far more than a posterior's does."""
    return 10 + 2 * _pairs(dimensions)


def _standard_draw(uniforms: Node, dimensions: int) -> Node:
    pairs, freedom = _pairs(dimensions), _freedom(dimensions)
    radii = sqrt(-2 * log(index(uniforms, slice(1, 1 + pairs))))
    angles = 2 * math.pi * index(uniforms, slice(1 + pairs, 1 + 2 * pairs))
    normals = index(concatenate([radii * cos(angles), radii * sin(angles)]), slice(0, dimensions))
    chi_squared = -2 * reduce("add", log(index(uniforms, slice(1 + 2 * pairs, None))))
    return normals * sqrt(count(freedom) / chi_squared)


def _log_kernel(whitened: Node) -> Node:
    dimensions = whitened.shape[-1]
    distance = reduce("add", square(whitened), -1) / count(_freedom(dimensions))
    return -0.5 * count(_freedom(dimensions) + dimensions) * log1p(distance)


def _log_density(given: Given, position: Node) -> Node:
    offsets = index(position - given.tuned["centres"], slice(None), None)
    whitened = reduce("add", given.tuned["whiteners"] * offsets, -1)
    parts = given.tuned["log_peaks"] + _log_kernel(whitened)
    highest = reduce("maximum", parts)
    return highest + log(reduce("add", exp(parts - highest)))


@dataclass
class Fitted(Move):
    components: list[Ellipsoid]
    weights: Array
    arms: int = 0  # the last components, which are never refitted

    partners = 0
    warmup_share = policy.FITTED_SHARE
    needs_warmup = True
    triangular = ("factors", "whiteners")

    @classmethod
    def first(cls, modes: list[Ellipsoid], options: Options) -> Self:
        """The proposal begins as the search's Laplace approximations."""
        return cls(list(modes), np.full(len(modes), 1 / len(modes)))

    def arrays(self) -> Tuned:
        parts = self.components
        return {
            "centres": np.array([part.centre for part in parts]),
            "factors": np.array([part.metric.dense.factor for part in parts]),
            "whiteners": np.array([part.metric.dense.whitener for part in parts]),
            "log_peaks": np.log(self.weights) - [part.metric.log_volume for part in parts],
            "edges": np.concatenate([[0], np.cumsum(self.weights)[:-1], [1]]),
        }

    @staticmethod
    def uniforms(dimensions: int) -> int:
        return 1 + 2 * _pairs(dimensions) + _freedom(dimensions) // 2

    @staticmethod
    def propose(given: Given) -> tuple[Node, Node]:
        centres, edges = given.tuned["centres"], given.tuned["edges"]
        modes, dimensions = centres.shape
        standard = _standard_draw(given.uniforms, dimensions)
        factors = reshape(given.tuned["factors"], (modes * dimensions, dimensions))
        in_each_mode = centres + reshape(matmul(factors, standard), centres.shape)
        pick = index(given.uniforms, 0)
        chosen = (index(edges, slice(0, -1), None) <= pick) & (
            pick < index(edges, slice(1, None), None)
        )
        proposal = reduce("add", where(chosen, in_each_mode, 0), 0)
        if modes == 1:  # the draw is its own whitened offset
            forward = index(given.tuned["log_peaks"], 0) + _log_kernel(standard)
        else:
            forward = _log_density(given, proposal)
        return proposal, _log_density(given, given.position) - forward

    def adapted(self, points: Array, acceptance: float | None) -> Self:
        own = len(self.components) - self.arms
        parts, shares = refit(self.components[:own], points)
        weights = np.append(self.weights[:own].sum() * shares, self.weights[own:])
        return replace(self, components=parts + self.components[own:], weights=weights)

    def add_arms(self, arms: list[Ellipsoid], weights: Array) -> None:
        self.components, self.arms = self.components + arms, len(arms)
        share = policy.ARMS_WEIGHT
        self.weights = np.append((1 - share) * self.weights, share * weights)

    @staticmethod
    def standardised(tuned: Tuned, origin: Array, scale: Array) -> Tuned:
        return {
            "centres": (tuned["centres"] - origin) / scale,
            "factors": tuned["factors"] / scale[:, None],
            "whiteners": tuned["whiteners"] * scale,
            "log_peaks": tuned["log_peaks"] + np.log(scale).sum(),
            "edges": tuned["edges"],
        }

    @property
    def work(self) -> int:
        return len(self.components) * self.components[0].centre.size ** 2
