"""The steps that a sampler has stored."""

import numpy as np

from tilewalk.errors import refusal
from tilewalk.tracing.graph import Array


class History:
    def __init__(self, walkers: int, dimensions: int) -> None:
        self.steps = 0
        self.accepted = np.zeros(walkers)
        self._arrays = {
            "chain": np.empty((0, walkers, dimensions)),
            "log_prob": np.empty((0, walkers)),
        }

    def add(self, chain: Array, log_prob: Array, accepted: Array) -> None:
        end = self.steps + len(chain)
        for name, new in (("chain", chain), ("log_prob", log_prob)):
            if end > len(old := self._arrays[name]):
                self._arrays[name] = np.empty((max(end, self.steps * 3 // 2), *old.shape[1:]))
                self._arrays[name][: self.steps] = old[: self.steps]
            self._arrays[name][self.steps : end] = new
        self.steps = end
        self.accepted += accepted.sum(axis=0)

    def get(self, name: str, flat: bool, thin: int, discard: int) -> Array:
        if not self.steps:
            raise AttributeError("No steps are stored yet. Call `run_mcmc` first.")
        if thin < 1:
            raise refusal("`thin` must be 1 or more.")
        part = self._arrays[name][: self.steps][discard + thin - 1 :: thin]
        return part.reshape(len(part) * part.shape[1], *part.shape[2:]) if flat else part
