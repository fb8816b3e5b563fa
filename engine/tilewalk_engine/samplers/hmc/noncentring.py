"""Coordinates in which a hierarchy has no funnel.

Where `theta ~ normal(mu, sigma)`, all else that the model says of one element is summed up as a
Gaussian pseudo-likelihood, which warm-up fits. Walkers move z, where theta = m + s z, and m and s
are theta's mean and sd given mu, sigma and that pseudo-likelihood. This is the non-centred form
where the prior dominates, as in a funnel's neck, and the centred one where the data does. Any
pseudo-likelihood gives an exact sampler; a good one makes z independent of mu and sigma.

See Kleppe (2019), "Dynamically rescaled Hamiltonian Monte Carlo for Bayesian hierarchical models".
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tilewalk_engine.common.array_types import Array
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.gradient.reverse import value_and_gradient
from tilewalk_engine.graph.maths import log, sqrt, square
from tilewalk_engine.graph.node import Node, building, input_node
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.graph.rewriting import rewrite
from tilewalk_engine.model.hierarchy import Level, levels_of
from tilewalk_engine.model.model import Model


@dataclass(frozen=True)
class PseudoLikelihood:
    """For each coordinate: its log is `slope (x - centre) - precision (x - centre)² / 2`."""

    centre: Array
    slope: Array
    precision: Array

    @staticmethod
    def flat(dimensions: int) -> "PseudoLikelihood":
        return PseudoLikelihood(*np.zeros((3, dimensions)))


@dataclass(frozen=True)
class Mapped:
    position: Node
    log_jacobian: Node  # of the model's position, by the walkers' own


class Noncentring:
    """Each graph reads one input, `position`, in whichever coordinates it starts from."""

    def __init__(self, model: Model) -> None:
        self._model, self.levels = model, levels_of(model)

    def shared(self, pseudo: PseudoLikelihood) -> dict[str, Array]:
        """The graphs' other inputs."""
        return {
            f"{name}{level.parameter.rows.start}": array[level.parameter.rows]
            for level in self.levels
            for name, array in vars(pseudo).items()
        }

    def _mean_and_sd(self, level: Level, location: Node, scale: Node) -> tuple[Node, Node]:
        first, shape = level.parameter.rows.start, level.parameter.free.shape
        centre, slope, precision = (
            input_node(f"{name}{first}", shape) for name in ("centre", "slope", "precision")
        )
        sd = scale * (1 / sqrt(1 + precision * square(scale)))
        return location + sd * (sd * (slope - precision * (location - centre))), sd

    def to_model(self, *outputs: Node) -> tuple[Mapped, list[Node]]:
        """The model's position from the walkers', and `outputs` as functions of the latter."""
        given: dict[Node, Node] = {}
        sds = []
        for level in self.levels:  # each after those that its prior uses
            mean, sd = self._mean_and_sd(
                level, *rewrite([level.location, level.scale], given=given)
            )
            given[level.parameter.free] = mean + sd * level.parameter.free
            sds.append(sd)
        return self._mapped(given, sds), rewrite(outputs, given=given)

    def from_model(self) -> Mapped:
        given, sds = {}, []
        for level in self.levels:
            mean, sd = self._mean_and_sd(level, level.location, level.scale)
            given[level.parameter.free] = (level.parameter.free - mean) / sd
            sds.append(sd)
        return self._mapped(given, sds)

    def _mapped(self, given: dict[Node, Node], sds: list[Node]) -> Mapped:
        parts = [arrays.flatten(given.get(p.free, p.free)) for p in self._model.parameters]
        logarithms = [arrays.reduce("add", log(sd)) for sd in sds]
        return Mapped(arrays.concatenate(parts), arrays.add_all(logarithms))

    @cached_property
    def _slopes_and_scales(self) -> list[Node]:
        with building():
            return [
                arrays.flatten(arrays.broadcast_to(node, level.parameter.shape))
                for level in self.levels
                for node in (
                    value_and_gradient(level.log_prior, [level.parameter.free])[1][0],
                    level.scale,
                )
            ]

    def fit(self, old: PseudoLikelihood, points: Array, gradients: Array) -> PseudoLikelihood:
        """Regress each element's gradient, less its own prior's, on its value.

        `points` are the model's, as columns, and `gradients` are in the coordinates of `old`.
        """
        new = PseudoLikelihood.flat(len(points))
        found = evaluate(self._slopes_and_scales, {self._model.position: points})
        for level, prior, scale in zip(self.levels, found[::2], found[1::2], strict=True):
            rows = level.parameter.rows
            rest = gradients[rows] * np.sqrt(scale**-2 + old.precision[rows, None]) - prior
            centre, slope = points[rows].mean(axis=1), rest.mean(axis=1)
            offsets = points[rows] - centre[:, None]
            precision = -np.vecdot(offsets, rest) / np.vecdot(offsets, offsets)
            usable = level.covered & (precision > 0) & np.isfinite(precision + slope)
            for array, fitted in zip(vars(new).values(), (centre, slope, precision), strict=True):
                array[rows] = np.where(usable, fitted, 0)
        return new
