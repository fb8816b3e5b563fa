"""Coordinates in which a hierarchy has no funnel.

Where `theta ~ normal(mu, sigma)`, all else that the model says of one element is summed up as a
Gaussian pseudo-likelihood, which warm-up fits. Walkers move z, where theta = m + s z, and m and s
are theta's mean and sd given mu, sigma and that pseudo-likelihood. This is the non-centred form
where the prior dominates, as in a funnel's neck, and the centred one where the data does. Any
pseudo-likelihood gives an exact sampler; a good one makes z independent of mu and sigma.
`rescaling.py` does the same for correlated vectors and for random walks.

See Kleppe (2019), "Dynamically rescaled Hamiltonian Monte Carlo for Bayesian hierarchical models".
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import Array, Shape
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.gradient.reverse import value_and_gradient
from tilewalk_engine.graph.node import Node, building, constant, input_node
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.graph.rewriting import rewrite
from tilewalk_engine.model.hierarchy import Level, levels_of, picked
from tilewalk_engine.model.model import Model
from tilewalk_engine.samplers.hmc.rescaling import RESCALINGS, Pseudo


@dataclass(frozen=True)
class PseudoLikelihood:
    """For each coordinate: its log is `slope (x - centre) - precision (x - centre)² / 2`."""

    centre: Array
    slope: Array
    precision: Array
    # In its place for a level of short vectors, a matrix for each. By the level's first row.
    blocks: dict[str, Array] = field(default_factory=dict)

    @staticmethod
    def flat(dimensions: int) -> "PseudoLikelihood":
        return PseudoLikelihood(*np.zeros((3, dimensions)))


@dataclass(frozen=True)
class Mapped:
    position: Node
    log_jacobian: Node  # of the model's position, by the walkers' own


def _key(level: Level) -> str:
    return str(level.rows.flat[0])


def _precision_shape(level: Level) -> Shape:
    """Long vectors with one prior share a diagonal, so that they share a factorisation too."""
    shape = level.places.shape
    if level.kind != "vectors":
        return shape
    if shape[-1] <= policy.LARGEST_BLOCK:
        return (*shape, shape[-1])
    return shape[-1:] if level.prior[1].ndim == 2 else shape


def _inputs(level: Level) -> Pseudo:
    shapes = level.places.shape, level.places.shape, _precision_shape(level)
    names = (name + _key(level) for name in Pseudo._fields)
    return Pseudo(*map(input_node, names, shapes))


def _numbers(level: Level, pseudo: PseudoLikelihood) -> list[Array]:
    rows, shape = level.rows, _precision_shape(level)
    if len(shape) > rows.ndim:
        precision = pseudo.blocks.get(_key(level), np.zeros(shape))
    else:
        precision = pseudo.precision[rows].mean(axis=tuple(range(rows.ndim - len(shape))))
    return [np.asarray(each) for each in (pseudo.centre[rows], pseudo.slope[rows], precision)]


def _with(whole: Node, level: Level, part: Node) -> Node:
    if np.array_equal(level.places.ravel(), np.arange(whole.size)):
        return arrays.reshape(part, whole.shape)
    return arrays.replaced(whole, constant(level.places), part)


class Noncentring:
    """Each graph reads one input, `position`, in whichever coordinates it starts from."""

    def __init__(self, model: Model) -> None:
        self._model, self.levels = model, levels_of(model)
        self._inputs = [_inputs(level) for level in self.levels]

    def _given(self, pseudo: PseudoLikelihood) -> dict[Node, Array]:
        return {
            node: array
            for level, nodes in zip(self.levels, self._inputs, strict=True)
            for node, array in zip(nodes, _numbers(level, pseudo), strict=True)
        }

    def shared(self, pseudo: PseudoLikelihood) -> dict[str, Array]:
        """The graphs' other inputs."""
        return {node.detail: array for node, array in self._given(pseudo).items()}

    def to_model(self, *outputs: Node) -> tuple[Mapped, list[Node]]:
        """The model's position from the walkers', and `outputs` as functions of the latter."""
        given: dict[Node, Node] = {}
        logarithms = []
        for level, pseudo in zip(self.levels, self._inputs, strict=True):
            free, prior = level.parameter.free, rewrite(level.prior, given=given)
            rescaling = RESCALINGS[level.kind](pseudo, *prior)
            part = rescaling.coloured(picked(free, level.places))
            given[free] = _with(given.get(free, free), level, part)
            logarithms.append(rescaling.log_jacobian)
        return self._mapped(given, logarithms), rewrite(outputs, given=given)

    def _whitened(self, level: Level, pseudo: Pseudo) -> tuple[Node, Node]:
        rescaling = RESCALINGS[level.kind](pseudo, *level.prior)
        part = rescaling.whitened(picked(level.parameter.free, level.places))
        return part, rescaling.log_jacobian

    def from_model(self) -> Mapped:
        given: dict[Node, Node] = {}
        logarithms = []
        for level, pseudo in zip(self.levels, self._inputs, strict=True):
            free, (part, logarithm) = level.parameter.free, self._whitened(level, pseudo)
            given[free] = _with(given.get(free, free), level, part)
            logarithms.append(logarithm)
        return self._mapped(given, logarithms)

    def _mapped(self, given: dict[Node, Node], logarithms: list[Node]) -> Mapped:
        parts = [arrays.flatten(given.get(p.free, p.free)) for p in self._model.parameters]
        return Mapped(arrays.concatenate(parts), arrays.add_all(logarithms))

    @cached_property
    def _slopes(self) -> tuple[Node, list[Node]]:
        """From the walkers' gradient, that of each level's own coordinates, less its prior's."""
        gradient, slopes = input_node("gradient", self._model.position.shape), []
        with building():
            for level, pseudo in zip(self.levels, self._inputs, strict=True):
                chained = self._whitened(level, pseudo)[0] * arrays.take(gradient, level.rows)
                rest = arrays.reduce("add", chained) - level.log_prior
                slopes.append(
                    picked(value_and_gradient(rest, [level.parameter.free])[1][0], level.places)
                )
        return gradient, slopes

    def _held(self, level: Level, points: Array) -> Array:
        """Orthonormal columns that span the few terms that the level may trade off with.

        In `mu + effect[group]`, effects wander with `mu` however well the data pins their sums.
        Unless `mu` is held, that would pass for a weak likelihood.
        """
        in_levels = np.zeros(len(points), bool)
        terms = []
        for other in self.levels:
            in_levels[other.rows] = True
            if other is not level:
                width = other.rows.shape[-1] if other.kind == "vectors" else 1
                terms += list(points[other.rows.reshape(-1, width)].mean(axis=0))
        most = min(policy.HELD_TERMS, points.shape[1] // policy.DRAWS_PER_HELD_TERM)
        for p in sorted(self._model.parameters, key=lambda p: -p.dimensions):
            if p.dimensions <= most:
                terms = [*points[p.rows][~in_levels[p.rows]], *terms]
        columns = np.reshape(terms[:most], (-1, points.shape[1])).T
        return np.linalg.qr(np.nan_to_num(columns - columns.mean(axis=0))).Q

    def fit(self, old: PseudoLikelihood, points: Array, gradients: Array) -> PseudoLikelihood:
        """Regress each element's gradient, less its own prior's, on its value.

        `points` are the model's, as columns, and `gradients` are in the coordinates of `old`.
        """
        new, (gradient, slopes) = PseudoLikelihood.flat(len(points)), self._slopes
        given = {self._model.position: points, gradient: gradients}
        for node, array in self._given(old).items():
            given[node] = np.broadcast_to(array[..., None], (*array.shape, points.shape[1]))
        for level, rest in zip(self.levels, evaluate(slopes, given), strict=True):
            rows = level.rows
            centre, slope = points[rows].mean(axis=-1), rest.mean(axis=-1)
            held = self._held(level, points)
            offsets = points[rows] - centre[..., None]
            offsets -= offsets @ held @ held.T
            if len(_precision_shape(level)) > rows.ndim:
                new.slope[rows], new.blocks[_key(level)] = _fit_blocks(offsets, rest, slope)
            else:
                precision = -np.vecdot(offsets, rest) / np.vecdot(offsets, offsets)
                usable = (precision > 0) & np.isfinite(precision + slope)
                new.slope[rows], new.precision[rows] = np.where(usable, [slope, precision], 0)
            new.centre[rows] = np.nan_to_num(centre, posinf=0, neginf=0)
        return new


def _fit_blocks(offsets: Array, rest: Array, slope: Array) -> tuple[Array, Array]:
    """As for one element, but along each principal axis of a vector's fitted precision."""
    units = np.linalg.norm(offsets, axis=-1, keepdims=True)
    offsets, rest = offsets / units, rest * units
    usable = np.isfinite(offsets + rest).all(axis=(-2, -1), keepdims=True)
    offsets, rest = np.where(usable, [offsets, rest], 0)
    units = np.where(usable, units, 1)
    fitted = -np.linalg.pinv(offsets @ offsets.mT, hermitian=True) @ (offsets @ rest.mT)
    precisions, axes = np.linalg.eigh(0.5 * (fitted + fitted.mT))
    axes = axes * (precisions > 0)[..., None, :]
    slope = axes @ (axes.mT @ np.where(usable, slope[..., None] * units, 0)) / units
    return slope[..., 0], (axes * precisions[..., None, :]) @ axes.mT / (units * units.mT)
