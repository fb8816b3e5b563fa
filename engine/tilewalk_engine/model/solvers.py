"""The functions of the language that take a function: their arguments, defaults and checks."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tilewalk_engine.common import policy
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph.node import Node
from tilewalk_engine.graph.solvers import ode, quadrature, roots
from tilewalk_engine.graph.solvers.solve import Settings
from tilewalk_engine.model import values
from tilewalk_engine.model.values import Value

_TIGHTEST = 1e-14  # below this, rounding errors are taken for the method's


def settings_for(
    name: str,
    line: int,
    rtol: Node | None,
    atol: Node | None,
    max_steps: Node | None,
    size: int = 1,
) -> Settings:
    """`atol` may have `size` elements."""
    usual_rtol, usual_atol, usual_steps = policy.SOLVER_DEFAULTS[name]
    relative = np.asarray(usual_rtol if rtol is None else values.known(rtol, "`rtol`"), float)
    absolute = np.asarray(usual_atol if atol is None else values.known(atol, "`atol`"), float)
    steps = usual_steps if max_steps is None else values.integer(max_steps, "`max_steps`")
    if relative.size != 1 or not 0 <= relative.item() < 1:
        raise Fault("argument", "`rtol` must be one number from 0 to below 1, such as 1e-8.")
    if absolute.size not in (1, size) or not ((absolute >= 0) & (absolute < np.inf)).all():
        each = ", or one for each element of `y0`" * (size > 1)
        raise Fault("argument", f"`atol` must be one finite number that is not negative{each}.")
    if not 1 <= steps <= policy.MOST_SOLVER_STEPS:
        raise Fault("argument", f"`max_steps` must be from 1 to {policy.MOST_SOLVER_STEPS:,}.")
    own = absolute.item() if absolute.size == 1 else absolute.ravel()
    return Settings(max(relative.item(), _TIGHTEST), own, steps, line=line)


def _bound(f: Value, args: tuple[Value, ...]) -> Callable[..., Node]:
    function = values.function(f)
    return lambda *own: values.array(function(*own, *args))


def _ode(
    f: Value,
    y0: Node,
    t0: Node,
    times: Node,
    *args: Value,
    rtol: Node | None = None,
    atol: Node | None = None,
    stiff: Node | None = None,
    max_steps: Node | None = None,
) -> Node:
    settings = settings_for("ode", values.function(f).line, rtol, atol, max_steps, y0.size)
    is_stiff = stiff is not None and bool(values.integer(stiff, "`stiff`"))
    for name, node in {"t0": t0, "times": times}.items():
        if node.value is not None and node.missing is None and not np.isfinite(node.value).all():
            raise Fault("argument", f"`{name}` must be finite. For a steady state, use `root`.")
    return ode.ode(_bound(f, args), y0, t0, times, replace(settings, stiff=is_stiff))


def _between_limits(name: str, solver: Callable[..., Node]) -> Callable[..., Node]:
    def function(
        f: Value,
        low: Node,
        high: Node,
        *args: Value,
        rtol: Node | None = None,
        atol: Node | None = None,
        max_steps: Node | None = None,
    ) -> Node:
        limits = (x.value for x in (low, high) if x.value is not None)
        if name == "root" and any(np.isinf(limit).any() for limit in limits):
            raise Fault("argument", "`root` needs finite limits, at which `f` has opposite signs.")
        settings = settings_for(name, values.function(f).line, rtol, atol, max_steps)
        return solver(_bound(f, args), low, high, settings)

    return function


SOLVERS: dict[str, Callable[..., Node]] = {
    "ode": _ode,
    "quad": _between_limits("quad", quadrature.quad),
    "root": _between_limits("root", roots.root),
}
