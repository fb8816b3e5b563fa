"""What the client raises, and warns with."""

import inspect
import re
import warnings
from pathlib import Path
from typing import Any

from rich.cells import cell_len

Json = dict[str, Any]

_EXCERPT_CHARACTERS = 70  # on each side of a fault


class Error(Exception):
    """The server cannot be reached, or cannot do what was asked. The base of the other errors."""

    __module__ = "tilewalk"


class Refused(Error):
    """The input is at fault. `problems` has the `loc`, `msg` and `type` of each fault."""

    __module__ = "tilewalk"

    def __init__(self, problems: list[Json], model: str = "") -> None:
        super().__init__(problems, model)
        self.problems = problems
        self._model = model

    def __str__(self) -> str:
        lines = []
        for problem in self.problems:
            if place := place_in_model(problem):
                lines.append(f"Line {place[0]}: {problem['msg']}")
                lines += excerpt(self._model, *place) if self._model else []
            elif field := field_of(problem):
                lines.append(f"{field}: {problem['msg']}")
            else:
                lines.append(problem["msg"])
        return "\n".join(lines)


class Busy(Error):
    """The same request may succeed later: after `seconds`, if the server says so."""

    def __init__(self, message: str, seconds: float = 0.0) -> None:
        super().__init__(message)
        self.seconds = seconds


class AtQuota(Busy):
    """At a quota that passes by itself, as jobs end."""


class TilewalkWarning(UserWarning):
    """Something about a job or its data that may make its result wrong."""

    __module__ = "tilewalk"


def refusal(message: str) -> Refused:
    return Refused([{"loc": [], "msg": message, "type": "input"}])


def warn(message: str, category: type[Warning] = TilewalkWarning) -> None:
    """Warn at the user's own line, and every time: each fit of a loop may go wrong alike."""
    frame, package = inspect.currentframe(), Path(__file__).parent
    while frame and frame.f_back and package in Path(frame.f_code.co_filename).parents:
        frame = frame.f_back
    place = (frame.f_code.co_filename, frame.f_lineno) if frame else ("tilewalk", 0)
    warnings.warn_explicit(printable(message), category, *place)


def place_in_model(problem: Json) -> tuple[int, int] | None:
    context = problem.get("ctx") or {}
    return (context["line"], context["column"] or 1) if "line" in context else None


def field_of(problem: Json) -> str | None:
    """The keyword or flag that a problem is about."""
    match problem["loc"]:
        case ["body", "sampler", field, *_] | ["query", field, *_]:
            return str(field)
        case ["body", ("name" | "group" | "device") as field]:
            return str(field)
    return None


def printable(text: str) -> str:
    """Users' text, with nothing in it that a terminal would obey."""
    return "".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in text)


def excerpt(model: str, line: int, column: int) -> list[str]:
    """A line of the model, and a caret under the column."""
    text = printable("".join(re.split(r"\r\n?|\n", model)[line - 1 : line]))
    start = max(0, column - 1 - _EXCERPT_CHARACTERS)
    return [
        f"{line:5} | {text[start : column + _EXCERPT_CHARACTERS]}",
        f"{'':5} | {' ' * cell_len(text[start : column - 1])}^",
    ]
