"""One job's expected log predictive density, with the warnings that go with it."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.common.chain import Chain
from tilewalk_engine.common.faults import Fault, Notice, listing
from tilewalk_engine.diagnostics.summary import number
from tilewalk_engine.loo import psis
from tilewalk_engine.loo.pointwise import Pointwise
from tilewalk_engine.loo.units import Units
from tilewalk_engine.model.data import element_name
from tilewalk_engine.model.model import Model


@dataclass(frozen=True)
class Fit:
    """A job, as far as it has run."""

    model: Model
    chain: Chain  # of every value
    ess: Sequence[float | None]  # of each parameter's elements
    converged: bool


@dataclass(frozen=True)
class Estimate:
    elpd: Array  # of each unit, as is k
    k: Array
    fields: dict[str, Any]  # of the reply


def error_of_sum(terms: Array) -> float:
    return math.sqrt(len(terms) * terms.var())


def estimate(fit: Fit, units: Units) -> Estimate:
    pointwise = Pointwise(fit.model, fit.chain, [part.log_density for part in units.parts])
    if pointwise.draws < policy.FEWEST_LOO_DRAWS:
        message = f"LOO needs {policy.FEWEST_LOO_DRAWS} draws, and the job has {pointwise.draws}."
        raise Fault("no_draws", f"{message} Extend it, or wait for more.")
    efficiency = _efficiency(fit, pointwise)
    found = np.hstack([psis.leave_one_out(block, efficiency) for block in pointwise.blocks()])
    elpd, left_in, k = found
    if (odd := np.flatnonzero(~np.isfinite(elpd + left_in))).size:
        message = f"The log density of {_named(units, odd[0])} is not finite at every draw."
        raise Fault("not_finite", f"{message} Check its formula, or pick others with `names`.")
    threshold = psis.threshold(efficiency * pointwise.draws)
    warnings = units.warnings + _unreliable(units, k, threshold)
    if not fit.converged:
        message = "The job has not converged, so its draws may not be the posterior's. Extend it."
        warnings.append(Notice("not_converged", message))
    fields = {
        "elpd": float(elpd.sum()),
        "se": error_of_sum(elpd),
        "p_loo": float((left_in - elpd).sum()),
        "pareto_k": {
            "max": number(k.max()),
            "above_threshold": int((k > threshold).sum()),
            "threshold": threshold,
        },
        "unit": units.description,
        "units": units.count,
        "draws": pointwise.draws,
        "r_eff": efficiency,
        "warnings": [asdict(warning) for warning in warnings],
    }
    return Estimate(elpd, k, fields)


def by_unit(found: Estimate, units: Units) -> list[dict[str, Any]]:
    """For each statement, arrays in the shape of its units, with NaN for a missing one."""
    entries, first = [], 0
    for part in units.parts:
        table, own = (
            np.full((2, math.prod(part.shape)), np.nan),
            slice(first, first := first + part.present.size),
        )
        table[:, part.present] = found.elpd[own], found.k[own]
        elpd, k = table.reshape(2, *part.shape).tolist()
        entries.append({"name": part.name, "elpd": elpd, "pareto_k": k})
    return entries


def _efficiency(fit: Fit, pointwise: Pointwise) -> float:
    """The parameters' mean ESS for each draw that is used, were they an AR(1) series."""
    known = [ess for ess in fit.ess if ess]
    stored = pointwise.draws * len(fit.chain) / len(pointwise.rows)
    tau = max(1.0, stored * len(known) / sum(known)) if known else len(fit.chain)
    correlation = ((tau - 1) / (tau + 1)) ** pointwise.rows.step
    return float((1 - correlation) / (1 + correlation))


def _named(units: Units, place: int) -> str:
    for part in units.parts:
        if place < part.present.size:
            break
        place -= part.present.size
    index = element_name("", part.shape, part.present[place], units.first_index)
    is_plain = part.name.isidentifier() or not index
    return f"`{part.name[:60]}{index}`" if is_plain else f"element {index} of `{part.name[:60]}`"


def _unreliable(units: Units, k: Array, threshold: float) -> list[Notice]:
    if not (count := int((k > threshold).sum())):
        return []
    worst = np.argsort(-k, kind="stable")[: min(count, policy.NAMED_PARAMETERS)]
    message = (
        f"For {count:,} of {len(k):,} units the Pareto k is above {threshold:.2f}, most of all for "
        f"{listing(f'{_named(units, place)} ({k[place]:.2f})' for place in worst)}. Each moves "
        "the posterior too far for its draws to stand in, so `elpd` is unreliable, and usually too "
        "high. Look for outliers, or for parameters that one unit decides alone."
    )
    return [Notice("high_pareto_k", message)]
