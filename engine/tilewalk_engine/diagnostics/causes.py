"""Names the likely cause, for a job that more steps will not help soon."""

from tilewalk_engine.common import policy
from tilewalk_engine.common.faults import Notice
from tilewalk_engine.diagnostics.observed import Observed
from tilewalk_engine.diagnostics.precision import Shortfall
from tilewalk_engine.model.hierarchy import levels_of
from tilewalk_engine.model.model import Model


def _is_hierarchical(model: Model) -> bool:
    priors = [term.distribution for term in model.terms if term.is_prior and term.distribution]
    return any(argument.value is None for prior in priors for argument in prior.arguments)


def _funnel(observed: Observed) -> Notice | None:
    """Down a funnel's neck, the density keeps rising as one parameter falls."""
    model, links = observed.model, observed.density_links
    if links.max() < policy.FUNNEL_CORRELATION:
        return None
    remedy = "Write" if observed.record.independent else 'Use `moves: "hmc"`, or write'
    return Notice(
        "funnel",
        "The likely cause is a funnel: other parameters' spread varies with "
        f"`{model.value_names[links.argmax()]}`. {remedy} the model non-centred: for "
        "`theta ~ normal(mu, tau)`, declare `z ~ normal(0, 1)` and set "
        "`derived theta = mu + tau * z`.",
    )


def likely_cause(observed: Observed, short: Shortfall) -> Notice:
    model = observed.model
    is_noncentred = observed.record.independent and levels_of(model)
    if _is_hierarchical(model) and not is_noncentred and (funnel := _funnel(observed)):
        return funnel
    if observed.warmup_too_short:
        cause = "walkers that had not settled when `warmup` ended. Raise it, or leave it out."
    elif observed.moves_are_given and not observed.record.independent:
        cause = "the moves that were asked for. Leave `moves` out, and Tilewalk chooses them."
    elif short.criterion in ("sd", "tail"):
        cause = f"a long tail in `{short.name}`. Give it a firmer prior."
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
