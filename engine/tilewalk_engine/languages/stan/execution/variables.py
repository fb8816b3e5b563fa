"""A variable, and which assignment each of its elements comes from.

A loop's body is run once for all iterations, as if they did not affect each other. Every index is
known, so each read is given exactly the write that Stan would have made last before it. If a later
statement turns out to write what an earlier one has read, in the iteration before, there is a true
recurrence: the loop is run again with the variable carried, which makes a scan.
"""

import math
from copy import copy
from typing import NamedTuple

import numpy as np

from tilewalk_engine.common.array_types import AnyArray, Shape
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.loop import Loop
from tilewalk_engine.graph.maths import where
from tilewalk_engine.graph.node import Node, check_shape, require_room
from tilewalk_engine.languages.stan.execution.values import (
    Places,
    Stacking,
    Value,
    iterations,
    node_of,
    settled,
    shape_of,
    undefined,
)
from tilewalk_engine.languages.stan.syntax import For, Symbol

_PART = 2**40  # a source is its part's number times this, plus its place among the part's elements
_ARRAYS_TO_SORT = 9  # at once, to put the elements that a statement touches in order


class Recurrent(Exception):
    """A variable must be carried from each iteration to the next."""

    def __init__(self, variable: "Variable") -> None:
        self.variable = variable
        self.loops: list[For] = []  # the inner loops that were assigning it, from the inside out


class _Part(NamedTuple):
    value: Value
    loop: Loop | None  # its elements are those of all iterations of this

    def stacked(self, stacking: Stacking) -> Node:
        node = node_of(self.value)
        return arrays.flatten(stacking.every(node, self.loop) if self.loop else node)

    @property
    def recurs(self) -> bool:
        return self.loop is not None and node_of(self.value).recurs


class _Access(NamedTuple):
    """The elements that one statement reads or writes in all its iterations, in order."""

    loop: Loop
    cells: AnyArray  # places in the variable's copies, of which each iteration at home has one
    sources: AnyArray

    def times(self, ancestor: Loop | None) -> AnyArray:
        return np.repeat(iterations(self.loop, ancestor), self.cells.size // self.loop.iterations)


def _shared(first: Loop | None, second: Loop | None) -> Loop | None:
    while first and second and first is not second:
        first, second = (
            (first.outer, second) if first.depth > second.depth else (first, second.outer)
        )
    return first if second else None


def _last_before(write: _Access, read: _Access, *, strictly: bool) -> AnyArray:
    """For each element read, the place in the write of the last that went there, or -1."""
    shared = _shared(write.loop, read.loop)
    span = shared.iterations if shared else 1
    keys = write.cells * span + write.times(shared)
    order = np.argsort(keys, kind="stable")
    wanted = read.cells * span + read.times(shared)
    found = np.searchsorted(keys[order], wanted, "left" if strictly else "right") - 1
    return np.where((found >= 0) & (write.cells[order[found]] == read.cells), order[found], -1)


class Variable:
    def __init__(
        self, symbol: Symbol, shape: Shape | None, home: Loop | None, masks: int, *, carried: bool
    ) -> None:
        """`home` is the loop that declares it, and `masks` counts the conditions open there."""
        self.symbol, self.home, self.masks, self.carried = symbol, home, masks, carried
        self.is_open = False  # a loop inside its home is assigning it
        self.addends: list[_Access] | None = None  # while a loop does nothing but add to it
        self._writes: tuple[_Access, ...] = ()
        self._reads: tuple[_Access, ...] = ()
        self.shape = shape
        self.hold(undefined(shape or ()))

    def hold(self, value: Value) -> None:
        """Give the whole of it a value, at home."""
        self.whole: Value | None = value
        self._parts = [self._part(value, self.home)]
        self._sources: AnyArray | None = None  # for each cell, once not all are of the first part
        self._is_private = False  # nothing else holds the array

    def saved(self) -> "Variable":
        self._is_private = False
        twin = copy(self)
        twin._parts = self._parts[:]
        twin.addends = self.addends and self.addends[:]
        return twin

    def restore(self, saved: "Variable") -> None:
        vars(self).update(vars(saved.saved()))

    def take_shape(self, shape: Shape) -> None:
        self.shape = shape
        self.hold(undefined(shape))

    @property
    def size(self) -> int:
        return math.prod(self.shape or ())

    @staticmethod
    def _part(value: Value, loop: Loop | None) -> _Part:
        """Outside all loops, a node's own loop is a solver's, and no concern here."""
        return _Part(value, value.loop if loop and isinstance(value, Node) else None)

    def _everywhere(self) -> Places:
        return Places(np.arange(self.size).reshape(1, *self.shape or ()))

    def _cells(self, places: Places, loop: Loop | None) -> AnyArray:
        rows = iterations(loop, self.home)
        check_shape((rows.size, *places.shape))
        require_room(_ARRAYS_TO_SORT * rows.size * math.prod(places.shape))
        return np.asarray(places.at(loop).reshape(rows.size, -1) + self.size * rows[:, None])

    def _new_sources(self, value: Value, loop: Loop | None) -> AnyArray:
        self._parts.append(part := self._part(value, loop))
        size = math.prod(shape_of(value))
        own = iterations(loop, part.loop)[:, None] * size + np.arange(size)
        return np.asarray((len(self._parts) - 1) * _PART + own)

    def _table(self) -> AnyArray:
        if self._sources is None:
            rows = iterations(self.home, self._parts[0].loop)
            check_shape((rows.size, self.size))
            self._sources = (rows[:, None] * self.size + np.arange(self.size)).ravel()
        return self._sources

    # Reading.

    def read(self, places: Places | None, loop: Loop | None, stacking: Stacking) -> Value:
        """The whole of it, or these elements."""
        if self.is_open and not self.carried and self.size:
            assert loop is not None
            return self._read_in_order(places or self._everywhere(), loop, stacking)
        if places is None:
            self._is_private = False
            if self.whole is None:
                self.whole = self._read_parts(self._everywhere(), stacking)
            return self.whole
        if self._sources is None:
            assert self.whole is not None
            return stacking.picked(self.whole, places)
        return self._read_parts(places, stacking)

    def _read_parts(self, places: Places, stacking: Stacking) -> Value:
        loops = [each for each in (places.loop, self.home) if each]
        loop = max(loops, key=lambda each: each.depth, default=None)
        sources = self._table()[self._cells(places, loop)]
        return self._gathered(Places(sources.reshape(len(sources), *places.shape), loop), stacking)

    def _read_in_order(self, places: Places, loop: Loop, stacking: Stacking) -> Value:
        cells = self._cells(places, loop).ravel()
        read = _Access(loop, cells, cells)
        read = read._replace(sources=self._latest(read, len(self._writes)))
        self._reads += (read,)
        sources = read.sources.reshape(loop.iterations, *places.shape)
        return self._gathered(Places(sources, loop), stacking)

    def _latest(self, read: _Access, earlier: int) -> AnyArray:
        """The sources that a read finds, if it comes after so many of the writes in the text."""
        sources = self._table()[read.cells]
        writers, elements = np.full((2, sources.size), -1)
        for number, write in enumerate(self._writes if sources.size else ()):
            found = _last_before(write, read, strictly=number >= earlier)
            wins = found >= 0
            for other in np.unique(writers[wins & (writers >= 0)]):
                rival, both = self._writes[other], wins & (writers == other)
                shared = _shared(write.loop, rival.loop)
                wins[both] = write.times(shared)[found[both]] >= rival.times(shared)[elements[both]]
            writers[wins], elements[wins] = number, found[wins]
            sources[wins] = write.sources[found[wins]]
        return np.asarray(sources)

    def _gathered(self, sources: Places, stacking: Stacking) -> Value:
        """A part that each iteration takes from itself stays in the loop. Others are stacked."""
        loop, (numbers, offsets) = sources.loop, np.divmod(sources.table, _PART)
        inner: list[tuple[Node, AnyArray, AnyArray]] = []
        outer: list[tuple[_Part, AnyArray]] = []
        for number in np.unique(numbers):
            part, chosen = self._parts[number], numbers == number
            if part.loop and _shared(part.loop, loop) is part.loop:
                rows, own = np.divmod(offsets[chosen], math.prod(shape_of(part.value)))
                if np.array_equal(rows, iterations(loop, part.loop)[chosen.nonzero()[0]]):
                    inner.append((node_of(part.value), chosen, own))
                    continue
            if part.recurs:
                raise Recurrent(self)
            outer.append((part, chosen))
        if len(outer) == 1 and not inner and not outer[0][0].loop:
            return stacking.picked(outer[0][0].value, Places(offsets, loop))
        if outer and not any(node.recurs for node, _, _ in inner):
            outer += [(_Part(node, node.loop), chosen) for node, chosen, _ in inner]
            inner = []
        stacks = [(part.stacked(stacking), chosen, offsets[chosen]) for part, chosen in outer]
        found = [_joined(side, sources, stacking) for side in (inner, stacks) if side]
        if len(found) < 2:
            return found[0] if found else np.zeros(sources.shape)
        is_inner = Places(np.logical_or.reduce([chosen for _, chosen, _ in inner]), loop)
        return where(is_inner.node(), *map(node_of, found))

    # Writing.

    def write(self, places: Places | None, value: Value, loop: Loop | None) -> None:
        if places is None and (self.carried or loop is self.home):
            self.hold(value)
        elif not math.prod(shape_of(value)):
            return
        elif places and self.carried:
            assert self.whole is not None
            self.hold(settled(arrays.replaced(node_of(self.whole), places.node(), node_of(value))))
        elif places and loop is self.home:
            self._write_at_home(places, value)
        else:
            assert loop is not None
            self._write_in_order(places or self._everywhere(), value, loop)

    def numbers(self) -> AnyArray | None:
        """Its array, to change in place, if all its elements are known."""
        if self._sources is not None or not isinstance(self.whole, np.ndarray):
            return None
        if not self._is_private:
            self.hold(self.whole.copy())
            self._is_private = True
        return self.whole

    def _write_at_home(self, places: Places, value: Value) -> None:
        if not places.loop and not isinstance(value, Node) and (own := self.numbers()) is not None:
            own.flat[places.table[0]] = value
            return
        table = self._table()
        table[self._cells(places, self.home)] = self._new_sources(value, self.home)
        self.whole = None

    def _access(self, places: Places, value: Value, loop: Loop) -> _Access:
        return _Access(
            loop, self._cells(places, loop).ravel(), self._new_sources(value, loop).ravel()
        )

    def _write_in_order(self, places: Places, value: Value, loop: Loop) -> None:
        write = self._access(places, value, loop)
        earlier = len(self._writes)
        self._writes += (write,)
        if any(self._would_find(read, earlier) for read in self._reads if read.cells.size):
            raise Recurrent(self)

    def _would_find(self, read: _Access, number: int) -> bool:
        """Whether a write, made in an earlier iteration, is later than what a read has found."""
        write = self._writes[number]
        found = _last_before(write, read, strictly=True)
        wins, parts = found >= 0, read.sources // _PART
        for rival in self._writes[:number]:
            both = wins & (parts == rival.sources[0] // _PART)
            if both.any():
                shared = _shared(write.loop, rival.loop)
                last = _last_before(rival, read, strictly=False)[both]
                wins[both] = write.times(shared)[found[both]] >= rival.times(shared)[last]
        return bool(wins.any())

    def close(self, stacking: Stacking) -> None:
        """The loop that was assigning it has ended, back at home."""
        self.is_open, self._reads = False, ()
        if self._writes:
            cells = np.unique(np.concatenate([write.cells for write in self._writes]))
            end = Loop(None, np.array([0, 1]))  # which shares no loop with any write
            latest = self._latest(_Access(end, cells, cells), len(self._writes))
            self._sources, self._writes, self.whole = self._table().copy(), (), None
            self._sources[cells] = latest
        if self.home is None and self._sources is not None:
            used = set(np.unique(self._sources // _PART).tolist())
            for number, part in enumerate(self._parts):
                if part.loop and number in used:
                    self._parts[number] = _Part(settled(part.stacked(stacking)), None)
            if not any(isinstance(self._parts[number].value, Node) for number in used):
                self.hold(self.read(None, None, stacking))

    # Sums.

    def add_later(self, places: Places | None, value: Value, loop: Loop) -> None:
        assert self.addends is not None
        if math.prod(shape_of(value)):
            require_room(_ARRAYS_TO_SORT * loop.iterations * math.prod(shape_of(value)))
            own = (places or self._everywhere()).at(loop).ravel()
            self.addends.append(_Access(loop, own, self._new_sources(value, loop).ravel()))

    def sums(self, outer: Loop | None, stacking: Stacking) -> list[tuple[AnyArray, AnyArray, Node]]:
        """What a loop has added: the outer loop's iterations, the places, and a sum for each."""
        addends, self.addends, found = self.addends or [], None, []
        for access in addends:
            part = self._parts[access.sources[0] // _PART]
            if part.recurs and outer:
                raise Recurrent(self)
            stack, keys = part.stacked(stacking), access.times(outer) * self.size + access.cells
            order = np.argsort(keys, kind="stable")
            keys, starts, counts = np.unique(keys[order], return_index=True, return_counts=True)
            # Sums of about one length are padded to it, and so are one reduction.
            classes = np.ceil(np.log2(counts) / 2)
            for each in (classes == number for number in np.unique(classes)):
                steps = np.arange(counts[each].max())
                is_real = steps < counts[each, None]
                places = access.sources[order[starts[each, None] + steps * is_real]] % _PART
                terms = stacking.taken(stack, places if steps.size > 1 else places[:, 0])
                if not is_real.all():
                    terms = where(Places(is_real[None]).node(), terms, 0)
                total = arrays.reduce("add", terms, 1) if steps.size > 1 else terms
                rows, cells = np.divmod(keys[each], self.size)
                found.append((rows, cells, total))
        return found


def _joined(
    parts: list[tuple[Node, AnyArray, AnyArray]], like: Places, stacking: Stacking
) -> Value:
    """Each part gives the chosen elements, from its own places."""
    table, nodes, first = np.zeros_like(like.table), [], 0
    for whole, chosen, places in parts:
        node, own = whole, places
        if len(parts) > 1 and (used := np.unique(places)).size < whole.size:
            node, own = stacking.taken(whole, used), np.searchsorted(used, places)
        nodes.append(node)
        table[chosen], first = first + own, first + node.size
    joined = arrays.concatenate([*map(arrays.flatten, nodes)]) if nodes[1:] else nodes[0]
    return stacking.picked(joined, Places(table, like.loop))
