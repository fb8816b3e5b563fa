"""A job's chain: committed segments on disk, then the draws of the slice in hand."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from concurrent.futures import Executor, Future
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from tilewalk_engine.run.storage import Storage

from tilewalk_jobs.slices import KEPT_FORMAT, WHOLE_FORMAT, Segment
from tilewalk_jobs.store import JobFolder, require_format

Draws = NDArray[np.float64]

_WRITTEN_NUMBERS = 2**18  # at a time, so that they are rearranged in the cache
_SEGMENT_BYTES = 16 * 2**20  # are worth a file before their slice ends


class _Piece(NamedTuple):
    source: Segment | Draws
    rows: range  # those of the source that count


class StoredChain:
    """The engine's `Chain`. Each file is mapped only while it is read, so memory stays flat.

    One that holds only some `columns` is still given, and asked for, values by their places among
    all. One that has a `stride` holds every so many of the job's draws, from the first.
    """

    def __init__(
        self,
        folder: JobFolder,
        draw_shape: tuple[int, int, int],
        segments: Iterable[Segment],
        columns: list[int] | None = None,
        stride: int = 1,
    ) -> None:
        self.draw_shape = draw_shape  # ensembles, values + 1, walkers
        self.stride = stride
        self._folder = folder
        self._columns = None if columns is None else np.array(columns)
        self._pieces: list[_Piece] = []
        self._starts = [0]  # of each piece, and then the end
        for segment in segments:
            if segment.format != WHOLE_FORMAT:
                require_format("chain", segment.format, KEPT_FORMAT)
            self._add(segment, segment.draws)
        self._written = len(self._pieces)  # so many pieces are segments as they stand

    def __len__(self) -> int:
        return self._starts[-1]

    def _add(self, source: Segment | Draws, draws: int) -> None:
        self._pieces.append(_Piece(source, range(draws)))
        self._starts.append(len(self) + draws)

    def append(self, draws: Draws) -> None:
        if len(draws):
            self._add(draws if self._columns is None else draws[:, :, self._columns], len(draws))

    def halve(self) -> None:
        """Drop every other draw. The next segment then takes the place of all before it."""
        pieces = []
        for (source, rows), start in zip(self._pieces, self._starts, strict=False):
            if not (left := rows[start % 2 :: 2]):
                continue
            if isinstance(source, Segment):
                pieces.append(_Piece(source, left))
            else:
                pieces.append(_Piece(source[left], range(len(left))))
        self._pieces, self._written, self.stride = pieces, 0, 2 * self.stride
        self._starts = [0, *accumulate(len(piece.rows) for piece in pieces)]

    def holds(self, values: list[int]) -> bool:
        return self._columns is None or bool(np.isin(values, self._columns).all())

    def read(self, rows: range, values: slice | list[int]) -> Draws:
        if self._columns is None:
            return self._read(rows, values)
        if not self.holds(wanted := np.arange(self.draw_shape[1])[values].tolist()):
            raise LookupError("The chain does not hold all of these values.")
        return self._read(rows, np.searchsorted(self._columns, wanted).tolist())

    def _read(self, rows: range, columns: slice | list[int]) -> Draws:
        ensembles, width, walkers = self._stored_shape
        count = len(range(width)[columns] if isinstance(columns, slice) else columns)
        result = np.empty((len(rows), ensembles, count, walkers))
        self._fill(result, rows, slice(None), columns)
        return result

    def _fill(
        self, result: Draws, rows: range, ensembles: slice, columns: slice | list[int]
    ) -> None:
        done = 0
        while done < len(rows):
            index = bisect_right(self._starts, rows[done]) - 1
            start, end = self._starts[index], bisect_left(rows, self._starts[index + 1])
            source, counted = self._pieces[index]
            inside = counted[rows[done] - start : rows[end - 1] - start + 1 : rows.step]
            if isinstance(source, Segment):
                source = self._mapped(source).transpose(2, 0, 1, 3)
            result[done:end] = source[inside.start : inside.stop : inside.step, ensembles, columns]
            done = end

    def _mapped(self, segment: Segment) -> Draws:
        with self._folder.open(segment.name) as file:  # `np.load` maps only a path
            np.lib.format.read_magic(file)
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            return np.memmap(file, dtype, "r", file.tell(), shape)

    @property
    def _stored_shape(self) -> tuple[int, int, int]:
        ensembles, values, walkers = self.draw_shape
        return ensembles, values if self._columns is None else len(self._columns), walkers

    @property
    def unwritten(self) -> range:
        return range(self._starts[self._written], len(self))

    @property
    def draw_bytes(self) -> int:
        return 8 * math.prod(self._stored_shape)

    def write_segment(self, name: str, rows: range) -> Segment:
        """Other threads may read and append meanwhile."""
        ensembles, width, walkers = self._stored_shape
        shape = (ensembles, width, len(rows), walkers)
        buffer = np.empty((max(1, _WRITTEN_NUMBERS // (len(rows) * walkers)), *shape[2:]), "<f8")
        with self._folder.writing(name) as file:
            header = {"descr": "<f8", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            for ensemble in range(ensembles):
                for first in range(0, width, len(buffer)):
                    by_value = buffer[: width - first]
                    part = slice(ensemble, ensemble + 1), slice(first, first + len(by_value))
                    self._fill(by_value.swapaxes(0, 1)[:, None], rows, *part)
                    file.write(by_value.data)
        return Segment(name, len(rows), WHOLE_FORMAT if self._columns is None else KEPT_FORMAT)

    def adopt(self, segment: Segment) -> None:
        """Let go of the first of the `unwritten` draws, which `segment` now holds."""
        end = bisect_left(self._starts, self.unwritten.start + segment.draws)
        self._pieces[self._written : end] = [_Piece(segment, range(segment.draws))]
        del self._starts[self._written + 1 : end]
        self._written += 1


class JobDraws:
    """All that a job stores of its draws. As the engine's `Chain`, it reads as `sample`."""

    def __init__(self, folder: JobFolder, storage: Storage, segments: list[Segment]) -> None:
        self._storage, shape, kept = storage, storage.draw_shape, storage.kept
        self.kept = list(range(shape[1] - 1)) if kept is None else kept  # the places of its values
        columns = None if kept is None else [*kept, shape[1] - 1]
        self.chain = StoredChain(folder, shape, (s for s in segments if not s.stride), columns)
        self.sample = self.chain  # has every value
        if kept is not None:
            sampled = [segment for segment in segments if segment.stride]
            stride = max((segment.stride for segment in sampled), default=1)
            self.sample = StoredChain(folder, shape, sampled, stride=stride)
        self._writer: Executor | None = None
        self._token = ""
        self._writes: list[Future[Segment]] = []
        self._begun = len(self.chain)  # so many draws are written, or on their way

    def covering(self, values: list[int]) -> StoredChain:
        """The most draws that there are of all these values."""
        return self.chain if self.chain.holds(values) else self.sample

    def __len__(self) -> int:
        return len(self.sample)

    def read(self, rows: range, values: slice) -> Draws:
        return self.sample.read(rows, values)

    def read_kept(self, rows: range, values: list[int]) -> Draws:
        return self.chain.read(rows, values)

    def append(self, draws: Draws) -> None:
        before, sample = len(self.chain), self.sample
        self.chain.append(draws)
        if sample is not self.chain:
            while len(self.chain) > sample.stride * self._storage.sample_draws:
                sample.halve()
            sample.append(draws[-before % sample.stride :: sample.stride].copy())
        if (
            self._writer
            and (len(self.chain) - self._begun) * self.chain.draw_bytes >= _SEGMENT_BYTES
        ):
            self._write_chain(self._writer)

    def begin_slice(self, token: str, writer: Executor) -> None:
        """From now the `writer` stores draws while more are made, in files named by the token."""
        self._token, self._writer, self._writes = token, writer, []

    def _write_chain(self, writer: Executor) -> None:
        if rows := range(self._begun, len(self.chain)):
            name, self._begun = f"{self._token}.{len(self._writes)}.npy", rows.stop
            self._writes.append(writer.submit(self.chain.write_segment, name, rows))

    def _write_sample(self) -> Segment:
        segment = self.sample.write_segment(f"{self._token}.sample.npy", self.sample.unwritten)
        return replace(segment, format=KEPT_FORMAT, stride=self.sample.stride)

    def write_rest(self) -> None:
        """Begin on the last of the slice's draws. They can be read meanwhile."""
        assert self._writer is not None
        self._write_chain(self._writer)
        if self.sample is not self.chain and self.sample.unwritten:
            self._writes.append(self._writer.submit(self._write_sample))

    def end_slice(self) -> list[Segment]:
        """Wait for its segments, and let go of their draws."""
        segments = [write.result() for write in self._writes]
        for segment in segments:
            (self.sample if segment.stride else self.chain).adopt(segment)
        return segments
