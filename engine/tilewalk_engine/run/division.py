"""Lets several processes take a run's sampling steps, each for a shard of its ensembles.

After warm-up nothing adapts, and nothing passes between ensembles. So a shard takes the very
strides that the whole run would, and leaves what each gave. The run then merges them in place of
taking them, and its chain, statistics and checks come out the same to the last bit.
"""

import io
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, is_dataclass
from functools import cache
from typing import Any, ClassVar

import numpy as np
from pydantic import ConfigDict, TypeAdapter

from tilewalk_engine.backends.accelerator.device_state import DeviceWork
from tilewalk_engine.backends.ensemble import Walk
from tilewalk_engine.common.array_types import Array

PIECE_FORMAT = 1


@dataclass(frozen=True)
class Offer:
    """Steps that a run would like shards to take."""

    stride: int  # the most steps in one
    goal: int  # the step of its end or next check, which no stride crosses
    steps: int  # from now, at most
    step_seconds: float  # of all ensembles, on one device
    most_shards: int
    batch: int = 1  # ensembles that cannot be parted


@dataclass
class Stride:
    """What a shard's ensembles did from the step `start` to `stop`, and how that left them."""

    __pydantic_config__: ClassVar[ConfigDict] = ConfigDict(arbitrary_types_allowed=True)

    start: int
    stop: int
    seconds: float
    walks: list[Walk]
    states: list[Array]
    carried: Array  # see `Divisible`
    device: DeviceWork | None = None


def encode_piece(strides: Sequence[Stride]) -> bytes:
    """An .npz with a JSON tree over one flat array, since it has too many for a member each."""
    arrays: list[Array] = []
    size = 0

    def plain(item: Any) -> Any:
        nonlocal size
        if is_dataclass(item):
            return vars(item)
        arrays.append(np.ravel(item).astype(np.float64, casting="no", copy=False))
        size += item.size
        return {"start": size - item.size, "shape": item.shape}

    tree = json.dumps({"format": PIECE_FORMAT, "strides": strides}, default=plain).encode()
    buffer = io.BytesIO()
    np.savez(buffer, tree=np.frombuffer(tree, np.uint8), numbers=np.concatenate(arrays))
    return buffer.getvalue()


@cache
def _adapter() -> TypeAdapter[list[Stride]]:
    return TypeAdapter(list[Stride])


def decode_piece(piece: bytes) -> list[Stride]:
    """One of another format has no strides, so its steps are taken again."""
    with np.load(io.BytesIO(piece), allow_pickle=False) as file:
        text, numbers = file["tree"].tobytes(), file["numbers"]

    def resolve(item: dict[str, Any]) -> Any:
        if "shape" not in item:
            return item
        return numbers[item["start"] :][: math.prod(item["shape"])].reshape(item["shape"])

    tree = json.loads(text, object_hook=resolve)
    return _adapter().validate_python(tree["strides"]) if tree["format"] == PIECE_FORMAT else []
