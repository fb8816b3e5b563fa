"""A graph compiled for this processor, and called on NumPy arrays."""

import math
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from tilewalk_engine.array_types import AnyArray, Array
from tilewalk_engine.cpu import routines
from tilewalk_engine.cpu.driver import load_driver
from tilewalk_engine.cpu.lowering import lower
from tilewalk_engine.cpu.target import Target, host
from tilewalk_engine.graph.node import Node

_CACHE_LINE = 64

_compiler = ThreadPoolExecutor(1, "tilewalk-compiler")


def aligned_zeros(*shape: int) -> Array:
    """A vector that straddles two cache lines takes twice as long to load."""
    size = math.prod(shape)
    padded = np.zeros(size + _CACHE_LINE // 8)
    first = -padded.ctypes.data % _CACHE_LINE // 8
    return padded[first : first + size].reshape(shape)


@dataclass(frozen=True)
class Table:
    """A kernel's sizes and addresses, with the arrays that the addresses point into."""

    words: AnyArray
    arrays: list[AnyArray]

    @property
    def address(self) -> int:
        return int(self.words.ctypes.data)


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
    ) -> None:
        target = target or host()
        self.lanes = lanes or target.lanes()
        self._outputs = outputs
        lowered = lower(inputs, outputs, target, self.lanes)
        self._entries = lowered.table
        self._driver = load_driver(target, self.lanes, cache)
        self._library = _compiler.submit(
            routines.load, lowered.text, lowered.routines, ["lanes"], target, cache
        )
        self._local = threading.local()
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
        words = [entry if isinstance(entry, int) else entry.ctypes.data for entry in entries]
        return Table(np.array(words, np.int64), [e for e in entries if not isinstance(e, int)])

    def map(self, *arrays: Array) -> None:
        """Fill the outputs from the inputs, all of shape (layers, elements, whole blocks)."""
        layers, _, width = arrays[0].shape
        if not layers or not width:
            return
        local = self._local
        if not hasattr(local, "scratch"):
            local.scratch, local.table = aligned_zeros(self.scratch_words), self.table()
        layout = [(a.ctypes.data, a.strides[1] // 8, a.strides[0] // 8) for a in arrays]
        words = np.array(layout * 2, np.int64)  # the second copy is room for the buffers
        start = words.ctypes.data
        self._driver.map(
            self.address, len(arrays), layers, width // self.lanes,
            local.table.address, start, start + words.nbytes // 2, local.scratch.ctypes.data,
        )  # fmt: skip

    def __call__(self, *inputs: Array) -> list[Array]:
        """Return the outputs, for any number of walkers along the last axis."""
        walkers = inputs[0].shape[-1]
        width = -(-walkers // self.lanes) * self.lanes
        padded = [np.empty((1, math.prod(given.shape[:-1]), width)) for given in inputs]
        for array, given in zip(padded, inputs, strict=True):
            array[0, :, :walkers] = given.reshape(array.shape[1], walkers)
            array[0, :, walkers:] = array[0, :, :1]
        results = [np.empty((1, output.size, width)) for output in self._outputs]
        self.map(*padded, *results)
        return [
            result[0, :, :walkers].reshape(*output.shape, walkers)
            for result, output in zip(results, self._outputs, strict=True)
        ]


def warm_up(cache: Path | None) -> None:
    """Load LLVM and the loops that every job uses, so that the first job does not wait."""
    for lanes in (host().lanes(), host().lanes(1)):
        load_driver(host(), lanes, cache)
