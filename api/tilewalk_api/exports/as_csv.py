"""A row for each draw of each chain. Numbers have the fewest digits that read back exactly.

No cell can be a spreadsheet formula: names start with a letter or `_`, and NaN and infinity are
empty cells, since `-inf` would be taken for one.
"""

import csv
import io
from collections.abc import Iterator

import orjson

from tilewalk_api.exports.selection import Selection


def write_csv(selection: Selection) -> Iterator[bytes]:
    yield _header(selection.names, "chain" if selection.by_ensemble else "walker")
    draws = range(selection.draws) if selection.by_ensemble else selection.rows
    places = ((draw, chain) for draw in draws for chain in range(selection.chains))
    for block in selection.blocks([*selection.values, selection.log_prob]):
        # orjson formats floats far faster than Python does.
        table = orjson.dumps(block.reshape(-1, block.shape[2]), option=orjson.OPT_SERIALIZE_NUMPY)
        rows = table[2:-2].replace(b"null", b"").split(b"],[")
        yield b"".join([b"%d,%d,%b\n" % (*next(places), row) for row in rows])


def _header(names: list[str], chain: str) -> bytes:
    def unused(column: str) -> str:
        return unused(f"{column}_") if column in names else column

    text = io.StringIO()
    columns = [unused("draw"), unused(chain), *names, unused("log_prob")]
    csv.writer(text, lineterminator="\n").writerow(columns)
    return text.getvalue().encode()
