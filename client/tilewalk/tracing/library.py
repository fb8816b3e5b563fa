"""Modules, functions and objects of libraries, as the traced copy of a function sees them."""

import sys
from collections.abc import Callable
from functools import partial
from types import GeneratorType, ModuleType
from typing import Any

import numpy as np

from tilewalk.tracing.errors import TABULATE
from tilewalk.tracing.paths import RANDOM, doubt, note_frame, refuse
from tilewalk.tracing.rules import distributions, grids, numerical
from tilewalk.tracing.rules.elementwise import where
from tilewalk.tracing.rules.solvers import SOLVERS
from tilewalk.tracing.solving import unless_varying
from tilewalk.tracing.symbol import RULES, call_as_is, dispatch, lift, rule_name, unwrap, varies

# Their functions are given arrays, never symbols: each has a rule, or takes fixed values only.
NUMERICAL = {"numpy", "scipy", "math", "cmath", "random"}
# These are not the user's own code, so they are called as they are.
OTHER_LIBRARIES = {"pandas", "astropy", "matplotlib", "sklearn", "torch", "jax", "numba", "xarray"}
OTHER_LIBRARIES |= {"emcee", "tilewalk", "h5py", "pytest", "_pytest", "tqdm"}

_MOST_HEIGHTS = 100  # each has a spline of its own
_OUTSIDE_MODULES = {"subprocess", "ctypes", "socket", "multiprocessing", "cffi"}
_OUTSIDE_FUNCTIONS = {"posix.system", "os.popen", "numpy.savetxt", "numpy.save", "numpy.savez"}
_SOLVER_HINTS = {
    "scipy.integrate": "Use quad, dblquad, odeint or solve_ivp, or np.trapezoid on a grid.",
    "scipy.optimize": "For a root, use brentq with limits on both sides of it. Or take a fixed "
    "number of Newton steps in a loop.",
}


def package_of(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__.partition(".")[0]
    owner = getattr(value, "__self__", None)
    if isinstance(value, np.ufunc) or isinstance(owner, np.ufunc):
        return "numpy"
    module = (
        getattr(value, "__module__", None) or type(value if owner is None else owner).__module__
    )
    return str(module).partition(".")[0]


def is_library(package: str) -> bool:
    return package in sys.stdlib_module_names or package in NUMERICAL | OTHER_LIBRARIES


def needs_proxy(value: Any) -> bool:
    package = package_of(value)
    if package in _OUTSIDE_MODULES or package in ("os", "posix"):
        return isinstance(value, ModuleType) or callable(value)
    if isinstance(value, type):
        return (package == "scipy" and not issubclass(value, BaseException)) or value in _MAKERS
    return package in NUMERICAL and not isinstance(value, np.ndarray | np.generic | np.dtype)


_MAKERS = {np.poly1d, np.polynomial.Polynomial, np.random.RandomState}


class Proxy:
    """Passes attributes on to `adapt`, and calls to the rules."""

    def __init__(self, original: Any, adapt: Callable[[Any, str], Any]) -> None:
        self.__tilewalk_original__, self.__adapt = original, adapt

    def __getattr__(self, name: str) -> Any:
        original = self.__tilewalk_original__
        value = getattr(original, name)
        if name in _DENSITY_METHODS and type(original).__module__.startswith("scipy.stats"):
            return _Distribution(original, (), {}).method(name)
        return self.__adapt(value, name)

    def __getitem__(self, key: Any) -> Any:
        original = self.__tilewalk_original__
        if varies(key) and (original is np.r_ or original is np.c_):
            parts = key if isinstance(key, tuple) else (key,)
            return dispatch(np.hstack if original is np.r_ else np.column_stack, (parts,), {})
        return self.__adapt(original[unwrap(key)], "")

    def __call__(self, *args: Any, **options: Any) -> Any:
        original = self.__tilewalk_original__
        note_frame()
        _refuse_outside(original)
        args = tuple(list(a) if isinstance(a, GeneratorType | map | zip) else a for a in args)
        owner = getattr(original, "__self__", original)
        if "random" in f"{type(owner).__module__} {getattr(original, '__module__', '')}" or (
            getattr(original, "__name__", "") == "rvs"
        ):
            doubt(RANDOM)
        if getattr(original, "__name__", "") in _DENSITY_METHODS and owner is not original:
            return getattr(Proxy(owner, self.__adapt), original.__name__)(*args, **options)
        if varies((*args, *options.values())) and (call := _object_call(original)):
            return call(*args, **options)
        if rule_name(original) == "scipy.fixed_quad":  # its integrand may hide the parameters
            return RULES["scipy.fixed_quad"](*args, **options)
        if any(map(callable, (*args, *options.values()))) and package_of(original) == "scipy":
            return self._solve(args, options)
        result = dispatch(original, args, options)
        return self.__adapt(result, "") if needs_proxy(result) else result

    def _solve(self, args: Any, options: dict[str, Any]) -> Any:
        original = self.__tilewalk_original__
        if (found := unless_varying(original, args, options)) is not None:
            return found
        if original.__name__ not in SOLVERS:
            refuse(
                f"`{original.__name__}` cannot be traced: the steps that it takes depend on "
                "the parameters.",
                _SOLVER_HINTS.get(".".join(original.__module__.split(".")[:2]), TABULATE),
            )
        return SOLVERS[original.__name__](*args, **options)


def _refuse_outside(function: Any) -> None:
    if package_of(function) in _OUTSIDE_MODULES or rule_name(function) in _OUTSIDE_FUNCTIONS:
        refuse(
            "This runs or feeds an outside program, which the compiled model cannot do.",
            "Tabulate its output beforehand and use np.interp, or submit it as a `likelihood`.",
        )


def _object_call(original: Any) -> Callable[..., Any] | None:
    """What calling a library's object or class does to symbols."""
    kind = type(original)
    if kind.__module__.startswith("scipy.stats") and hasattr(original, "rvs"):
        return lambda *args, **options: _Distribution(original, args, options)
    if original is np.poly1d:
        return lambda coefficients: lambda x: numerical.polyval(coefficients, x)
    if original is np.polynomial.Polynomial:
        return lambda coefficients: lambda x: numerical.polyval(lift(coefficients)[::-1], x)
    if isinstance(original, np.poly1d):
        return lambda x: numerical.polyval(original.coeffs, x)
    if isinstance(original, np.polynomial.Polynomial):
        shift, scale = original.mapparms()
        return lambda x: numerical.polyval(original.coef[::-1], shift + scale * lift(x))
    if getattr(original, "__name__", "") == "interp1d":
        return partial(_interp1d, original)
    if getattr(original, "__name__", "") in ("CubicSpline", "InterpolatedUnivariateSpline"):
        return partial(_spline_through, original)
    if kind.__name__ == "interp1d" and original._kind == "linear":
        table = original.x, original.y, original.bounds_error, original.fill_value
        return lambda at: numerical.linear_interpolator(*table, at)
    if kind.__name__ == "RegularGridInterpolator":
        options = original.method, original.bounds_error, original.fill_value
        return grids.interpolator(original.grid, original.values, *options)
    if getattr(original, "__name__", "") == "RegularGridInterpolator":
        return grids.interpolator
    if kind.__module__.startswith("scipy.interpolate"):
        return lambda at: _spline(original, lift(at))
    return None


def _interp1d(
    make: Any,
    x: Any,
    y: Any,
    kind: str = "linear",
    *,
    bounds_error: bool | None = None,
    fill_value: Any = np.nan,
    **_: Any,
) -> Callable[[Any], Any]:
    if kind != "linear":
        return _spline_through(make, x, y, kind, bounds_error=bounds_error, fill_value=fill_value)
    return lambda at: numerical.linear_interpolator(x, y, bounds_error, fill_value, at)


def _spline_through(make: Any, x: Any, y: Any, *args: Any, **options: Any) -> Callable[[Any], Any]:
    """It is linear in its heights, apart from what fixed slopes or fill values add."""
    if varies((x, *args, *options.values())) or np.ndim(y) != 1 or len(y) > _MOST_HEIGHTS:
        refuse(
            f"A spline is traced through fixed knots, with up to {_MOST_HEIGHTS} heights that "
            "depend on parameters.",
            "Use np.interp.",
        )
    splines = [
        call_as_is(make, (x, heights, *args), options) for heights in np.eye(len(y) + 1, len(y), -1)
    ]

    def evaluate(at: Any) -> Any:
        flat, *units = (_spline(s, lift(at)) if varies(at) else s(unwrap(at)) for s in splines)
        return sum((height * (unit - flat) for height, unit in zip(y, units, strict=True)), flat)

    return evaluate


def _spline(original: Any, at: Any) -> Any:
    from scipy import interpolate

    pieces, outside = original, None
    if isinstance(original, interpolate.interp1d) and hasattr(original, "_spline"):
        inner = original._spline
        pieces = interpolate.BSpline(inner.t, inner.c.ravel(), inner.k)
        outside = None if isinstance(original.fill_value, str) else original.fill_value
    elif isinstance(original, interpolate.UnivariateSpline) and not vars(original)["ext"]:
        pieces = interpolate.BSpline(*original._eval_args)  # type: ignore[attr-defined]
    if isinstance(pieces, interpolate.BSpline):
        pieces = interpolate.PPoly.from_spline((pieces.t, pieces.c, pieces.k))
    if not isinstance(pieces, interpolate.PPoly) or pieces.extrapolate == "periodic":
        refuse(f"This `{type(original).__name__}` cannot be traced.", "Use np.interp.")
    knots = pieces.x
    value = numerical.piecewise_polynomial(knots, pieces.c, at)
    if outside is None and pieces.extrapolate:
        return value
    ends = outside if isinstance(outside, tuple) else [np.nan if outside is None else outside] * 2
    return where(at < knots[0], ends[0], where(at > knots[-1], ends[1], value))


_DENSITY_METHODS = {"logpdf", "pdf", "logpmf", "pmf", "logcdf", "cdf", "logsf", "sf"}
_FROZEN = {"multivariate_normal": "mean cov", "multivariate_t": "loc shape df"}  # their attributes
_FROZEN |= {"dirichlet": "alpha", "multinomial": "n p"}
_JOINT = {
    "multivariate_normal": distributions.multivariate_normal,
    "multivariate_t": distributions.multivariate_t,
    "dirichlet": distributions.dirichlet,
    "multinomial": distributions.multinomial,
}


class _Distribution:
    """One of `scipy.stats`, frozen or not, with any arguments that it was given as symbols."""

    def __init__(self, original: Any, args: tuple[Any, ...], options: dict[str, Any]) -> None:
        self._original, self._args, self._options = original, args, options

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in _DENSITY_METHODS:
            if name == "rvs":
                doubt(RANDOM)
            refuse(f"A distribution's `{name}` cannot be traced.", "Write its formula with NumPy.")
        return self.method(name)

    def method(self, name: str) -> Callable[..., Any]:
        def evaluate(*args: Any, **options: Any) -> Any:
            note_frame()
            if not varies((*args, *options.values(), *self._args, *self._options.values())):
                return call_as_is(getattr(self._original, name), args, options)
            x = args[0] if args else options.pop("x" if "x" in options else "k")
            return self._traced(name, x, (*args[1:], *self._args), options | self._options)

        return evaluate

    def _traced(self, method: str, x: Any, args: Any, options: dict[str, Any]) -> Any:
        original = self._original
        if hasattr(original, "dist"):
            original, args, options = original.dist, original.args, original.kwds
        if hasattr(original, "shapes"):
            return distributions.univariate(original, method, x, *args, **options)
        name, _, state = type(original).__name__.rpartition("_")
        if name not in _JOINT or not method.endswith(("pdf", "pmf")):
            label = name if state in ("gen", "frozen") else type(original).__name__
            refuse(
                f"`scipy.stats.{label}.{method}` cannot be traced.",
                "Write its formula with NumPy and scipy.special.",
            )
        if state == "frozen":
            args = [getattr(original, word) for word in _FROZEN[name].split()]
        value = _JOINT[name](x, *args, **options)  # type: ignore[operator]
        return value if method.startswith("log") else np.exp(value)
