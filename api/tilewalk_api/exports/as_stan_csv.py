"""A zip of CSV files as CmdStan writes them, one for each ensemble, for CmdStanPy and ArviZ.

Each walker's draws follow the last walker's, so that a file reads as one chain with the right
autocorrelation. The header says `fixed_param`, which is how CmdStan marks draws that have none of
NUTS's columns. Its warm-up and times are placeholders, without which CmdStanPy refuses a file.
"""

from collections.abc import Iterator
from itertools import groupby
from zipfile import ZipFile, ZipInfo

import numpy as np
import orjson

from tilewalk_api.exports.as_npz import Outbox
from tilewalk_api.exports.selection import Selection

_HEADER = """\
# stan_version_major = 2
# stan_version_minor = 37
# stan_version_patch = 0
# model = tilewalk
# method = sample
#   sample
#     num_samples = {draws}
#     num_warmup = 1
#     save_warmup = 0
#     thin = 1
#     algorithm = fixed_param
# id = {number}
# Drawn by Tilewalk, and not by Stan: {walkers} walkers, one after another. lp__ has no Jacobian.
{columns}
"""
_FOOTER = b"""\
#
#  Elapsed Time: 0 seconds (Warm-up)
#                0 seconds (Sampling)
#                0 seconds (Total)
#
"""


def write_stan_csv(selection: Selection) -> Iterator[bytes]:
    ensembles, _, walkers = selection.chain.draw_shape
    names, values = _columns(selection)
    outbox, draws = Outbox(), walkers * len(selection.rows)
    with ZipFile(outbox, "w") as archive:
        for ensemble in range(ensembles):
            with archive.open(ZipInfo(_file_name(ensemble)), "w", force_zip64=True) as file:
                columns = ",".join(["lp__", *names])
                header = _HEADER.format(
                    draws=draws, number=ensemble + 1, walkers=walkers, columns=columns
                )
                file.write(header.encode())
                own = range(ensemble, ensemble + 1)
                for block in selection.end_to_end([selection.log_prob, *values], own):
                    file.write(_text(block[:, 0]))
                    yield outbox.take()
                file.write(_FOOTER)
        archive.writestr(ZipInfo("chain_1_config.json"), _configuration(ensembles, draws))
    yield outbox.take()


def _file_name(ensemble: int) -> str:
    return f"chain_{ensemble + 1}.csv"


def _configuration(ensembles: int, draws: int) -> bytes:
    """What the headers say, which CmdStanPy 2 reads only from this file."""
    sample = {"num_samples": draws, "num_warmup": 1, "num_chains": ensembles}
    version = {"major": "2", "minor": "37", "patch": "0"}
    return orjson.dumps(
        {
            **{f"stan_{part}_version": number for part, number in version.items()},
            "model_name": "tilewalk",
            "method": {"value": "sample", "sample": sample | {"algorithm": "fixed_param"}},
            "output": {"file": ",".join(map(_file_name, range(ensembles)))},
            "id": 1,
        }
    )


def _columns(selection: Selection) -> tuple[list[str], list[int]]:
    """`L.2.1`: counted from 1, with the first index running fastest."""
    found = []
    named = zip(selection.names, selection.values, strict=True)
    for whole, elements in groupby(named, lambda pair: pair[0].partition("[")[0]):
        places = [(_indices(name, selection.first_index), value) for name, value in elements]
        places.sort(key=lambda pair: pair[0][::-1])
        name = whole.replace(".", ":")  # as CmdStan marks a tuple's members
        found += [(".".join([name, *map(str, place)]), value) for place, value in places]
    return [name for name, _ in found], [value for _, value in found]


def _indices(name: str, first_index: int) -> list[int]:
    inside = name.partition("[")[2].removesuffix("]")
    return [int(index) + 1 - first_index for index in inside.split(",") if inside]


def _text(table: np.ndarray) -> bytes:
    text = orjson.dumps(np.ascontiguousarray(table), option=orjson.OPT_SERIALIZE_NUMPY)
    pieces = text[2:-2].replace(b"],[", b"\n").split(b"null")
    others = [*(str(number).encode() for number in table[~np.isfinite(table)]), b"\n"]
    return b"".join(piece + other for piece, other in zip(pieces, others, strict=True))
