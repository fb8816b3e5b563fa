"""Brings a stored checkpoint up to today's format, as a tree of plain values and arrays.

A step describes two fixed formats, so it uses none of the engine's classes or constants.
"""

from collections.abc import Callable
from typing import Any

Tree = dict[str, Any]


def _from_format_1(old: Tree) -> Tree:
    kept = (
        "stopping", "ending", "extension", "evaluations", "nan_proposals", "nan_point", "folded",
        "compile_cache_hit", "timings",
    )  # fmt: skip
    device = dict(old["device"])
    device["standardisation"] = device.pop("frame")
    return {name: old[name] for name in kept} | {
        "phase": _phase(old),
        "search": _search(old["search"]),
        "moved_walkers": old["warmup"]["moved_walkers"],
        "device": device,
    }


def _search(search: Tree) -> Tree:
    found = [
        {name: mode[name] for name in ("log_mass", "finds", "isolated")}
        | {"extent": _ellipsoid(mode["extent"]), "log_density": mode["height"]}
        for mode in search["modes"]["found"]
    ]
    return search | {"modes": {"found": found}}


def _ellipsoid(old: Tree) -> Tree:
    return {"centre": old["centre"], "metric": {"form": "dense", "factor": old["factor"]}}


def _phase(old: Tree) -> Tree:
    """Format 1 showed its phase by which fields were set."""
    ensembles, warmup, record = old["ensembles"], old["warmup"], old["record"]
    if not ensembles:
        return {"name": "start"}
    shared = {
        "ensembles": [
            {"number": e["number"], "state": e["state"], "inverse_temperatures": e["heats"]}
            for e in ensembles
        ],
        "sampler": _sampler(ensembles, warmup),
    }
    if record is None:
        exploration = {"strays": warmup["strays"], "sought_arms": warmup["sought_arms"]}
        return shared | {
            "name": "warmup",
            "steps": warmup["steps"],
            "exploration": None if warmup["finished"] else exploration,
        }
    # While sampling, the tallies counted from its first step.
    accepted = sum(float(tally[0, -1]) for e in ensembles for tally in e["tallies"].values())
    return shared | {
        "name": "sampling",
        "record": record | {"accepted": accepted},
        "warmup_steps": warmup["steps"],
    }


def _sampler(ensembles: list[Tree], warmup: Tree) -> Tree:
    state, start, end = ensembles[0]["state"], warmup["window_start"], warmup["window_end"]
    records = min(max(2**19 // state[..., :256].size, 16), 128)
    window = {"start": start, "end": end, "gap": max(1, (end - start) // records)}
    return {
        "name": "ensemble",
        "tunings": [
            {"rungs": [_moves(tuning) for tuning in ensemble["tunings"]]}
            | {name: ensemble[name] for name in ("shares", "steps_taken", "tallies")}
            for ensemble in ensembles
        ],
        "window": None if warmup["finished"] else window,
        "mixing": {
            "tau": warmup["tau"] if warmup["steps"] else 10 * (state.shape[1] - 3),
            "settled": warmup["settled"],
            "far_from_gaussian": warmup["far_from_gaussian"],
        },
        "long_tailed": warmup["long_tailed"],
        "traces": warmup["traces"],
    }


def _moves(tuning: Tree) -> Tree:
    return {
        "stretch": {"scale": tuning["stretch_scale"]},
        "de": {"scale": tuning["de_scale"]},
        "fitted": {
            "components": [_ellipsoid(part) for part in tuning["components"]],
            "weights": tuning["weights"],
            "arms": tuning["arms"],
        },
    }


def _from_format_2(old: Tree) -> Tree:
    """Bounds on both sides of 0 got new coordinates. A job with no walkers yet searches again."""
    if old["phase"]["name"] != "start":
        return old | {"unshifted_bounds": True}
    return old | {"search": {"skipped": old["search"].get("skipped", False)}}


def _before_outside_jobs(old: Tree) -> Tree:
    return old | {"outside": None}


def _before_device_gradients(old: Tree) -> Tree:
    return old | {"device": old["device"] | {"gradients": 0}}


def _before_timed_closing(old: Tree) -> Tree:
    return old | {"stopping": old["stopping"] | {"stride_seconds": 0.0, "check_seconds": 0.0}}


MIGRATIONS: list[Callable[[Tree], Tree]] = [
    _from_format_1,
    _from_format_2,
    _before_outside_jobs,
    _before_device_gradients,
    _before_timed_closing,
]  # each to the next format
