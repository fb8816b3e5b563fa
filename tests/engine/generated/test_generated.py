"""No generated model gets a wrong answer that is marked converged, and nearly all get a right one.

`python -m tests.engine.generated.test_generated FIRST LAST` lists the others among those seeds.
"""

import sys
from collections import Counter

import pytest
from tilewalk_engine.common.faults import Refusal, RunFailure
from tilewalk_engine.model.distributions.table import FAMILIES

from tests.engine.fitting import fit
from tests.engine.generated.cases import KINDS, ROLES, generated

RUNS, TOLERANCE = 2000, 0.1
# These name no cause, or give no reason to doubt the answer.
VAGUE = {"not_converged", "slow_mixing", "several_modes", "moved_walkers", "one_ensemble"}


def error(found, known):
    """In the centre, in widths, or in the width, as a share of it."""
    if "sd" in known:
        (centre, width), (true, scale) = ((v["mean"], v["sd"]) for v in (found, known))
    else:
        pairs = ((v["q50"], (v["q84"] - v["q16"]) / 2) for v in (found, known))
        (centre, width), (true, scale) = pairs
    return max(abs(centre - true) / scale, abs(width / scale - 1))


def outcome(seed):
    """`right`, `told`, `improper`, `untold` or `wrong`, and what a reader needs to see why."""
    case = generated(seed)
    try:
        result = fit(case.text, case.data, seed=seed, max_seconds=60)
    except (Refusal, RunFailure) as failure:
        return "untold", f"{case.text}\n{failure}"
    names = case.reference or {}
    found = {name: {key: result[name][key] for key in known} for name, known in names.items()}
    story = f"{case.text}\n{case.reference}\n{found}\n{result.warnings}"
    if not case.reference:
        is_told = {"free_direction", "improper_posterior", "rounding"} & set(result.warnings)
        return "improper" if is_told else "wrong" if result.report.converged else "untold", story
    if not result.report.converged:
        is_long_tailed = any("q50" in known for known in names.values())
        is_told = is_long_tailed and "long tail" in result.warnings.get("slow_mixing", "")
        return "told" if is_told or set(result.warnings) - VAGUE else "untold", story
    is_right = all(error(found[name], known) < TOLERANCE for name, known in names.items())
    return "right" if is_right else "wrong", story


def search(seeds):
    counts = Counter()
    for seed in seeds:
        kind, story = outcome(seed)
        counts[kind] += 1
        if kind not in ("right", "improper"):
            print(f"\nSeed {seed}: {kind}\n{story}", flush=True)
    print(dict(counts))
    return counts


def test_every_family_with_a_continuous_argument_is_generated():
    assert set(FAMILIES) - set(ROLES) == {
        "dirichlet",
        "discrete_range",
        "hypergeometric",
        "von_mises",
    }


@pytest.mark.parametrize("seed", [1, len(KINDS) - 20])
def test_a_generated_model(seed):
    kind, story = outcome(seed)
    assert kind == "right", story


@pytest.mark.long
def test_the_search():
    counts = search(range(RUNS))
    assert counts["wrong"] == counts["untold"] == 0
    assert counts["right"] >= 0.95 * (RUNS - counts["improper"])


if __name__ == "__main__":
    search(range(*map(int, sys.argv[1:])))
