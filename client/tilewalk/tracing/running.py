"""Runs the user's function on symbols, along every path, and gives its density as one graph."""

import dis
import re
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tilewalk.tracing import graph
from tilewalk.tracing.copies import Copier
from tilewalk.tracing.errors import COPIED, TABULATE, Place, Untraceable, place_of, refusal
from tilewalk.tracing.graph import UNDEFINED, Node
from tilewalk.tracing.merging import MOST_FORMULAS
from tilewalk.tracing.original import Original
from tilewalk.tracing.paths import Paths, Recording, TooManyPaths, recording
from tilewalk.tracing.symbol import Symbol, node_of

# Following whole paths is exact whatever the code does, so it is tried before joining them early.
_MOST_PLAIN_FORMULAS, _MOST_PLAIN_PATHS = 12, 48


@dataclass
class Trace:
    density: Node = UNDEFINED
    names: dict[Node, str] = field(default_factory=dict)
    doubts: dict[str, Place | None] = field(default_factory=dict)


def run(original: Original, theta: Node, trace: Trace) -> None:
    try:
        return _explore(original, theta, trace, merge=False)
    except TooManyPaths:
        pass
    try:
        return _explore(original, theta, trace, merge=True)
    except TooManyPaths as excess:
        raise refusal(
            "The tests of parameters here make too many different paths through the function.",
            "Write the choice as np.where(test, a, b), and give a loop a fixed number of passes. "
            "More is traced of a function whose source is in a file or a notebook.",
            excess.place,
        ) from None


def _explore(original: Original, theta: Node, trace: Trace, merge: bool) -> None:
    trace.names.clear()
    results = []
    paths = Paths(MOST_FORMULAS if merge else _MOST_PLAIN_FORMULAS)
    while True:
        current = Recording(paths, trace.names, doubts=trace.doubts)
        token = recording.set(current)
        try:
            results.append(_follow(lambda: original.on(Symbol(theta), Copier(merge).copy), current))
            _take_names(current)
        finally:
            recording.reset(token)
        if not paths.advance(results[-1].value is None):
            trace.density = paths.join(results)
            return
        if not merge and paths.finished > _MOST_PLAIN_PATHS:
            raise TooManyPaths(None)


def _follow(call: Callable[[], Any], current: Recording) -> Node:
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            result = graph.as_number(graph.reshape(_only(call()), ()))
    except Untraceable as problem:
        raise problem.error from None
    except SystemExit:  # the user's way to raise, on a path that may never be taken
        result = UNDEFINED
    except Exception as error:
        if not current.refused and not _is_deliberate(error):
            cause = f"This cannot be traced. It raised {type(error).__name__}: {error}"
            raise refusal(cause, _fix(error), place_of(error)) from error
        result = UNDEFINED
    if current.refused:
        raise current.refused.error
    return result


def _only(result: Any) -> Node:
    """What a mask selects is a result where it is one number, as after a test of its size."""
    if not isinstance(result, Symbol) or result.mask is None:
        return node_of(result)
    return node_of(np.where(result.size == 1, result.sum(), np.nan))


def _is_deliberate(error: Exception) -> bool:
    """A `raise` or `assert` of the user's own, on a path that may never be taken."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None or COPIED not in last.tb_frame.f_globals or error.__context__:
        return False
    return dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"


def _fix(error: Exception) -> str:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if COPIED in frames[-1].f_globals:
        return f"If it calls compiled code or an outside program: {TABULATE}"
    return "Write it with simpler NumPy operations, on plain arrays."


def _take_names(current: Recording) -> None:
    for frame in list(current.frames):
        for name, value in frame.f_locals.items():
            if isinstance(value, Symbol) and value.mask is None and re.match(r"[^\W_]", name):
                current.names.setdefault(value.node, name)
