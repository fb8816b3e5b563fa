"""NumPy's archive of `chain`, `log_prob` and `names`, with nothing pickled."""

import io
from collections.abc import Iterator
from typing import Any
from zipfile import ZipFile, ZipInfo

import numpy as np
from numpy.lib.format import write_array, write_array_header_1_0

from tilewalk_api.exports.selection import Selection


class Outbox(io.RawIOBase):
    """A file that cannot seek, and holds what was written only until it is taken."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def write(self, part: Any) -> int:
        self._parts.append(bytes(part))
        return len(self._parts[-1])

    def take(self) -> bytes:
        parts, self._parts = self._parts, []
        return b"".join(parts)


def write_npz(selection: Selection) -> Iterator[bytes]:
    shape = (selection.draws, selection.chains)
    arrays = [
        ("chain.npy", (*shape, len(selection.values)), selection.values),
        ("log_prob.npy", shape, [selection.log_prob]),
    ]
    outbox = Outbox()
    with ZipFile(outbox, "w") as archive:
        # A bare ZipInfo has a fixed date, so the same chain gives the same bytes.
        with archive.open(ZipInfo("names.npy"), "w") as member:
            write_array(member, np.array(selection.names, str))
        for name, array_shape, values in arrays:
            with archive.open(ZipInfo(name), "w", force_zip64=True) as member:
                header = {"descr": "<f8", "fortran_order": False, "shape": array_shape}
                write_array_header_1_0(member, header)
                for block in selection.blocks(values):
                    member.write(block.astype("<f8", copy=False).tobytes())
                    yield outbox.take()
    yield outbox.take()
