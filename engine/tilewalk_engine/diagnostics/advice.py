"""Says in plain sentences why a job has not converged, and what to do next."""

import math

import numpy as np

from tilewalk_engine.array_types import Shape
from tilewalk_engine.chain import Chain
from tilewalk_engine.diagnostics.checks import Shortfall
from tilewalk_engine.diagnostics.ranks import for_each_value, normalised
from tilewalk_engine.diagnostics.series import Moments
from tilewalk_engine.faults import Notice, listing
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.model import Model
from tilewalk_engine.sampling.bad_density import describe_point
from tilewalk_engine.search.modes import Modes

_FINDINGS = {
    "ess": "`{name}` has an effective sample size of {found:,.0f}, and needs {wanted:,.0f}",
    "sd": "the sd of `{name}` is uncertain by {found:.1%}, and must be within {wanted:.1%}",
    "length": "it spans {found:.1f} autocorrelation times of `{name}`, and needs {wanted:.0f}",
    "draws": "it has {found:.0f} stored draws, and the checks need {wanted:.0f}",
    "rhat": "R-hat of `{name}` is {found:.3f}, and must be under {wanted}",
    "tail": "a tail of `{name}` has an ESS of {found:,.0f}, and needs {wanted:,.0f}",
}
_ENDINGS = {
    "steps": "The job has not converged",
    "cancel": "The job was cancelled before it converged",
    "time": "The job reached `max_seconds` before it converged",
    "storage": "The job filled its storage (TILEWALK_MAX_STORED_BYTES) before it converged",
    "hopeless": "The job stopped early, since it was far from converging",
}
_NOTABLE_WIDENING = 0.1
_MANY_DIMENSIONS = 40
_FUNNEL_CORRELATION = 0.5


def _names(model: Model, coordinates: list[int]) -> str:
    return listing(f"`{model.value_names[coordinate]}`" for coordinate in coordinates)


def not_converged(model: Model, ending: str, short: Shortfall, steps: int) -> Notice:
    name = model.value_names[short.coordinate]
    if math.isfinite(short.factor):
        finding = _FINDINGS[short.check].format(name=name, found=short.found, wanted=short.wanted)
        more = math.ceil(float(f"{steps * (1.25 * short.factor - 1):.2g}"))
        advice = f"It needs about {more:,} more steps: extend it to {steps + more:,}."
    else:
        finding = f"there are too few distinct draws of `{name}` to judge"
        advice = "Extend it by many more steps, or leave `steps` out."
    return Notice("not_converged", f"{_ENDINGS[ending]}: {finding}. {advice}")


def cut_short(ending: str, steps: int | None) -> Notice:
    goal = f"took all its {steps:,} steps" if steps else "came to its next check"
    limit = "`max_seconds`" if ending == "time" else "its storage limit (TILEWALK_MAX_STORED_BYTES)"
    return Notice(
        "cut_short", f"The job reached {limit} before it {goal}. It has converged anyway."
    )


def no_draws(ending: str) -> Notice:
    cause = "was cancelled" if ending == "cancel" else "reached `max_seconds`"
    return Notice("no_draws", f"The job {cause} before it stored a draw. Extend it to go on.")


def free_direction(model: Model, coordinates: list[int]) -> Notice:
    names = _names(model, model.columns[coordinates].tolist())
    return Notice(
        "free_direction",
        f"The walkers ran away along a free direction in {names}: neither the data nor a prior "
        "holds it, so there is no posterior and these draws mean nothing. Give "
        f"{names} a proper prior or bounds, or remove what is redundant.",
    )


def _remedy(tempered: bool) -> str:
    more = "Raise `temperatures`" if tempered else 'Use tempering (`temperatures: "auto"`)'
    return f"{more}, or bound the parameters to one mode."


def separate_modes(model: Model, modes: Modes, missed: int, tempered: bool) -> Notice:
    where = describe_point(model, modes.found[missed].extent.centre)
    return Notice(
        "separate_modes",
        f"The posterior has at least {len(modes.real)} modes. Walkers rarely or never crossed "
        f"into the one at {where}, which holds about {modes.shares[missed]:.1%} of the mass. "
        f"Their shares of the draws cannot be trusted. {_remedy(tempered)}",
    )


def unfound_modes(modes: Modes) -> Notice:
    return Notice(
        "unfound_modes",
        f"The search found {len(modes.found)} peaks, and reached an important one only once, so "
        f"it has probably missed others. {_remedy(tempered=False)}",
    )


def several_modes(modes: Modes) -> Notice:
    return Notice(
        "several_modes",
        f"The posterior has {len(modes.real)} modes, and the draws cover them all. A mean may lie "
        "between them, so look at the draws or the quantiles.",
    )


def far_side_mode(model: Model, modes: Modes, moments: Moments, own: int) -> list[Notice]:
    """A mode too light to be sampled may still lie far enough away to widen an sd."""
    minor = slice(len(modes.real), None)
    if not (sides := modes.found[minor]):
        return []
    centres = np.array([mode.extent.centre for mode in sides])
    (values,) = evaluate([model.values], {model.position: centres.T})
    distances = (values.T - moments.mean)[:, :own] / moments.sd[:own]
    shares = modes.shares[minor] * [mode.isolated for mode in sides]
    growth = np.nan_to_num(np.sqrt(1 + shares[:, None] * distances**2) - 1, posinf=0)
    side, value = np.unravel_index(growth.argmax(), growth.shape)
    if growth[side, value] < _NOTABLE_WIDENING:
        return []
    message = (
        f"The draws leave out a side mode at {describe_point(model, centres[side])}. It holds "
        f"about {shares[side]:.1g} of the mass, so the quantiles stand, but it would make the sd "
        f"of {_names(model, [int(value)])} {1 + growth[side, value]:.2g} times as large."
    )
    return [Notice("side_mode", message)]


def no_variance(model: Model, coordinates: list[int]) -> Notice:
    return Notice(
        "heavy_tail",
        f"The tail of {_names(model, coordinates)} is so heavy that no sd exists. Its mean and sd "
        "mean nothing: use the quantiles, by which it was judged.",
    )


def likely_cause(model: Model, chain: Chain, shape: Shape, short: Shortfall) -> Notice:
    """For a job that more steps will not help soon."""
    *values, log_prob = for_each_value(normalised, chain, shape, shape[1], 2**14, 1)
    # Down a funnel's neck, the density keeps rising as one parameter falls.
    links = np.nan_to_num(
        [abs(np.corrcoef(x, log_prob)[0, 1]) for x in values[: model.parameter_values]]
    )
    if model.dimensions > 1 and links.max() > _FUNNEL_CORRELATION:
        name = _names(model, [int(links.argmax())])
        return Notice(
            "funnel",
            f"The likely cause is a funnel: other parameters' spread varies with {name}. "
            "Write the model non-centred: for `theta ~ normal(mu, tau)`, declare "
            "`z ~ normal(0, 1)` and set `derived theta = mu + tau * z`. If it is so already, "
            "give the scales firmer priors.",
        )
    if short.check in ("sd", "tail"):
        name = _names(model, [short.coordinate])
        cause = f"a long tail in {name}. Give it a firmer prior, or fit its logarithm."
    elif model.dimensions >= _MANY_DIMENSIONS:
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


ONE_ENSEMBLE = Notice(
    "one_ensemble",
    "With one ensemble, R-hat compares only the two halves of its run, which is a weaker check. "
    "Set `ensembles` to 4 for a stronger one.",
)
THIN_LADDER = Notice(
    "no_evidence",
    "There is no evidence, since neighbouring rungs overlap too little to estimate it. "
    "Raise `temperatures`, or run for longer.",
)


def improper_prior(names: list[str]) -> Notice:
    return Notice(
        "no_evidence",
        f"There is no evidence, since the prior of {listing(f'`{name}`' for name in names)} is "
        "improper, or not known to be proper. Give each a distribution, or two finite bounds.",
    )


def moved_walkers(count: int) -> Notice:
    return Notice(
        "moved_walkers",
        f"Warm-up moved {count} stuck walker{'s' * (count > 1)} out of a region of negligible "
        "mass. The draws are not affected. If you gave the start, check that it is as you meant.",
    )
