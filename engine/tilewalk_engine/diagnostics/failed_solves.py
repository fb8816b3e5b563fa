"""Finds whether a solver fails within the posterior's bulk, and so cuts part of it off.

The count of failures cannot tell, since most come from warm-up or from proposals that would have
been rejected anyway. So short steps are taken from the draws, in search of the failures' edge.
"""

from dataclasses import dataclass

import numpy as np

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.common.faults import Notice
from tilewalk_engine.diagnostics.observed import Observed
from tilewalk_engine.graph.solvers.solve import Solve
from tilewalk_engine.model.bad_density import solver_failure

_DRAWS, _HALVINGS = 1024, 4


@dataclass(frozen=True)
class Cut:
    solve: Solve
    point: Array


def cut_by_solver(observed: Observed) -> Cut | None:
    if not (posterior := observed.solving):
        return None

    def density(points: Array) -> Array:  # uncounted, since a report may be asked for at any time
        return np.asarray(posterior.density_kernel(points.T)[0].sum(axis=0))

    draws = posterior.model.angles.in_window(observed.some_points(_DRAWS))
    steps = policy.SOLVER_PROBE * (draws - np.random.default_rng(0).permutation(draws))
    good, bad = np.concatenate([draws, draws]), np.concatenate([draws + steps, draws - steps])
    failed = np.isnan(density(bad)) & ~np.isnan(bad).any(axis=1)
    if failed.mean() <= policy.CUT_SHARE:
        return None
    good, bad = good[failed], bad[failed]
    for _ in range(_HALVINGS):
        middle = (good + bad) / 2
        is_bad = np.isnan(density(middle))[:, None]
        good, bad = np.where(is_bad, good, middle), np.where(is_bad, middle, bad)
    bad = bad[density(good) >= np.nanmin(density(draws))]
    found = [(s, point) for s, point in zip(posterior.failed_solves(bad), bad, strict=True) if s]
    return Cut(*found[0]) if len(found) > policy.CUT_SHARE * len(failed) else None


def cut_warning(observed: Observed, cut: Cut) -> Notice:
    return Notice(
        "cut_posterior",
        "A solver fails right beside the draws, so they miss part of the posterior, and more steps "
        f"will not mend that: {solver_failure(observed.model, cut.solve, cut.point)}",
    )
