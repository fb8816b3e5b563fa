"""Names the likely cause, for a job that more steps will not help soon."""

import numpy as np

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import AnyArray
from tilewalk_engine.common.faults import Notice
from tilewalk_engine.diagnostics.observed import Observed
from tilewalk_engine.diagnostics.precision import Shortfall
from tilewalk_engine.graph.node import in_order
from tilewalk_engine.model.distributions.distribution import REAL
from tilewalk_engine.model.hierarchy import levels_of
from tilewalk_engine.model.model import Model


def _set_spreads(model: Model) -> AnyArray:
    """Marks the values of the parameters that a prior uses for more than its location."""
    priors = [term.distribution for term in model.terms if term.is_prior and term.distribution]
    used = set(
        in_order(
            argument
            for prior in priors
            for place, argument in enumerate(prior.arguments)
            if place != prior.family.location or prior.support is not REAL
        )
    )
    return np.concatenate([np.full(p.value.size, p.free in used) for p in model.parameters])


def _funnel(observed: Observed) -> Notice | None:
    """Down a funnel's neck, the density keeps rising as one parameter falls."""
    model = observed.model
    if not (spreads := _set_spreads(model)).any():
        return None
    if (links := np.where(spreads, observed.density_links, 0)).max() < policy.FUNNEL_CORRELATION:
        return None
    remedy = "Write" if observed.record.independent else 'Use `moves: "hmc"`, or write'
    return Notice(
        "funnel",
        "The likely cause is a funnel: other parameters' spread varies with "
        f"`{model.value_names[links.argmax()]}`. {remedy} the model non-centred: for "
        "`theta ~ normal(mu, tau)`, declare `z ~ normal(0, 1)` and set "
        "`derived theta = mu + tau * z`.",
    )


def likely_cause(observed: Observed, short: Shortfall, *, many_steps: bool) -> Notice | None:
    """`many_steps` is whether it needs more for each effective draw than a sound job does."""
    model = observed.model
    is_noncentred = observed.record.independent and levels_of(model)
    if not is_noncentred and (funnel := _funnel(observed)):
        return funnel
    if observed.warmup_too_short:
        cause = "walkers that had not settled when `warmup` ended. Raise it, or leave it out."
    elif observed.moves_are_given and not observed.record.independent:
        cause = "the moves that were asked for. Leave `moves` out, and Tilewalk chooses them."
    elif short.criterion in ("sd", "tail"):
        cause = f"a long tail in `{short.name}`. Give it a firmer prior."
    elif not many_steps:
        return None
    elif model.dimensions >= policy.MANY_DIMENSIONS and not observed.record.independent:
        cause = (
            f"the {model.dimensions} dimensions, in which ensemble moves are slow. "
            "Raise `max_seconds`, or use fewer parameters."
        )
    else:
        cause = (
            "several modes, or a thin curved ridge. Look at the draws, then try tempering "
            '(`temperatures: "auto"`) or parameters in which the ridge is straight.'
        )
    return Notice("slow_mixing", f"The likely cause is {cause}")
