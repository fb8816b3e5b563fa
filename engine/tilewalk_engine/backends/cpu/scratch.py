"""The memory in which compiled code keeps its intermediate arrays, for all of a job's threads."""

import math
import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tilewalk_engine.common.array_types import Array
from tilewalk_engine.common.faults import Fault, RunFailure
from tilewalk_engine.common.limits import Limits

_CACHE_LINE = 64


def aligned_zeros(*shape: int) -> Array:
    """A vector that straddles two cache lines takes twice as long to load."""
    size = math.prod(shape)
    padded = np.zeros(size + _CACHE_LINE // 8)
    first = -padded.ctypes.data % _CACHE_LINE // 8
    return padded[first : first + size].reshape(shape)


class _Buffer(NamedTuple):
    words: int
    address: int
    array: Array


class Scratch:
    """Lends a buffer for each native call. A call for which there is no room waits for another's.

    So memory decides how many threads work at once, and neither changes a result. A call that is
    alone may exceed the `room`, in bytes, but not the `limits`.
    """

    def __init__(self, room: float = math.inf, limits: Limits | None = None) -> None:
        self._room, self._limits = room / 8, limits
        self._free: list[_Buffer] = []
        self._lent = 0  # words
        self._returned = threading.Condition()

    def call(self, function: Callable[..., None], words: int, *arguments: int) -> None:
        """The buffer's address is the function's last argument."""
        buffer = self._borrow(words)
        try:
            function(*arguments, buffer.address)
        finally:
            with self._returned:
                self._lent -= buffer.words
                self._free.append(buffer)
                self._returned.notify_all()

    def _borrow(self, words: int) -> _Buffer:
        with self._returned:
            while not self._free and self._lent and self._lent + words > self._room:
                self._returned.wait()
            buffer = self._free.pop() if self._free else None
            if buffer is None or buffer.words < words:
                del buffer
                buffer = self._allocate(words)
            self._lent += buffer.words
            return buffer

    def _allocate(self, words: int) -> _Buffer:
        if self._limits:
            what = "Bytes of the intermediate arrays of the model or its gradient"
            try:
                self._limits.check("max_working_bytes", 8 * words, what, "Use less data.")
            except Fault as fault:
                raise RunFailure("out_of_memory", fault.message) from None
        self._free.clear()
        while self._lent and self._lent + words > self._room:
            self._returned.wait()
            self._free.clear()
        array = aligned_zeros(words)
        return _Buffer(words, array.ctypes.data, array)

    def trim(self) -> None:
        """Give back what exceeds the room, before other work needs the memory."""
        with self._returned:
            if sum(buffer.words for buffer in self._free) > self._room:
                self._free.clear()

    def clear(self) -> None:
        with self._returned:
            self._free.clear()
