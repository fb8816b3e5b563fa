"""Initial value problems, in steps that adapt to each walker and end on each of the given times.

The gradient comes from the forward sensitivities, which are solved for to the same tolerance.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.loop import Loop, carry
from tilewalk_engine.graph.maths import equal, maximum, minimum, not_equal, sqrt, where
from tilewalk_engine.graph.node import Node, as_node, as_number
from tilewalk_engine.graph.scan import result, scan_for, scan_node
from tilewalk_engine.graph.solvers.control import call, for_all, for_each, repeat_while
from tilewalk_engine.graph.solvers.dormand_prince import DormandPrince
from tilewalk_engine.graph.solvers.radau import Radau
from tilewalk_engine.graph.solvers.solve import Settings, identity, solved
from tilewalk_engine.graph.solvers.subgraph import closed, placeholder
from tilewalk_engine.graph.solvers.system import Method, System, largest

_START, _FIRST_TIME, _TIMES = range(3)  # places among the arguments; the function's own follow
_USUAL_STEPS = 50  # beside one for each time
_SAFETY, _LEAST_FACTOR, _MOST_FACTOR = 0.85, 0.2, 8  # of a change in the step
_SHORTEST = 4 * float(np.finfo(float).eps)  # step, as a share of the time


def ode(
    f: Callable[[Node, Node], Node],
    y0: Node,
    t0: Node,
    times: Node,
    settings: Settings,
    *,
    stiff: bool = False,
) -> Node:
    """The solution at each time, of shape (*times.shape, *y0.shape)."""
    if t0.size != 1:
        raise Fault("shapes", f"`t0` must be one number, not of shape {t0.shape}.")
    shape = (*times.shape, *y0.shape)
    if not math.prod(shape):
        return arrays.filled(shape, 0)
    t, y = placeholder(), placeholder((y0.size,))
    slope = as_number(f(t, arrays.reshape(y, y0.shape)))
    if slope.shape != y0.shape and not slope.size == y0.size == 1:
        raise Fault(
            "shapes",
            f"The function returns the shape {slope.shape}, but `y0` has {y0.shape}. "
            "It must return one rate for each element of `y0`.",
        )
    function, captured = closed([t, y], arrays.flatten(slope))
    method: Method = Radau() if stiff else DormandPrince()

    def solver(inputs: Sequence[Node]) -> Node:
        system, z = System(function, inputs[3:], settings), _column(inputs[_START])
        solution = _integrate(system, method, z, inputs[_FIRST_TIME], inputs[_TIMES], settings)
        return arrays.reshape(solution, solution.shape[:2])

    def rule(inputs: Sequence[Node], solution: Node, active: tuple[int, ...]) -> Node:
        (y0, t0, times), given = inputs[:3], inputs[3:]
        parts, places = [], [place for place in active if place != _TIMES]
        first = {
            _START: lambda: identity(y0.size),
            _FIRST_TIME: lambda: _column(-call(function, t0, y0, *given)),
        }
        if places:
            columns = [
                first[k]() if k in first else arrays.filled((y0.size, inputs[k].size), 0)
                for k in places
            ]
            sizes = abs(arrays.concatenate([arrays.flatten(inputs[k]) for k in places]))
            own = [place - 1 for place in places if place > _TIMES]
            system = System(function, given, settings, own, where(sizes > 0, sizes, 1))
            z = arrays.concatenate([_column(y0), *columns], 1)
            whole = _integrate(system, method, z, t0, times, settings)
            edge = 1 + sum(inputs[k].size for k in places if k < _TIMES)
            parts = [arrays.along(whole, 2, part) for part in (slice(1, edge), slice(edge, None))]
        if _TIMES in active:
            slopes = for_each(lambda t, y: _column(call(function, t, y, *given)), times, solution)
            parts.insert(1, slopes)
        return arrays.concatenate(parts, 2)

    times = arrays.flatten(as_number(times))
    order = None if times.value is None else np.argsort(times.value, kind="stable")
    if order is not None and (np.diff(order) == 1).all():
        order = None
    arguments = [
        arrays.flatten(as_number(y0)),
        arrays.reshape(as_number(t0), ()),
        times if order is None else arrays.take(times, order),
    ]
    rows = [for_all(argument) for argument in (*arguments, *captured)]
    solution = solved("ode", function, settings, rows, solver, rule, _TIMES)
    if order is not None:
        solution = arrays.index(solution, 0, np.argsort(order))
    return arrays.reshape(solution, shape)


def _column(x: Node) -> Node:
    return arrays.reshape(x, (x.size, 1))


def _first_step(system: System, t0: Node, z: Node, times: Node) -> Node:
    """One in which y changes by a hundredth. It is NaN if the slope is."""
    y = arrays.along(z, 1, slice(1))
    tolerance = arrays.along(system.tolerance(z), 1, slice(1))
    pace = largest(system.slope(t0, y) / tolerance) / maximum(largest(y / tolerance), 1)
    distances = abs(times - t0)
    span = largest(where(distances < math.inf, distances, 0))
    return maximum(0.01 / maximum(pace, 1 / span), 1e3 * _SHORTEST * abs(t0) + 1e-12 * span)


def _integrate(
    system: System, method: Method, z0: Node, t0: Node, times: Node, settings: Settings
) -> Node:
    """The state at each time, or NaN. A time that lies behind is reached from the start again."""
    loop = Loop(None, np.array([0, times.size]))
    goal = loop.row(times)
    first = [t0, _first_step(system, t0, z0, times), z0, *method.first_memory(system, t0, z0)]
    first = [as_node(settings.max_steps), *first]
    states = [loop.state_like(each) for each in first]

    def going(left: Node, t: Node, h: Node, *_: Node) -> Node:
        return not_equal(t, goal) & (h > _SHORTEST * abs(t)) & (left > 0)

    def step(left: Node, t: Node, h: Node, z: Node, *memory: Node) -> list[Node]:
        distance = abs(goal - t)
        arrives = distance <= 1.05 * h  # a little more, rather than leave a sliver
        length = where(arrives | not_equal(goal, goal), distance, h)
        signed = where(goal < t, -length, length)
        reached, error, new_memory = method.attempt(system, t, z, signed, memory)
        ok = (error <= 1) & (largest(reached) < math.inf)
        factor = minimum(_SAFETY / sqrt(sqrt(error)), where(ok, _MOST_FACTOR, _SAFETY))
        proposed = length * where(factor > _LEAST_FACTOR, factor, _LEAST_FACTOR)
        return [
            left - as_number(~(ok & arrives)),
            where(ok, where(arrives, goal, t + signed), t),
            where(ok & arrives & (factor > 1), maximum(h, proposed), proposed),
            *(where(ok, *pair) for pair in zip([reached, *new_memory], [z, *memory], strict=True)),
        ]

    left, now = states[:2]
    is_behind = ((goal < now) & (t0 < now)) | ((goal > now) & (t0 > now))
    begun = [where(is_behind, *pair) for pair in zip(first[1:], states[1:], strict=True)]
    usual = 1 + math.ceil(_USUAL_STEPS / times.size)
    following = repeat_while(going, step, [left, *begun], most=settings.max_steps + 1, usual=usual)
    recorded = where(equal(following[1], goal), following[3], math.nan)
    recurrence = {s: carry(s, a, b) for s, a, b in zip(states, first, following, strict=True)}
    return result(scan_node(scan_for([recorded], recurrence)), recorded)
