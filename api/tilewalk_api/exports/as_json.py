"""`{"names", "chain", "log_prob"}`, with null for NaN and infinity."""

from collections.abc import Iterable, Iterator

import orjson
from tilewalk_jobs.chains import Draws

from tilewalk_api.exports.selection import Selection


def write_json(selection: Selection) -> Iterator[bytes]:
    yield b'{"names":%b,"chain":[' % orjson.dumps(selection.names)
    yield from _items(selection.blocks(selection.values))
    yield b'],"log_prob":['
    yield from _items(block[:, :, 0] for block in selection.blocks([selection.log_prob]))
    yield b"]}"


def _items(blocks: Iterable[Draws]) -> Iterator[bytes]:
    for index, block in enumerate(blocks):
        items = orjson.dumps(block, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
        yield b"," + items if index else items
