"""What a run knows beyond the usual, when its likelihood is computed on the user's side."""

from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Discriminator

from tilewalk_engine.common.array_types import Array
from tilewalk_engine.samplers.screened.learning import Learning
from tilewalk_engine.search.thrifty import ThriftySearch


@dataclass
class Asked:
    """A batch that waits for its values."""

    points: Array
    parts: Array  # the model's own log prior, likelihood and Jacobian
    first: int  # the number of the first point that is handed out


@dataclass
class Outside:
    stage: Annotated[ThriftySearch | Learning, Discriminator("name")] | None = field(
        default_factory=ThriftySearch
    )  # None once the proposal is frozen
    asked: Asked | None = None
    generators: int = 0  # that warm-up has used
    is_incomplete: bool = False  # the search has probably missed modes
    calls_before_sampling: int = 0
    is_probing: bool = False  # the batch is of far points, which show how the tails fall
