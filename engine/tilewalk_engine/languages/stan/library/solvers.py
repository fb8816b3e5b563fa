"""The functions that take a function. A row's `passes` has its callback's types, result last."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from tilewalk_engine.common import policy
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.maths import isnan
from tilewalk_engine.graph.node import Node, as_node, constant
from tilewalk_engine.graph.solvers import ode, quadrature
from tilewalk_engine.graph.solvers.newton import newton
from tilewalk_engine.graph.solvers.solve import Settings
from tilewalk_engine.languages.stan.library.requirements import fail_if, size_fault
from tilewalk_engine.languages.stan.library.table import Callback, row
from tilewalk_engine.languages.stan.types import REAL, VECTOR, Type
from tilewalk_engine.model.solvers import settings_for

_REALS, _INTS = Type("real", 1), Type("int", 1)
_PACKED = "real[], real[], int[]"  # the older solvers' parameters, real data and integer data
_CONTROLS = "real, real, real"
_ADVICE = {
    "ode": "If the solution is finite there, use a `bdf` solver, or looser tolerances",
    "quad": "Check that the integral is finite there, and split it at any singularity inside",
    "root": "Check that there is a solution there, and give a guess that is nearer to it",
}
_FUNCTION_TOLERANCE = 1e-6  # Stan's default


def _settings(name: str, f: Callback, controls: tuple[Node | None, ...]) -> Settings:
    """Programs often allow millions of steps, for which one walker would hold up all the rest."""
    relative, absolute, steps = (*controls, None, None, None)[:3]
    if steps and steps.value is not None:
        steps = constant(np.minimum(np.floor(steps.value), policy.SOLVER_DEFAULTS[name][2] * 10))
    return replace(settings_for(name, f.line, relative, absolute, steps), advice=_ADVICE[name])


def _ode(*, stiff: bool, controls: slice) -> Callable[..., Node]:
    def build(f: Callback, y0: Node, t0: Node, times: Node, *rest: Node) -> Node:
        if not times.size or not y0.size:
            raise size_fault("An ODE needs at least one state and one time.")
        steps = arrays.along(times, 0, slice(1, None)) - arrays.along(times, 0, slice(-1))
        fail_if(~(times > t0), "An ODE's times must be after its initial time")
        fail_if(steps < 0, "An ODE's times must be in order")
        passed = list(rest)
        del passed[controls]
        settings = replace(_settings("ode", f, rest[controls]), stiff=stiff)
        found = ode.ode(lambda t, y: f(t, y, *passed), y0, t0, times, settings)
        fail_if(isnan(found), "The ODE could not be solved")
        return found

    return build


def _adjoint_ode(f: Callback, y0: Node, t0: Node, times: Node, *rest: Node) -> Node:
    """Forward sensitivities give the same gradient. Only the forward controls count."""
    controls = rest[0], arrays.reduce("minimum", rest[1]), rest[6]
    is_stiff = rest[9].value != 1
    return _ode(stiff=is_stiff, controls=slice(3))(f, y0, t0, times, *controls, *rest[11:])


def _root(controls: slice) -> Callable[..., Node]:
    def build(f: Callback, guess: Node, *rest: Node) -> Node:
        """It is found to the last digits, whatever step Stan would stop at."""
        passed, given = list(rest), rest[controls]
        del passed[controls]

        def residual(y: Node) -> Node:
            if (found := f(y, *passed)).shape != y.shape:
                message = f"The system gives {found.size} values for {y.size} unknowns."
                raise size_fault(f"{message} It must give one for each.")
            return found

        if not guess.size:
            return guess
        tolerance = given[1] if given else as_node(_FUNCTION_TOLERANCE)
        found = newton("solve", residual, guess, _settings("root", f, (None, tolerance)))
        fail_if(isnan(found), "The equations could not be solved")
        return found

    return build


def _integral(controls: slice, f: Callback, low: Node, high: Node, *rest: Node) -> Node:
    """`xc` is the distance to the nearer limit, and NaN if one is infinite, as in Stan."""
    passed = list(rest)
    del passed[controls]
    fail_if(low > high, "An integral's lower limit must come first")

    def integrand(x: Node) -> Node:
        nearer = arrays.reduce("minimum", arrays.stack([x - low, high - x]))
        side = 2 * (x - low > high - x) - as_node(1)
        return f(x, side * nearer + 0 * (high - low), *passed)

    found = quadrature.quad(integrand, low, high, _settings("quad", f, rest[controls][:2]))
    fail_if(isnan(found), "The integral could not be found")
    return found


def _map_rect(f: Callback, shared: Node, *shards: Node) -> Node:
    if len({part.shape[0] for part in shards}) > 1:
        raise size_fault("`map_rect` needs its three arrays to be of one length.")
    places = range(shards[0].shape[0])
    results = [f(shared, *(arrays.index(part, i) for part in shards)) for i in places]
    return arrays.concatenate(results) if results else constant(np.zeros(0))


for _names, _stiff in (("rk45 ckrk adams", False), ("bdf", True)):
    for _method in _names.split():
        _start = "function, vector, real, real[]"
        row(
            f"ode_{_method}",
            f"{_start}, ... -> vector[]",
            _ode(stiff=_stiff, controls=slice(0)),
            passes=lambda *given: (REAL, VECTOR, *given[3:], VECTOR),
        )
        row(
            f"ode_{_method}_tol",
            f"{_start}, {_CONTROLS}, ... -> vector[]",
            _ode(stiff=_stiff, controls=slice(3)),
            passes=lambda *given: (REAL, VECTOR, *given[6:], VECTOR),
        )
        _older = f"function, real[], real, real[], {_PACKED}"
        row(
            f"integrate_ode_{_method}" + " integrate_ode" * (_method == "rk45"),
            f"{_older} -> real[][]; {_older}, {_CONTROLS} -> real[][]",
            _ode(stiff=_stiff, controls=slice(3, None)),
            passes=lambda *_: (REAL, _REALS, _REALS, _REALS, _INTS, _REALS),
        )
row(
    "integrate_1d",
    f"function, real, real, {_PACKED} -> real; function, real, real, {_PACKED}, real -> real",
    partial(_integral, slice(3, None)),
    passes=lambda *_: (REAL, REAL, _REALS, _REALS, _INTS, REAL),
)
for _suffix, _count in (("", 0), ("_tol", 3)):
    _controls = f"{_CONTROLS}, " * bool(_count)
    row(
        f"integrate_1d_double_exponential{_suffix} integrate_1d_gauss_kronrod{_suffix}",
        f"function, real, real, {_controls}... -> real",
        partial(_integral, slice(_count)),
        passes=lambda *given, skipped=2 + _count: (REAL, REAL, *given[skipped:], REAL),
    )
    row(
        f"solve_newton{_suffix} solve_powell{_suffix}",
        f"function, vector, {_controls}... -> vector",
        _root(slice(_count)),
        passes=lambda *given, skipped=1 + _count: (VECTOR, *given[skipped:], VECTOR),
    )
_older = "function, vector, vector, real[], int[]"
row(
    "algebra_solver algebra_solver_newton",
    f"{_older} -> vector; {_older}, {_CONTROLS} -> vector",
    _root(slice(3, None)),
    passes=lambda *_: (VECTOR, VECTOR, _REALS, _INTS, VECTOR),
)
row(
    "ode_adjoint_tol_ctl",
    f"{_start}, {'real, vector, ' * 2}real, real, {'int, ' * 5}... -> vector[]",
    _adjoint_ode,
    passes=lambda *given: (REAL, VECTOR, *given[14:], VECTOR),
)
row(
    "map_rect",
    "function, vector, vector[], real[][], int[][] -> vector",
    _map_rect,
    passes=lambda *_: (VECTOR, VECTOR, _REALS, _INTS, VECTOR),
)
