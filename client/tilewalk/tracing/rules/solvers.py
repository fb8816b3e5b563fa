"""SciPy's integrals, roots and differential equations."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from tilewalk.tracing import graph
from tilewalk.tracing.graph import Node
from tilewalk.tracing.paths import doubt, refuse
from tilewalk.tracing.solving import solver_node
from tilewalk.tracing.symbol import node_of, plain, unwrap, varies, wrap

SOLVERS: dict[str, Callable[..., Any]] = {}
_FOR_SPEED_ALONE = {"Dfun", "col_deriv", "ml", "mu", "jac", "jac_sparsity", "lband", "uband"}


def _number(value: Any) -> Node:
    return graph.reshape(graph.as_number(node_of(value)), ())


def _bound(function: Any, args: Any) -> Callable[..., Any]:
    extra = args if isinstance(args, tuple) else (args,)
    return lambda *own: function(*own, *extra)


def _options(name: str, given: dict[str, Any], known: str) -> dict[str, Any]:
    """Those that steer SciPy's steps, which the check of the model repeats."""
    options = {w: v for w, v in given.items() if v is not None and w not in _FOR_SPEED_ALONE}
    for word, value in options.items():
        if varies(value) or (word not in known.split() and np.any(value)):
            refuse(f"`{name}` is not traced with this `{word}`.", "Leave it out.")
    return {w: np.asarray(unwrap(v)).tolist() for w, v in options.items() if w in known.split()}


def _between(
    operation: str, function: Any, low: Any, high: Any, method: str, options: dict[str, Any]
) -> Any:
    limits = [_number(low), _number(high)]
    return wrap(solver_node(operation, function, [()], limits, (), method, options))


def _quad(func: Any, a: Any, b: Any, args: Any = (), *, points: Any = None, **given: Any) -> Any:
    function = _bound(func, args)
    options = _options("quad", given, "epsabs epsrel limit")
    ends = [a, b]
    if points is not None:
        inner = np.clip(np.sort(plain(points)), np.minimum(a, b), np.maximum(a, b))
        ends[1:1] = np.where(b < a, inner[::-1], inner)
    return sum(_between("quad", function, *pair, "quad", options) for pair in pairwise(ends)), 0.0


def _dblquad(func: Any, a: Any, b: Any, gfun: Any, hfun: Any, args: Any = (), **given: Any) -> Any:
    options, function = _options("dblquad", given, "epsabs epsrel"), _bound(func, tuple(args))

    def strip(x: Any) -> Any:
        low, high = (end(x) if callable(end) else end for end in (gfun, hfun))
        return _between("quad", lambda y: function(y, x), low, high, "quad", options)

    return _between("quad", strip, a, b, "quad", options), 0.0


def _root(method: str, f: Any, a: Any, b: Any, args: Any = (), **given: Any) -> Any:
    options = _options(method, given, "xtol rtol maxiter disp")
    return _between("root", _bound(f, args), a, b, method, options)


def _path(function: Any, y0: Any, t0: Any, times: Any, method: str, options: dict[str, Any]) -> Any:
    first, at = (graph.as_number(node_of(x)) for x in (y0, times))
    first = graph.reshape(first, (first.size,))
    shapes, given = [(), first.shape], [first, _number(t0), at]
    return wrap(
        solver_node("ode", function, shapes, given, (*at.shape, first.size), method, options)
    )


def _odeint(
    func: Any, y0: Any, t: Any, args: Any = (), *, tfirst: bool = False, **given: Any
) -> Any:
    bound = _bound(func, args)
    function = bound if tfirst else lambda time, y: bound(y, time)
    options = _options("odeint", given, "rtol atol tcrit h0 hmax hmin mxstep")
    return _path(function, y0, plain(t)[0], t, "odeint", options)


class _Solution:
    """What `solve_ivp` gives. A solve that fails is NaN, which rejects the point."""

    success, status, message = True, 0, ""

    def __init__(self, at: Callable[[Any], Any], times: Any) -> None:
        self.sol, self.t, self.y = at, times, at(times)

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)


def _solve_ivp(
    fun: Any,
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    dense_output: bool = False,
    *,
    args: Any = None,
    **given: Any,
) -> Any:
    function, (t0, end) = _bound(fun, tuple(args or ())), t_span
    if given.get("events"):
        refuse("`solve_ivp` is not traced with `events`.", "Switch the rates with an `if`.")
    options = _options("solve_ivp", given, "rtol atol max_step first_step")
    name = getattr(unwrap(method), "__name__", method)

    def at(times: Any) -> Any:
        stops_there = varies((end, times)) or np.ravel(unwrap(times))[-1] == end
        own = options if stops_there else options | {"end": float(end)}
        return _path(function, y0, t0, times, name, own).T

    if t_eval is None:
        doubt("Without `t_eval`, the traced solution has only its first and last times.")
    return _Solution(at, plain([t0, end] if t_eval is None else t_eval))


SOLVERS |= {"quad": _quad, "dblquad": _dblquad, "odeint": _odeint, "solve_ivp": _solve_ivp}
SOLVERS |= {name: partial(_root, name) for name in ("brentq", "brenth", "ridder", "bisect")}
