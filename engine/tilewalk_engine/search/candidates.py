"""Points to climb from: draws from the priors, and from wide scales where there are none."""

import math

import numpy as np

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.graph.node import in_order
from tilewalk_engine.graph.solvers.solve import solves_in
from tilewalk_engine.model.coordinates import unbounded
from tilewalk_engine.model.model import Model
from tilewalk_engine.model.prior import draw_positions
from tilewalk_engine.samplers.posterior import Posterior
from tilewalk_engine.search.budget import batch_size
from tilewalk_engine.search.noise import is_noise


def _numbers_in(model: Model, generator: np.random.Generator) -> Array:
    """Some of the numbers that the density holds. A narrow support is often near one."""
    constants = [node.value for node in in_order([model.density]) if node.value is not None]
    picks = [c.flat[generator.integers(c.size, size=min(c.size, 8))] for c in constants if c.size]
    numbers: Array = np.concatenate([[1.0], *picks])
    return np.extract(np.isfinite(numbers) & (numbers != 0), numbers)


def draw(
    model: Model,
    generator: np.random.Generator,
    count: int,
    fixed: dict[str, Array] | None = None,
    vast: float = math.inf,
) -> Array:
    """Half of a prior's draws that are larger than `vast` give way to the wide scales."""
    shape = (model.dimensions, count)
    decades = policy.SOLVER_DECADES if solves_in([model.density]) else policy.CANDIDATE_DECADES
    logarithms = np.log(10) * generator.choice(decades, count) * generator.uniform(-1, 1, shape)
    plain = np.exp(logarithms) * generator.choice([-1, 1], shape)
    near = generator.choice(_numbers_in(model, generator), shape)
    near *= 1 + 10.0 ** generator.uniform(-8, 0, shape) * generator.standard_normal(shape)
    from_model = generator.random(shape) < generator.choice(policy.SHARES_NEAR_CONSTANTS, count)
    values = np.where(from_model, near, plain)
    wide = np.where(
        unbounded(model)[:, None],
        values,
        np.where(from_model, np.log(np.abs(near)), logarithms),
    )
    given = {name: np.repeat(value[..., None], count, -1) for name, value in (fixed or {}).items()}
    values[:, 1::2] = np.nan  # the mass may be where a vague prior's is, after all
    return np.ascontiguousarray(
        draw_positions(model, generator, count, wide, given, values, vast).T
    )


def scan(posterior: Posterior, starts: Array, pool: Array, generator: np.random.Generator) -> Array:
    """Swap each coordinate in turn for the best of some from `pool`.

    A narrow peak in one parameter, such as a period, is far easier to hit alone than together
    with good values of all the others.
    """
    count, dimensions = starts.shape
    tries = batch_size(posterior, policy.SCAN_TRIES, count)
    for coordinate in np.tile(generator.permutation(dimensions), 2)[: policy.MOST_SCANNED]:
        options = np.repeat(starts[:, None], tries, axis=1)
        options[:, 1:, coordinate] = generator.choice(pool[:, coordinate], (count, tries - 1))
        log_densities = posterior.log_density(options)
        best = options[np.arange(count), log_densities.argmax(axis=1)]
        starts = np.where(
            is_noise(posterior, best, log_densities.max(axis=1))[:, None], starts, best
        )
    return starts
