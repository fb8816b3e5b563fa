"""`drop_missing`: the data without the rows in which a variable that is used has a gap."""

from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.common.faults import Fault, Notice, listing
from tilewalk_engine.model.data import Data

_ROUNDING = 1e-5  # of the largest element, as in a matrix that was saved with six digits


def symmetric_matrices(data: Data, used: Iterable[str]) -> list[str]:
    """Such as covariances and distances, whose columns stand for the same things as their rows."""
    return [name for name in used if name in data and _is_symmetric(data[name].values)]


def _is_symmetric(values: Array) -> bool:
    if values.ndim != 2 or values.shape[0] != values.shape[1]:
        return False
    rounding = _ROUNDING * np.abs(values[np.isfinite(values)]).max(initial=0)
    with np.errstate(invalid="ignore"):
        return not (np.abs(values - values.T) > rounding).any()


def without_missing_rows(
    data: Data, used: Iterable[str], symmetric: Collection[str] = ()
) -> tuple[Data, list[Notice]]:
    """Variables of one length are one table. The `symmetric` ones lose those columns too."""
    tables: dict[int, list[str]] = {}
    for name in sorted(set(used) & set(data)):
        if data[name].values.ndim:
            tables.setdefault(len(data[name].values), []).append(name)
    kept, warnings = dict(data), []
    for length, names in tables.items():
        matrices = [name for name in names if name in symmetric]
        gaps = {name: _gaps(data[name].values, name in matrices) for name in names}
        dropped = np.logical_or.reduce(list(gaps.values()))
        for name in matrices:  # a gap in a column that goes anyway costs no row
            gaps[name] |= np.isnan(data[name].values[:, ~dropped]).any(axis=1)
            dropped = dropped | gaps[name]
        if not dropped.any():
            continue
        for name in names:
            rows = data[name].values[~dropped]
            kept[name] = replace(data[name], values=rows[:, ~dropped] if name in matrices else rows)
        columns = listing(f"`{name}`" for name in names if gaps[name].any())
        message = f"Dropped {dropped.sum()} of {length} rows, for missing values in {columns}."
        if matrices:
            message += (
                f" The same columns of {listing(f'`{name}`' for name in matrices)} went too, which "
                "is right for a covariance or distances, but not for an inverse covariance."
            )
        warnings.append(Notice("dropped_rows", message))
    return kept, warnings


def with_dropped_rows(fault: Fault, given: Data, kept: Data) -> Fault:
    """A fault that quotes a size which the user never gave says where it came from."""
    changes = [
        f"`{name}` from {given[name].values.shape} to {new.values.shape}"
        for name, new in sorted(kept.items())
        if new is not given[name]
    ]
    if not changes or fault.code not in ("shapes", "index"):
        return fault
    return replace(
        fault,
        message=f"{fault.message} `drop_missing` has cut {listing(changes)}, since it takes all "
        "variables of one length for one table. Take sizes from `len`, or use a mask instead.",
    )


def _gaps(values: Array, is_symmetric: bool) -> AnyArray:
    cells = np.diagonal(values) if is_symmetric else values
    return np.asarray(np.isnan(cells).any(axis=tuple(range(1, cells.ndim))))
