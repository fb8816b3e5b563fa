"""What a climb needs from a way of measuring curvature."""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.samplers.metric import AnyMetric
from tilewalk_engine.samplers.posterior import Posterior


class Method(ABC):
    """A dataclass of arrays, with climbers along the first axis. It holds a metric for each."""

    STALLS: ClassVar[int]  # iterations in a row with no gain, after which a climber has arrived
    log_volumes: Array

    @abstractmethod
    def renewed(
        self, posterior: Posterior, points: Array, log_densities: Array, stalls: AnyArray
    ) -> tuple[Self, Array]:
        """The metrics at these points, and each climber's step to the peak that they predict."""

    @abstractmethod
    def colour(self, whitened: Array) -> Array:
        """The same rows under each metric, with climbers along a new first axis."""

    @abstractmethod
    def metric(self, climber: int) -> AnyMetric: ...

    def __getitem__(self, climbers: AnyArray) -> Self:
        return type(self)(**{name: array[climbers] for name, array in vars(self).items()})

    def __setitem__(self, climbers: AnyArray, other: Self) -> None:
        for name, array in vars(self).items():
            array[climbers] = getattr(other, name)
