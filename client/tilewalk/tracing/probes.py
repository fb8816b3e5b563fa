"""The points at which a traced model is compared with the function."""

import numpy as np

from tilewalk.tracing import graph
from tilewalk.tracing.bounds import Parts, tighten
from tilewalk.tracing.graph import Array, Node

_SCATTERED, _IN_THE_BOX, _AT_THRESHOLDS, _STARTS = 100, 40, 80, 8  # a server takes 256


def _thresholds(parts: Parts, theta: Node) -> list[tuple[int, float]]:
    """The numbers with which single parameters are compared, as bounds or in any other test."""
    pairs = [parts.low, parts.high]
    for node in graph.in_order([parts.density]):
        if node.boolean and not node.shape:
            ends = np.full(theta.size, -np.inf), np.full(theta.size, np.inf)
            pairs += ends if tighten(node, True, theta, *ends) else ()
    return sorted({(int(i), float(p[i])) for p in pairs for i in np.flatnonzero(np.isfinite(p))})


def probes(starts: Array, parts: Parts, theta: Node) -> Array:
    """Near the start at every scale, across the bounds, and on both sides of each threshold.

    The kinds are shuffled, so that the first few are a fair sample when time is short.
    """
    generator = np.random.default_rng(0)
    low, high, centre = parts.low, parts.high, starts[0]
    scale = np.maximum(np.abs(centre), np.ptp(starts, axis=0))
    scale = np.where(scale > 0, scale, 1.0)

    shape = (_SCATTERED, centre.size)
    steps = 10 ** generator.uniform(-6, 1, (_SCATTERED, 1)) * generator.standard_normal(shape)
    # A start near zero says nothing of a parameter's size, so some steps ignore it.
    steps *= np.where(generator.random((_SCATTERED, 1)) < 0.7, scale, np.maximum(scale, 1))
    scattered = centre + steps
    # With many bounds, nearly every long step would leave one, and test nothing else.
    kept_in = ((scattered <= low) | (scattered >= high)) & (generator.random((_SCATTERED, 1)) < 0.7)
    scattered = np.where(kept_in, centre, scattered)

    least = np.where(np.isfinite(low), low, centre - 3 * scale)
    most = np.where(np.isfinite(high), high, centre + 3 * scale)
    fractions = generator.random((_IN_THE_BOX, centre.size))
    in_the_box = least * (1 - fractions) + most * fractions

    beside = []
    thresholds = _thresholds(parts, theta)
    for pick in generator.permutation(len(thresholds))[: _AT_THRESHOLDS // 4]:
        place, threshold = thresholds[pick]
        for share in (-0.3, -1e-4, 1e-4, 0.3):
            beside.append(point := centre.copy())
            point[place] = threshold + share * (abs(centre[place] - threshold) or scale[place])

    others = generator.permutation(np.vstack([scattered, in_the_box, *beside]))
    points: Array = np.vstack([starts[:_STARTS], others])
    # Bounds are open in a model, whichever they were in the function.
    return np.delete(points, np.any((points == low) | (points == high), axis=1), axis=0)
