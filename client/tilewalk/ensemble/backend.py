"""Where a sampler's steps are stored, under emcee's protocol."""

from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from tilewalk.ensemble.autocorrelation import integrated_time
from tilewalk.ensemble.density import widened
from tilewalk.ensemble.errors import invalid
from tilewalk.ensemble.state import State, Steps
from tilewalk.tracing.graph import Array


class Readable:
    """The ways to read a chain, which samplers and backends share."""

    def get_value(self, name: str, flat: bool = False, thin: int = 1, discard: int = 0) -> Any:
        raise NotImplementedError

    def get_chain(self, *, flat: bool = False, thin: int = 1, discard: int = 0) -> Array:
        """Return the shape (steps, nwalkers, ndim), or with `flat`, (all draws, ndim)."""
        chain: Array = self.get_value("chain", flat, thin, discard)
        return chain

    def get_log_prob(self, *, flat: bool = False, thin: int = 1, discard: int = 0) -> Array:
        """Return the log probability of each draw of `get_chain`."""
        log_prob: Array = self.get_value("log_prob", flat, thin, discard)
        return log_prob

    def get_blobs(self, *, flat: bool = False, thin: int = 1, discard: int = 0) -> Array | None:
        """Return what the function gives after its log probability, at each draw."""
        blobs: Array | None = self.get_value("blobs", flat, thin, discard)
        return blobs

    def get_autocorr_time(
        self, discard: int = 0, thin: int = 1, *, c: float = 5, tol: float = 50, quiet: bool = False
    ) -> Array:
        """Return each parameter's time in steps. A chain under `tol` of them is an error."""
        return thin * integrated_time(self.get_chain(discard=discard, thin=thin), c, tol, quiet)


class Backend(Readable):
    """Keeps the steps in memory. A new sampler that is given it goes on from its last step."""

    initialized = False
    iteration = 0
    random_state: Any = None
    blobs: Array | None = None

    def __init__(self, dtype: DTypeLike | None = None) -> None:
        self.dtype = np.float64 if dtype is None else dtype

    def reset(self, nwalkers: int, ndim: int) -> None:
        """Forget all steps, and make ready for an ensemble of this shape."""
        self.nwalkers, self.ndim = int(nwalkers), int(ndim)
        self.chain: Array = np.empty((0, self.nwalkers, self.ndim), self.dtype)
        self.log_prob: Array = np.empty((0, self.nwalkers), self.dtype)
        self.accepted = np.zeros(self.nwalkers)
        self.initialized, self.iteration, self.blobs, self.random_state = True, 0, None, None

    @property
    def shape(self) -> tuple[int, int]:
        return self.nwalkers, self.ndim

    def has_blobs(self) -> bool:
        return self.blobs is not None

    def get_value(self, name: str, flat: bool = False, thin: int = 1, discard: int = 0) -> Any:
        if not (self.initialized and (stored := self.iteration)):
            raise AttributeError("No steps are stored yet. Call `run_mcmc` first.")
        if thin < 0:
            raise invalid("`thin` must be 1 or more.")
        thin = thin or 1  # scripts thin by half the autocorrelation time, which may be under 2
        if name == "blobs" and not self.has_blobs():
            return None
        part = self._read(name, slice(*slice(discard + thin - 1, None, thin).indices(stored)))
        return part.reshape(len(part) * part.shape[1], *part.shape[2:]) if flat else part

    def get_last_sample(self) -> State:
        parts = (self.get_value(name, discard=-1) for name in ("chain", "log_prob", "blobs"))
        coords, log_prob, blobs = (None if part is None else part[0].copy() for part in parts)
        return State(coords, log_prob, blobs, self.random_state)

    def grow(self, ngrow: int, blobs: Array | None) -> None:
        """Make room for more steps, whose blobs are like these of one step."""
        if not self.iteration:
            self.blobs = None if blobs is None else np.empty((0, *blobs.shape), blobs.dtype)
        check_blobs(None if self.blobs is None else self.blobs.shape[1:], blobs)
        for name in ("chain", "log_prob", "blobs"):
            if (old := getattr(self, name)) is not None and len(old) < self.iteration + ngrow:
                rows = self.iteration + max(ngrow, self.iteration // 2)
                setattr(self, name, new := np.empty((rows, *old.shape[1:]), old.dtype))
                new[: self.iteration] = old[: self.iteration]

    def save_step(self, state: State, accepted: Array) -> None:
        self.save_steps(Steps.of(state, accepted), state.random_state)

    def save_steps(self, steps: Steps, random_state: Any) -> None:
        check_shapes(steps, self.shape)
        self.grow(len(steps), None if steps.blobs is None else steps.blobs[0])
        if self.blobs is not None and steps.blobs is not None:
            self._write_blobs(slice(self.iteration, self.iteration + len(steps)), steps.blobs)
        self._append(steps, random_state)

    def _append(self, steps: Steps, random_state: Any) -> None:
        rows = slice(self.iteration, self.iteration + len(steps))
        self.chain[rows], self.log_prob[rows] = steps.chain, steps.log_prob
        self.accepted += steps.accepted.sum(axis=0)
        self.random_state, self.iteration = random_state, rows.stop

    def _write_blobs(self, rows: slice | Array, blobs: Array) -> None:
        check_blobs(None if self.blobs is None else self.blobs.shape[1:], blobs[0])
        assert self.blobs is not None
        self.blobs = widened(self.blobs, blobs)
        self.blobs[rows] = blobs

    def _read(self, name: str, rows: slice) -> Array:
        part: Array = getattr(self, name)[rows]
        return part

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass


def check_shapes(steps: Steps, shape: tuple[int, int]) -> None:
    others = [part for part in (steps.log_prob, steps.accepted, steps.blobs) if part is not None]
    if steps.chain.shape[1:] != shape or any(part.shape[1:2] != shape[:1] for part in others):
        raise invalid(f"The step does not fit the backend, whose (nwalkers, ndim) is {shape}.")


def check_blobs(stored: tuple[int, ...] | None, blobs: Array | None) -> None:
    """`stored` is the shape of the blobs of one step."""
    if stored != (given := None if blobs is None else blobs.shape):
        old, new = ("no blobs" if s is None else f"blobs of shape {s}" for s in (stored, given))
        raise invalid(f"The stored steps have {old}, and the new ones {new}. Call `reset` first.")


def save(backend: Any, steps: Steps, random_state: Any) -> None:
    """All at once, unless the backend is emcee's or has a `save_step` of its user's."""
    if getattr(type(backend), "save_step", None) is Backend.save_step:
        backend.save_steps(steps, random_state)
    else:
        for step, accepted in enumerate(steps.accepted):
            backend.save_step(steps.state(step, random_state), accepted)
