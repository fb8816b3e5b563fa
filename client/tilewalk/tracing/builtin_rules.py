"""Python's built-in functions, as the traced copy of a function sees them."""

import builtins
import sys
from functools import partial, reduce
from typing import Any

import numpy as np

from tilewalk.tracing.paths import recording, refuse
from tilewalk.tracing.rules import reductions, shapes
from tilewalk.tracing.symbol import Symbol, adopt, held, lift, unwrap, varies


def _extreme(how: str, *args: Any, **options: Any) -> Any:
    if len(args) == 1 and isinstance(args[0], Symbol) and "key" not in options:
        return getattr(args[0], how)()
    values = list(args[0] if len(args) == 1 else args)
    if "key" in options or not varies(values) or any(isinstance(v, tuple | list) for v in values):
        return getattr(builtins, how)(values, **options)
    return reductions.extreme(how, values)


def _sum(values: Any, /, start: Any = 0) -> Any:
    if isinstance(values, Symbol):
        return start + values.sum(axis=0)
    return sum(values, start)


def _any_or_all(how: str, values: Any) -> Any:
    if isinstance(values, Symbol):
        return getattr(values, how)()
    tests = []
    for value in values:
        # A failed `a < x < b` gives its first test, whose outcome this path already has.
        if isinstance(value, Symbol) and not value.known and not _is_decided(value):
            tests.append(getattr(value, how)())
        elif bool(value) == (how == "any"):
            return how == "any"
    return reduce(np.logical_or if how == "any" else np.logical_and, tests, how == "all")


def _is_decided(test: Symbol) -> bool:
    return recording.get().paths.known(test.node) is not None


def _len(value: Any) -> Any:
    return value.size if isinstance(value, Symbol) and value.mask else len(value)


def _example(value: Any) -> Any:
    """Something of the type that the real function would have in hand."""
    if not isinstance(value, Symbol):
        return unwrap(value) if hasattr(value, "__tilewalk_original__") else value
    return np.empty(0) if value.full_shape else value.dtype.type()


def _open(file: Any, mode: str = "r", *args: Any, **options: Any) -> Any:
    if set(mode) & set("wax+"):
        refuse(
            "This writes a file, which the compiled model would not do.",
            "Leave it out. If it feeds an outside program, tabulate that program's output "
            "beforehand and use np.interp.",
        )
    return open(file, mode, *args, **options)  # noqa: PTH123


class _StandIn(type):
    """A class, such as `float`, whose call takes symbols. In other uses it is the class itself."""

    __tilewalk_original__: Any

    def __call__(cls, *args: Any, **options: Any) -> Any:
        real = cls.__tilewalk_original__
        if real is type:
            return _stand_in_for(type(_example(*args))) if len(args) == 1 else type(*args)
        args = tuple(held(arg, "__int__" if real is int else "__float__") for arg in args)
        if len(args) == 1 and isinstance(args[0], Symbol) and varies(args):
            is_python = real.__module__ == "builtins"
            return shapes.converted(lift(args[0]).item() if is_python else args[0], real)
        return adopt(real(*unwrap(args), **options))

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.__tilewalk_original__, name)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cls.__tilewalk_original__)

    def __eq__(cls, other: object) -> bool:
        return bool(cls.__tilewalk_original__ == unwrap(other))

    def __hash__(cls) -> int:
        return hash(cls.__tilewalk_original__)


def _stand_in(real: type, **attributes: Any) -> Any:
    return _StandIn(real.__name__, (), {"__tilewalk_original__": real, **attributes})


STAND_INS: dict[type, Any] = {
    real: _stand_in(real, dtype=np.dtype(real)) for real in (float, int, np.float64)
}


def _stand_in_for(real: type) -> Any:
    return STAND_INS.get(real, real)


BUILTINS: dict[str, Any] = {
    "min": partial(_extreme, "min"),
    "max": partial(_extreme, "max"),
    "any": partial(_any_or_all, "any"),
    "all": partial(_any_or_all, "all"),
    "sum": _sum,
    "len": _len,
    "float": STAND_INS[float],
    "int": STAND_INS[int],
    "type": _stand_in(type),
    "isinstance": lambda value, classes: isinstance(_example(value), unwrap(classes)),
    "print": lambda *_, **__: None,  # it would show symbols, once for each path
    "open": _open,
    "exit": sys.exit,  # Python's own would close the standard input first
    "quit": sys.exit,
}
