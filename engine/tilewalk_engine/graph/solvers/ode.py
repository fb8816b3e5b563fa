"""Initial value problems, in steps that adapt to each walker and end on each of the given times.

The gradient comes from the forward sensitivities, which are solved for to the same tolerance.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.maths import where
from tilewalk_engine.graph.node import Node, as_number
from tilewalk_engine.graph.solvers.control import call, for_all, for_each
from tilewalk_engine.graph.solvers.dormand_prince import DormandPrince
from tilewalk_engine.graph.solvers.radau import Radau
from tilewalk_engine.graph.solvers.solve import Settings, identity, solved
from tilewalk_engine.graph.solvers.stepping import integrate
from tilewalk_engine.graph.solvers.subgraph import closed, placeholder
from tilewalk_engine.graph.solvers.system import Method, System

_START, _FIRST_TIME, _TIMES = range(3)  # places among the arguments; the function's own follow


def ode(
    f: Callable[[Node, Node], Node], y0: Node, t0: Node, times: Node, settings: Settings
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
    method: Method = Radau() if settings.stiff else DormandPrince()

    def solver(inputs: Sequence[Node]) -> Node:
        system, z = System(function, inputs[3:], settings), _column(inputs[_START])
        solution = integrate(system, method, z, inputs[_FIRST_TIME], inputs[_TIMES], settings)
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
            whole = integrate(system, method, z, t0, times, settings)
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
