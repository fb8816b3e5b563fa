"""Splits a job's time between its phases."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Stopwatch:
    """Time inside a nested phase counts for that phase alone."""

    def __init__(self, totals: dict[str, float]) -> None:
        self._totals = totals
        self._open: list[str] = []
        self._since = 0.0

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        self._settle()
        self._open.append(phase)
        try:
            yield
        finally:
            self._settle()
            self._open.pop()

    def total(self) -> float:
        self._settle()
        return sum(self._totals.values())

    def of(self, phase: str) -> float:
        self._settle()
        return self._totals[phase]

    def _settle(self) -> None:
        now = time.perf_counter()
        if self._open:
            self._totals[self._open[-1]] += now - self._since
        self._since = now
