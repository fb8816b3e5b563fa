"""The chain's download formats. Each streams a selection in bounded memory."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from tilewalk_api.exports.as_csv import write_csv
from tilewalk_api.exports.as_json import write_json
from tilewalk_api.exports.as_npz import write_npz
from tilewalk_api.exports.selection import Selection


class Format(NamedTuple):
    media_type: str
    write: Callable[[Selection], Iterator[bytes]]


FORMATS = {
    "json": Format("application/json", write_json),
    "npz": Format("application/octet-stream", write_npz),
    "csv": Format("text/csv", write_csv),
}
