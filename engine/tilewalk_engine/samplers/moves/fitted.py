"""An independent draw from Student-t distributions fitted in warm-up, one for each mode.

Tierney (1994), "Markov chains for exploring posterior distributions", section 2.3.3.
"""

import math

from tilewalk_engine.graph.arrays import concatenate, count, index, matmul, reduce, reshape
from tilewalk_engine.graph.maths import cos, exp, log, log1p, sin, sqrt, square, where
from tilewalk_engine.graph.node import Node
from tilewalk_engine.samplers.moves.move import Given, Move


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
    parts = given.tuned["log_heights"] + _log_kernel(whitened)
    highest = reduce("maximum", parts)
    return highest + log(reduce("add", exp(parts - highest)))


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
        forward = index(given.tuned["log_heights"], 0) + _log_kernel(standard)
    else:
        forward = _log_density(given, proposal)
    return proposal, _log_density(given, given.position) - forward


MOVE = Move(
    propose,
    partners=0,
    uniforms=lambda dimensions: 1 + 2 * _pairs(dimensions) + _freedom(dimensions) // 2,
    warmup_share=0.5,
    least_share=0.02,
    needs_warmup=True,
)
