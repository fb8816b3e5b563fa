"""The first ladder of parallel tempering: each rung's inverse temperature, and the last's walkers.

Under a proper prior the ladder ends at 0, which gives the evidence.
"""

import math

import numpy as np

from tilewalk_engine.common import policy, streams
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.model.prior import improper_parameters
from tilewalk_engine.run.plan import Plan
from tilewalk_engine.samplers.mode import Mode
from tilewalk_engine.samplers.posterior import Posterior
from tilewalk_engine.search import candidates


def first_ladder(posterior: Posterior, plan: Plan, best: Mode) -> Array:
    asked, model = plan.settings.temperatures, posterior.model
    if asked == 1:
        return np.ones(1)
    spacing = policy.RUNG_SPACING / math.sqrt(model.dimensions)  # in the logarithm
    proper = not improper_parameters(model) and not model.unclear_line
    span = _span(posterior, plan, best) if proper else -math.log(policy.HOTTEST_WITHOUT_A_PRIOR)
    if asked == "auto":
        asked = min(plan.most_rungs, int(np.clip(span / spacing + 3, *policy.AUTO_RUNGS)))
    if proper:
        return np.append(np.exp(-np.linspace(0, span, asked - 1)), 0)
    return np.exp(-np.linspace(0, min(span, spacing * (asked - 1)), asked))


def _span(posterior: Posterior, plan: Plan, best: Mode) -> float:
    """Minus the log of the power at which the data stops mattering to most of the prior."""
    generator = streams.generator(plan.seed, streams.Purpose.PRIOR)
    _, likelihoods, _ = posterior.parts(candidates.draw(posterior.model, generator, 256))
    gaps = posterior.parts(best.extent.centre)[1] - likelihoods[np.isfinite(likelihoods)]
    return math.log(np.clip(np.median(gaps) if len(gaps) else 0, 4, 1e60))


def prior_rung(posterior: Posterior, plan: Plan, ensemble: int, fallback: Array) -> Array:
    """Draws from the prior, since walkers from the posterior might never find all its modes."""
    generator = streams.generator(plan.seed, streams.Purpose.PRIOR, 1 + ensemble)
    points = candidates.draw(posterior.model, generator, plan.walkers)
    prior, likelihood, jacobian = posterior.parts(points)
    drawn = np.vstack(
        [points.T, prior, np.where(likelihood < np.inf, likelihood, -np.inf), jacobian]
    )
    return np.where(np.isfinite(prior + jacobian), drawn, fallback)
