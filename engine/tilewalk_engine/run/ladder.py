"""The ladder of parallel tempering: each rung's power of the likelihood.

Under a proper prior it ends at 0, which gives the evidence. Warm-up spaces the rungs so that
all neighbours swap equally often, after Syed, Bouchard-Côté, Deligiannidis and Doucet (2022).
"""

import math

import numpy as np

from tilewalk_engine.common import streams
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.model.prior import improper_parameters
from tilewalk_engine.run.plan import Plan
from tilewalk_engine.samplers.mode import Mode
from tilewalk_engine.samplers.posterior import Posterior
from tilewalk_engine.search import candidates

_AUTO_RUNGS = (4, 48)
_HOTTEST_WITHOUT_A_PRIOR = 1e-3


def first_ladder(posterior: Posterior, plan: Plan, best: Mode) -> Array:
    asked, model = plan.settings.temperatures, posterior.model
    if asked == 1:
        return np.ones(1)
    # On a Gaussian, this step in the power's logarithm has about two swaps in five accepted.
    spacing = 2.4 / math.sqrt(model.dimensions)
    proper = not improper_parameters(model)
    span = _span(posterior, plan, best) if proper else -math.log(_HOTTEST_WITHOUT_A_PRIOR)
    if asked == "auto":
        room = plan.limits.max_walkers // (plan.ensembles * plan.walkers)
        asked = min(room, int(np.clip(span / spacing + 3, *_AUTO_RUNGS)))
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


def respaced(heats: Array, likelihoods: Array) -> Array:
    """`likelihoods` has the shape (records, rungs, walkers)."""
    # Walkers at one place on neighbouring rungs have just swapped, so pair each with the next.
    gains = np.roll(likelihoods[:, 1:], 1, axis=-1) - likelihoods[:, :-1]
    chances = np.exp(np.minimum(0, gains * -np.diff(heats)[:, None]))
    rejected = 1 - np.nan_to_num(chances).mean(axis=(0, 2))
    barrier = np.append(0, np.cumsum(rejected / np.sqrt(1.05 - rejected) + 1e-3))
    # This scale is logarithmic down to the last power above 0, and linear from there.
    unit = heats[heats > 0][-1]
    even = np.linspace(0, barrier[-1], len(heats))
    moved = unit * np.sinh(np.interp(even, barrier, np.arcsinh(heats / unit)))
    return np.concatenate([heats[:1], moved[1:-1], heats[-1:]])
