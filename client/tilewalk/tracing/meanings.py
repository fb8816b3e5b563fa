"""What each operator and function of the written text means in NumPy."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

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
REDUCTIONS = {"sum", "prod", "min", "max", "mean", "logsumexp"}


def _special(name: str) -> Callable[..., Any]:
    """SciPy is slow to load, and most functions do not need it."""
    return lambda *args, **options: getattr(importlib.import_module("scipy.special"), name)(
        *args, **options
    )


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
}
