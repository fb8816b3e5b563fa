"""The user's function as emcee would call it."""

import functools
import inspect
import math
import sys
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np

from tilewalk.tracing.errors import Place, refusal
from tilewalk.tracing.graph import Array
from tilewalk.tracing.library import is_library

_NUMERICAL_ERRORS = (ArithmeticError, ValueError, RuntimeWarning, np.linalg.LinAlgError)


@dataclass(frozen=True)
class Original:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    vectorized: bool = False  # it takes rows of points
    keys: Mapping[str, Any] | None = None  # it takes a dictionary, with these places in a point

    def whole_result(self, point: Any, copy: Callable[[Any], Any] = lambda value: value) -> Any:
        if self.keys:
            point = {key: point[places] for key, places in self.keys.items()}
        given = point[None] if self.vectorized else point
        result = copy(self.function)(given, *map(copy, self.args), **copy(dict(self.kwargs)))
        return result[0] if self.vectorized else result

    def on(self, point: Any, copy: Callable[[Any], Any] = lambda value: value) -> Any:
        """The log probability, without any blobs that follow it."""
        result = self.whole_result(point, copy)
        return result[0] if isinstance(result, tuple | list) else result

    def __call__(self, point: Array) -> float:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            result = np.asarray(self.on(point.copy()))
        if result.size != 1 or result.dtype.kind not in "biuf":
            found = f"an array of shape {result.shape}" if result.size != 1 else repr(result.item())
            raise refusal(
                f"The function returns {found}, not one real number.",
                "Return the sum of the log probabilities, or a tuple of that and any blobs.",
                self.place,
            )
        return float(result.item())

    def at(self, point: Array) -> float | None:
        """None where the function raises, as many do at points that a sampler would not try."""
        try:
            value = self(point)
        except (Exception, SystemExit):
            return None
        return -math.inf if math.isnan(value) else value

    def caught_at(self, point: Array) -> Place | None:
        """The line of the user's where a numerical error arises that the function then catches."""
        places: list[Place] = []

        def watch(frame: FrameType, event: str, detail: Any) -> Any:
            package = str(frame.f_globals.get("__name__")).partition(".")[0]
            if event == "exception" and issubclass(detail[0], _NUMERICAL_ERRORS):
                places.append(Place(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name))
            return None if is_library(package) else watch

        earlier = sys.gettrace()
        sys.settrace(watch)
        try:
            self.at(point)
        finally:
            sys.settrace(earlier)
        return places[0] if places else None

    @property
    def place(self) -> Place | None:
        function: Any = self.function
        while isinstance(function, functools.partial):
            function = function.func
        if not inspect.isroutine(function):
            function = type(function).__call__
        code = getattr(inspect.unwrap(function), "__code__", None)
        return code and Place(code.co_filename, code.co_firstlineno, code.co_name)
