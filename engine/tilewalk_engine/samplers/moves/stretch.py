"""The stretch move: along the line through the walker and a partner.

Goodman and Weare (2010), "Ensemble samplers with affine invariance", section 2.
"""

from tilewalk_engine.graph.arrays import count, index
from tilewalk_engine.graph.maths import log, square
from tilewalk_engine.graph.node import Node
from tilewalk_engine.samplers.moves.move import Given, Move


def propose(given: Given) -> tuple[Node, Node]:
    scale, partner = given.tuned["stretch_scale"], given.partners[0]
    z = square((scale - 1) * index(given.uniforms, 0) + 1) / scale
    return partner + z * (given.position - partner), count(given.position.size - 1) * log(z)


MOVE = Move(propose, partners=1, uniforms=lambda _: 1, warmup_share=0.15, least_share=0.05)
