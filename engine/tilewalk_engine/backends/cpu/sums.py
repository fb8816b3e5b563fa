"""Shortcuts for the sums over the data, where a job spends its time.

What is constant for a walker leaves the loop, divisions become multiplications, and many
logarithms become one of a product. Each shortcut holds within a range. A lane that leaves it
gets the plain sum instead, from a second loop that is rarely entered.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import mul, or_

import numpy as np

from tilewalk_engine.backends.cpu import accumulators
from tilewalk_engine.backends.cpu.code import Value, Variable
from tilewalk_engine.backends.cpu.emitter import Emitter, Index, index_of
from tilewalk_engine.backends.cpu.sinks import Sink
from tilewalk_engine.backends.cpu.tiles import TILE_ROWS, Tile
from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.graph.node import Node, in_order

_SAFE_SCALE = 1e100
_MOST_SHORTCUTS = 4  # each holds registers
_NEEDS_EXACT_QUOTIENTS = {"floor", "remainder"}  # and comparisons
_NEVER_NEGATIVE = {"exp", "abs", "softplus"}
_LIGHT, _FEW_OPERATIONS = {"add", "subtract", "multiply", "negative", "abs"}, 3


@dataclass(frozen=True, eq=False)
class _Part:
    """`sign * factors * f(node)`, summed where no guard is true."""

    node: Node
    kind: type[accumulators.Accumulator] = accumulators.Plain
    sign: float = 1.0
    factors: tuple[Node, ...] = ()
    guards: tuple[Node, ...] = ()
    guarded: Node | None = None  # for a `where` itself: its first branch counts, where it is taken


class Sum(Sink):
    """The sum of all elements of one fused array."""

    def __init__(self, emitter: Emitter, node: Node, is_alone: bool) -> None:
        """A sum that shares its loop leaves the others their registers, and their divisions."""
        super().__init__(emitter, node, summand := node.arguments[0])
        self._is_alone = is_alone
        self._scales: list[Node] = []  # single numbers that must be of ordinary size
        self._signs: list[Node] = []  # and that must not be negative
        self._visits = 0
        self._parts = self._split(_Part(summand)) or [_Part(summand)]
        if sum(part.kind is not accumulators.Plain for part in self._parts) > _MOST_SHORTCUTS:
            self._parts = [_Part(summand)]

        self.needs_tiles = not all(issubclass(p.kind, accumulators.Plain) for p in self._parts)

    @property
    def is_worthwhile(self) -> bool:
        """A sum with no data is short, and only saved logarithms repay the longer compile."""
        return self.summand.uses_data or self.needs_tiles

    def _is_fused(self, node: Node) -> bool:
        return node.size > 1 and bool(node.arguments) and node not in self.emitter.in_memory

    def _split(self, part: _Part) -> list[_Part] | None:
        """The parts of `part`, or None if no shortcut applies to any."""
        node, self._visits = part.node, self._visits + 1
        if not self._is_fused(node) or node.shape != self.summand.shape or self._visits > 200:
            return None
        match node.operation, node.arguments:
            case "add" | "subtract", (left, right):
                sign = part.sign if node.operation == "add" else -part.sign
                halves = replace(part, node=left), replace(part, node=right, sign=sign)
                first, second = map(self._split, halves)
                if first or second:
                    return (first or [halves[0]]) + (second or [halves[1]])
            case "negative", (x,):
                return self._split(replace(part, node=x, sign=-part.sign))
            case "multiply", (x, same) if x is same:
                if scaled := self._scaled(x):
                    self._scales.append(scaled[0])
                    factors = (*part.factors, scaled[0], scaled[0])
                    return [
                        replace(part, node=scaled[1], kind=accumulators.Squares, factors=factors)
                    ]
            case "log1p_square", (x,):
                return [replace(part, node=x, kind=accumulators.LogarithmsOfOnePlusSquares)]
            case "multiply", _ if scaled := self._scaled(node):
                return self._split(
                    replace(part, node=scaled[1], factors=(*part.factors, scaled[0]))
                )
            case "where", (test, first, second) if first.literal:
                if inner := self._split(replace(part, node=second, guards=(*part.guards, test))):
                    return [replace(part, node=first, guarded=test), *inner]
            case "log", (x,):
                return [replace(part, node=x, kind=accumulators.Logarithms)]
            case "log1p", (x,) if self._is_never_negative(x):
                return [replace(part, node=x, kind=accumulators.LogarithmsOfOnePlus)]
            case "softplus", (x,):
                return [replace(part, node=x, kind=accumulators.Softpluses)]
        return None

    def _scaled(self, node: Node) -> tuple[Node, Node] | None:
        """The single number and the array of which `node` is the product."""
        if self._is_fused(node) and node.operation == "multiply":
            number, array = sorted(node.arguments, key=lambda argument: argument.size)
            if number.size == 1:
                return number, array
        return None

    def _is_never_negative(self, node: Node) -> bool:
        if scaled := self._scaled(node):
            self._signs.append(scaled[0])
            return self._is_never_negative(scaled[1])
        square = node.operation == "multiply" and node.arguments[0] is node.arguments[1]
        return square or node.operation in _NEVER_NEGATIVE

    def _single(self, node: Node) -> Value:
        return self.emitter.number(node, (None,) * node.ndim)

    def _fused_under(self, roots: list[Node]) -> dict[Node, None]:
        found: dict[Node, None] = {}
        while roots:
            if self._is_fused(node := roots.pop()) and node not in found:
                found[node] = None
                roots.extend(node.arguments)
        return found

    def _reciprocals(self) -> dict[Node, Node]:
        """For each quotient that may be a product, the node that stands for 1 over its divisor."""
        fused = self._fused_under([self.summand])
        tests = [node for node in fused if node.boolean or node.operation in _NEEDS_EXACT_QUOTIENTS]
        kept = self._fused_under(tests)
        found = {}
        for node in fused:
            if node.operation == "divide" and node not in kept:
                divisor = node.arguments[1]
                if divisor.size == 1:
                    self._scales.append(divisor)
                    found[node] = Node("input", ())
                    self.emitter.known[(found[node],)] = 1 / self._single(divisor)
                elif divisor.value is not None and _is_ordinary(divisor.value):
                    found[node] = Node("constant", divisor.shape, value=1 / divisor.value)
        return found

    def _element(self, part: _Part, index: Index) -> Value:
        emitter = self.emitter
        x = emitter.broadcast_element(part.node, index)
        if part.guarded:
            x = emitter.broadcast_element(part.guarded, index).select(x, 0)
        if part.kind is accumulators.Plain:
            x = self._weighted(part, x)
        for guard in part.guards:
            x = emitter.broadcast_element(guard, index).select(part.kind.neutral, x)
        return x

    def _weighted(self, part: _Part, x: Value) -> Value:
        product = reduce(mul, map(self._single, reversed(part.factors)), x)
        return product if part.sign > 0 else -product

    def rows_at_once(self) -> int:
        """A row of a few light operations takes less time than the addition that it waits for."""
        part, *others = self._parts
        if others or not self._is_alone or not issubclass(part.kind, accumulators.Plain):
            return 1
        whole = [part.node, *part.guards]
        ready = {node for node in in_order(whole) if not self._is_fused(node)}
        steps = [node.operation for node in in_order(whole, ready) if node not in ready]
        if len(steps) > _FEW_OPERATIONS or not _LIGHT.issuperset(steps):
            return 1
        return 4 if self.emitter.code.target.has("avx512f") else 2  # as the registers allow

    def begin(self) -> None:
        code, turns = self.emitter.code, max(2, self.rows_at_once()) if self._is_alone else 1
        self._plain = accumulators.Plain(code, turns)
        self._shortcuts = {
            p: p.kind(code, turns) if issubclass(p.kind, accumulators.Plain) else p.kind(code)
            for p in self._parts
            if p.kind is not accumulators.Plain
        }
        self._unflushed = Variable(code.whole(0))
        if self._is_alone:
            self.emitter.reciprocals = self._reciprocals()

    def add(self, places: Sequence[Value]) -> None:
        index = index_of(self.summand, places)
        if others := [part for part in self._parts if part.kind is accumulators.Plain]:
            first, *rest = (self._element(part, index) for part in others)
            self._plain.add(sum(rest, first))
        for part, accumulator in self._shortcuts.items():
            accumulator.add(self._element(part, index))

    def end_tile(self, tile: Tile) -> None:
        """The short rows of a matrix share a logarithm, until they make up a tile."""
        if self.needs_tiles:
            self._unflushed.set(self._unflushed.get() + tile.count)
            with self.emitter.code.when(tile.is_last | (self._unflushed.get() > TILE_ROWS // 2)):
                for accumulator in self._shortcuts.values():
                    accumulator.flush()
                self._unflushed.set(self.emitter.code.whole(0))

    def finish(self) -> None:
        emitter, code = self.emitter, self.emitter.code
        emitter.reciprocals = {}
        quick, doubtful = self._total()
        total = Variable(quick)
        if doubtful is not None:
            with code.when(doubtful.any(), rare=True):
                code.in_fallback = True
                total.set(
                    doubtful.select(emitter.reduce(self.node, index_of(self.node, [])), quick)
                )
                code.in_fallback = False
        emitter.known[(self.node,)] = total.get()

    def _total(self) -> tuple[Value, Value | None]:
        """With the lanes in which it cannot be trusted."""
        total, doubts = self._plain.total(), [self._single(sign) < 0 for sign in self._signs]
        for part, accumulator in self._shortcuts.items():
            total = total + self._weighted(part, accumulator.total())
            doubts += accumulator.doubts()
            # A factor that is not finite would spoil the elements that a guard leaves out.
            doubts += [~(abs(self._single(f)) < math.inf) for f in part.factors if part.guards]
        for size in (abs(self._single(scale)) for scale in self._scales):
            doubts.append((size < 1 / _SAFE_SCALE) | (size > _SAFE_SCALE))
        return total, reduce(or_, doubts) if doubts else None


def _is_ordinary(values: AnyArray) -> bool:
    return bool(np.all((np.abs(values) > 1 / _SAFE_SCALE) & (np.abs(values) < _SAFE_SCALE)))
