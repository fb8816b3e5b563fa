"""Copies of the user's functions and objects, in which NumPy and the data are the tracer's.

Nothing of the user's, or of any library, is patched. So there is nothing to restore, other threads
are not disturbed, and no symbol is left behind in a cache or an attribute.
"""

import builtins
import copy
import enum
import functools
from collections.abc import Callable
from contextlib import suppress
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from tilewalk.tracing import merging
from tilewalk.tracing.builtin_rules import BUILTINS, STAND_INS
from tilewalk.tracing.errors import COPIED
from tilewalk.tracing.library import Proxy, is_library, needs_proxy, package_of
from tilewalk.tracing.paths import recording
from tilewalk.tracing.rewriting import MERGE, MERGING, rewritten
from tilewalk.tracing.rules.shapes import converted
from tilewalk.tracing.symbol import Symbol, adopt, lift, unwrap

_ATOMS = (bool, int, float, complex, str, bytes, type(None), np.generic, enum.Enum, Symbol, Proxy)


class _Globals(dict[str, Any]):
    """A module's names, each copied when it is first read."""

    def __init__(self, original: dict[str, Any], copier: "Copier") -> None:
        own = {"__builtins__": copier.builtins, COPIED: True}
        own |= {MERGE: merging.merged, MERGING: merging.merging}
        super().__init__({k: v for k, v in original.items() if k.startswith("__")} | own)
        self._original, self._copier = original, copier

    def __missing__(self, name: str) -> Any:
        self[name] = value = self._copier.copy(self._original[name], name)
        return value


class _Module:
    def __init__(self, original: ModuleType, names: _Globals) -> None:
        vars(self).update(__tilewalk_original__=original, _names=names)

    def __getattr__(self, name: str) -> Any:
        try:
            return self._names[name]
        except KeyError:
            return getattr(self.__tilewalk_original__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._names[name] = value


class Copier:
    """One is made for each run, so that no run sees what an earlier one changed."""

    def __init__(self, merge: bool) -> None:
        self._merge = merge
        self._copies: dict[int, tuple[Any, Any]] = {}  # the original is kept, so that its id is
        self._namespaces: dict[int, _Globals] = {}
        self.builtins = vars(builtins) | BUILTINS
        self.builtins["__import__"] = lambda *args, **named: self.copy(__import__(*args, **named))

    def copy(self, value: Any, name: str = "") -> Any:
        if isinstance(value, _ATOMS):
            return value
        if id(value) not in self._copies:
            self._keep(value, self._copy(value, name))
        return self._copies[id(value)][1]

    def _keep(self, original: Any, made: Any) -> Any:
        self._copies[id(original)] = original, made
        return made

    def _copy(self, value: Any, name: str) -> Any:
        if isinstance(value, np.ndarray):
            return self._array(value, name)
        if type(value) is list:
            made = self._keep(value, [])
            made.extend(self.copy(item, name) for item in value)
            return made
        if isinstance(value, tuple) and (type(value) is tuple or hasattr(value, "_fields")):
            names = getattr(value, "_fields", [name] * len(value))
            return tuple.__new__(type(value), map(self.copy, value, names))
        if isinstance(value, dict) and is_library(package_of(value)):
            made = self._keep(value, copy.copy(value))
            made.update({key: self.copy(item, str(key)) for key, item in value.items()})
            return made
        if (unwrapped := self._wrapper(value)) is not None:
            return unwrapped
        if isinstance(value, type) and value in STAND_INS:
            return STAND_INS[value]
        if needs_proxy(value):
            return Proxy(value, self.copy)
        if isinstance(value, FunctionType) and not is_library(_defining_package(value)):
            return self._function(value)
        if is_library(package_of(value)) and not isinstance(value, SimpleNamespace):
            return value
        if isinstance(value, ModuleType):
            return _Module(value, self._namespace(vars(value)))
        with suppress(TypeError):  # a type written in C, which is used as it is
            return self._class(value) if isinstance(value, type) else self._instance(value)
        return value

    def _array(self, value: Any, name: str) -> Any:
        if isinstance(made := adopt(value), Symbol):
            if name:
                recording.get().names.setdefault(made.node, name)
            return made
        return value.copy()

    def _wrapper(self, value: Any) -> Any:
        """What Python, NumPy and Numba put round a function is made anew, or taken off."""
        if isinstance(value, MethodType) and not is_library(package_of(value)):
            return MethodType(self.copy(value.__func__), self.copy(value.__self__))
        if isinstance(value, functools.partial):
            parts = self.copy((value.func, *value.args))
            return functools.partial(*parts, **self.copy(value.keywords))
        if isinstance(value, staticmethod | classmethod):
            return type(value)(self.copy(value.__func__))
        if isinstance(value, property):
            return property(*self.copy((value.fget, value.fset, value.fdel)))
        if isinstance(value, functools.cached_property):
            return functools.cached_property(self.copy(value.func))
        if isinstance(value, functools._lru_cache_wrapper):
            return self.copy(value.__wrapped__)
        if value is np.vectorize or isinstance(value, np.vectorize):
            return _vectorized if value is np.vectorize else _vectorized(self.copy(value.pyfunc))
        if type(value).__module__.startswith("numba.") and hasattr(value, "py_func"):
            return self.copy(value.py_func)
        return None

    def _namespace(self, original: dict[str, Any]) -> _Globals:
        if id(original) not in self._namespaces:
            self._namespaces[id(original)] = _Globals(original, self)
        return self._namespaces[id(original)]

    def _function(self, function: FunctionType) -> Callable[..., Any]:
        code: CodeType = rewritten(function.__code__) if self._merge else function.__code__
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        new = {name: cell for name, cell in cells.items() if id(cell) not in self._copies}
        for cell in new.values():
            self._keep(cell, CellType())
        closure = tuple(self.copy(cells[name]) for name in code.co_freevars)
        made = FunctionType(code, self._namespace(function.__globals__), None, None, closure)
        result = self._keep(function, merging.merging(made) if self._merge else made)
        for name, cell in new.items():
            with suppress(ValueError):  # it is empty
                contents = cell.cell_contents
                # `super()` starts after the original class, where the copy of its base comes next.
                copied = contents if name == "__class__" else self.copy(contents, name)
                self.copy(cell).cell_contents = copied
        made.__defaults__ = self.copy(function.__defaults__)
        made.__kwdefaults__ = self.copy(function.__kwdefaults__)
        vars(result).update(self.copy(vars(function)))
        return result  # type: ignore[no-any-return]

    def _class(self, original: type) -> type:
        """A subclass that overrides each method and array with its copy."""
        if issubclass(original, BaseException | enum.Enum):
            return original
        bases = [self.copy(base) for base in original.__bases__ if not is_library(package_of(base))]
        own = {"__slots__": (), "__module__": original.__module__, COPIED: True}
        metaclass: Any = type(original)
        made = self._keep(original, metaclass(original.__name__, (original, *bases), own))
        for name, value in vars(original).items():
            if (callable(value) or not name.startswith("__")) and self.copy(
                value, name
            ) is not value:
                setattr(made, name, self.copy(value))
                if isinstance(value, functools.cached_property):
                    self.copy(value).__set_name__(made, name)
        return made  # type: ignore[no-any-return]

    def _instance(self, original: Any) -> Any:
        kind = self.copy(type(original))
        made: Any
        if isinstance(original, dict | list | SimpleNamespace):
            made = copy.copy(original)
            if kind is not type(original):
                made.__class__ = kind
        else:
            made = object.__new__(kind)
        self._keep(original, made)
        state: Any = object.__getstate__(original)
        for part in state if isinstance(state, tuple) else [state]:
            for name, value in (part or {}).items():
                object.__setattr__(made, name, self.copy(value, name))
        if isinstance(original, dict):
            dict.update(made, {key: self.copy(item, str(key)) for key, item in original.items()})
        return made


def _defining_package(function: FunctionType) -> str:
    """`functools.wraps` changes `__module__`, but not the globals."""
    return str(function.__globals__.get("__name__", "")).partition(".")[0]


def _vectorized(function: Callable[..., Any], otypes: Any = None) -> Callable[..., Any]:
    def on_each(*args: Any) -> Any:
        arrays = np.broadcast_arrays(*map(lift, args))
        cells = [function(*cell) for cell in zip(*(a.ravel() for a in arrays), strict=True)]
        return converted(cells, unwrap(otypes[0]) if otypes else None).reshape(arrays[0].shape)

    return on_each
