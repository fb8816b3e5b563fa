"""All that a run knows. Changing a field here, or in a class below, changes the stored format."""

from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Literal

from pydantic import ConfigDict, Discriminator

from tilewalk_engine.backends.accelerator.device_state import DeviceState
from tilewalk_engine.backends.ensemble import Ensemble
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.diagnostics.record import Record
from tilewalk_engine.run.exploration import Exploration
from tilewalk_engine.run.outside_state import Outside
from tilewalk_engine.run.stopping import Ending, Stopping
from tilewalk_engine.samplers.table import AnyState
from tilewalk_engine.search.rounds import Search

_TIMED = ("compile", "load", "start", "warmup", "sampling", "diagnose")


@dataclass
class Searching:
    """There are no walkers yet. The finds are in `State.search`, since they outlive this phase."""

    name: Literal["start"] = "start"


@dataclass
class WarmingUp:
    ensembles: list[Ensemble]
    sampler: AnyState
    exploration: Exploration | None  # pooled over the ensembles; only for a sampler that fits modes
    steps: int = 0
    name: Literal["warmup"] = "warmup"


@dataclass
class Sampling:
    """Nothing adapts, and nothing passes between ensembles."""

    ensembles: list[Ensemble]
    sampler: AnyState
    record: Record
    warmup_steps: int
    name: Literal["sampling"] = "sampling"


@dataclass
class State:
    __pydantic_config__: ClassVar[ConfigDict] = ConfigDict(arbitrary_types_allowed=True)

    phase: Annotated[Searching | WarmingUp | Sampling, Discriminator("name")] = field(
        default_factory=Searching
    )
    search: Search = field(default_factory=Search)  # pooled: all ensembles start from its modes
    stopping: Stopping = field(default_factory=Stopping)
    ending: Ending | None = None  # a run can end in any phase, and an extension reopens it there
    extension: int = 0
    evaluations: int = 0
    gradients: int = 0
    moved_walkers: int = 0
    nan_proposals: int = 0
    nan_point: Array | None = None
    unshifted_bounds: bool = False  # its coordinates are those from before `AroundZero`
    folded: bool = False
    compile_cache_hit: bool | None = None
    device: DeviceState = field(default_factory=DeviceState)
    outside: Outside | None = None
    timings: dict[str, float] = field(default_factory=lambda: dict.fromkeys(_TIMED, 0.0))
