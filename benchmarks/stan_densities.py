"""Holds our reading of Stan programs to stanli's: by their log densities at random points."""

import gzip
import json
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from tilewalk_engine.backends.cpu.backend import CpuBackend
from tilewalk_engine.backends.cpu.machine import Machine
from tilewalk_engine.backends.cpu.target import host
from tilewalk_engine.common.faults import Refusal
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.common.stopwatch import Stopwatch
from tilewalk_engine.graph import arrays
from tilewalk_engine.graph.node import building
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.languages.stan.compiler import compile_stan
from tilewalk_engine.languages.stan.reading.parser import parse
from tilewalk_engine.model.data import read_data
from tilewalk_engine.model.model import Model
from tilewalk_engine.model.prior import draw_positions

from benchmarks import regressions, tables
from benchmarks.options import Options
from benchmarks.problems import Problem

_POINTS, _TRIES = 4, 64
_TOLERANCE, _SOLVER_TOLERANCE = 1e-9, 1e-7  # as parts of the log density
_TIGHT = "1e-11, 1e-20, 1e6"


def add_programs(options: Options) -> None:
    text = (
        "a folder with posteriors.json, models/, data/ and references/, not simulated regressions"
    )
    options.add_argument("--programs", type=Path, metavar="FOLDER", help=text)


def read_programs(folder: Path | None) -> dict[str, Callable[[], Problem]]:
    """Each is read when it is wanted."""
    if folder is None:
        return {name: partial(regressions.regression, name) for name in regressions.FAMILIES}
    entries = json.loads((folder / "posteriors.json").read_text())
    return {name: partial(_read, folder, name, entry) for name, entry in entries.items()}


def _read(folder: Path, name: str, entry: dict[str, Any]) -> Problem:
    text = (folder / "models" / f"{entry['model']}.stan").read_text("utf-8-sig")
    packed = (folder / "data" / f"{entry['data']}.json.gz").read_bytes()
    return Problem(name, text, json.loads(gzip.decompress(packed)), stan=text, language="stan")


def _solved_closely(text: str) -> str:
    """Two solvers agree only to their tolerances, so both are given tight ones."""
    calls = parse(text, Limits())[0].find_data("call")
    solves = [call for call in calls if call.children[0].startswith("integrate_ode")]
    for call in sorted(solves, key=lambda call: -call.meta.end_pos):
        last = call.children[1].children[6]
        text = f"{text[: last.meta.end_pos]}, {_TIGHT}{text[call.meta.end_pos - 1 :]}"
    return text


def _jacobian_alone(text: str) -> str:
    """The program up to the end of its parameters."""
    tree, _ = parse(text, Limits())
    return text[: next(tree.find_data("parameters")).meta.end_pos]


def density_error(text: str, data: Any, model: Model) -> float:
    """How far the difference of the two log densities is from a constant, as a part of them."""
    import stanli

    document = orjson.dumps(data, default=lambda array: array.tolist()).decode()
    whole, jacobian = (
        stanli.Model(stan_code=t, data=document) for t in (text, _jacobian_alone(text))
    )
    positions = np.random.default_rng(1).uniform(-1, 1, (model.dimensions, _TRIES))
    positions *= np.resize([1, 0.5, 2, 0.2], _TRIES)
    if any(p.transform.sums_to_one for p in model.parameters):
        # At such points, a long simplex has no weight left for its last elements.
        drawn = draw_positions(model, np.random.default_rng(2), _TRIES // 2, positions[:, 1::2])
        positions[:, 1::2] = drawn
    with building():
        total = arrays.add_all([term.total for term in model.terms])
    backend = CpuBackend(Machine(host(), host().lanes(1), 1, None), Stopwatch(defaultdict(float)))
    (ours,) = backend.compile([model.position], [total], seldom=True)(positions)
    values = evaluate([p.value for p in model.parameters], {model.position: positions})
    pairs = []
    for point in range(_TRIES):
        named = {
            p.name: v[..., point].ravel("F").tolist()
            for p, v in zip(model.parameters, values, strict=True)
        }
        named |= {p.name: named[p.name][0] for p in model.parameters if not p.shape}
        free = whole.unconstrain(named)
        try:
            theirs = whole.log_prob_grad(free)[0] - jacobian.log_prob_grad(free)[0]
        except RuntimeError:  # Stan rejects the point
            theirs = -np.inf
        if np.isfinite(theirs) != np.isfinite(ours[point]):
            return np.inf
        if np.isfinite(theirs):
            pairs.append((float(ours[point]), theirs))
        if len(pairs) == _POINTS:
            break
    if len(pairs) < 2:
        return np.nan
    mine, stans = np.array(pairs).T
    least = np.argmin(abs(stans))
    return float((abs(mine - stans - (mine - stans)[least]) / (1 + abs(stans) + abs(mine))).max())


def main() -> None:
    options = Options(__doc__)
    add_programs(options)
    arguments = options.parse_args()
    known, matched = read_programs(arguments.programs), 0
    names = options.names(arguments, known)
    tables.print_head("Log densities", ["Posterior", "Seconds to build", "Error", "Matches"])
    for name in names:
        problem = known[name]()
        data, begun = read_data(problem.data, Limits()), time.process_time()
        try:
            compile_stan(problem.model, data, Limits())
        except Refusal as refusal:
            tables.print_row([name, "", "", f"refused: {refusal}"])
            continue
        seconds, text = time.process_time() - begun, _solved_closely(problem.model)
        error = density_error(text, problem.data, compile_stan(text, data, Limits()))
        matches = error < (_TOLERANCE if text == problem.model else _SOLVER_TOLERANCE)
        matched += matches
        tables.print_row([name, seconds, f"{error:.1e}", "yes" if matches else "NO"])
    print(f"\n{matched} of {len(names)} match.")


if __name__ == "__main__":
    main()
