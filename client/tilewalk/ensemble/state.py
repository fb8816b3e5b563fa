"""The walkers at one step, as emcee's `State` holds them, and at several."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tilewalk.tracing.graph import Array

_WORST_CONDITION = 1e8  # emcee's, so that the same starts pass


class State:
    """It unpacks too, as in `position, log_prob, _ = sampler.run_mcmc(...)`."""

    coords: Array
    log_prob: Any
    blobs: Any
    random_state: Any

    def __init__(
        self,
        coords: Any,
        log_prob: Any = None,
        blobs: Any = None,
        random_state: Any = None,
        copy: bool = False,
    ) -> None:
        if hasattr(coords, "log_prob"):  # a state, ours or emcee's
            parts = coords.coords, coords.log_prob, coords.blobs, coords.random_state
        else:
            parts = np.atleast_2d(coords), log_prob, blobs, random_state
        self.coords, self.log_prob, self.blobs, self.random_state = (
            deepcopy(parts) if copy else parts
        )

    def copy(self) -> "State":
        """With arrays of its own."""
        blobs = None if self.blobs is None else self.blobs.copy()
        return State(self.coords.copy(), self.log_prob.copy(), blobs, self.random_state)

    def _parts(self) -> tuple[Any, ...]:
        parts = self.coords, self.log_prob, self.random_state
        return parts if self.blobs is None else (*parts, self.blobs)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._parts())

    def __len__(self) -> int:
        return len(self._parts())

    def __getitem__(self, place: int) -> Any:
        return self._parts()[place]

    def __repr__(self) -> str:
        return f"State({self.coords}, log_prob={self.log_prob}, blobs={self.blobs})"


@dataclass(frozen=True)
class Steps:
    """Each array has a row for each step, and a column for each walker."""

    chain: Array
    log_prob: Array
    accepted: Array
    blobs: Array | None = None

    @classmethod
    def of(cls, state: State, accepted: Array) -> "Steps":
        blobs = None if state.blobs is None else state.blobs[None]
        return cls(state.coords[None], state.log_prob[None], np.asarray(accepted)[None], blobs)

    def __len__(self) -> int:
        return len(self.chain)

    def __getitem__(self, some: slice) -> "Steps":
        blobs = None if self.blobs is None else self.blobs[some]
        return Steps(self.chain[some], self.log_prob[some], self.accepted[some], blobs)

    def state(self, step: int, random_state: Any) -> State:
        blobs = None if self.blobs is None else self.blobs[step].copy()
        return State(self.chain[step].copy(), self.log_prob[step].copy(), blobs, random_state)


def walkers_independent(coords: ArrayLike) -> bool:
    """Whether the walkers span the space, since ensemble moves never leave what they span."""
    points = np.asarray(coords)
    if len(points) <= points.shape[1] or not np.isfinite(points).all():
        return False
    offsets = points - points.mean(axis=0)
    if not (reach := np.abs(offsets).max(axis=0)).all():
        return False
    scaled = (offsets / reach).astype(float)  # before any squaring, which might overflow
    return bool(np.linalg.cond(scaled / np.linalg.norm(scaled, axis=0)) <= _WORST_CONDITION)
