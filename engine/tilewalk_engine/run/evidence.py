"""A finished run's log evidence: by a bridge from its draws, or else from its tempering."""

import math

import numpy as np
from scipy.special import logsumexp

from tilewalk_engine.common import policy, streams
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.common.chain import Chain
from tilewalk_engine.common.estimate import Estimate
from tilewalk_engine.common.faults import Notice, listing
from tilewalk_engine.diagnostics.autocorrelation import LEAST_LENGTH
from tilewalk_engine.diagnostics.bridge import bridged
from tilewalk_engine.diagnostics.ranks import spaced_rows
from tilewalk_engine.graph.work import PER_SECOND
from tilewalk_engine.model.coordinates import to_points
from tilewalk_engine.model.model import Model
from tilewalk_engine.model.prior import improper_parameters, why_unclear
from tilewalk_engine.model.prior_mass import prior_mass
from tilewalk_engine.run.state import Sampling
from tilewalk_engine.samplers.ellipsoid import Ellipsoid
from tilewalk_engine.samplers.fit import refit
from tilewalk_engine.samplers.hmc.state import HmcState
from tilewalk_engine.samplers.mode import Modes
from tilewalk_engine.samplers.posterior import Posterior


def log_evidence(
    posterior: Posterior, phase: Sampling, modes: Modes, chain: Chain, seed: int
) -> Estimate | Notice:
    """Or why there is none."""
    model, tempered = posterior.model, phase.ensembles[0].rungs > 1
    if undefined := _undefined(model):
        return undefined
    generator = streams.generator(seed, streams.Purpose.EVIDENCE)
    numbers = min(policy.BRIDGE_NUMBERS, posterior.limits.batch_numbers)
    count = min(policy.BRIDGE_DRAWS[1], max(2, numbers // model.dimensions))
    prior, found = prior_mass(model, generator, count), []
    if prior.logarithm and model.dimensions <= policy.MOST_BRIDGED_DIMENSIONS:
        integral = _Bridge(posterior, phase, modes).integral(chain, count, generator)
        found += [integral - prior.logarithm] if integral else []
    # The hottest rung stands for the whole prior, which nothing can check. So it comes second.
    is_rough = not found or found[0].error > policy.ROUGH_EVIDENCE
    if is_rough and phase.record.evidence and not prior.beyond_float64:
        found += filter(None, [phase.record.evidence.estimate()])
    if found:
        best = min(found, key=lambda estimate: estimate.error)
        return Estimate(best.value, max(best.error, policy.LEAST_EVIDENCE_ERROR))
    ladder = "raise `temperatures`" if tempered else 'set `temperatures: "auto"`'
    if prior.logarithm:
        return _withheld(
            "the draws are too few for the posterior's size and shape. Extend the job"
            + ("." if prior.beyond_float64 else f", or {ladder}.")
        )
    return _withheld(
        "the mass that the bounds and constraints leave of the prior cannot be worked out. "
        + (
            "Use priors that are less vague, since part of theirs lies beyond what a float64 holds."
            if prior.beyond_float64
            else f"Use priors made for them, such as `truncated` or `lkj_corr`, or {ladder}."
        )
    )


def weighed_evidence(model: Model, integral: Estimate | None, seed: int) -> Estimate | Notice:
    """From the density's log integral, where a sampler's importance weights give that."""
    if undefined := _undefined(model):
        return undefined
    generator = streams.generator(seed, streams.Purpose.EVIDENCE)
    if not (prior := prior_mass(model, generator, policy.BRIDGE_DRAWS[1]).logarithm):
        return _withheld(
            "the mass that the bounds and constraints leave of the prior cannot be worked out. "
            "Use priors made for them, such as `truncated` or `lkj_corr`."
        )
    return integral - prior if integral else _withheld("the draws are too few. Extend the job.")


def _undefined(model: Model) -> Notice | None:
    if model.unclear_line:
        return _withheld(why_unclear(model))
    if names := improper_parameters(model):
        return _withheld(
            f"the prior of {listing(f'`{name}`' for name in names)} is improper, or not known to "
            "be proper. Give each a distribution on its `param` line, or two finite bounds."
        )
    return None


def _withheld(cause: str) -> Notice:
    return Notice("no_evidence", f"There is no evidence, since {cause}")


class _Bridge:
    """Works in the coordinates that `hmc` has tuned, if any, where a hierarchy has no funnel."""

    def __init__(self, posterior: Posterior, phase: Sampling, modes: Modes) -> None:
        self._posterior, self._model, self._modes = posterior, posterior.model, modes.real
        self._phase, sampler = phase, phase.sampler
        has_one = len(self._modes) == 1
        self._tuning = sampler.rungs[0] if has_one and isinstance(sampler, HmcState) else None

    def integral(self, chain: Chain, most: int, generator: np.random.Generator) -> Estimate | None:
        """The first half of the draws shapes the proposal, and the second is bridged to it."""
        affordable = int(policy.BRIDGE_SECONDS * PER_SECOND) // (2 * self._posterior.work)
        count = min(most, max(policy.BRIDGE_DRAWS[0], affordable))
        points = self._points(chain, 2 * count, generator)
        if len(points) < 2 * LEAST_LENGTH or not np.isfinite(points).all():
            return None
        early, late = np.array_split(self._mapped(points, to_model=False)[0], 2)
        parts, weights = self._fitted(early.reshape(len(early), -1, self._model.dimensions))
        proposals = np.concatenate(
            [
                part.place(generator.standard_normal((size, self._model.dimensions)))
                for part, size in zip(parts, generator.multinomial(count, weights), strict=True)
            ]
        )

        def log_ratio(places: Array) -> Array:
            each = [
                math.log(weight) - 0.5 * part.squared_distance(places) - part.log_normaliser
                for part, weight in zip(parts, weights, strict=True)
            ]
            points, log_jacobian = self._mapped(places, to_model=True)
            ratio = self._posterior.log_density(points) + log_jacobian - logsumexp(each, axis=0)
            return np.where(ratio < np.inf, ratio, -np.inf)

        return bridged(log_ratio(late), log_ratio(proposals))

    def _points(self, chain: Chain, count: int, generator: np.random.Generator) -> Array:
        """About so many of the stored draws, of shape (time, ensembles, walkers, dimensions)."""
        ensembles, walkers = len(self._phase.ensembles), self._phase.ensembles[0].state.shape[-1]
        rows = spaced_rows(chain, max(policy.LEAST_DRAWS, count // (ensembles * walkers)))
        taken = max(policy.FIT_GROUPS, count // (ensembles * len(rows)))
        draws = chain.read(rows, slice(0, self._model.parameter_values))[..., :taken]
        values = np.moveaxis(draws[:, :, self._model.columns], 2, -1)
        return to_points(self._model, values.reshape(-1, values.shape[-1]), generator).reshape(
            values.shape
        )

    def _fitted(self, places: Array) -> tuple[list[Ellipsoid], Array]:
        parts = [mode.extent for mode in self._modes]
        if self._tuning:
            parts = [Ellipsoid(places.mean(axis=(0, 1)), self._tuning.metric)]
        for _ in range(policy.BRIDGE_FITS if len(parts) > 1 else 1):
            parts, weights = refit(parts, places)
        return parts, weights

    def _mapped(self, rows: Array, *, to_model: bool) -> tuple[Array, Array]:
        """With the log Jacobian of the model's coordinates, by the walkers'."""
        if not self._tuning:
            return rows, np.zeros(rows.shape[:-1])
        return self._posterior.mapped(rows, self._tuning.pseudo, to_model=to_model)
