"""Refusals, and the line of the user's code that each is about."""

import linecache
import sys
import sysconfig
import traceback
from collections.abc import Iterable
from dataclasses import dataclass
from types import FrameType

from tilewalk.errors import Refused

COPIED = "__tilewalk_copy__"  # marks the globals of functions that are being traced

TABULATE = (
    "Compute it on a grid beforehand and use np.interp, or write it with NumPy's own arithmetic."
)


@dataclass(frozen=True)
class Place:
    filename: str
    line: int
    function: str

    def __str__(self) -> str:
        source = linecache.getline(self.filename, self.line).strip()
        quoted = f"\n    {source}" if source else ""
        return f'  File "{self.filename}", line {self.line}, in {self.function}{quoted}'


def _innermost(frames: Iterable[tuple[FrameType, int]]) -> Place | None:
    """Of frames listed from the inside out, the first of the user's, preferring their scripts."""
    places = [
        Place(frame.f_code.co_filename, line, frame.f_code.co_name)
        for frame, line in frames
        if COPIED in frame.f_globals
    ]
    installed = sysconfig.get_path("purelib")
    own = (place for place in places if not place.filename.startswith(installed))
    return next(own, places[0] if places else None)


def current_place() -> Place | None:
    return _innermost(traceback.walk_stack(sys._getframe()))


def place_of(error: BaseException) -> Place | None:
    return _innermost(reversed(list(traceback.walk_tb(error.__traceback__))))


def refusal(cause: str, fix: str, place: Place | None) -> Refused:
    message = "\n".join(str(part) for part in (cause, place, fix) if part)
    return Refused([{"loc": [], "msg": message, "type": "untraceable"}])


class Untraceable(BaseException):
    """Not an `Exception`, so that the user's `except Exception` does not take it for a result."""

    def __init__(self, cause: str, fix: str) -> None:
        self.error = refusal(cause, fix, current_place())
