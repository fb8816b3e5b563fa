"""The derived values that rest on `draw`, for the stored points of a chain.

Compiled code computes what the draws need, NumPy draws, and compiled code does the rest. A step's
walkers are taken in pieces of a fixed size, so the numbers depend on the seed and the step alone.
"""

from collections.abc import Sequence

import numpy as np

from tilewalk_engine.backends.backend import Backend
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.drawing import KEY, drawn_in, keys, random_among
from tilewalk_engine.graph.node import as_number, building, in_order, input_node
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.graph.rewriting import rewrite
from tilewalk_engine.model.model import Model

_PIECE_ELEMENTS = 2**22


class DrawnValues:
    def __init__(self, model: Model, backend: Backend) -> None:
        self._columns, outputs = model.drawn_columns, [q.value for q in model.drawn]
        self._draws = drawn_in(outputs)
        random = random_among(self._draws)
        needed = (a for node in in_order(self._draws) if node in random for a in node.arguments)
        self._fixed = list(dict.fromkeys(a for a in needed if a not in random and a.value is None))
        inputs = [input_node(f"draw {n}", draw.shape) for n, draw in enumerate(self._draws)]
        with building():
            given = {d: x > 0 if d.boolean else x for d, x in zip(self._draws, inputs, strict=True)}
            parts = [arrays.flatten(as_number(node)) for node in rewrite(outputs, given=given)]
            values = arrays.concatenate(parts)
        self._before = self._fixed and backend.compile([model.position], self._fixed, seldom=True)
        self._after = backend.compile([model.position, *inputs], [values], seldom=True)
        size = sum(node.size for node in (*self._fixed, *self._draws, values))
        self._piece = max(_PIECE_ELEMENTS // size, 1)

    def fill(self, draws: Array, positions: Sequence[Array], seed: int, steps: range) -> None:
        """`draws` is as a chain holds it. Each ensemble's positions are (steps, axis, walkers)."""
        _, ensembles, _, walkers = draws.shape
        everyone = range(ensembles * walkers)
        pieces = [everyone[first : first + self._piece] for first in everyone[:: self._piece]]
        for row, step in enumerate(steps):
            points = np.hstack([each[row] for each in positions])
            values = np.hstack(
                [self._at(points[:, p.start : p.stop], keys(seed, step, p)) for p in pieces]
            )
            draws[row][:, self._columns] = values.reshape(-1, ensembles, walkers).swapaxes(0, 1)

    def _at(self, points: Array, key: Array) -> Array:
        known = zip(self._fixed, self._before(points) if self._before else [], strict=True)
        given = {node: value != 0 if node.boolean else value for node, value in known}
        return self._after(points, *evaluate(self._draws, {KEY: key, **given}))[0]
