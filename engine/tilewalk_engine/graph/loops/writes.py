"""Finds which assignment each element that a loop reads from an array comes from.

All indices are known, so `mu[i] = mu[i] + x[i]` can be seen to need no earlier iteration.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.graph.loop import Carried, Loop
from tilewalk_engine.graph.node import Node

VERSIONS = ("put", "state", "last")  # of an array that a loop changes
_LEAST_LOOKUP = 500  # NumPy's calls for one cost as much as so many elements

Source = tuple[Node, Loop | None]  # a node's values in all iterations of that loop, flattened


class Origins(NamedTuple):
    sources: list[Source]
    places: AnyArray  # in the sources, joined


class _Log(NamedTuple):
    """Writes by place, and then in their order."""

    keys: AnyArray  # the place times the loop's iterations, plus the iteration
    sources: AnyArray
    offsets: AnyArray


class Writes:
    def __init__(
        self,
        carried: Mapping[Node, Carried],
        every: Callable[[Node, Loop], Node],
        outcomes: Callable[[Node, Loop], AnyArray | None],
    ) -> None:
        """`outcomes` gives a test in every iteration, if the data decides it."""
        self._carried, self._every, self._outcomes = carried, every, outcomes
        self._sources: dict[Source, int] = {}
        self._logs: dict[Node, _Log | None] = {}  # by put or state
        self.work = 0  # elements looked up

    def origins(self, array: Node, loop: Loop | None, places: AnyArray) -> Origins | None:
        """Of the elements at `places`, which has a row for each iteration of `loop`."""
        if self._log(array) is None:
            return None
        flat, waiting = places.ravel(), np.arange(places.size)
        at = waiting // places[0].size
        sources, offsets = np.empty((2, places.size), np.int64)
        while waiting.size:
            self.work += max(waiting.size, _LEAST_LOOKUP)
            at, loop = _outward(at, loop, array.loop), array.loop
            if (log := self._log(array)) is None:
                sources[waiting] = self._number((array, loop))
                offsets[waiting] = at * array.size + flat[waiting]
                break
            own, first, stop, array = self._window(array, at)
            start = flat[waiting] * own.iterations
            found = np.searchsorted(log.keys, start + stop) - 1
            hit = found >= np.searchsorted(log.keys, start + first)
            sources[waiting[hit]] = log.sources[found[hit]]
            offsets[waiting[hit]] = log.offsets[found[hit]]
            waiting, at = waiting[~hit], at[~hit]
        numbers, ranks = np.unique(sources, return_inverse=True)
        known = list(self._sources)
        used = [known[number] for number in numbers]
        starts = np.cumsum([0, *(n.size * (each.iterations if each else 1) for n, each in used)])
        return Origins(used, (starts[ranks] + offsets).reshape(places.shape))

    def _window(self, array: Node, at: AnyArray) -> tuple[Loop, AnyArray, AnyArray, Node]:
        """The iterations whose writes a version has, and the version before them."""
        if array.operation == "put":
            return array.loop, at, at + 1, array.arguments[0]
        carried = self._carried[array.detail or array]
        loop = carried.state.loop
        if array.operation == "last":
            return loop, loop.starts[at], loop.starts[at + 1], carried.first
        return loop, loop.starts[_outward(at, loop, loop.outer)], at, carried.first

    def _number(self, source: Source) -> int:
        return self._sources.setdefault(source, len(self._sources))

    def _log(self, array: Node) -> _Log | None:
        """None unless the array changes by assignments to its elements alone."""
        if array.operation not in VERSIONS:
            return None
        if (array := array.detail or array) not in self._logs:
            is_put = array.operation == "put"
            self._logs[array] = self._put(array) if is_put else self._body(self._carried[array])
        return self._logs[array]

    def _put(self, put: Node) -> _Log:
        loop, (array, places, value) = put.loop, put.arguments
        table = np.asarray(self._every(places, loop).value).reshape(loop.iterations, -1)
        counts = np.ones(loop.iterations, bool)
        # Under a condition, it puts the old value back, which is no write.
        while value.operation == "where" and value.arguments[2].arguments == (array, places):
            test, new, _ = value.arguments
            passed = None if test.ndim or test.recurs else self._outcomes(test, loop)
            if passed is None or new.shape != value.shape:
                break
            counts, value = counts & passed, new
        keys = table * loop.iterations + np.arange(loop.iterations)[:, None]
        offsets = np.arange(keys.size).reshape(keys.shape)[counts].ravel()
        sources = np.full(offsets.size, self._number((value, loop)))
        return _sorted([_Log(keys[counts].ravel(), sources, offsets)])

    def _body(self, carried: Carried) -> _Log | None:
        loop, steps, array = carried.state.loop, [], carried.following
        while array is not carried.state:
            if array.operation not in ("put", "last") or array.loop is not loop:
                return None
            steps.append(array)
            array = self._carried[array.detail].first if array.detail else array.arguments[0]
        logs = [_Log(*np.zeros((3, 0), np.int64))]
        for step in reversed(steps):
            if (log := self._log(step)) is None:
                return None
            own = (step.detail or step).loop
            places, at = np.divmod(log.keys, own.iterations)
            logs.append(log._replace(keys=places * loop.iterations + _outward(at, own, loop)))
        return _sorted(logs)


def _sorted(logs: Sequence[_Log]) -> _Log:
    columns = [np.concatenate(column) for column in zip(*logs, strict=True)]
    order = np.argsort(columns[0], kind="stable")
    return _Log(*(column[order] for column in columns))


def _outward(iterations: AnyArray, loop: Loop | None, ancestor: Loop | None) -> AnyArray:
    if loop is None or ancestor is None:
        return np.zeros_like(iterations)
    return iterations if loop is ancestor else loop.iterations_of(ancestor)[iterations]
