"""Entering a rule."""

from collections.abc import Callable
from typing import Any, TypeVar

from tilewalk.tracing.symbol import METHODS, RULES

Rule = TypeVar("Rule", bound=Callable[..., Any])


def rule(names: str) -> Callable[[Rule], Rule]:
    """`sum` is NumPy's function, `.sum` an array's method, and `math.fsum` is itself."""

    def enter(function: Rule) -> Rule:
        for name in names.split():
            if name.startswith("."):
                METHODS[name[1:]] = function
            else:
                RULES[name if "." in name else f"numpy.{name}"] = function
        return function

    return enter
