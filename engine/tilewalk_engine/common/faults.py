"""What the engine tells a user: faults in a request, failures of a run, and warnings."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches


@dataclass(frozen=True)
class Notice:
    """A warning or an error as a job reports it."""

    code: str
    message: str


@dataclass
class Fault(Exception):
    """One thing wrong with a request. The message names the cause and the fix."""

    code: str
    message: str
    location: tuple[str, ...] = ("model",)  # the path to the field, within the job spec
    line: int | None = None  # line and column count from 1
    column: int | None = None

    def __str__(self) -> str:
        return self.message if self.line is None else f"line {self.line}: {self.message}"


class Refusal(Exception):
    """A request cannot be run, for all these reasons."""

    def __init__(self, *faults: Fault) -> None:
        super().__init__("\n".join(map(str, faults)))
        self.faults = faults


@dataclass
class RunFailure(Exception):
    """A run cannot go on, and trying again would end the same way."""

    code: str
    message: str

    def __str__(self) -> str:
        return self.message


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known name, or nothing."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = get_close_matches(name.lower()[:100], by_lower_case, n=1, cutoff=0.5)
    return f" Did you mean `{by_lower_case[nearest[0]]}`?" if nearest else ""


def listing(items: Iterable[object], most: int = 6) -> str:
    """Return `a, b and c`, cut short where there are many."""
    words = [str(item) for item in items]
    if len(words) > most:
        words = [*words[:most], f"{len(words) - most} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
