"""What the engine tells a user: faults in a request, failures of a run, and warnings."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

_LEAST_LIKENESS = 0.75  # one wrong letter in four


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
    """Return a sentence that offers a known name of which this may be a slip, or nothing."""
    word, bracket, element = name[:100].lower().partition("[")
    # Another element is another thing, however alike the two are written.
    stems = {c.lower().partition("[")[0]: c for c in known if _element(c) == bracket + element}
    stems = {stem: c for stem, c in stems.items() if not _are_numbered_apart(stem, word)}
    near = get_close_matches(word, stems, n=1, cutoff=_LEAST_LIKENESS) or [
        stem for stem in stems if sorted(stem) == sorted(word) or word in (stem * 2, stem + "_")
    ]
    return f" Did you mean `{stems[near[0]]}`?" if near else ""


def _are_numbered_apart(first: str, second: str) -> bool:
    """As `beta1` and `beta2` are."""
    one, other = (re.findall(r"\d+", name) for name in (first, second))
    return bool(one and other) and one != other


def _element(name: str) -> str:
    return "".join(name.lower().partition("[")[1:])


def listing(items: Iterable[object], most: int = 6) -> str:
    """Return `a, b and c`, cut short where there are many."""
    words = [str(item) for item in items]
    if len(words) > most:
        words = [*words[:most], f"{len(words) - most} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
