"""A sampler's own backend, which computes the blobs of a server's steps when they are read."""

from typing import Any

import numpy as np

from tilewalk.ensemble.backend import Backend
from tilewalk.ensemble.density import Density
from tilewalk.ensemble.state import Steps
from tilewalk.errors import warn
from tilewalk.tracing.graph import Array

# Above what float32 and solvers' tolerances do to a log probability.
_RELATIVE, _ABSOLUTE = 1e-5, 0.2


class History(Backend):
    """Blobs cost a call in Python each, and most scripts read only a thinned part of them."""

    def __init__(self, density: Density) -> None:
        super().__init__()
        self.density = density

    def reset(self, nwalkers: int, ndim: int) -> None:
        super().reset(nwalkers, ndim)
        self._owed: Array = np.empty(0, int)  # the steps whose blobs are not yet computed

    def save_steps(self, steps: Steps, random_state: Any) -> None:
        if self.blobs is None or steps.blobs is not None:
            super().save_steps(steps, random_state)
        else:
            self.grow(len(steps), np.empty(self.blobs.shape[1:], self.blobs.dtype))
            self._owed = np.append(self._owed, self.iteration + np.arange(len(steps)))
            self._append(steps, random_state)

    def _read(self, name: str, rows: slice) -> Array:
        if name == "blobs" and len(due := np.intersect1d(self._owed, np.r_[rows])):
            log_prob, blobs = self.density.along(self.chain[due])
            if not np.allclose(log_prob, self.log_prob[due], _RELATIVE, _ABSOLUTE):
                warn(
                    "The function or its data changed since these steps were taken, and their "
                    "blobs are those of the new one. With a `backend`, blobs are computed at once."
                )
            self._write_blobs(due, blobs)
            self._owed = np.setdiff1d(self._owed, due)
        return super()._read(name, rows)
