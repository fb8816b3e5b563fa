"""The table of results, as the summary route gives it."""

import math
from typing import Any

import numpy as np

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.common.chain import KeepsSome, KeptValues
from tilewalk_engine.diagnostics.observed import Observed
from tilewalk_engine.diagnostics.ranks import QUANTILES, exact_quantiles, quantiles_and_rhats


def number(value: Any) -> float | None:
    return float(value) if math.isfinite(value) else None


def _numbers(values: Array) -> Any:
    """As lists, with `number` applied to each."""
    plain = values.astype(object)
    plain[~np.isfinite(values)] = None
    return plain.tolist()


def _tau(observed: Observed, ess: Array) -> Array:
    record = observed.record
    tau = record.thin * record.draws * observed.walkers / ess
    if not record.unthinned:
        return tau
    steps = record.unthinned.count
    fine = steps * observed.walkers / record.unthinned.moments().ess
    sound = (fine * policy.TAUS_TO_MEASURE_ONE < steps) | (steps == record.steps)
    return np.where(sound & (tau < policy.RESOLVED_TAU * record.thin), np.minimum(tau, fine), tau)


def _with_kept_in_full(observed: Observed, quantiles: Array) -> Array:
    """Angles stay with the sample, which has them centred."""
    assert isinstance(observed.stored, KeepsSome)
    quantiles = quantiles.copy()
    if places := np.setdiff1d(observed.stored.kept, observed.model.angles.columns).tolist():
        chain = KeptValues(observed.stored, places, observed.record.draws)
        quantiles[:, places] = exact_quantiles(chain, observed.shape, len(places), observed.threads)
    return quantiles


def summary(observed: Observed, final: bool) -> dict[str, Any]:
    model, record, moments = observed.model, observed.record, observed.moments
    ranks = observed.ranks if final else observed.glimpse()
    own = (observed.chain, observed.shape, model.parameter_values, ranks.draws, observed.threads)
    derived = quantiles_and_rhats(*own, independent=record.independent)
    quantiles = np.hstack([ranks.quantiles, derived[:-1]])
    if final and ranks.draws < len(observed.chain):
        values = model.values.size
        quantiles = exact_quantiles(observed.chain, observed.shape, values, observed.threads)
    if final and len(observed.stored) < record.draws:
        quantiles = _with_kept_in_full(observed, quantiles)
    ess = moments.ess.copy()
    heavy = np.flatnonzero(observed.without_variance(ranks))
    ess[heavy] = ranks.bulk_ess[heavy]
    columns = {
        "mean": moments.mean,
        "sd": moments.sd,
        "mcse": moments.mcse,
        **dict(zip(QUANTILES, quantiles, strict=True)),
        "ess": ess,
        "rhat": np.r_[ranks.rhat, derived[-1]],
        "tau": _tau(observed, ess),
    }
    # A derived value may differ by rounding alone, as the diagonal of `L @ transpose(L)` does.
    is_constant = moments.sd < policy.LAST_ULPS * np.spacing(np.abs(moments.mean))
    is_constant[: model.parameter_values] = False
    constants = {"sd": 0} | dict.fromkeys(["mean", *QUANTILES], columns["q50"])
    for name, column in columns.items():
        columns[name] = np.where(is_constant, constants.get(name, np.nan), column)
    assert record.best is not None
    table = _numbers(np.column_stack(list(columns.values())))
    rows = [dict(zip(columns, row, strict=True)) for row in table]
    for row, label in zip(rows, model.value_labels, strict=True):
        if label is not None:
            row["label"] = label
    return {
        "parameters": dict(zip(model.value_names, rows, strict=True)),
        "best": dict(zip(model.value_names, _numbers(record.best), strict=False)),
    }
