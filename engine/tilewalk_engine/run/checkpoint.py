"""A run's state as bytes: an .npz of plain arrays, with a JSON tree over them.

The tree follows the fields of the state's classes. Changing one makes a new format, which needs a
step in `migration.py`.
"""

import io
import json
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.common.faults import RunFailure
from tilewalk_engine.run.migration import MIGRATIONS
from tilewalk_engine.run.state import State

FORMAT_VERSION = 1 + len(MIGRATIONS)


def encode(state: State) -> bytes:
    arrays: dict[str, Any] = {}

    def plain(item: Any) -> Any:
        if is_dataclass(item):
            return {part.name: getattr(item, part.name) for part in fields(item)}
        if isinstance(item, np.generic):
            return item.item()
        arrays[name := str(len(arrays))] = item
        return {"array": name}

    tree = json.dumps({"version": FORMAT_VERSION, "state": state}, default=plain)
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, tree=np.frombuffer(tree.encode(), np.uint8), **arrays)
    return buffer.getvalue()


@cache
def _adapter() -> TypeAdapter[State]:
    return TypeAdapter(State)


def decode(checkpoint: bytes) -> State:
    with np.load(io.BytesIO(checkpoint), allow_pickle=False) as arrays:

        def resolve(item: dict[str, Any]) -> dict[str, Any] | AnyArray:
            return np.asarray(arrays[item["array"]]) if list(item) == ["array"] else item

        tree = json.loads(arrays["tree"].tobytes(), object_hook=resolve)
    if tree["version"] > FORMAT_VERSION:
        raise RunFailure(
            "checkpoint_version",
            f"This job's checkpoint has format {tree['version']}, from a later Tilewalk. "
            "Upgrade the worker.",
        )
    state = tree["state"]
    for migrate in MIGRATIONS[tree["version"] - 1 :]:
        state = migrate(state)
    return _adapter().validate_python(state)
