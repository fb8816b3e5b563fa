"""The walkers at one step, as emcee's `State` holds them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tilewalk.tracing.graph import Array


@dataclass(eq=False)
class State:
    """It unpacks too, as in `position, log_prob, _ = sampler.run_mcmc(...)`."""

    coords: Array
    log_prob: Array
    blobs: Array | None = None
    random_state: Any = None

    def _parts(self) -> tuple[Any, ...]:
        parts = self.coords, self.log_prob, self.random_state
        return parts if self.blobs is None else (*parts, self.blobs)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._parts())

    def __len__(self) -> int:
        return len(self._parts())

    def __getitem__(self, place: int) -> Any:
        return self._parts()[place]
