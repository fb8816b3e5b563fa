"""Says in plain sentences why a job has not converged, and what to do next."""

import math

import numpy as np

from tilewalk_engine.common import policy
from tilewalk_engine.common.faults import Notice, listing
from tilewalk_engine.diagnostics.precision import Shortfall
from tilewalk_engine.diagnostics.series import Moments
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.model.bad_density import describe_point
from tilewalk_engine.model.model import Model
from tilewalk_engine.samplers.mode import Modes

_ENDINGS = {
    "steps": "The job has not converged",
    "cancel": "The job was cancelled before it converged",
    "time": "The job reached `max_seconds` before it converged",
    "storage": "The job filled its storage (TILEWALK_MAX_STORED_BYTES) before it converged",
    "hopeless": "The job stopped early, since converging would take too long",
}


def _names(model: Model, coordinates: list[int]) -> str:
    return listing(f"`{model.value_names[coordinate]}`" for coordinate in coordinates)


def not_converged(
    ending: str, short: Shortfall, steps: int, needed: float, thin: int | None
) -> Notice:
    """`thin` is one that would store far fewer draws, and lose little."""
    if math.isfinite(needed):
        finding = short.finding
        more = math.ceil(float(f"{policy.ADVISED_MARGIN * needed - steps:.2g}"))
        advice = (
            f"It needs about {more:,} more steps: extend it to {steps + more:,} "
            f"(`tilewalk extend JOB --steps {steps + more}`), "
            f"or run it again with as many{f' and `thin: {thin}`' if thin else ''}."
        )
        if ending == "steps":
            advice += " A job without `steps` runs until it has converged."
        if short.long_tail:
            advice = (
                f"Its ESS is {short.ess:,.0f}, but its tail is so long that a few far draws decide "
                "the sd. Give it a firmer prior or bounds, or make its logarithm the parameter. "
                f"Even {more:,} more steps, to {steps + more:,}, might not settle it."
            )
    else:
        finding = f"there are too few distinct draws of `{short.name}` to judge"
        advice = (
            "Extend it by many more steps (`tilewalk extend`)."
            if ending != "hopeless"
            else "The posterior may have collapsed to a point, as it does on data with no noise."
        )
    return Notice("not_converged", f"{_ENDINGS[ending]}: {finding}. {advice}")


def divergences(model: Model, count: int, share: float, columns: list[int], clear: bool) -> Notice:
    """`columns` are the parameters most unusual where they began, and `clear` if beyond chance."""
    where = ""
    if columns:
        doubt = "" if clear else ", though that may be chance"
        where = f" {'It' if count == 1 else 'They'} began at unusual values of "
        where += f"{_names(model, columns)}{doubt}."
    meaning = (
        "Walkers cannot enter part of the posterior, and more steps will not mend that."
        if share > policy.DIVERGENT_SHARE
        else "So few seldom matter, but part of the posterior may be under-sampled."
    )
    return Notice(
        "divergences",
        f"{count:,} {'trajectory' if count == 1 else 'trajectories'} diverged "
        f"({100 * share:.2g}% of the steps).{where} {meaning} Run it again with "
        '`target_accept: 0.95`, then `0.99`, or with ensemble moves such as `moves: "de"`.',
    )


def poor_energy(model: Model, mixing: float, columns: list[int]) -> Notice:
    meaning = (
        "The draws cannot be trusted to cover the tails."
        if mixing < policy.LEAST_ENERGY_MIXING
        else "The tails may be under-sampled."
    )
    return Notice(
        "energy",
        f"The energy mixes poorly: its E-BFMI is {mixing:.2f}, and should be over "
        f"{policy.POOR_ENERGY_MIXING}. {meaning} The log density varies most with "
        f"{_names(model, columns)}. Use a firmer prior there, or write the parameters that it "
        'scales non-centred, or try `temperatures: "auto"`.',
    )


def cut_short(ending: str, steps: int | None) -> Notice:
    goal = f"took all its {steps:,} steps" if steps else "came to its next check"
    limit = "`max_seconds`" if ending == "time" else "its storage limit (TILEWALK_MAX_STORED_BYTES)"
    return Notice(
        "cut_short", f"The job reached {limit} before it {goal}. It has converged anyway."
    )


def no_draws(ending: str) -> Notice:
    cause = "was cancelled" if ending == "cancel" else "reached `max_seconds`"
    return Notice(
        "no_draws",
        f"The job {cause} before it stored a draw. Extend it (`tilewalk extend`), or run it with "
        "more time.",
    )


def free_direction(model: Model, coordinates: list[int]) -> Notice:
    names = _names(model, model.columns[coordinates].tolist())
    return Notice(
        "free_direction",
        f"The walkers ran away along a free direction in {names}: neither the data nor a prior "
        "holds it, or too loosely for float64 to tell. Do not trust these draws. Give "
        f"{names} a proper prior or bounds, remove what is redundant, or centre the predictors.",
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
        f"Their shares of the draws cannot be trusted. {_remedy(tempered)} A thin curved ridge "
        "can pass for many modes: if the draws lie on one, use parameters in which it is straight.",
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
        f"{len(modes.real)} modes were found, and the draws cover them all. A mean may lie "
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
    if growth[side, value] < policy.NOTABLE_WIDENING:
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


def long_tail(model: Model, columns: list[int], sd_error: float) -> Notice:
    return Notice(
        "long_tail",
        f"The tail of {_names(model, columns)} is so long that its sd rests on a few draws. That "
        f"is uncertain by {sd_error:.0%} or more, and is likely too small. Use the quantiles, by "
        "which it was judged, or raise `target_ess`.",
    )


def endless_tail(model: Model, columns: list[int]) -> Notice:
    return Notice(
        "improper_posterior",
        f"Far from the peak, the density stops falling with {_names(model, columns)}, so strictly "
        "no posterior exists. The draws describe only where the walkers stayed. Give it a prior "
        "or bounds, or declare an angle `in circle`.",
    )


def undefined_values(model: Model, columns: list[int]) -> Notice:
    return Notice(
        "undefined_value",
        f"{_names(model, columns)} is NaN or infinite in some draws, so it has no mean or sd. "
        "Check its `derived` line, or work it out from the chain.",
    )


def lost_mass(model: Model, columns: list[int]) -> Notice:
    return Notice(
        "lost_mass",
        f"Part of the posterior of {_names(model, columns)} is closer to a bound than a float64 "
        "can be, and is missing from the draws. Use a prior that is less steep at that bound, or "
        "make the logarithm the parameter.",
    )


NO_SEARCH = Notice(
    "no_search",
    "No search for modes was made, so a mode far from the start would be missed without a sign. "
    "Leave `search` out to make one.",
)

ONE_ENSEMBLE = Notice(
    "one_ensemble",
    "With one ensemble, R-hat compares only the two halves of its run, which is a weaker check. "
    "A job with `ensembles: 4` gets a stronger one.",
)


def moved_walkers(count: int) -> Notice:
    return Notice(
        "moved_walkers",
        f"Warm-up moved {count} stuck walker{'s' * (count > 1)} out of a region of negligible "
        "mass. The draws are not affected. If you gave the start, check that it is as you meant.",
    )
