"""Reads a folder of cases. Each is a folder with model.tw, data.json and maybe model.stan."""

import json
from argparse import ArgumentTypeError
from collections import Counter
from pathlib import Path

from tilewalk_engine.common.faults import Refusal

from benchmarks import engine, stan
from benchmarks.problems import Problem

_POSTERIORDB_NAMES = {
    "diamonds-diamonds": "diamonds",
    "eight_schools-eight_schools_noncentered": "eight_schools",
    "garch-garch11": "garch",
    "kidiq-kidscore_interaction": "kidiq",
}
_REMEDY = f"Give a case a model.stan, or one of the names {', '.join(stan.PROGRAMS)}."


def _read_case(folder: Path) -> Problem | None:
    """None if there is no Stan program for it."""
    name, program = folder.name, None
    if (own := folder / "model.stan").exists():
        program = own.read_text("utf-8-sig")
    elif (name := _POSTERIORDB_NAMES.get(name, name)) not in stan.PROGRAMS:
        return None
    data = json.loads((folder / "data.json").read_bytes())
    problem = Problem(name, (folder / "model.tw").read_text("utf-8-sig"), data, stan=program)
    engine.compiled(problem)  # so that a fault shows before minutes of other cases
    return problem


def read_cases(folder: str) -> list[Problem]:
    cases = []
    for case in sorted(model.parent for model in Path(folder).glob("*/model.tw")):
        try:
            problem = _read_case(case)
        except (OSError, ValueError, Refusal) as error:
            raise ArgumentTypeError(f"Mend or remove the case {case}: {error}") from error
        if problem:
            cases.append(problem)
        else:
            print(f"Left out, with no model.stan: {case.name}")
    if not cases:
        raise ArgumentTypeError(
            f"{folder} holds no folder with a model.tw and a Stan program. {_REMEDY}"
        )
    name, count = Counter(problem.name for problem in cases).most_common(1)[0]
    if count > 1:
        raise ArgumentTypeError(f"Two cases count as {name}. Rename or remove one.")
    return cases
