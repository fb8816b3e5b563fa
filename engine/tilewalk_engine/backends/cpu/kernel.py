"""A graph compiled for this processor, and called on NumPy arrays."""

import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path

import numpy as np

from tilewalk_engine.backends.cpu import routines
from tilewalk_engine.backends.cpu.driver import load_driver
from tilewalk_engine.backends.cpu.lowering import lower
from tilewalk_engine.backends.cpu.scratch import Scratch
from tilewalk_engine.backends.cpu.target import Target, host
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.graph.node import Node

_compiler = ThreadPoolExecutor(1, "tilewalk-compiler")


@dataclass(frozen=True)
class Table:
    """A kernel's sizes and addresses, with the arrays that the addresses point into."""

    address: int
    arrays: list[AnyArray]


class Kernel:
    """LLVM works on another thread, off the GIL, until the code is first needed."""

    def __init__(
        self,
        inputs: Sequence[Node],
        outputs: Sequence[Node],
        *,
        target: Target | None = None,
        lanes: int | None = None,
        cache: Path | None = None,
        triangular: Sequence[Node] = (),
        scratch: Scratch | None = None,
    ) -> None:
        """Products skip the part above the diagonal of the inputs that are `triangular`."""
        target = target or host()
        self.lanes = lanes or target.lanes()
        self._inputs, self._outputs = inputs, outputs
        self._edges = [0, *accumulate(node.size for node in (*inputs, *outputs))]
        lowered = lower(inputs, outputs, target, self.lanes, triangular)
        self._entries = lowered.table
        self._driver = load_driver(target, self.lanes, cache)
        self._library = _compiler.submit(
            routines.load, lowered.text, lowered.routines, ["lanes"], target, cache
        )
        self._local, self._scratch = threading.local(), scratch or Scratch()
        self.scratch_words = lowered.scratch_words

    def wait(self) -> None:
        self._library.result()

    @cached_property
    def address(self) -> int:
        return self._library.result().address("lanes")

    @property
    def was_cached(self) -> bool:
        return self._library.result().was_cached

    def table(self, shared: Mapping[str, Array] | None = None) -> Table:
        """`shared` holds the value of each input that all lanes share, by its name."""
        entries = [
            np.ascontiguousarray((shared or {})[entry.detail], np.float64).reshape(entry.shape)
            if isinstance(entry, Node)
            else entry
            for entry in self._entries
        ]
        words = np.array([e if isinstance(e, int) else e.ctypes.data for e in entries], np.int64)
        return Table(words.ctypes.data, [words, *(e for e in entries if not isinstance(e, int))])

    def map(self, *arrays: Array) -> None:
        """Fill the outputs from the inputs, all of shape (layers, elements, whole blocks)."""
        layers, _, width = arrays[0].shape
        if not layers or not width:
            return
        layout = [(a.ctypes.data, a.strides[1] // 8, a.strides[0] // 8) for a in arrays]
        self._run(layout, layers, width)

    def __call__(self, *inputs: Array, shared: Mapping[str, Array] | None = None) -> list[Array]:
        """Return the outputs, for any number of walkers along the last axis."""
        walkers, edges = inputs[0].shape[-1], self._edges
        width = -(-walkers // self.lanes) * self.lanes
        rows = np.empty((edges[-1], width))  # of every input, and then every output
        given = [
            x.reshape(node.size, walkers) for x, node in zip(inputs, self._inputs, strict=True)
        ]
        filled = rows[: edges[len(inputs)]]
        np.concatenate(given, out=filled[:, :walkers])
        if width > walkers:
            filled[:, walkers:] = filled[:, :1]
        if width:
            start = rows.ctypes.data
            self._run(
                [(start + 8 * width * edge, width, 0) for edge in edges[:-1]], 1, width, shared
            )
        return [
            rows[first : first + output.size, :walkers].reshape(*output.shape, walkers)
            for output, first in zip(self._outputs, edges[len(inputs) :], strict=False)
        ]

    def _run(
        self,
        layout: list[tuple[int, int, int]],
        layers: int,
        width: int,
        shared: Mapping[str, Array] | None = None,
    ) -> None:
        """`layout` holds each array's address, and its strides in words for rows and layers."""
        local = self._local
        if not hasattr(local, "words"):
            local.table = None
            local.words = np.empty((2, len(layout), 3), np.int64)  # the layout, then the buffers
            local.addresses = [array.ctypes.data for array in local.words]
        if shared or not local.table:
            local.table = self.table(shared) if shared else self.table()
        local.words[0] = layout
        counts = len(layout), layers, width // self.lanes
        arguments = self.address, *counts, local.table.address, *local.addresses
        self._scratch.call(self._driver.map, self.scratch_words, *arguments)


def warm_up(cache: Path | None) -> None:
    """Load LLVM and the loops that every job uses, so that the first job does not wait."""
    for lanes in (host().lanes(), host().lanes(1)):
        load_driver(host(), lanes, cache)
