"""The written text's solvers, run by SciPy, and how far their errors may move the log density."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from tilewalk.tracing.graph import Array
from tilewalk.tracing.reading import reader
from tilewalk.tracing.solving import Solver

_TIGHT = 1e-11
_GLOBAL_ERROR = 30  # times the tolerance, which holds for each step alone
_MOST_STEPS = 20_000


class _Failed(Exception):
    pass


@dataclass
class _Solving:
    """As the user's function asked, or else tightly, and then perhaps spoilt by the tolerances."""

    solvers: Mapping[str, Solver]  # by the name of the function in the text
    is_tight: bool = False
    error: Callable[[Array], Any] | None = None  # a pattern, from the results
    stiff: list[bool] = field(default_factory=list)  # for each solve that could tell

    def _spoilt(self, result: Array, rtol: float, atol: Any) -> Array:
        if not self.error:
            return result
        return result + _GLOBAL_ERROR * self.error(result) * (rtol * abs(result) + atol)  # type: ignore[no-any-return]

    def _each(self, f: Any, low: Any, high: Any, *args: Any, rtol: float, **tight: float) -> Array:
        from scipy import integrate, optimize

        solver = self.solvers[f.__name__]
        options = tight if self.is_tight else solver.options

        def solve(a: float, b: float) -> float:
            def function(x: float) -> Any:
                return f(np.float64(x), *args)

            if solver.method == "quad":
                return float(integrate.quad(function, a, b, **options)[0])
            try:
                return float(getattr(optimize, solver.method)(function, a, b, **options))
            except (ValueError, RuntimeError):
                return math.nan

        return self._spoilt(np.vectorize(solve, [float])(low, high), rtol, 0)

    def ode(
        self,
        f: Any,
        y0: Array,
        t0: float,
        times: Array,
        *args: Any,
        rtol: float,
        atol: Any,
        **_: Any,
    ) -> Array:
        from scipy import integrate

        solver, shape = self.solvers[f.__name__], (*np.shape(times), len(y0))
        options, flat = dict(solver.options), np.ravel(times)
        if not np.isfinite([*y0, t0, *flat]).all():
            return np.full(shape, math.nan)
        sign = -1 if np.mean(flat) < t0 else 1
        steps, places = np.unique(sign * np.append(t0, flat), return_inverse=True)
        if steps[0] != sign * t0:
            raise _Failed
        if self.is_tight:
            tight = {"rtol": _TIGHT, "atol": 1e-3 * np.asarray(atol), "mxstep": _MOST_STEPS}
            options = tight | {"hmax": options.get("hmax", options.get("max_step", 0.0))}
        if self.is_tight or solver.method == "odeint":
            path, report = integrate.odeint(
                f, y0, sign * steps, args, tfirst=True, full_output=True, **options
            )
            self.stiff.append(bool(report["mused"].size and np.mean(report["mused"] == 2) > 0.5))
        else:
            span = t0, options.pop("end", sign * steps[-1])
            found = integrate.solve_ivp(
                f, span, y0, solver.method, sign * steps, args=args, **options
            )  # type: ignore[call-overload]
            if not found.success:
                raise _Failed
            path = found.y.T
        return self._spoilt(path[places[1:]].reshape(shape), rtol, atol)

    def calls(self) -> dict[str, Any]:
        return {
            "ode": self.ode,
            "quad": partial(self._each, rtol=1e-8, epsabs=0, epsrel=_TIGHT, limit=200),
            "root": partial(self._each, rtol=1e-12, xtol=1e-300),
        }


class Readings:
    """Of a text that has solvers. Each is None at a point where SciPy's solver gives up."""

    def __init__(self, text: str, data: dict[str, Array], solvers: Mapping[str, Solver]) -> None:
        self._text, self._data, self._usual = text, data, _Solving(solvers)
        self.as_given = self._reading(self._usual)
        self._tight_solving = replace(self._usual, is_tight=True, stiff=[])
        self._tight = self._reading(self._tight_solving)
        patterns = [lambda _: 1, lambda x: np.cos(np.arange(x.size) ** 2).reshape(x.shape)]
        self._spoilt = [self._reading(replace(self._usual, error=each)) for each in patterns]

    def _reading(self, solving: _Solving) -> Callable[[Array], float | None]:
        read, known = reader(self._text, self._data, solving.calls()), dict[bytes, float | None]()

        def reading(point: Array) -> float | None:
            from scipy.integrate import IntegrationWarning, ODEintWarning

            if (key := point.tobytes()) not in known:
                try:
                    with warnings.catch_warnings():
                        for kind in (IntegrationWarning, ODEintWarning):
                            warnings.simplefilter("error", kind)
                        known[key] = read(point)
                except (_Failed, IntegrationWarning, ODEintWarning):
                    known[key] = None
            return known[key]

        return reading

    def own_error(self, point: Array) -> float:
        """What the user's tolerances do to the log density."""
        given, tight = self.as_given(point), self._tight(point)
        return 0.0 if given is None or tight is None else abs(given - tight)

    def is_stiff(self, point: Array) -> bool:
        self._tight(point)
        return any(self._tight_solving.stiff)

    def explain(self, point: Array, gap: float) -> bool:
        """Whether the user's tolerances and the model's can make so large a difference."""
        given, allowed = self.as_given(point), 0.0
        for reading in (*self._spoilt, self._tight):  # the cheapest first
            if given is None or (other := reading(point)) is None:
                return True
            if (allowed := allowed + 2 * abs(other - given)) >= gap:
                return True
        return False
