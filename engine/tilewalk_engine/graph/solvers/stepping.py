"""Chooses the steps of a differential equation, so that they end on each of the given times."""

import math

import numpy as np

from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.loop import Loop, carry
from tilewalk_engine.graph.maths import equal, maximum, minimum, not_equal, sqrt, where
from tilewalk_engine.graph.node import Node, as_node, as_number
from tilewalk_engine.graph.scan import result, scan_for, scan_node
from tilewalk_engine.graph.solvers.control import repeat_while
from tilewalk_engine.graph.solvers.solve import Settings
from tilewalk_engine.graph.solvers.system import Method, System, largest

_USUAL_STEPS = 50  # beside one for each time
_SAFETY, _LEAST_FACTOR, _MOST_FACTOR = 0.85, 0.2, 8  # of a change in the step
_SHORTEST = 4 * float(np.finfo(float).eps)  # step, as a share of the time


def integrate(
    system: System, method: Method, z0: Node, t0: Node, times: Node, settings: Settings
) -> Node:
    """The state at each time, or NaN. A time that lies behind is reached from the start again."""
    loop = Loop(None, np.array([0, times.size]))
    goal = loop.row(times)

    def going(left: Node, t: Node, h: Node, *_: Node) -> Node:
        return not_equal(t, goal) & (h > _SHORTEST * abs(t)) & (left > 0)

    def step(left: Node, t: Node, h: Node, cap: Node, z: Node, *memory: Node) -> list[Node]:
        """`h` is the length that the error allows, and `cap` one that stops short of a switch."""
        distance = abs(goal - t)
        arrives = distance <= minimum(1.05 * h, cap)  # a little more, rather than leave a sliver
        length = where(arrives | not_equal(goal, goal), distance, minimum(h, cap))
        end = where(arrives, goal, t + where(goal < t, -length, length))
        reached, error, learned = method.attempt(system, t, z, end - t, memory)
        is_early, cap = as_node(False), as_node(math.inf)
        if system.switches:
            shares = system.crossing(t, z, end, reached)
            share = arrays.reduce("minimum", shares)
            gap = maximum(0.01 * settings.rtol * minimum(h, abs(goal - t0)), 4 * _SHORTEST * abs(t))
            passes = (share <= 1) & (length <= 8 * gap)
            is_early = (share <= 1) & ~passes
            cap = where(is_early, maximum(share * length - 0.5 * gap, 2 * gap), cap)
            reached = where(passes, system.across(shares, t, z, end, reached), reached)
            fresh = method.first_memory(system, end, reached)
            learned = [where(passes, *pair) for pair in zip(fresh, learned, strict=True)]
            error = where(passes, 0, error)
        ok = (error <= 1) & (largest(reached) < math.inf) & ~is_early
        factor = minimum(_SAFETY / sqrt(sqrt(error)), where(ok, _MOST_FACTOR, _SAFETY))
        proposed = length * where(factor > _LEAST_FACTOR, factor, _LEAST_FACTOR)
        proposed = where(ok & (factor > 1), maximum(h, proposed), proposed)
        return [
            left - as_number(~(ok & arrives)),
            where(ok, end, t),
            where(is_early, 0.5 * h, proposed),  # the crossing may be a long step's own error
            cap,
            *(where(ok, *pair) for pair in zip([reached, *learned], [z, *memory], strict=True)),
        ]

    first = [as_node(settings.max_steps), t0, _first_step(system, t0, z0, times), as_node(math.inf)]
    first += [z0, *method.first_memory(system, t0, z0)]
    states = [loop.state_like(each) for each in first]
    left, now = states[:2]
    is_behind = ((goal < now) & (t0 < now)) | ((goal > now) & (t0 > now))
    begun = [where(is_behind, *pair) for pair in zip(first[1:], states[1:], strict=True)]
    usual = 1 + math.ceil(_USUAL_STEPS / times.size)
    following = repeat_while(going, step, [left, *begun], most=settings.max_steps + 1, usual=usual)
    recorded = where(equal(following[1], goal), following[4], math.nan)
    recurrence = {s: carry(s, a, b) for s, a, b in zip(states, first, following, strict=True)}
    return result(scan_node(scan_for([recorded], recurrence)), recorded)


def _first_step(system: System, t0: Node, z: Node, times: Node) -> Node:
    """One in which y changes by a hundredth. It is NaN if the slope is."""
    y = arrays.along(z, 1, slice(1))
    tolerance = arrays.along(system.tolerance(z), 1, slice(1))
    pace = largest(system.slope(t0, y) / tolerance) / maximum(largest(y / tolerance), 1)
    distances = abs(times - t0)
    span = largest(where(distances < math.inf, distances, 0))
    return maximum(0.01 / maximum(pace, 1 / span), 1e3 * _SHORTEST * abs(t0) + 1e-12 * span)
