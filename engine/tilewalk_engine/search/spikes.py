"""Starts on narrow peaks that the model's structure reveals, and that no candidate would hit.

A spike is a term of a sum, such as a mixture's component, that is negligible nearly everywhere.
Its logarithm still slopes towards it from any distance, so a climb follows that.
"""

import numpy as np

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.maths import log
from tilewalk_engine.graph.node import Node, as_node, building, in_order
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.graph.unrolling import steps_to_unroll, unrolled
from tilewalk_engine.model.model import Model
from tilewalk_engine.samplers.mode import Modes
from tilewalk_engine.samplers.posterior import Posterior
from tilewalk_engine.search.climb import climb

_PEAKED = {"square", "abs", "power", "multiply"}


def _exponents(model: Model) -> list[Node]:
    """The logarithms of terms that may be spikes, as shares of the sums that they are in.

    A share is at most 1, so a climb on it is not drawn to where the other terms merely vanish.
    """
    totals = [
        unrolled(total) if steps_to_unroll(total) <= policy.SPIKE_LOOP_STEPS else total
        for total in model.totals[:2]
    ]
    parameters = {parameter.value for parameter in model.parameters}
    most, found = max(policy.SPIKE_ELEMENTS, model.dimensions), []
    peaked: set[Node] = set()
    for node in in_order(totals, parameters):
        if node.value is not None or node in parameters:
            continue
        if _is_curved(node) or peaked.intersection(node.arguments):
            peaked.add(node)
        if node.size > most or not peaked.intersection(node.arguments):
            continue
        if node.operation == "exp":
            found.append(node.arguments[0])
        elif node.operation == "logaddexp":
            found += [term - node for term in node.arguments]
        elif node.operation == "log" and (total := node.arguments[0]).operation == "add":
            quotients = (term for term in total.arguments if term.operation == "divide")
            found += [log(term) - node for term in quotients if term in peaked]  # as Lorentzians
    return found


def _is_curved(node: Node) -> bool:
    if node.operation == "multiply":
        return all(argument.value is None for argument in node.arguments)
    return node.operation in _PEAKED or node.operation.startswith("log")


def spike_starts(
    posterior: Posterior, modes: Modes, generator: np.random.Generator, *, rough: bool
) -> Array:
    """From the real modes, to where a term that is negligible in them is largest."""
    model = posterior.model
    starts = [np.empty((0, model.dimensions))]
    with building(posterior.limits.for_passes()):
        if not (terms := _exponents(model)):
            return starts[0]
        exponents = arrays.concatenate([arrays.flatten(term) for term in terms])
    centres = np.array([mode.extent.centre for mode in modes.real])
    (values,) = evaluate([exponents], {model.position: centres.T})
    hidden = np.argwhere((values < -policy.SHALLOW_VALLEY) & np.isfinite(values))
    chosen = generator.permutation(hidden)[: policy.SPIKE_CLIMBERS]
    for place in np.unique(chosen[:, 0]):
        with building(posterior.limits.for_passes()):
            tilt = arrays.stack([as_node(0), arrays.take(exponents, np.array(place)), as_node(0)])
            tilted = posterior.with_density(posterior.density + tilt)
        own = centres[chosen[chosen[:, 0] == place, 1]]
        starts.append(climb(tilted, own, generator, rough=rough).ends.points)
    points = np.concatenate(starts)
    return points[np.isfinite(posterior.log_density(points))]
