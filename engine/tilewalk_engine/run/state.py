"""All that a run knows, and its stored form: an .npz of plain arrays, with a JSON tree over them.

The tree follows the fields of these classes, so changing one changes the format.
"""

import io
import json
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import ConfigDict, TypeAdapter

from tilewalk_engine.backends.accelerator.frame import DeviceState
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.common.faults import RunFailure
from tilewalk_engine.run.record import Record
from tilewalk_engine.run.stopping import Ending, Stopping
from tilewalk_engine.run.warmup import Warmup
from tilewalk_engine.samplers.ensemble import Ensemble
from tilewalk_engine.search.rounds import Search

FORMAT_VERSION = 1
_TIMED = ("compile", "load", "start", "warmup", "sampling", "diagnose")


@dataclass
class State:
    __pydantic_config__: ClassVar[ConfigDict] = ConfigDict(arbitrary_types_allowed=True)

    search: Search = field(default_factory=Search)
    ensembles: list[Ensemble] = field(default_factory=list)
    warmup: Warmup = field(default_factory=Warmup)
    record: Record | None = None
    stopping: Stopping = field(default_factory=Stopping)
    ending: Ending | None = None
    extension: int = 0
    evaluations: int = 0
    nan_proposals: int = 0
    nan_point: Array | None = None
    folded: bool = False
    compile_cache_hit: bool | None = None
    device: DeviceState = field(default_factory=DeviceState)
    timings: dict[str, float] = field(default_factory=lambda: dict.fromkeys(_TIMED, 0.0))

    @property
    def phase(self) -> Literal["start", "warmup", "sampling"]:
        return "sampling" if self.record else "warmup" if self.ensembles else "start"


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


def _renamed(item: dict[str, Any]) -> dict[str, Any]:
    """Ellipsoids and modes, as they were stored before there were metrics."""
    if item.keys() == {"centre", "factor"}:
        item["metric"] = {"form": "dense", "factor": item.pop("factor")}
    if item.keys() >= {"extent", "height"}:
        item["log_density"] = item.pop("height")
    return item


def decode(checkpoint: bytes) -> State:
    with np.load(io.BytesIO(checkpoint), allow_pickle=False) as arrays:

        def resolve(item: dict[str, Any]) -> dict[str, Any] | AnyArray:
            return np.asarray(arrays[item["array"]]) if list(item) == ["array"] else _renamed(item)

        tree = json.loads(arrays["tree"].tobytes(), object_hook=resolve)
    if tree["version"] != FORMAT_VERSION:
        raise RunFailure(
            "checkpoint_version",
            f"This job's checkpoint has format {tree['version']}, from a later Tilewalk. "
            "Upgrade the worker.",
        )
    return _adapter().validate_python(tree["state"])
