"""Differential evolution: a step along the difference of two partners.

Ter Braak (2006), "A Markov Chain Monte Carlo version of the genetic algorithm Differential
Evolution: easy Bayesian computing for real parameter spaces". The step's length is random in
place of the paper's added noise, which would need a scale for each parameter.
"""

import math

from tilewalk_engine.graph.arrays import count, index
from tilewalk_engine.graph.maths import exp, sqrt, where
from tilewalk_engine.graph.node import Node, as_node
from tilewalk_engine.samplers.moves.move import Given, Move

_WHOLE_DIFFERENCES = 0.1  # these can carry a walker from one mode to another


def propose(given: Given) -> tuple[Node, Node]:
    kind, jitter = index(given.uniforms, 0), index(given.uniforms, 1) - 0.5
    usual = given.tuned["de_scale"] * (2.38 / math.sqrt(2)) / sqrt(count(given.position.size))
    length = where(kind < _WHOLE_DIFFERENCES, 1 + 1e-4 * jitter, usual * exp(jitter))
    return given.position + length * (given.partners[0] - given.partners[1]), as_node(0)


MOVE = Move(propose, partners=2, uniforms=lambda _: 2, warmup_share=0.35, least_share=0.15)
