"""Which parameters have a posterior with no finite variance, or no finite mass."""

from dataclasses import dataclass

from tilewalk_engine.common.array_types import AnyArray


@dataclass
class Tails:
    """Each marks parameters, as a draw holds them."""

    heavy: AnyArray  # no variance
    endless: AnyArray  # no finite mass
