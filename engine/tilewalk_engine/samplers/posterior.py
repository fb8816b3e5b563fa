"""A model's density and values, compiled."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property, partial

import numpy as np

from tilewalk_engine.backends.backend import Backend, CompiledGraph, Density
from tilewalk_engine.backends.sequences import Stage
from tilewalk_engine.backends.state_rows import LOG_LIKELIHOOD, LOG_PRIOR, POSITION
from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.common.faults import Fault
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.fusion import stored_elements
from tilewalk_engine.graph.gradient.reverse import value_and_gradient
from tilewalk_engine.graph.node import Node, building
from tilewalk_engine.graph.solvers.failures import failure_flags
from tilewalk_engine.graph.solvers.solve import Solve, solves_in
from tilewalk_engine.graph.work import WORTH_A_THREAD, work_of
from tilewalk_engine.model.bad_density import describe_point
from tilewalk_engine.model.model import Model
from tilewalk_engine.samplers.drawn_values import DrawnValues
from tilewalk_engine.samplers.noncentring import Noncentring, PseudoLikelihood

_NARROWEST_BLOCK = 8  # lanes
_DIFFERENCE = 6e-6  # of a coordinate: the cube root of the rounding error suits central differences


class Posterior:
    """Points are rows of unconstrained coordinates, under any leading axes."""

    def __init__(
        self,
        model: Model,
        density: Node,
        backend: Backend,
        limits: Limits,
        before_work: Callable[[int], None],
    ) -> None:
        """`before_work` hears of each batch of evaluations, and may raise to abandon it."""
        self.model, self.density, self.backend = model, density, backend
        self.density_kernel = backend.compile([model.position], [density])
        self.values_kernel = backend.compile([model.position], [model.values], seldom=True)
        self._drawn = DrawnValues(model, backend) if model.drawn else None
        self.work = work_of(density)
        self.limits, self._before_work = limits, before_work

    def with_density(self, density: Node) -> "Posterior":
        """It shares the compiled values, which may take longer to compile than a density."""
        other = copy(self)
        for name, member in vars(Posterior).items():
            if isinstance(member, cached_property):
                vars(other).pop(name, None)
        other.density, other.work = density, work_of(density)
        other.density_kernel = self.backend.compile([self.model.position], [density])
        return other

    @property
    def was_cached(self) -> bool:
        return self.density_kernel.was_cached and self.values_kernel.was_cached

    def as_graph(self) -> Density:
        describe = partial(describe_point, self.model)
        return Density(self.model.position, self.density, self.work, describe)

    @cached_property
    def gradient_graph(self) -> Node | None:
        """The log density and then its gradient. None, if a scan's records would not fit."""
        try:
            with building(self.limits.for_passes()):
                parts, (gradient,) = value_and_gradient(self.density, [self.model.position])
                total = arrays.reduce("add", parts, keepdims=True)
                graph = arrays.concatenate([total, gradient])
        except Fault:
            return None
        size = 8 * _NARROWEST_BLOCK * stored_elements(graph)
        return graph if size <= self.limits.max_working_bytes else None

    @cached_property
    def gradient_kernel(self) -> CompiledGraph | None:
        graph = self.gradient_graph
        return self.backend.compile([self.model.position], [graph], seldom=True) if graph else None

    @cached_property
    def gradient_work(self) -> int:
        graph = self.gradient_graph
        return work_of(graph) if graph else (2 * self.model.dimensions + 1) * self.work

    @cached_property
    def has_solves(self) -> bool:
        return bool(solves_in([self.density]))

    @cached_property
    def _failures(self) -> tuple[tuple[Solve, ...], CompiledGraph]:
        with building():
            solves, flags = zip(*failure_flags([self.density]), strict=True)
            return solves, self.backend.compile([self.model.position], flags, seldom=True)

    def failed_solves(self, points: Array) -> list[Solve | None]:
        """At each point, the first solve that fails, if any does."""
        if not self.has_solves or not len(points):
            return [None] * len(points)
        solves, kernel = self._failures
        by_point = np.transpose(kernel(points.T))
        return [solves[flags.argmax()] if flags.any() else None for flags in by_point]

    @cached_property
    def noncentring(self) -> Noncentring:
        return Noncentring(self.model)

    @cached_property
    def noncentring_stages(self) -> tuple[Stage, Stage]:
        """From the model's coordinates, and to them. Each gives the log Jacobian of the latter."""
        with building(self.limits.for_passes()):
            maps = self.noncentring.from_model(), self.noncentring.to_model()[0]
        entering, leaving = (
            Stage([self.model.position], [m.position, m.log_jacobian]) for m in maps
        )
        return entering, leaving

    def mapped(
        self, rows: Array, pseudo: PseudoLikelihood, *, to_model: bool
    ) -> tuple[Array, Array]:
        """Points into non-centred coordinates or out of them, with that log Jacobian."""
        if not self.noncentring.levels:
            return rows, np.zeros(rows.shape[:-1])
        stage = self.noncentring_stages[to_model]
        columns, log_jacobian = self.backend.compile(stage.inputs, stage.outputs)(
            rows.reshape(-1, rows.shape[-1]).T, shared=self.noncentring.shared(pseudo)
        )
        return columns.T.reshape(rows.shape), log_jacobian.reshape(rows.shape[:-1])

    def parts(self, points: Array) -> Array:
        """The log prior, likelihood and Jacobian, along a new first axis."""
        return self._evaluate(self.density_kernel, self.work, points)

    def gradient(self, points: Array) -> tuple[Array, Array]:
        """The log density as below, and its gradient, which means nothing where that is -inf."""
        if not self.gradient_kernel:
            return self.log_density(points), self._differences(points)
        rows = self._evaluate(self.gradient_kernel, self.gradient_work, points)
        return np.where(rows[0] < np.inf, rows[0], -np.inf), np.moveaxis(rows[1:], 0, -1)

    def _differences(self, points: Array) -> Array:
        steps = _DIFFERENCE * np.where(points == 0, 1, np.abs(points))
        gradient = np.empty(points.shape)
        for coordinate in range(points.shape[-1]):
            sides = np.array([points, points])
            sides[0, ..., coordinate] += steps[..., coordinate]
            sides[1, ..., coordinate] -= steps[..., coordinate]
            gradient[..., coordinate] = np.subtract(*self.log_density(sides))
        return gradient / (2 * steps)

    def _evaluate(self, kernel: CompiledGraph, work: int, points: Array) -> Array:
        """The kernel's vector runs along a new first axis."""
        columns = points.reshape(-1, points.shape[-1]).T
        count = columns.shape[1]
        if count * work <= WORTH_A_THREAD:  # as in most of a search's calls
            self._before_work(count)
            (rows,) = kernel(columns)
            return rows.reshape(len(rows), *points.shape[:-1])
        results: dict[int, Array] = {}

        def evaluate(first: int) -> None:
            (results[first],) = kernel(columns[:, first : first + piece])

        # Pieces are short enough to notice a cancel between them, and worth a thread each.
        lanes, threads = kernel.lanes, self.backend.threads
        least = WORTH_A_THREAD // (work * lanes) + 1
        most = least if self.has_solves else 500 * least  # a solve may cost far more than counted
        piece = lanes * min(max(-(-count // (lanes * threads)), least), most)
        firsts = range(0, count, piece)
        for start in range(0, len(firsts), threads):
            batch = firsts[start : start + threads]
            self._before_work(min(batch[-1] + piece, count) - batch[0])
            self.backend.run_all([partial(evaluate, first) for first in batch])
        return np.hstack([results[first] for first in firsts]).reshape(-1, *points.shape[:-1])

    def log_density(self, points: Array) -> Array:
        """With the Jacobian, and -inf wherever it is not finite."""
        total = self.parts(points).sum(axis=0)
        return np.where(total < np.inf, total, -np.inf)

    def log_density_near(self, origins: Array, points: Array, reach: float = np.inf) -> Array:
        """The same for a leap in the dark, but -inf where a solve is not worth trying.

        Absurd values, which the prior shows for little, cost a solver up to all its steps.
        `reach` bounds the leap too, as a multiple of each coordinate's size.
        """
        if not self.has_solves:
            return self.log_density(points)
        kernel = self.backend.compile(
            [self.model.position], [self.model.prior_density], seldom=True
        )
        before, after = (self._evaluate(kernel, 1, x).sum(axis=0) for x in (origins, points))
        tried, found = after > before - policy.MOST_PRIOR_FALL, np.full(after.shape, -np.inf)
        tried &= (np.abs(points - origins) <= reach * (1 + np.abs(origins))).all(axis=-1)
        if tried.any():
            found[tried] = self.log_density(points[tried])
        return found

    def values(self, points: Array) -> Array:
        """Parameters and derived values on the user's scale, along the last axis."""
        (values,) = self.values_kernel(points.reshape(-1, points.shape[-1]).T)
        return values.T.reshape(*points.shape[:-1], -1)

    def draws(self, traces: Sequence[Array], seed: int, steps: range) -> Array:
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
        draws = np.ascontiguousarray(draws[..., :walkers])
        if self._drawn:
            self._drawn.fill(draws, [trace[:, 0, POSITION] for trace in traces], seed, steps)
        return draws
