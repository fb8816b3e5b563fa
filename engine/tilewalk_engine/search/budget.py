"""What the search can afford. All is counted work or numbers, so the clock changes nothing."""

import numpy as np

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.graph.work import PER_SECOND
from tilewalk_engine.model.model import Model
from tilewalk_engine.samplers.posterior import Posterior

_NUMPY_WORK = 150  # for each coordinate of a point that is prepared for a kernel
_DRAWING_WORK = 10_000  # for each coordinate of a candidate
_DENSITIES_IN_A_GRADIENT = 3
_ALGEBRA_WORK = 10  # for each d³, in an eigendecomposition and the products round it


def seconds_of(posterior: Posterior, densities: int, gradients: int = 0) -> float:
    work = (densities + gradients) * _NUMPY_WORK * posterior.model.dimensions
    if gradients:  # even its estimate takes milliseconds to make
        work += gradients * posterior.gradient_work
    return (work + densities * posterior.work) / PER_SECOND


def repays_gradients(posterior: Posterior) -> bool:
    """Whether a round's Hessians from gradients save more than it costs to compile them."""
    dimensions = posterior.model.dimensions
    saved = dimensions * (dimensions - 1) - 2 * dimensions * _DENSITIES_IN_A_GRADIENT
    hessians = max(policy.CLIMBERS) * policy.TYPICAL_NEWTON_ITERATIONS
    return seconds_of(posterior, hessians * saved) > policy.GRADIENT_COMPILE_SECONDS


def newton_seconds(posterior: Posterior) -> float:
    """Of one climber's iteration."""
    dimensions = posterior.model.dimensions
    hessian = (
        (0, 2 * dimensions) if repays_gradients(posterior) else (dimensions**2 - dimensions, 0)
    )
    algebra = _ALGEBRA_WORK * dimensions**3 / PER_SECOND
    return seconds_of(posterior, 4 * dimensions + 24) + seconds_of(posterior, *hessian) + algebra


def affords_newton(posterior: Posterior) -> bool:
    return (
        posterior.model.dimensions <= policy.ASSURED_NEWTON_DIMENSIONS
        or newton_seconds(posterior) <= policy.NEWTON_ITERATION_SECONDS
    )


def affordable_climbs(posterior: Posterior, seconds: float) -> int:
    """By Newton's method, with a typical number of iterations."""
    return int(seconds / (policy.TYPICAL_NEWTON_ITERATIONS * newton_seconds(posterior)))


def batch_size(posterior: Posterior, wanted: int, points_each: int = 1) -> int:
    """As many of the `wanted` items as fit in one array."""
    numbers = min(policy.SEARCH_BATCH_NUMBERS, posterior.limits.batch_numbers)
    return min(wanted, max(2, numbers // (points_each * posterior.model.dimensions)))


def pool_size(posterior: Posterior, rough: bool) -> int:
    seconds, (least, most) = seconds_of(posterior, 1), policy.POOL
    if rough:
        seconds += _DRAWING_WORK * posterior.model.dimensions / PER_SECOND
        least = policy.LEAST_ROUGH_POOL
    return batch_size(posterior, int(np.clip(policy.POOL_SECONDS / seconds, least, most)))


def probed_coordinates(model: Model, points_each: int) -> AnyArray:
    """All, or as many as fit in one array. Short parameters come first, as hyperparameters are."""
    sizes = np.empty(model.dimensions, int)
    for parameter in model.parameters:
        sizes[parameter.rows] = parameter.value.size
    return np.argsort(sizes, kind="stable")[
        : max(2, policy.PROBED_NUMBERS // (points_each * len(sizes)))
    ]
