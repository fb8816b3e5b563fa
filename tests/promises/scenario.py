"""The users, data sets and jobs that a release is asked to store, with the exact posteriors.

An archive holds its own copy of all that the tests need, so changing this changes only later ones.
"""

import io
import json
import math
from dataclasses import dataclass, field

import numpy as np

from tests.service.harness import LINE_DATA, LINE_MODEL, LINE_POSTERIOR


def _npz(**arrays):
    np.savez(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


_ROWS = [f"{x},{y}" for x, y in zip(LINE_DATA["x"], LINE_DATA["y"], strict=True)]
FILES = {
    "line.csv": "\n".join(["x,y", *_ROWS]).encode(),
    "mixed.csv": "Site;Depth (m);wet\nnörth;1,5;true\nsouth;;false\nnörth;-2,25;true\n".encode(),
    "arrays.npz": _npz(grid=np.arange(6.0).reshape(2, 3) / 7, count=np.array(3)),
    "values.json": json.dumps({"n": 2, "labels": ["b", "a"], "gaps": [0.1, None]}).encode(),
}


@dataclass(frozen=True)
class Target:
    spec: dict
    posterior: dict  # each value's mean and sd
    log_evidence: float | None = None


LINE = Target({"model": LINE_MODEL, "data": LINE_DATA}, LINE_POSTERIOR)
LINE_FROM_FILE = Target({"model": LINE_MODEL, "datasets": ["line.csv"]}, LINE_POSTERIOR)

# A checkpoint holds unconstrained coordinates, so it depends on every transform.
CONSTRAINED = Target(
    {
        "model": """
param weights[3] ~ dirichlet([4, 6, 10])
param rate ~ gamma(9, 2)
param below in (-inf, 0) ~ normal(-8, 1)
param share ~ beta(6, 4)
param cuts[2] in ordered ~ normal(0, 1)
param angle in circle(0, 2 * pi) ~ von_mises(0.05, 400)
derived across = sin(angle - 0.05)
"""
    },
    {
        "weights[0]": (0.2, math.sqrt(0.2 * 0.8 / 21)),
        "weights[2]": (0.5, math.sqrt(0.5 * 0.5 / 21)),
        "rate": (4.5, 1.5),
        "below": (-8, 1),
        "share": (0.6, math.sqrt(0.6 * 0.4 / 11)),
        "cuts[1]": (1 / math.sqrt(math.pi), math.sqrt(1 - 1 / math.pi)),
        "across": (0, 0.05),
    },
)

TWO_MODES = Target(
    {
        "model": "param x ~ uniform(-10, 10)\n"
        "target += logpdf(mixture([0.3, 0.7], [normal(-4, 0.5), normal(4, 0.5)]), x)"
    },
    {"x": (1.6, math.sqrt(16.25 - 1.6**2))},
    log_evidence=-math.log(20),
)


@dataclass(frozen=True)
class Job:
    target: Target
    sampler: dict = field(default_factory=dict)
    state: str = "succeeded"  # or "cancelled", or "half-run"
    stop: tuple[str, int] | None = None  # after this many slices that end in this phase
    owner: str = "ada"


_FEW = {"walkers": 8, "ensembles": 2}
_TEMPERED = {"walkers": 8, "ensembles": 2, "temperatures": 4}
_THINNED = _FEW | {"steps": 40_000, "thin": 200}
_STRETCH = {"warmup": 0, "moves": "stretch", "init": {"m": 2, "b": 1}, "init_scale": 0.05}
JOBS = {
    "converged": Job(LINE_FROM_FILE, _FEW | {"target_ess": 400}),
    "stretch": Job(LINE, _STRETCH | {"walkers": 48, "steps": 5}, owner="ben"),
    "constrained": Job(CONSTRAINED, {"walkers": 32, "steps": 3, "moves": "stretch"}),
    "tempered": Job(TWO_MODES, _TEMPERED | {"steps": 40}),
    "cancelled-in-queue": Job(LINE, state="cancelled", stop=("start", 0)),
    "cancelled-in-warmup": Job(LINE, _FEW, "cancelled", ("warmup", 3)),
    "cancelled-in-sampling": Job(LINE, _FEW | {"thin": 1}, "cancelled", ("sampling", 2)),
    "queued": Job(LINE_FROM_FILE, state="half-run", stop=("start", 0)),
    "searching": Job(TWO_MODES, state="half-run", stop=("start", 1)),
    "warming-up": Job(LINE_FROM_FILE, _FEW, "half-run", ("warmup", 4)),
    "warming-up-tempered": Job(TWO_MODES, _TEMPERED, "half-run", ("warmup", 4)),
    "sampling": Job(LINE, _FEW, "half-run", ("sampling", 3), owner="ben"),
    "warmed-up": Job(LINE, _FEW, "half-run", ("sampling", 1)),
    "sampling-thinned": Job(TWO_MODES, _THINNED, "half-run", ("sampling", 2)),
    "sampling-two-modes": Job(TWO_MODES, _FEW, "half-run", ("sampling", 2)),
}
