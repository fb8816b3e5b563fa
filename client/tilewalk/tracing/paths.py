"""Follows both sides of each `if` on parameters, by running the code once for each way through."""

import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial, reduce
from types import FrameType
from typing import Any, NoReturn

from tilewalk.tracing.bounds import is_never, ruled_out
from tilewalk.tracing.errors import COPIED, Place, Untraceable, current_place
from tilewalk.tracing.graph import FALSE, ZERO, Node, apply

MOST_DECISIONS = 4000  # on one way through


class TooManyPaths(BaseException):
    def __init__(self, place: Place | None) -> None:
        self.place = place


class Paths:
    """The ways through one piece of code, taken depth first."""

    def __init__(self, most_formulas: int, outer: "Paths | None" = None) -> None:
        self._most_formulas, self._outer = most_formulas, outer
        self._script: list[tuple[Node, bool]] = []
        self._decided: dict[Node, bool] = {}
        self._ruled_out: set[Node] = set()  # by those decisions
        self._closed: list[list[Node]] = []  # after each path, the conditions it completes
        self._formulas = self._depth = 0
        self.last_fork: Place | None = None

    @property
    def finished(self) -> int:
        return len(self._closed)

    @property
    def has_forked(self) -> bool:
        return bool(self._script)

    def known(self, condition: Node) -> bool | None:
        if condition in self._ruled_out or is_never(condition):
            return False
        known = self._decided.get(condition)
        return self._outer.known(condition) if known is None and self._outer else known

    def decide(self, condition: Node) -> bool:
        if condition.operation == "~":
            return not self.decide(condition.arguments[0])
        if (known := self.known(condition)) is not None:
            return known
        position = len(self._decided)
        if position == MOST_DECISIONS:
            refuse(
                f"This tests the parameters more than {MOST_DECISIONS:,} times in one call, as a "
                "loop does whose end depends on them.",
                "Give the loop a fixed number of passes, or test whole arrays with np.any.",
            )
        if position == len(self._script):
            self._script.append((condition, True))
        elif self._script[position][0] is not condition:
            refuse(
                "This test changes from one call to the next, at the same parameters.",
                "Make the function depend on its parameters and data alone.",
            )
        elif position == len(self._script) - 1:
            self.last_fork = current_place()
        self._decided[condition] = choice = self._script[position][1]
        if not choice:
            self._ruled_out.update(ruled_out(condition))
        return choice

    def advance(self, gave_formula: bool) -> bool:
        """End a path, and say whether another is left."""
        self._depth = max(self._depth, len(self._script))
        self._formulas += gave_formula
        self._decided, self._ruled_out = {}, set()
        self._closed.append([])
        while self._script and not self._script[-1][1]:
            self._closed[-1].append(self._script.pop()[0])
        if not self._script:
            return False
        # A row of guards has as many paths as tests. Independent branches multiply them.
        most_paths = 2 * self._depth + 8 * self._most_formulas
        if self._formulas > self._most_formulas or len(self._closed) > most_paths:
            raise TooManyPaths(self.last_fork)
        self._script[-1] = (self._script[-1][0], False)
        return True

    def join(self, results: Sequence[Node | None]) -> Node:
        """One expression from each path's result. None stands for a result that does not matter."""
        stack: list[Node | None] = []
        for result, closed in zip(results, self._closed, strict=True):
            for condition in closed:
                yes = stack.pop()
                result = _choice(condition, yes, result) if yes and result else yes or result
            stack.append(result)
        assert stack[0] is not None
        return stack[0]


def _choice(condition: Node, yes: Node, no: Node) -> Node:
    """A running total that both paths add to stays outside the choice, so it stays one sum."""
    ours, theirs = _as_sums(yes), _as_sums(no)
    for total in ours:
        if total in theirs and total.value is None and yes is not no and not yes.shape:
            return apply("+", total, apply("where", condition, ours[total](), theirs[total]()))
    return apply("where", condition, yes, no)


def _as_sums(node: Node) -> dict[Node, Callable[[], Node]]:
    """Each earlier value of a running total, and what has been added to it since."""

    def added(steps: list[Node]) -> Node:
        return reduce(lambda rest, s: apply(s.operation, rest, s.arguments[1]), steps[::-1], ZERO)

    sums: dict[Node, Callable[[], Node]] = {node: lambda: ZERO}
    steps: list[Node] = []
    while node.operation in ("+", "-") and len(steps) < 8:
        steps, node = [*steps, node], node.arguments[0]
        sums[node] = partial(added, steps)
    return sums


@dataclass
class Recording:
    """What is gathered while a function runs on symbols."""

    paths: Paths
    names: dict[Node, str] = field(default_factory=dict)
    frames: dict[FrameType, None] = field(default_factory=dict)  # their variables name the nodes
    refused: Untraceable | None = None  # kept, since a bare `except` may swallow it
    doubts: dict[str, Place | None] = field(default_factory=dict)  # to explain a mismatch
    put_off: Node = FALSE  # where the function in hand would already have returned -inf
    solvers: int = 0  # those whose functions are being traced, one within another
    before_write: list[Callable[[Any], None]] = field(default_factory=list)


recording: ContextVar[Recording] = ContextVar("recording")

RANDOM = "It draws random numbers here."
_MOST_FRAMES = 200


def refuse(cause: str, fix: str) -> NoReturn:
    problem, current = Untraceable(cause, fix), recording.get()
    current.refused = current.refused or problem
    raise problem


def doubt(remark: str) -> None:
    if remark not in (doubts := recording.get().doubts):
        doubts[remark] = current_place()


def note_frame() -> None:
    if len(frames := recording.get().frames) < _MOST_FRAMES:
        frame: FrameType | None = sys._getframe(2)
        while frame and COPIED not in frame.f_globals:
            frame = frame.f_back
        if frame:
            frames[frame] = None
