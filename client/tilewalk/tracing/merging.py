"""Joins the paths through a small piece of code where it ends, so that they do not multiply.

Ten independent `if`s make 1,024 paths through a function, but only two through each `if`. So the
piece is run once for each of its own paths, from the same state, and each value that differs
afterwards becomes a `where`. If the states cannot be joined, the enclosing piece takes the paths.
"""

import inspect
from collections.abc import Callable, Iterable
from functools import wraps
from types import CellType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from tilewalk.tracing.errors import COPIED
from tilewalk.tracing.graph import FALSE, TRUE, Node, apply
from tilewalk.tracing.paths import Paths, recording
from tilewalk.tracing.store import Store, births
from tilewalk.tracing.symbol import Symbol, lift, varies, wrap

MOST_FORMULAS = 128
_UNSET: Any = object()
_HOLDERS = (list, dict, tuple, CellType, SimpleNamespace)

State = dict[int, Any]


class _Unjoinable(Exception):
    pass


def _holders(roots: Iterable[Any]) -> list[Any]:
    """The cells, lists and dictionaries that code which sees these could change."""
    found: dict[int, Any] = {}
    waiting = list(roots)
    while waiting:
        item = waiting.pop()
        if isinstance(item, FunctionType):
            waiting.extend(cell for cell in item.__closure__ or () if id(cell) not in found)
        elif isinstance(item, SimpleNamespace) or hasattr(type(item), COPIED):
            item = getattr(item, "__dict__", None)
        if isinstance(item, _HOLDERS) and id(item) not in found:
            found[id(item)] = item
            contents = _contents(item)
            inner = contents.values() if isinstance(item, dict) else contents
            inner = [contents] if isinstance(item, CellType) else inner
            if not set(map(type, inner)) <= {float, int, np.float64, Symbol}:
                waiting.extend(inner)
    return [item for item in found.values() if not isinstance(item, tuple)]


def _contents(holder: Any) -> Any:
    if isinstance(holder, Store):
        return holder.base, dict(holder.cells)
    if not isinstance(holder, CellType):
        return dict(holder) if isinstance(holder, dict) else list(holder)
    try:
        return holder.cell_contents
    except ValueError:
        return _UNSET


def _put(holder: Any, contents: Any) -> None:
    if isinstance(holder, Store):
        holder.base, holder.cells = contents[0], dict(contents[1])
    elif isinstance(holder, list):
        holder[:] = contents
    elif isinstance(holder, dict):
        holder.clear()
        holder.update(contents)
    elif contents is _UNSET:
        del holder.cell_contents
    else:
        holder.cell_contents = contents


def _join(paths: Paths, values: list[Any]) -> Any:
    given = [value for value in values if value is not _UNSET]
    first = given[0] if given else _UNSET
    if all(value is first for value in given):
        return first
    if all(isinstance(value, Symbol | float | int | np.number | np.bool_) for value in given):
        if not varies(given) and all(np.array_equal(value, first) for value in given):
            return first
        if len({(lift(value).full_shape, lift(value).mask) for value in given}) == 1:
            nodes = [None if value is _UNSET else lift(value).node for value in values]
            return wrap(paths.join(nodes), lift(first).mask)
    elif all(type(value) is type(first) for value in values):
        if type(first) in (list, tuple) and len(set(map(len, values))) == 1:
            return type(first)(_join_each(paths, zip(*values, strict=True)))
        if type(first) is dict and all(value.keys() == first.keys() for value in values):
            columns = ([value[key] for value in values] for key in first)
            return dict(zip(first, _join_each(paths, columns), strict=True))
        if type(first) is str and len(set(values)) == 1:
            return first
    raise _Unjoinable


def _join_each(paths: Paths, columns: Iterable[Any]) -> list[Any]:
    return [c[0] if len(set(map(id, c))) == 1 else _join(paths, list(c)) for c in columns]


def _join_store(paths: Paths, states: list[tuple[Node, dict[int, Node]]]) -> Any:
    def seen(state: Any, read: Callable[[Store], Node]) -> Node:
        other = Store(state[0])
        other.cells = state[1]
        return read(other)

    if len({base for base, _ in states}) > 1:
        return paths.join([seen(state, Store.read) for state in states]), {}
    base, cells = states[0]
    changed = {place for _, other in states for place, _ in other.items() ^ cells.items()}
    return base, cells | {
        place: paths.join([seen(state, lambda s: s.element(place)) for state in states])  # noqa: B023
        for place in changed
    }


class _Changes:
    """Everything that a piece may change, and how it was at first."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._start = next(births)
        self._first = {id(holder): (holder, _contents(holder)) for holder in _holders(roots)}

    def watch(self, store: Store) -> None:
        if store.birth < self._start and id(store) not in self._first:
            self._first[id(store)] = store, _contents(store)

    def state(self) -> State:
        return {key: _contents(holder) for key, (holder, _) in self._first.items()}

    def undo(self) -> None:
        for holder, contents in self._first.values():
            _put(holder, contents)

    def join(self, paths: Paths, states: list[State | None]) -> None:
        """None is the state of a path that does not go on."""
        going_on = next(state for state in states if state is not None)
        joined = []
        for key, (holder, first) in list(self._first.items()):
            column = [(going_on if state is None else state).get(key, first) for state in states]
            joined.append(
                (holder, (_join_store if type(holder) is Store else _join)(paths, column))
            )
        for holder, contents in joined:
            _put(holder, contents)


def _is_rejection(result: Any) -> bool:
    """Whether a piece ended with `return -np.inf`."""
    match result:
        case (str("return"), float(value)):
            return value == -np.inf
    return False


def merged(piece: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """Call `piece`, and go on as one path if that can be done.

    A guard's `return -np.inf` is put off until its function ends. Or else a guard in a loop over
    the data would make a path for each row.
    """
    current = recording.get()
    changes = _Changes([piece, *args, *options.values()])
    outer, put_off = current.paths, current.put_off
    current.paths = paths = Paths(MOST_FORMULAS, outer)
    current.before_write.append(changes.watch)
    results: list[Any] = []
    states: list[State | None] = []
    rejections: list[Node] = []
    try:
        while True:
            current.put_off = FALSE
            try:
                result = piece(*args, **options)
            except (Exception, SystemExit):
                if not paths.has_forked:
                    raise
                raise _Unjoinable from None
            if not paths.has_forked:
                return result
            ends = _is_rejection(result)
            results.append(_UNSET if ends else result)
            states.append(None if ends else changes.state())
            rejections.append(TRUE if ends else current.put_off)
            if not paths.advance(varies(result)):
                break
            changes.undo()
        if all(state is None for state in states):
            return result
        going_on = next(result for result in results if result is not _UNSET)
        result = _join(paths, [going_on if result is _UNSET else result for result in results])
        changes.join(paths, states)
        current.put_off = paths.join(rejections)
        return result
    except _Unjoinable:
        changes.undo()
        current.put_off = FALSE
    finally:
        current.paths, current.put_off = outer, apply("|", put_off, current.put_off)
        current.before_write.pop()
    return piece(*args, **options)


def merging(function: FunctionType) -> Callable[..., Any]:
    if inspect.isgeneratorfunction(function):
        return function

    def whole(*args: Any, **options: Any) -> Any:
        current = recording.get()
        outer, current.put_off = current.put_off, FALSE
        try:
            result = function(*args, **options)
            return -np.inf if wrap(current.put_off) else result
        finally:
            current.put_off = outer

    return wraps(function)(lambda *args, **options: merged(whole, *args, **options))
