"""Functions of NumPy, `math` and `scipy.special` that work element by element."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from tilewalk.tracing.errors import TABULATE
from tilewalk.tracing.graph import apply
from tilewalk.tracing.meanings import NUMPY_ELEMENTWISE, OPERATORS, SCIPY_ELEMENTWISE
from tilewalk.tracing.paths import refuse
from tilewalk.tracing.rules.table import rule
from tilewalk.tracing.symbol import RULES, USE_WHERE, lift, varies, wrap

INF = math.inf


def operate(operation: str, *operands: Any) -> Any:
    symbols = list(map(lift, operands))
    mask = next((symbol.mask for symbol in symbols if symbol.mask), None)
    if mask and any(s.mask is not mask and (s.mask or s.node.size != 1) for s in symbols):
        refuse("This combines arrays that different tests of parameters selected.", USE_WHERE)
    nodes = [symbol.node for symbol in symbols]
    if operation in ("+", "*") and all(node.boolean for node in nodes):
        operation = "|" if operation == "+" else "&"  # as NumPy's booleans do
    return wrap(apply(operation, *nodes), mask)


where, gammaln, erf, erfc, expit, log_ndtr = (
    partial(operate, name) for name in ("where", "gammaln", "erf", "erfc", "expit", "log_ndtr")
)
gammainc, gammaincc, betainc, i0e = (
    partial(operate, name) for name in ("gammainc", "gammaincc", "betainc", "i0e")
)

for _name, _ufunc in OPERATORS.items():
    rule(_ufunc.__name__)(partial(operate, _name))
for _name in NUMPY_ELEMENTWISE:
    rule(getattr(np, _name).__name__)(partial(operate, _name))
for _name in SCIPY_ELEMENTWISE:
    rule(f"scipy.{_name}")(partial(operate, _name))


def _bitwise(operation: str, *operands: Any) -> Any:
    if not all(lift(operand).node.boolean for operand in operands):
        refuse("`&`, `|` and `~` are traced on booleans only.", "Put each comparison in brackets.")
    return operate(operation, *operands)


def sign(x: Any) -> Any:
    return where(x > 0, 1.0, where(x < 0, -1.0, 0.0 * np.minimum(abs(x), 1)))


def truncate(x: Any) -> Any:
    return where(x < 0, -np.floor(-x), np.floor(x))


def _nearest(x: Any) -> Any:
    up = np.floor(x + 0.5)
    return where((up - x == 0.5) & (up % 2 == 1), up - 1, up)  # a tie goes to the even side


def xlogy(x: Any, y: Any) -> Any:
    return x * np.log(where(x == 0, 1.0, y)) if _may_be_zero(x) else x * np.log(y)


def xlog1py(x: Any, y: Any) -> Any:
    return x * np.log1p(where(x == 0, 0.0, y)) if _may_be_zero(x) else x * np.log1p(y)


def _may_be_zero(x: Any) -> bool:
    symbol = lift(x)
    return not symbol.known or not np.all(symbol.node.value)


def betaln(a: Any, b: Any) -> Any:
    return gammaln(a) + gammaln(b) - gammaln(a + b)


def ndtr(x: Any) -> Any:
    return 0.5 * erfc(-x / math.sqrt(2))


def _gamma(x: Any) -> Any:
    return where((x < 0) & (np.floor(x) % 2 == 1), -1.0, 1.0) * np.exp(gammaln(x))


def _arcsinh(x: Any) -> Any:
    size = abs(x)
    return sign(x) * np.log1p(size + size / (1 / size + np.sqrt(1 + 1 / size**2)))


def _huber(delta: Any, r: Any) -> Any:
    return where(delta < 0, INF, where(abs(r) <= delta, 0.5 * r**2, delta * (abs(r) - 0.5 * delta)))


def _erfcx(x: Any) -> Any:
    u = 0.5 / x**2  # the asymptotic series takes over before erfc underflows
    series = (1 - u * (1 - 3 * u * (1 - 5 * u * (1 - 7 * u * (1 - 9 * u))))) / math.sqrt(math.pi)
    return where(x < 25, np.exp(x**2) * erfc(x), series / x)


def _bessel(name: str, order: Any, x: Any) -> Any:
    if varies(order) or np.ndim(order) or order not in (0, 1):
        refuse("Bessel functions are traced at the orders 0 and 1.", TABULATE)
    return operate(name.format(int(order)), x)


_FORMULAS: dict[str, Callable[..., Any]] = {
    "bitwise_and": partial(_bitwise, "&"),
    "bitwise_or": partial(_bitwise, "|"),
    "invert": partial(_bitwise, "~"),
    "bitwise_xor logical_xor": lambda a, b: (a != 0) != (b != 0),
    "positive conjugate real .real .conj": lambda x: x,
    "fabs": abs,
    "square": lambda x: x**2,
    "reciprocal": lambda x: 1 / x,
    "float_power": lambda x, y: x**y,
    "cbrt": lambda x: sign(x) * abs(x) ** (1 / 3),
    "exp2 scipy.exp2": lambda x: 2.0**x,
    "scipy.exp10": lambda x: 10.0**x,
    "log2": lambda x: np.log(x) / math.log(2),
    "hypot": lambda *sides: np.sqrt(sum(side**2 for side in sides)),
    "deg2rad radians": lambda x: x * (math.pi / 180),
    "rad2deg degrees": lambda x: x * (180 / math.pi),
    "sign": sign,
    "copysign": lambda x, y: where(y < 0, -abs(x), abs(x)),
    "heaviside": lambda x, middle: where(x == 0, middle, 0.5 + 0.5 * sign(x)),
    "ceil": lambda x: -np.floor(-x),
    "trunc fix": truncate,
    "rint": _nearest,
    "fmod": lambda x, y: sign(x) * (abs(x) % abs(y)),
    "divmod": lambda x, y: (x // y, x % y),
    "fmax": lambda x, y: where(np.isnan(x) | (y > x), y, x),
    "fmin": lambda x, y: where(np.isnan(x) | (y < x), y, x),
    "isfinite": lambda x: abs(x) < INF,
    "isinf": lambda x: abs(x) == INF,
    "isneginf": lambda x: x == -INF,
    "isposinf": lambda x: x == INF,
    "arcsinh": _arcsinh,
    "arccosh": lambda x: np.log1p(x - 1 + np.sqrt(x - 1) * np.sqrt(x + 1)),
    "arctanh": lambda x: 0.5 * (np.log1p(x) - np.log1p(-x)),
    "sinc": lambda x: where(x == 0, 1.0, np.sin(math.pi * x) / (math.pi * x)),
    "scipy.xlogy": xlogy,
    "scipy.xlog1py": xlog1py,
    "scipy.log1p": np.log1p,
    "scipy.expm1": np.expm1,
    "scipy.gamma math.gamma": _gamma,
    "scipy.loggamma": lambda x: where(x > 0, gammaln(x), math.nan),
    "scipy.factorial": lambda n: where(n < 0, 0.0, np.exp(gammaln(n + 1))),
    "scipy.betaln": betaln,
    "scipy.beta": lambda a, b: _gamma(a) * _gamma(b) / _gamma(a + b),
    "scipy.binom": lambda n, k: _gamma(n + 1) / (_gamma(k + 1) * _gamma(n - k + 1)),
    "scipy.ndtr": ndtr,
    "scipy.psi": partial(operate, "digamma"),
    "i0": partial(operate, "i0"),
    "scipy.jv": partial(_bessel, "j{}"),
    "scipy.iv": partial(_bessel, "i{}"),
    "scipy.ive": partial(_bessel, "i{}e"),
    "scipy.erfcx": _erfcx,
    "scipy.log_expit": lambda x: -np.logaddexp(0.0, -x),
    "scipy.softplus": lambda x: np.logaddexp(0.0, x),
    "scipy.exprel": lambda x: where(x == 0, 1.0, np.expm1(x) / x),
    "scipy.huber": _huber,
    "scipy.voigt_profile": partial(operate, "voigt"),
    "math.log": lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
}


def _on_arrays(formula: Callable[..., Any]) -> Callable[..., Any]:
    """Lists become arrays, and numbers NumPy's, whose division by zero does not raise."""
    return lambda *operands: formula(*(wrap(s.node, s.mask) for s in map(lift, operands)))


for _names, _formula in _FORMULAS.items():
    rule(_names)(_on_arrays(_formula))

_MATH_NAMES = {"pow": "power", "lgamma": "gammaln", "atan2": "arctan2"}
_MATH_NAMES |= {f"a{name}": f"arc{name}" for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]}
for _name in dir(math):
    _same = _MATH_NAMES.get(_name, _name)
    if _name != "remainder" and (_rule := RULES.get(f"numpy.{_same}", RULES.get(f"scipy.{_same}"))):
        RULES.setdefault(f"math.{_name}", _rule)


@rule("round around .round")
def _round(x: Any, decimals: int = 0) -> Any:
    return _nearest(lift(x) * 10.0**decimals) / 10.0**decimals


@rule("clip .clip")
def _clip(x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for limit, operation in zip((a_min, min, a_max, max), ["maximum"] * 2 + ["minimum"] * 2):  # noqa: B905
        x = x if limit is None else operate(operation, x, limit)
    return x


@rule("nan_to_num")
def _nan_to_num(
    x: Any, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    x, largest = lift(x), np.finfo(float).max
    result = where(x == INF, largest if posinf is None else posinf, x)
    result = where(x == -INF, -largest if neginf is None else neginf, result)
    result = where(np.isnan(x), nan, result)
    if not copy and x.full_shape:
        x[...] = result
    return result


@rule("isclose")
def _isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    return (abs(lift(a) - b) <= atol + rtol * abs(lift(b))) | (lift(a) == b)


@rule("select")
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    pairs = reversed(list(zip(condlist, choicelist, strict=True)))
    return reduce(lambda rest, pair: where(pair[0], pair[1], rest), pairs, default)
