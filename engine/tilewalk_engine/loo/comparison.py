"""Differences in predictive density between jobs, which mean something only on the same data."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.common.faults import Fault, Notice, listing
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.loo.estimate import Fit, error_of_sum, estimate
from tilewalk_engine.loo.units import Units, units_of

_SAME = 1e-12  # relative; a transform that is written in two ways may round apart


@dataclass(frozen=True)
class _Scored:
    """What a job's units are, in the order of its lines. It outlives the job's model."""

    count: int
    description: str
    splits: bool  # some unit is a vector
    values: Array | None = None  # a number that stands for each unit's data, if that is known
    places: AnyArray | None = None  # which rise with its place in the data
    measures: AnyArray | None = None
    categorical: AnyArray | None = None  # nonzero for the units that are categories

    def orders(self) -> Iterator[AnyArray | None]:
        """Ways to line the units up with another job's: by line, by place, and by value."""
        assert self.values is not None
        assert self.places is not None
        yield np.arange(self.count)
        yield np.argsort(self.places, kind="stable")
        yield np.argsort(self.values) if np.unique(self.values).size == self.count else None


def _scored(units: Units) -> _Scored:
    description = f"{units.count:,} units, each {units.description}"
    observed = [part.observed for part in units.parts if part.observed]
    if len(observed) < len(units.parts):
        return _Scored(units.count, description, False)
    columns = []
    for each in observed:
        count, width = each.rows.shape
        weights = np.sqrt(np.arange(width) + width)  # so that vectors with one sum are told apart
        values = np.nan_to_num(each.rows) @ weights
        kinds = np.full(count, each.measure), np.full(count, each.are_categories)
        columns.append([values, each.places, *kinds])
    splits = any(each.rows.shape[1] > 1 for each in observed)
    return _Scored(units.count, description, splits, *np.hstack(columns))


def _are_same(first: Array, second: Array) -> bool:
    return bool(np.allclose(first, second, rtol=_SAME, atol=0))


def _are_renumbered(first: _Scored, other: _Scored, ours: AnyArray, theirs: AnyArray) -> bool:
    """Whether the values, in those orders, differ only in how categories are numbered."""
    named = np.asarray(first.categorical)[ours] * np.asarray(other.categorical)[theirs] > 0
    pairs = np.array([np.asarray(first.values)[ours], np.asarray(other.values)[theirs]])
    kinds = np.unique(pairs[:, named], axis=1)
    is_one_to_one = all(np.unique(row).size == row.size for row in kinds)
    return is_one_to_one and _are_same(*pairs[:, ~named])


def _pairing(names: tuple[str, str], first: _Scored, other: _Scored) -> AnyArray:
    """For each unit of the first job, the place of the same unit in the other."""
    problem = "their numbers differ"
    if first.count == other.count:
        if first.values is None or other.values is None:
            # Units that cannot be seen are taken to be in the order of the data.
            places = np.zeros(first.count) if first.places is None else first.places
            return np.argsort(np.argsort(places, kind="stable"))
        for ours, theirs in zip(first.orders(), other.orders(), strict=True):
            if ours is None or theirs is None:
                continue
            if _are_same(first.values[ours], other.values[theirs]):
                return theirs[np.argsort(ours)]
        ours, theirs = (np.argsort(np.asarray(s.places), kind="stable") for s in (first, other))
        if _are_renumbered(first, other, ours, theirs):
            return theirs[np.argsort(ours)]
        problem = "their values differ"
        if _are_same(np.sort(first.values), np.sort(other.values)):
            problem = "their order differs, and equal values leave it unknown which is which"
    raise Fault(
        "different_observations",
        f"Jobs can be compared only on the same observations, and {problem}: {names[0]} has "
        f"{first.description}, and {names[1]} has {other.description}. Fit the same rows on the "
        "same scale (`y ~ lognormal(...)` in place of `log(y) ~ normal(...)`), or pick those in "
        "common with `names`.",
        ("job",),
    )


@contextmanager
def _about(name: str) -> Iterator[None]:
    try:
        yield
    except Fault as fault:
        raise replace(fault, message=f"In {name}: {fault.message}") from None


def compare(
    fits: Mapping[str, Callable[[], Fit]], names: Sequence[str], limits: Limits
) -> tuple[list[dict[str, Any]], list[dict[str, str]]]:
    """Return a row for each job, and warnings. The keys name the jobs in messages.

    One model is held at a time, and every refusal comes before the long computation.
    """

    def units(label: str, by_element: bool) -> tuple[Fit, Units]:
        with _about(label):
            fit = fits[label]()
            return fit, units_of(fit.model, names, limits, by_element)

    def scored(by_element: bool) -> list[_Scored]:
        return [_scored(units(label, by_element)[1]) for label in fits]

    labels, each = list(fits), scored(False)
    # Rows of a `multi_normal` can be set beside independent elements, by their conditionals.
    if by_element := any(s.splits for s in each) and len({s.count for s in each}) > 1:
        each = scored(True)
    known = next((place for place, s in enumerate(each) if s.values is not None), 0)
    pairings = [
        _pairing((labels[known], label), each[known], own)
        for label, own in zip(labels, each, strict=True)
    ]
    rows, elpds = [], []
    for label, pairing in zip(labels, pairings, strict=True):
        fit, own = units(label, by_element)
        with _about(label):
            found = estimate(fit, own)
        rows.append(found.fields)
        elpds.append(found.elpd[pairing])
    best = max(elpds, key=np.sum)
    for row, elpd in zip(rows, elpds, strict=True):
        row |= {"elpd_diff": float((elpd - best).sum()), "se_diff": error_of_sum(elpd - best)}
    return rows, [asdict(warning) for warning in _mixed_measures(labels, each)]


def _mixed_measures(labels: list[str], each: list[_Scored]) -> list[Notice]:
    pairs = zip(labels, each, strict=True)
    totals = {label: own.measures.sum() for label, own in pairs if own.measures is not None}
    if len(set(totals.values())) < 2:
        return []
    counting = [label for label, total in totals.items() if total > min(totals.values())]
    message = (
        f"Probabilities in {listing(counting)}, of counts or of censored or zero values, are set "
        "beside densities, which change with the data's unit. That is fair only for counts, and "
        "only if the densities change little from one count to the next."
    )
    return [Notice("mixed_measures", message)]
