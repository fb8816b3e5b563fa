"""What several jobs have in common: which of their values are the same, and whose data."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby, product
from typing import Literal

import numpy as np
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.model.names import ValueNames

from tilewalk_api.dashboard.outline import Observed
from tilewalk_api.exports.selection import counted_from

Sameness = Literal["same", "unknown", "different"]


def _quoted_if_number(label: str) -> str:
    return f'"{label}"' if label.lstrip("+-").isdigit() else label


def _labelled(names: ValueNames, first_index: int) -> list[str]:
    own_first, labelled = counted_from(names) or 0, []
    for stem, elements in groupby(names, lambda name: name.partition("[")[0]):
        *_, last = elements
        if last == stem:
            labelled.append(stem)
            continue
        sizes = [int(index) - own_first + 1 for index in last[len(stem) + 1 : -1].split(",")]
        axes = [
            map(_quoted_if_number, labels)
            if labels
            else map(str, range(first_index, first_index + size))
            for size, labels in zip(sizes, names.labels.get(stem, [None] * len(sizes)), strict=True)
        ]
        labelled += (f"{stem}[{','.join(place)}]" for place in product(*axes))
    return labelled


def matched_names(names_of_jobs: Sequence[ValueNames]) -> list[list[str]]:
    """Each job's values, named so that equal names mean the same thing.

    An element goes by its label, since its place depends on the others. Stan counts from 1, so
    beside a job that counts from 0 its elements are numbered again.
    """
    firsts = {counted_from(names) for names in names_of_jobs}
    return [_labelled(names, 0 if 0 in firsts else 1) for names in names_of_jobs]


def most_shared_first(names_of_jobs: Iterable[list[str]]) -> list[str]:
    counts = Counter(name for names in names_of_jobs for name in names)
    return [name for name, _ in counts.most_common()]


def on_one_turn(draws_of_jobs: Sequence[Array], periods: Sequence[float | None]) -> list[Array]:
    """One value's draws in each job. Where it is an angle, whole turns bring it near the others."""
    fixed = next((place for place, period in enumerate(periods) if period is None), 0)
    middle = np.median(draws_of_jobs[fixed])
    return [
        draws - period * np.nan_to_num(np.round((np.median(draws) - middle) / period))
        if period
        else draws
        for draws, period in zip(draws_of_jobs, periods, strict=True)
    ]


def sameness(one: Observed, other: Observed) -> Sameness:
    """Whether two evidences are probabilities of the same data, as a Bayes factor needs."""
    if one.values and other.values:
        return "same" if one.values == other.values else "different"
    # With no columns, the data is in the models' text or in the user's own code.
    is_hidden = one.is_outside or other.is_outside or not (one.variables and other.variables)
    if not is_hidden and set(one.variables.values()) == set(other.variables.values()):
        return "same"
    shared = one.variables.keys() & other.variables.keys()
    agree = all(one.variables[name] == other.variables[name] for name in shared)
    return "unknown" if agree and (shared or is_hidden) else "different"


def own_lines(texts: Sequence[str]) -> list[str | None]:
    """Of each model, the first line that not all of the others have."""
    lines = [[line.strip() for line in text.splitlines() if line.strip()] for text in texts]
    common = set.intersection(*map(set, lines)) if lines else set()
    return [next((line[:200] for line in own if line not in common), None) for own in lines]
