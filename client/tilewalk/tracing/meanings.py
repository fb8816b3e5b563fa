"""What each operator and function of the written text means in NumPy."""

import math
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from tilewalk.installed import optional

OPERATORS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "//": np.floor_divide,
    "%": np.remainder,
    "**": np.power,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "&": np.logical_and,
    "|": np.logical_or,
    "~": np.logical_not,
    "negative": np.negative,
}
COMPARISONS = {"<", "<=", ">", ">=", "==", "!="}
LOGIC = {"&", "|", "~"}

NUMPY_ELEMENTWISE = [
    *["exp", "expm1", "log", "log10", "log1p", "sqrt", "abs", "floor", "isnan"],
    *["sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2", "sinh", "cosh", "tanh"],
    *["logaddexp", "minimum", "maximum"],
]
SCIPY_ELEMENTWISE = ["erf", "erfc", "gammaln", "expit", "logit", "log_ndtr"]
SCIPY_ELEMENTWISE += ["j0", "j1", "i0", "i1", "i0e", "i1e", "digamma"]
SCIPY_ELEMENTWISE += ["gammainc", "gammaincc", "betainc"]
SOLVERS = {"quad": 2, "root": 2, "ode": 3}  # with how many arguments come before their function's
REDUCTIONS = {"sum", "prod", "min", "max", "mean", "logsumexp"}


# What a function can reach through `math` and NumPy alone, for a client with no SciPy.
_WITHOUT_SCIPY: dict[str, Callable[..., Any]] = {
    "erf": np.vectorize(math.erf, [float]),
    "erfc": np.vectorize(math.erfc, [float]),
    "gammaln": np.vectorize(lambda x: _log_gamma(float(x)), [float]),
    "i0": np.i0,
    "logsumexp": lambda x, axis=None: np.logaddexp.reduce(np.asarray(x, float), axis),
}


def _log_gamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):
        return math.inf


@cache
def _special_function(name: str) -> Any:
    if name in _WITHOUT_SCIPY and not find_spec("scipy"):
        return _WITHOUT_SCIPY[name]
    return getattr(optional("scipy.special", f"Tracing `{name}`"), name)


def _special(name: str) -> Callable[..., Any]:
    """SciPy is slow to load, and most functions do not need it."""
    return lambda *args, **options: _special_function(name)(*args, **options)


def _of_matrices(function: Callable[..., Any]) -> Callable[..., Any]:
    """NaN where NumPy raises, as in a model."""

    def meaning(a: Any, *others: Any, **options: Any) -> Any:
        try:
            return function(a, *others, **options)
        except np.linalg.LinAlgError:
            identity = np.broadcast_to(np.eye(a.shape[-1]), a.shape)
            return np.nan * function(identity, *others, **options)

    return meaning


def _solve_triangular(a: Any, b: Any, lower: bool) -> Any:
    from scipy.linalg import solve_triangular

    return solve_triangular(a, b, lower=lower, check_finite=False)


def _expm(a: Any) -> Any:
    from scipy.linalg import expm

    return expm(a) if np.isfinite(a).all() else np.nan * a


def _interpn(axes: Any, values: Any, coordinates: Any) -> Any:
    from scipy.interpolate import interpn

    points = np.stack(np.broadcast_arrays(*coordinates), axis=-1)
    found = interpn(axes, values, points.reshape(-1, len(axes)), bounds_error=False)
    return found.reshape(points.shape[:-1] + values.shape[len(axes) :])


def _where(condition: Any, first: Any, second: Any) -> Any:
    chosen = np.where(condition, first, second)
    return chosen if chosen.dtype == bool else chosen.astype(float)


ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **OPERATORS,
    **{name: getattr(np, name) for name in NUMPY_ELEMENTWISE},
    **{name: _special(name) for name in SCIPY_ELEMENTWISE},
    "voigt": _special("voigt_profile"),
    "where": _where,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **ELEMENTWISE,
    **{name: getattr(np, name) for name in REDUCTIONS - {"logsumexp"}},
    **{name: getattr(np, name) for name in ["cumsum", "reshape", "transpose", "interp"]},
    "logsumexp": _special("logsumexp"),
    "concatenate": np.concatenate,
    "convolve": np.convolve,
    "@": np.matmul,
    **{
        name: _of_matrices(getattr(np.linalg, name)) for name in ["solve", "inv", "cholesky", "det"]
    },
    "logdet": lambda a: np.linalg.slogdet(a)[1],
    "solve_triangular": _of_matrices(_solve_triangular),
    "expm": _expm,
    "interpn": _interpn,
}
