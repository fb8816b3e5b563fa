"""Names the line at which a density is NaN or infinite."""

import numpy as np

from tilewalk_engine.common.array_types import Array
from tilewalk_engine.common.faults import Notice, RunFailure, listing
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.model.model import Model


def describe_point(model: Model, point: Array) -> str:
    (values,) = evaluate([model.values], {model.position: point[:, None]})
    pairs = zip(model.value_names[: model.parameter_values], values[:, 0], strict=False)
    return listing(f"{name} = {value:.6g}" for name, value in pairs)


def culprit(model: Model, point: Array) -> str:
    """`line 3 gives NaN at a = 1 and b = 2`."""
    totals = evaluate([term.total for term in model.terms], {model.position: point[:, None]})
    where = describe_point(model, point)
    for name, value in {"+inf": np.inf, "NaN": np.nan, "-inf": -np.inf}.items():
        for term, total in zip(model.terms, totals, strict=True):
            if np.array_equal(total, [value], equal_nan=True):
                return f"line {term.line} gives {name} at {where}"
    return f"the density is not finite at {where}"


def no_start(model: Model, tried: Array) -> RunFailure:
    return RunFailure(
        "no_start",
        "The search found no point at which the log density is finite: for example, "
        f"{culprit(model, tried[0])}. Check that line, or give a start in `init`.",
    )


def infinite_density(model: Model, point: Array) -> RunFailure:
    return RunFailure(
        "infinite_density",
        f"The log density is infinite, so there is no posterior: {culprit(model, point)}. "
        "Check that line, or bound the parameters away from there.",
    )


def nan_warning(model: Model, count: int, point: Array) -> Notice:
    return Notice(
        "nan_density",
        f"{count:,} proposals had a NaN density and were rejected: for example, "
        f"{culprit(model, point)}. If such values are impossible, give the parameters bounds; "
        "if not, correct that line.",
    )
