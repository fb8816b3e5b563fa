"""What a run knows beyond the usual, when its likelihood is computed on the user's side."""

from dataclasses import dataclass, field
from typing import Literal

from tilewalk_engine.common.array_types import Array
from tilewalk_engine.samplers.screened.learning import Learning
from tilewalk_engine.search.thrifty import ThriftySearch

# The first two may alternate. `tails` is one batch of far points.
Stage = Literal["start", "warmup", "tails", "sampling"]


@dataclass
class Asked:
    """A batch that waits for its values."""

    points: Array
    parts: Array  # the model's own log prior, likelihood and Jacobian
    first: int  # the number of the first point that is handed out


@dataclass
class Outside:
    stage: Stage = "start"
    search: ThriftySearch = field(default_factory=ThriftySearch)
    learning: Learning | None = None  # from the search's first round until the proposal is frozen
    trail: Array | None = None  # the search's highest points as rows, each with its log density
    asked: Asked | None = None
    generators: int = 0  # that warm-up has used
    is_incomplete: bool = False  # the search has probably missed modes
    calls_before_sampling: int = 0
