"""The units' log densities at a chain's draws, a block of units at a time."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence

import numpy as np

from tilewalk_engine.backends.cpu.kernel import Kernel
from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.common.chain import Chain
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.drawing import random_among
from tilewalk_engine.graph.fusion import Fusion
from tilewalk_engine.graph.node import Node, building, in_order, input_node, window
from tilewalk_engine.graph.rewriting import rewrite
from tilewalk_engine.graph.work import PER_SECOND, work_of
from tilewalk_engine.model.model import Model

_SMOOTHING_WORK = 1000  # for one unit at one draw
_READING_WORK = 100  # for one stored number
_PIECE_NUMBERS = 2**18  # of one call of a kernel, which stay in the cache


class Pointwise:
    """A kernel computes only the elements that are taken from a node, but for stored arrays."""

    def __init__(self, model: Model, chain: Chain, nodes: Sequence[Node]) -> None:
        self._chain, stored, first = chain, {}, 0
        read = {quantity.name for quantity in (*model.parameters, *model.drawn)}
        with building():
            for quantity in (*model.parameters, *model.derived):
                if quantity.name in read:
                    stored[quantity.value] = window("draw", first, quantity.shape)
                first += quantity.value.size
            self._nodes = rewrite(nodes, given=stored)
        if random_among(self._nodes):
            raise Fault("argument", "A value that uses `draw` must be `derived` to be scored.")
        ensembles, _, walkers = chain.read(range(1), slice(0, 1))[0].shape
        self._walkers: int = ensembles * walkers
        self.rows = self._affordable_rows()
        self.draws = len(self.rows) * self._walkers

    def _affordable_rows(self) -> range:
        """All the chain's draws, or as many as the budget allows, evenly spaced."""
        costs = [
            (n.size, work_of(n) + n.size * _SMOOTHING_WORK, _work_again(n)) for n in self._nodes
        ]

        def seconds(rows: int) -> float:
            draws = rows * self._walkers
            each = sum(once + again * -(-size // _block(draws)) for size, once, again in costs)
            return float(draws * each / PER_SECOND)

        stored = len(self._chain)
        least = min(stored, -(-policy.LEAST_LOO_DRAWS // self._walkers))
        if (needed := seconds(least)) > policy.MOST_LOO_SECONDS:
            raise Fault(
                "limit",
                f"LOO would take about {needed:,.0f} s, over the limit of "
                f"{policy.MOST_LOO_SECONDS} s. Pick fewer observations with `names`.",
            )
        most = min(stored, policy.LOO_BLOCK_NUMBERS // self._walkers)
        count = max(least, bisect_right(range(1, most + 1), policy.LOO_SECONDS, key=seconds))
        step = -(-stored // count) if count > least else stored // count
        return range(stored)[(stored - 1) % step :: step]

    def blocks(self) -> Iterator[Array]:
        """Each has the shape (units, draws)."""
        size = _block(self.draws)
        for node in self._nodes:
            for first in range(0, node.size, size):
                with building():
                    units = arrays.take(node, np.arange(first, min(first + size, node.size)))
                yield self._computed(units, _width(node))

    def _computed(self, units: Node, width: int) -> Array:
        kernel = Kernel([input_node("draw", (width,))], [units])
        block = np.empty((units.size, self.draws))
        step = max(1, _PIECE_NUMBERS // (self._walkers * max(width, units.size)))
        for start in range(0, len(self.rows), step):
            piece = self._chain.read(self.rows[start : start + step], slice(0, width))
            points = np.moveaxis(piece, 2, 0).reshape(width, -1)
            first = start * self._walkers
            block[:, first : first + points.shape[1]] = kernel(points)[0]
        return block


def _block(draws: int) -> int:
    return max(1, policy.LOO_BLOCK_NUMBERS // draws)


def _width(node: Node) -> int:
    """How far into a draw the node reads."""
    windows = (each for each in in_order([node]) if each.operation == "window")
    return max((each.detail[1] + each.size for each in windows), default=1)


def _work_again(node: Node) -> int:
    """What each block repeats, for one draw."""
    order = in_order([node])
    stored = Fusion(order, ()).stored - {node}
    whole = [n for n in order if n in stored or n.size == 1 or n.operation == "result"]
    return work_of(*whole) + _READING_WORK * _width(node)
