"""The stretch move: along the line through the walker and a partner.

Goodman and Weare (2010), "Ensemble samplers with affine invariance", section 2.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tilewalk_engine.backends.move_steps import Tuned
from tilewalk_engine.common import policy
from tilewalk_engine.graph.arrays import count, index
from tilewalk_engine.graph.maths import log, square
from tilewalk_engine.graph.node import Node
from tilewalk_engine.samplers.ellipsoid import Ellipsoid
from tilewalk_engine.samplers.moves.move import Given, Move
from tilewalk_engine.samplers.sampler import Options


@dataclass
class Stretch(Move):
    scale: float

    partners = 1
    warmup_share = policy.STRETCH_SHARE

    @classmethod
    def first(cls, modes: list[Ellipsoid], options: Options) -> Self:
        return cls(options.stretch_scale)

    def arrays(self) -> Tuned:
        return {"scale": np.array(self.scale)}

    @staticmethod
    def uniforms(dimensions: int) -> int:
        return 1

    @staticmethod
    def propose(given: Given) -> tuple[Node, Node]:
        scale, partner = given.tuned["scale"], given.partners[0]
        z = square((scale - 1) * index(given.uniforms, 0) + 1) / scale
        return partner + z * (given.position - partner), count(given.position.size - 1) * log(z)
