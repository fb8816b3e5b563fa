"""A model's density and values, compiled."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tilewalk_engine.backends.backend import Backend, Density
from tilewalk_engine.backends.state_rows import LOG_LIKELIHOOD, LOG_PRIOR
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.graph.node import Node
from tilewalk_engine.graph.work import WORTH_A_THREAD, work_of
from tilewalk_engine.model.bad_density import describe_point
from tilewalk_engine.model.model import Model


class Posterior:
    """Points are rows of unconstrained coordinates, under any leading axes."""

    def __init__(
        self, model: Model, density: Node, backend: Backend, before_work: Callable[[int], None]
    ) -> None:
        """`before_work` hears of each batch of evaluations, and may raise to abandon it."""
        self.model, self.density, self.backend = model, density, backend
        self.density_kernel = backend.compile([model.position], [density])
        self.values_kernel = backend.compile([model.position], [model.values], seldom=True)
        self.work = work_of(density)
        self._before_work = before_work

    @property
    def was_cached(self) -> bool:
        return self.density_kernel.was_cached and self.values_kernel.was_cached

    def as_graph(self) -> Density:
        describe = partial(describe_point, self.model)
        return Density(self.model.position, self.density, self.work, describe)

    def parts(self, points: Array) -> Array:
        """The log prior, likelihood and Jacobian, along a new first axis."""
        columns = points.reshape(-1, points.shape[-1]).T
        count = columns.shape[1]
        if count * self.work <= WORTH_A_THREAD:  # as in most of a search's calls
            self._before_work(count)
            return self.density_kernel(columns)[0].reshape(3, *points.shape[:-1])
        parts = np.empty((3, count))

        def evaluate(some: slice) -> None:
            parts[:, some] = self.density_kernel(columns[:, some])[0]

        # Pieces are short enough to notice a cancel between them, and worth a thread each.
        lanes, threads = self.density_kernel.lanes, self.backend.threads
        blocks = -(-count // (lanes * threads))
        least = WORTH_A_THREAD // (self.work * lanes) + 1
        piece = lanes * min(max(blocks, least), 500 * least)
        pieces = [slice(first, first + piece) for first in range(0, count, piece)]
        for first in range(0, len(pieces), threads):
            batch = pieces[first : first + threads]
            self._before_work(min(batch[-1].stop, count) - batch[0].start)
            self.backend.run_all([partial(evaluate, some) for some in batch])
        return parts.reshape(3, *points.shape[:-1])

    def log_density(self, points: Array) -> Array:
        """With the Jacobian, and -inf wherever it is not finite."""
        total = self.parts(points).sum(axis=0)
        return np.where(total < np.inf, total, -np.inf)

    def values(self, points: Array) -> Array:
        """Parameters and derived values on the user's scale, along the last axis."""
        (values,) = self.values_kernel(points.reshape(-1, points.shape[-1]).T)
        return values.T.reshape(*points.shape[:-1], -1)

    def draws(self, traces: Sequence[Array]) -> Array:
        """The ensembles' cold rungs on the user's scale, with `log_prob`, as a chain holds them."""
        walkers, lanes = traces[0].shape[-1], self.values_kernel.lanes
        width = -(-walkers // lanes) * lanes
        draws = np.empty((len(traces[0]), len(traces), self.model.values.size + 1, width))
        for number, trace in enumerate(traces):
            cold = trace[:, 0]
            if width > walkers or cold.strides[-1] != cold.itemsize:
                cold = cold.take(np.arange(width) % walkers, -1)
            self.values_kernel.map(cold, draws[:, number])
            np.add(cold[:, LOG_PRIOR], cold[:, LOG_LIKELIHOOD], out=draws[:, number, -1])
        return np.ascontiguousarray(draws[..., :walkers])
