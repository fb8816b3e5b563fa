"""Lets a caller try work that is likely to be cheap, and learn early if it is not.

No text shows what it will cost to compile: five lines can loop fifty million times. So the engine
reports each large array before it makes it, and looks at the clock as it goes.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


class Costly(BaseException):
    """The allowance is spent. It is no `Exception`, so that no handler takes it for a fault."""


@dataclass
class _Allowance:
    elements: int
    seconds: float
    ends_at: float = math.inf  # by the thread's clock, from the engine's first report


_allowance: ContextVar[_Allowance | None] = ContextVar("allowance", default=None)


@contextmanager
def allowing(elements: int, seconds: float) -> Iterator[None]:
    token = _allowance.set(_Allowance(elements, seconds))
    try:
        yield
    finally:
        _allowance.reset(token)


def spend(elements: int = 0) -> None:
    """Call it before allocating so many, and now and then in any long loop."""
    if left := _allowance.get():
        now = time.thread_time()
        left.elements -= elements
        left.ends_at = min(left.ends_at, now + left.seconds)
        if left.elements < 0 or now > left.ends_at:
            raise Costly
