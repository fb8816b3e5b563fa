"""Names the line at which a density is NaN or infinite."""

import numpy as np

from tilewalk_engine.common.array_types import Array
from tilewalk_engine.common.faults import Notice, RunFailure, listing
from tilewalk_engine.graph.grids import is_outside
from tilewalk_engine.graph.node import building
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.graph.solvers.solve import Solve
from tilewalk_engine.model.model import Model


def describe_point(model: Model, point: Array) -> str:
    arrays = evaluate([p.value for p in model.parameters], {model.position: point[:, None]})
    pairs = zip(model.value_names, np.concatenate([a.ravel() for a in arrays]), strict=False)
    return listing(f"{name} = {value:.6g}" for name, value in pairs)


def culprit(model: Model, point: Array) -> str:
    """`line 3 gives NaN at a = 1 and b = 2`."""
    totals = evaluate([term.total for term in model.terms], {model.position: point[:, None]})
    where = describe_point(model, point)
    for name, value in {"+inf": np.inf, "NaN": np.nan, "-inf": -np.inf}.items():
        for term, total in zip(model.terms, totals, strict=True):
            if np.array_equal(total, [value], equal_nan=True):
                outcome = f"fails ({term.rejects})" if term.rejects else f"gives {name}"
                with building():
                    outside = is_outside(term.total)
                if outside and evaluate([outside], {model.position: point[:, None]})[0].any():
                    outcome = "looks outside its grid, to which bounds could keep the parameters,"
                return f"line {term.line} {outcome} at {where}"
    return f"the density is not finite at {where}"


def solver_failure(model: Model, solve: Solve, point: Array) -> str:
    """Where it fails, and what to do."""
    bound = f"raise `max_steps=` from {solve.settings.max_steps:,}"
    if solve.settings.advice:
        fix = solve.settings.advice
    elif solve.name == "root":
        fix = "Choose limits at which its function has opposite signs, with no pole or NaN between"
    elif solve.name == "quad":
        fix = (
            "Check that the integral is finite there, split it at any singularity inside, "
            f"loosen `rtol=`, or {bound}"
        )
    else:
        method = "loosen `rtol=` and `atol=`" if solve.settings.stiff else "add `stiff=True`"
        fix = f"If the solution is finite there, {method}, or {bound}"
    place = f" on line {solve.settings.line}" * bool(solve.settings.line)
    return (
        f"`{solve.name}`{place} fails at {describe_point(model, point)}. "
        f"{fix}. If such values are impossible, rule them out with bounds or priors."
    )


def no_start(model: Model, point: Array, failed: Solve | None) -> RunFailure:
    if failed:
        cause = solver_failure(model, failed, point)
    else:
        cause = f"{culprit(model, point)}. Check that line, or give a start in `init`."
    return RunFailure(
        "no_start",
        f"The search found no point at which the log density is finite: for example, {cause}",
    )


def infinite_density(model: Model, point: Array) -> RunFailure:
    return RunFailure(
        "infinite_density",
        f"The log density is infinite, so there is no posterior: {culprit(model, point)}. "
        "Check that line, or bound the parameters away from there.",
    )


def nan_warning(model: Model, count: int, point: Array, failed: Solve | None) -> Notice:
    if failed:
        return Notice(
            "failed_solves",
            f"{count:,} proposals were rejected for a failed solve or another NaN, which does no "
            "harm outside the posterior's bulk. For example, "
            + solver_failure(model, failed, point),
        )
    return Notice(
        "nan_density",
        f"{count:,} proposals had a NaN density and were rejected: for example, "
        f"{culprit(model, point)}. If such values are impossible, give the parameters bounds; "
        "if not, correct that line.",
    )
