"""Finds parameters whose posterior has no finite variance, or no finite mass.

Draws cannot tell such a tail from a merely long one, like a funnel's, so this asks the density,
at two places far out. A marginal that falls no faster than |x|^-3 has no variance. With the other
parameters held, that is a proof. With them at their best, it rests on Laplace's approximation.
"""

import numpy as np

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.diagnostics.tails import Tails
from tilewalk_engine.model.coordinates import unbounded
from tilewalk_engine.model.model import Model
from tilewalk_engine.model.prior import improper_parameters
from tilewalk_engine.samplers.posterior import Posterior
from tilewalk_engine.search import budget
from tilewalk_engine.search.climb import newton_climb


def far_points(model: Model, points: Array) -> Array:
    """Of shape (2 sides, reaches, coordinates, dimensions), from the rows of a settled ensemble."""
    probed, reaches = _probed(model), np.array(policy.TAIL_REACHES)[:, None]
    low, high = points.min(axis=0)[probed], points.max(axis=0)[probed]
    # A logarithm's mass can span more than the reaches, and a place within it is no tail.
    logarithms = reaches + policy.TAIL_MARGIN * (high - low)
    distances = np.where(unbounded(model)[probed], (high - low) * np.exp(reaches), logarithms)
    far = np.tile(points[0], (2, len(reaches), len(probed), 1))
    far[:, :, np.arange(len(probed)), probed] = [high + distances, low - distances]
    return far


def _probed(model: Model) -> AnyArray:
    return budget.probed_coordinates(model, points_each=4)


def probe_tails(posterior: Posterior, points: Array, marginal: bool) -> Tails:
    """`points` are the rows of a settled ensemble. `marginal` adds the costlier probe."""
    probed, dimensions = _probed(posterior.model), points.shape[1]
    far = far_points(posterior.model, points)
    log_densities = [posterior.log_density_near(points[0], far)]
    affordable = budget.affordable_climbs(posterior, policy.TAIL_SECONDS)
    if marginal and dimensions > 1 and 4 * len(probed) < affordable:
        moving = np.broadcast_to(probed[:, None] != np.arange(dimensions), far.shape)
        log_densities.append(_log_marginals(posterior, far, log_densities[0], moving))
    tails = tails_from(posterior, far, np.array(log_densities))
    model, improper = posterior.model, improper_parameters(posterior.model)
    rows = [row for p in model.parameters if p.name in improper for row in np.r_[p.rows]]
    if len(flat := probed[~unbounded(model)[probed] & np.isin(probed, rows)]):
        tails.endless[np.asarray(model.columns)[flat]] |= _turns_up(posterior, points[0], flat)
    return tails


@np.errstate(all="ignore")  # values and densities may be 0 that far out
def tails_from(posterior: Posterior, far: Array, log_densities: Array) -> Tails:
    """From estimates, along the first axis, of the log marginals at the `far` points."""
    model, probed = posterior.model, _probed(posterior.model)
    each, plain = np.arange(len(probed)), unbounded(model)[probed]
    columns = np.asarray(model.columns)[probed]
    span, slack = np.ptp(policy.TAIL_REACHES), policy.TAIL_POWER_SLACK
    # The power of the distance with which the mass in one e-fold of it changes.
    powers = np.diff(log_densities, axis=2)[:, :, 0] / span + plain
    values = np.log(np.abs(posterior.values(far)[:, :, each, columns]))
    growing = np.diff(values, axis=1)[:, 0] > span / 2
    tails = Tails(*np.zeros((2, model.parameter_values), bool))
    tails.heavy[columns] = np.any(growing & (powers > -2 - slack) & (powers < -slack), (0, 1))
    tails.endless[columns] = np.any((powers >= -slack) & np.isfinite(powers), (0, 1))
    improper = improper_parameters(model)
    for parameter in model.parameters:
        tails.endless[parameter.columns] &= parameter.name in improper
        if parameter.transform.redundant(parameter.shape).any():  # a matrix's elements share tails
            tails.heavy[parameter.columns] = tails.heavy[parameter.columns].any()
    return tails


def _turns_up(posterior: Posterior, point: Array, probed: AnyArray) -> AnyArray:
    """Marks the logarithmic coordinates whose mass grows again, near the end of the floats.

    A density that falls as a power of the logarithm looks proper for hundreds of e-folds.
    """
    reaches, slack = np.array(policy.LAST_REACHES), policy.TAIL_POWER_SLACK
    far = np.tile(point, (len(reaches), len(probed), 1))
    far[:, np.arange(len(probed)), probed] = reaches[:, None]
    powers = np.diff(posterior.log_density(far), axis=0)[0] / np.ptp(reaches)
    return np.asarray((powers > slack) & (powers < 1 - slack / 100))  # 1 may be rounding's plateau


def _log_marginals(
    posterior: Posterior, far: Array, log_densities: Array, moving: AnyArray
) -> Array:
    """NaN where the other parameters have no peak."""
    usable, log_marginals = np.isfinite(log_densities), np.full(log_densities.shape, np.nan)
    if usable.any():
        result = newton_climb(posterior, far[usable], moving[usable])
        log_masses = result.log_densities + result.ends.metrics.log_volumes
        log_marginals[usable] = np.where(result.arrived, log_masses, np.nan)
    return log_marginals
