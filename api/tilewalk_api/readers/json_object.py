"""JSON as Stan has it, `{name: number or nested lists}`, or a list of rows, or one bare array."""

import codecs
import math
import os
from typing import IO, Any

import jiter
from tilewalk_engine.model.data import leaves_of

from tilewalk_api.readers.reading import Reading, fault, quoted
from tilewalk_api.readers.values import add_value

OPTIONS = ("name",)

# Stan writes these as text, since JSON has no such numbers.
_INFINITIES = {
    f"{sign}{word}": -math.inf if sign == "-" else math.inf
    for sign in ("", "+", "-")
    for word in ("Inf", "inf", "Infinity")
}


def read(file: IO[bytes], reading: Reading) -> None:
    size, fix = file.seek(0, os.SEEK_END), "Save large arrays as .npz or .csv."
    reading.limits.check("max_body_bytes", size, "Bytes of JSON", fix, ())
    file.seek(0)
    text = file.read().removeprefix(codecs.BOM_UTF8)
    try:
        found = jiter.from_json(text, catch_duplicate_keys=True)
    except ValueError as error:
        raise fault(f"The file cannot be read as UTF-8 JSON: {str(error)[:300]}.") from None
    named = _by_name(found, reading).items()
    leaves = [(whole, *leaf) for whole, value in named for leaf in leaves_of(whole, value)]
    reading.check_variables(len(leaves))
    has_infinity = b'nf"' in text or b'Infinity"' in text
    for whole, heading, value in leaves:
        if isinstance(value, dict):
            reading.warn("skipped_key", f"{quoted(heading)} holds an object, so it is left out.")
        else:
            value = _with_infinities(value) if has_infinity else value
            add_value(whole, value, reading, heading.removeprefix(whole))


def _by_name(found: Any, reading: Reading) -> dict[str, Any]:
    if reading.options.name:
        if isinstance(found, dict):
            raise fault("The file has names of its own. Leave out `name`.")
        return {reading.options.name: found}
    if isinstance(found, list) and found and all(isinstance(row, dict) for row in found):
        keys = dict.fromkeys(key for row in found for key in row)
        reading.check_variables(len(keys))
        reading.check_elements(len(keys) * len(found), "the table")
        return {key: [row.get(key) for row in found] for key in keys}
    if not isinstance(found, dict) or all(
        isinstance(value, dict) for pair in found.items() for _, value in leaves_of(*pair)
    ):
        raise fault('The file has no arrays by name. Write {"x": [1, 2]}, or give a `name`.')
    return found


def _with_infinities(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_infinities(item) for item in value]
    return _INFINITIES.get(value, value) if isinstance(value, str) else value
