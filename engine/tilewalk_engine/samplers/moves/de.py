"""Differential evolution: a step along the difference of two partners.

Ter Braak (2006), "A Markov Chain Monte Carlo version of the genetic algorithm Differential
Evolution: easy Bayesian computing for real parameter spaces". The step's length is random in
place of the paper's added noise, which would need a scale for each parameter.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tilewalk_engine.backends.move_steps import Tuned
from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.graph.arrays import count, index
from tilewalk_engine.graph.maths import exp, sqrt, where
from tilewalk_engine.graph.node import Node, as_node
from tilewalk_engine.samplers.ellipsoid import Ellipsoid
from tilewalk_engine.samplers.moves.move import Given, Move
from tilewalk_engine.samplers.sampler import Options


@dataclass
class DifferentialEvolution(Move):
    scale: float  # of the paper's length

    partners = 2
    warmup_share = policy.DE_SHARE

    @classmethod
    def first(cls, modes: list[Ellipsoid], options: Options) -> Self:
        return cls(1.0)

    def arrays(self) -> Tuned:
        return {"scale": np.array(self.scale)}

    @staticmethod
    def uniforms(dimensions: int) -> int:
        return 2

    @staticmethod
    def propose(given: Given) -> tuple[Node, Node]:
        kind, jitter = index(given.uniforms, 0), index(given.uniforms, 1) - 0.5
        usual = given.tuned["scale"] * (2.38 / math.sqrt(2)) / sqrt(count(given.position.size))
        length = where(kind < policy.DE_WHOLE_DIFFERENCES, 1 + 1e-4 * jitter, usual * exp(jitter))
        return given.position + length * (given.partners[0] - given.partners[1]), as_node(0)

    def adapted(self, points: Array, acceptance: float | None) -> Self:
        if acceptance is None:
            return self
        change = np.clip(np.sqrt(acceptance / policy.DE_ACCEPTANCE), *policy.DE_SCALE_CHANGE)
        return replace(self, scale=float(np.clip(self.scale * change, *policy.DE_SCALE)))
