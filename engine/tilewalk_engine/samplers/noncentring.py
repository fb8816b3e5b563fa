"""Coordinates in which a hierarchy has no funnel.

Where `theta ~ normal(mu, sigma)`, all else that the model says of one element is summed up as a
Gaussian pseudo-likelihood, which warm-up fits. Walkers move z, where theta = m + s z, and m and s
are theta's mean and sd given mu, sigma and that pseudo-likelihood. This is the non-centred form
where the prior dominates, as in a funnel's neck, and the centred one where the data does. Any
pseudo-likelihood gives an exact sampler; a good one makes z independent of mu and sigma.
In `beta + theta[group]` the data pins sums, so the pseudo-likelihood moves with such fixed effects.
`rescaling.py` does the same for correlated vectors and for random walks.

See Kleppe (2019), "Dynamically rescaled Hamiltonian Monte Carlo for Bayesian hierarchical models".
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import AnyArray, Array, Shape
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.gradient.reverse import value_and_gradient
from tilewalk_engine.graph.node import Node, building, constant, in_order, input_node
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.graph.rewriting import rewrite
from tilewalk_engine.model.coordinates import unbounded
from tilewalk_engine.model.hierarchy import Level, levels_of, picked
from tilewalk_engine.model.model import Model, Parameter
from tilewalk_engine.samplers.rescaling import RESCALINGS, Pseudo, Rescaling


@dataclass(frozen=True)
class PseudoLikelihood:
    """For each coordinate: its log is `slope (x - centre) - precision (x - centre)² / 2`."""

    centre: Array
    slope: Array
    precision: Array
    # In its place for a level of short vectors, a matrix for each. By the level's first row.
    blocks: dict[str, Array] = field(default_factory=dict)
    couplings: dict[str, Array] = field(default_factory=dict)  # the slopes' own, by fixed effects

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


def _fixed_effects(model: Model, levels: list[Level]) -> list[Parameter]:
    """The smallest of the unbounded parameters that the likelihood uses, and that have no level."""
    used, is_plain = set(in_order([model.totals[1]])), unbounded(model)
    used -= {level.parameter.free for level in levels}
    found = [p for p in model.parameters if p.free in used and is_plain[p.rows].all()]
    found.sort(key=lambda p: p.dimensions)
    fits = np.cumsum([p.dimensions for p in found]) <= policy.MOST_FIXED_EFFECTS
    return found[: int(fits.sum())]


def _numbers(level: Level, pseudo: PseudoLikelihood, fixed: AnyArray) -> dict[str, Array]:
    rows, shape, key = level.rows, _precision_shape(level), _key(level)
    if len(shape) > rows.ndim:
        precision = pseudo.blocks.get(key, np.zeros(shape))
    else:
        precision = pseudo.precision[rows].mean(axis=tuple(range(rows.ndim - len(shape))))
    numbers = {"centre": pseudo.centre[rows], "slope": pseudo.slope[rows], "precision": precision}
    if len(fixed):
        couplings = pseudo.couplings.get(key, np.zeros((rows.size, len(fixed))))
        numbers |= {"couplings": couplings, "origin": pseudo.centre[fixed]}
    return {name + key: np.asarray(array) for name, array in numbers.items()}


def _with(whole: Node, level: Level, part: Node) -> Node:
    if np.array_equal(level.places.ravel(), np.arange(whole.size)):
        return arrays.reshape(part, whole.shape)
    return arrays.replaced(whole, constant(level.places), part)


class Noncentring:
    """Each graph reads one input, `position`, in whichever coordinates it starts from."""

    def __init__(self, model: Model) -> None:
        self._model, self.levels = model, levels_of(model)
        self._fixed = _fixed_effects(model, self.levels) if self.levels else []
        self._fixed_rows = np.r_[(np.arange(0), *(p.rows for p in self._fixed))]
        flat = self.shared(PseudoLikelihood.flat(model.dimensions))
        self._inputs = {name: input_node(name, array.shape) for name, array in flat.items()}

    def shared(self, pseudo: PseudoLikelihood) -> dict[str, Array]:
        """The graphs' other inputs."""
        each = (_numbers(level, pseudo, self._fixed_rows) for level in self.levels)
        return {name: array for numbers in each for name, array in numbers.items()}

    def _rescaling(self, level: Level, prior: Sequence[Node]) -> Rescaling:
        inputs, key = self._inputs, _key(level)
        slope = inputs[f"slope{key}"]
        if self._fixed:
            fixed = arrays.concatenate([arrays.flatten(p.free) for p in self._fixed])
            change = arrays.matmul(inputs[f"couplings{key}"], fixed - inputs[f"origin{key}"])
            slope = slope + arrays.reshape(change, slope.shape)
        pseudo = Pseudo(inputs[f"centre{key}"], slope, inputs[f"precision{key}"])
        return RESCALINGS[level.kind](pseudo, *prior)

    def to_model(self, *outputs: Node) -> tuple[Mapped, list[Node]]:
        """The model's position from the walkers', and `outputs` as functions of the latter."""
        given: dict[Node, Node] = {}
        logarithms = []
        for level in self.levels:
            free, prior = level.parameter.free, rewrite(level.prior, given=given)
            rescaling = self._rescaling(level, prior)
            part = rescaling.coloured(picked(free, level.places))
            given[free] = _with(given.get(free, free), level, part)
            logarithms.append(rescaling.log_jacobian)
        return self._mapped(given, logarithms), rewrite(outputs, given=given)

    def _whitened(self, level: Level) -> tuple[Node, Node]:
        rescaling = self._rescaling(level, level.prior)
        part = rescaling.whitened(picked(level.parameter.free, level.places))
        return part, rescaling.log_jacobian

    def from_model(self) -> Mapped:
        given: dict[Node, Node] = {}
        logarithms = []
        for level in self.levels:
            free, (part, logarithm) = level.parameter.free, self._whitened(level)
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
            for level in self.levels:
                chained = self._whitened(level)[0] * arrays.take(gradient, level.rows)
                rest = arrays.reduce("add", chained) - level.log_prior
                slopes.append(
                    picked(value_and_gradient(rest, [level.parameter.free])[1][0], level.places)
                )
        return gradient, slopes

    def fit(self, old: PseudoLikelihood, points: Array, gradients: Array) -> PseudoLikelihood:
        """Regress each element's gradient, less its own prior's, on its value and fixed effects.

        `points` are the model's, as columns, and `gradients` are in the coordinates of `old`.
        """
        (gradient, slopes), count = self._slopes, points.shape[1]
        given = {self._model.position: points, gradient: gradients}
        for name, array in self.shared(old).items():
            given[self._inputs[name]] = np.broadcast_to(array[..., None], (*array.shape, count))
        new = PseudoLikelihood.flat(len(points))
        new.centre[:] = np.nan_to_num(points.mean(axis=1), posinf=0, neginf=0)
        offsets = points - new.centre[:, None]
        for level, rest in zip(self.levels, evaluate(slopes, given), strict=True):
            self._fit_level(new, level, offsets, rest)
        return new

    def _fit_level(self, new: PseudoLikelihood, level: Level, offsets: Array, rest: Array) -> None:
        # The other levels' means trade off with this one as fixed effects do, so they are held too.
        means = [_means(other, offsets) for other in self.levels if other is not level]
        held = np.concatenate([offsets[self._fixed_rows], *means])
        held = np.nan_to_num(held[: offsets.shape[1] // policy.DRAWS_PER_REGRESSOR])
        units = np.linalg.norm(held, axis=1, keepdims=True) + np.finfo(float).tiny
        regression = np.linalg.pinv(held / units) / units.T
        rows, key, own = level.rows, _key(level), offsets[level.rows]
        residuals = own - own @ regression @ held
        if len(_precision_shape(level)) > rows.ndim:
            kept, new.blocks[key] = _fit_blocks(residuals, rest)
            at_centre = kept @ np.nan_to_num(rest + new.blocks[key] @ own, posinf=0, neginf=0)
        else:
            precision = -np.vecdot(residuals, rest) / np.vecdot(residuals, residuals)
            usable = (precision > 0) & np.isfinite(precision)
            new.precision[rows] = np.where(usable, precision, 0)
            at_centre = np.where(usable[..., None], rest + precision[..., None] * own, 0)
        new.slope[rows] = at_centre.mean(axis=-1)
        if fixed := len(self._fixed_rows):
            couplings = at_centre.reshape(rows.size, -1) @ regression[:, :fixed]
            new.couplings[key] = np.pad(couplings, [(0, 0), (0, fixed - couplings.shape[1])])


def _means(level: Level, offsets: Array) -> Array:
    width = level.rows.shape[-1] if level.kind == "vectors" else 1
    return np.asarray(offsets[level.rows.reshape(-1, width)].mean(axis=0))


def _fit_blocks(offsets: Array, rest: Array) -> tuple[Array, Array]:
    """For each vector, a projection onto the axes of positive precision, and that precision."""
    units = np.linalg.norm(offsets, axis=-1, keepdims=True)
    offsets, rest = offsets / units, rest * units
    usable = np.isfinite(offsets + rest).all(axis=(-2, -1), keepdims=True)
    offsets, rest = np.where(usable, [offsets, rest], 0)
    units = np.where(usable, units, 1)
    fitted = -np.linalg.pinv(offsets @ offsets.mT, hermitian=True) @ (offsets @ rest.mT)
    precisions, axes = np.linalg.eigh(0.5 * (fitted + fitted.mT))
    axes = axes * (precisions > 0)[..., None, :]
    precision = (axes * precisions[..., None, :]) @ axes.mT / (units * units.mT)
    return axes @ axes.mT * units.mT / units, precision
