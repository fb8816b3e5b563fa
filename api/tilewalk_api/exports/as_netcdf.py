"""ArviZ's `InferenceData` as NetCDF."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import h5netcdf
import h5py
import numpy as np
from tilewalk_engine.common.array_types import AnyArray, Shape
from tilewalk_engine.model.model import Model
from tilewalk_engine.model.names import Labels
from tilewalk_jobs.catalogue import Catalogue
from tilewalk_jobs.tables import Job

from tilewalk_api.exports.divergences import diverging
from tilewalk_api.exports.groups import (
    SAMPLE_AXES,
    Computed,
    Groups,
    computed_groups,
    likelihood_terms,
    unused,
)
from tilewalk_api.exports.selection import Selection, as_given, parameter_places

_BLOCK_NUMBERS = 2**20
_NO_COUNT = -(2**63)  # xarray reads it as NaN


def build(path: Path, selection: Selection, job: Job, catalogue: Catalogue, groups: Groups) -> None:
    model = catalogue.spec(job.id).compile(catalogue.settings)
    computed = computed_groups(model, selection, groups, catalogue.settings, job.sampler["seed"])
    with h5netcdf.File(path, "w") as file:
        posterior = _sampled_group(file, "posterior", selection, job)
        drawn = set(model.drawn_columns.tolist())
        for name, places, shape, labels in _whole_values(model, selection):
            is_count = places[0] in drawn and all(map(_are_counts, selection.blocks(places)))
            blocks, kind = selection.blocks(places), "i8" if is_count else "f8"
            _write_draws(posterior, name, shape, labels, selection, blocks, kind)
        stats = _sampled_group(file, "sample_stats", selection, job)
        _write_draws(stats, "lp", (), (), selection, selection.blocks([selection.log_prob]))
        if job.stats.get("gradients"):
            stats.attrs["divergences"] = job.stats["divergences"]
        if flags := diverging(selection, job, catalogue):
            _write_draws(stats, "diverging", (), (), selection, flags, "i1")
            stats["diverging"].attrs["dtype"] = "bool"  # as xarray stores them
        _write_observed(file, model, selection.first_index)
        for group_name, variables in computed.items():
            group = _sampled_group(file, group_name, selection, job)
            for name, variable in variables.items():
                _write_computed(group, name, variable, model, selection)


def _are_counts(values: AnyArray) -> bool:
    return bool(((values == np.floor(values)) & (np.abs(values) <= 2**53)).all())


def _write_observed(file: Any, model: Model, first_index: int) -> None:
    for name, term in likelihood_terms(model).items():
        if term.left is not None and term.left.value is not None:
            group = file.groups.get("observed_data")
            group = file.create_group("observed_data") if group is None else group
            values = np.atleast_1d(term.left.value).astype(float)
            if term.distribution and term.distribution.support.whole and _are_counts(values):
                values = values.astype(np.int64)
            axes = _axes(group, name, values.shape, (), first_index)
            group.create_variable(name, axes, data=values)


def _whole_values(
    model: Model, selection: Selection
) -> Iterator[tuple[str, list[int], Shape, Labels]]:
    """An array that is chosen whole keeps its shape. Elements chosen alone are single numbers."""
    chosen, start = set(selection.values), 0
    names = {quantity.name for quantity in (*model.parameters, *model.derived)}
    for quantity in (*model.parameters, *model.derived):
        places = list(range(start, start := start + quantity.value.size))
        if places and chosen.issuperset(places):
            name = unused(quantity.name, names - {quantity.name})
            yield name, places, quantity.shape, quantity.labels
        else:
            yield from ((model.value_names[p], [p], (), ()) for p in places if p in chosen)


def _sampled_group(file: Any, name: str, selection: Selection, job: Job) -> Any:
    group = file.create_group(name)
    group.attrs.update(
        inference_library="tilewalk",
        inference_library_version=job.version,
        ensembles=job.ensembles,
        converged=str(job.converged).lower(),
    )
    for axis, length in zip(SAMPLE_AXES, (selection.chains, selection.draws), strict=True):
        group.dimensions[axis] = length
        stored = group.create_variable(axis, (axis,), "i8")
        for start in range(0, length, _BLOCK_NUMBERS):
            end = min(length, start + _BLOCK_NUMBERS)
            stored[start:end] = np.arange(start, end)
    return group


def _axes(group: Any, name: str, shape: Shape, labels: Labels, first: int) -> tuple[str, ...]:
    axes = tuple(f"{name}_dim_{place}" for place in range(len(shape)))
    for place, (axis, length) in enumerate(zip(axes, shape, strict=True)):
        group.dimensions[axis] = length
        if text := labels[place] if labels else None:
            cells = np.array([label.replace("\0", " ") for label in text], object)
            group.create_variable(axis, (axis,), h5py.string_dtype(), data=cells)
        else:
            group.create_variable(axis, (axis,), data=first + np.arange(length))
    return axes


def _write_draws(
    group: Any,
    name: str,
    shape: Shape,
    labels: Labels,
    selection: Selection,
    blocks: Iterable[AnyArray],
    kind: str = "f8",
) -> None:
    axes = (*SAMPLE_AXES, *_axes(group, name, shape, labels, selection.first_index))
    draws = selection.block_draws(math.prod(shape))
    chunks = (selection.chains, draws, *shape) if draws < selection.draws else None
    stored, start = group.create_variable(name, axes, kind, chunks=chunks), 0
    for block in blocks:
        by_chain = block.swapaxes(0, 1).reshape(selection.chains, len(block), *shape)
        stored[:, start : start + len(block)] = by_chain.astype(kind, copy=False)
        start += len(block)


def _write_computed(
    group: Any, name: str, variable: Computed, model: Model, selection: Selection
) -> None:
    """One draw of all chains may be too much to hold, so a piece may have only some of them."""
    shape, size = variable.shape, math.prod(variable.shape) * variable.width
    axes = (*SAMPLE_AXES, *_axes(group, name, shape, variable.labels, selection.first_index))
    chains = min(selection.chains, max(1, _BLOCK_NUMBERS // size))
    draws = max(1, _BLOCK_NUMBERS // (size * chains))
    stored, start = group.create_variable(name, axes, "i8" if variable.is_count else "f8"), 0
    for block in selection.blocks(parameter_places(model)):
        for row in range(0, len(block), draws):
            for chain in range(0, selection.chains, chains):
                piece = block[row : row + draws, chain : chain + chains].swapaxes(0, 1)
                points = piece.reshape(-1, piece.shape[2])
                values = variable.at(as_given(model, points), len(points))
                if variable.is_count:
                    if not (known := np.abs(values) < -_NO_COUNT / 2).all():
                        stored.attrs["missing_value"] = _NO_COUNT
                    values = np.where(known, values, _NO_COUNT).astype(np.int64)
                first = start + row
                place = np.s_[chain : chain + len(piece), first : first + piece.shape[1]]
                stored[place] = np.moveaxis(values, -1, 0).reshape(*piece.shape[:2], *shape)
        start += len(block)
