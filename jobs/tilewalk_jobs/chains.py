"""A job's chain: committed segments on disk, then the draws of the slice in hand."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import product

import numpy as np
from numpy.typing import NDArray

from tilewalk_jobs.slices import SEGMENT_FORMAT, Segment
from tilewalk_jobs.store import JobFolder, require_format

Draws = NDArray[np.float64]

_WRITTEN_NUMBERS = 2**17  # at a time, so that they are rearranged in the cache


class StoredChain:
    """The engine's `Chain`. Each file is mapped only while it is read, so memory stays flat."""

    def __init__(
        self, folder: JobFolder, draw_shape: tuple[int, int, int], segments: Iterable[Segment]
    ) -> None:
        self.draw_shape = draw_shape  # ensembles, values + 1, walkers
        self._folder = folder
        self._segments: list[Segment] = []
        self._unwritten: list[Draws] = []
        self._starts = [0]  # of each segment, then of each unwritten block, and then the end
        for segment in segments:
            require_format("chain", segment.format, SEGMENT_FORMAT)
            self._segments.append(segment)
            self._starts.append(len(self) + segment.draws)

    def __len__(self) -> int:
        return self._starts[-1]

    def append(self, draws: Draws) -> None:
        if len(draws):
            self._unwritten.append(draws)
            self._starts.append(len(self) + len(draws))

    def read(self, rows: range, values: slice | list[int]) -> Draws:
        ensembles, value_count, walkers = self.draw_shape
        result = np.empty((len(rows), ensembles, np.arange(value_count)[values].size, walkers))
        done = 0
        while done < len(rows):
            piece = bisect_right(self._starts, rows[done]) - 1
            start, end = self._starts[piece], bisect_left(rows, self._starts[piece + 1])
            inside = slice(rows[done] - start, rows[end - 1] - start + 1, rows.step)
            result[done:end] = self._piece(piece)[inside, :, values]
            done = end
        return result

    def _piece(self, index: int) -> Draws:
        if index >= len(self._segments):
            return self._unwritten[index - len(self._segments)]
        mapped: Draws = np.load(self._folder.file(self._segments[index].name), mmap_mode="r")
        return mapped.transpose(2, 0, 1, 3)

    def write_segment(self, name: str) -> Segment | None:
        """Write the draws appended since the last segment, if any. Other threads may read."""
        if not self._unwritten:
            return None
        segment = Segment(name, sum(map(len, self._unwritten)))
        ensembles, values, walkers = self.draw_shape
        shape = (ensembles, values, segment.draws, walkers)
        group = max(1, _WRITTEN_NUMBERS // (segment.draws * walkers))
        with self._folder.writing(name) as file:
            header = {"descr": "<f8", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            for ensemble, first in product(range(ensembles), range(0, values, group)):
                parts = [part[:, ensemble, first : first + group] for part in self._unwritten]
                by_value = np.empty((parts[0].shape[1], segment.draws, walkers), "<f8")
                np.concatenate(parts, out=by_value.swapaxes(0, 1))
                file.write(by_value.data)
        return segment

    def adopt(self, segment: Segment) -> None:
        """Let go of the draws that `write_segment` has just written."""
        self._segments.append(segment)
        self._unwritten.clear()
        self._starts[len(self._segments) :] = [len(self)]
