"""ArviZ's `InferenceData` as NetCDF. Each walker is a chain, as in `arviz.from_emcee`."""

import math
from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from typing import Any

import h5netcdf
import h5py
import numpy as np
from tilewalk_engine.common.array_types import AnyArray, Shape
from tilewalk_engine.common.faults import Fault, Refusal
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.graph.node import Node
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.model.model import Model, Term
from tilewalk_jobs.catalogue import Catalogue
from tilewalk_jobs.tables import Job

from tilewalk_api.exports.selection import Selection, as_given, parameter_places
from tilewalk_api.readers.reading import identifier

_SAMPLE_AXES = ("chain", "draw")
_BLOCK_NUMBERS = 2**20

Labels = tuple[tuple[str, ...] | None, ...]


def build(
    path: Path, selection: Selection, job: Job, catalogue: Catalogue, log_likelihood: bool
) -> None:
    model = catalogue.spec(job.id).compile(catalogue.settings)
    terms = _likelihood_terms(model)
    if log_likelihood and not selection.chain.holds(parameter_places(model)):
        message = (
            "The log likelihood needs each draw of every parameter, and the job's `keep` leaves "
            "some out. Run it again without `keep`."
        )
        raise Refusal(Fault("not_kept", message, ("log_likelihood",)))
    pointwise = _pointwise(terms, selection, catalogue.settings) if log_likelihood else {}
    with h5netcdf.File(path, "w") as file:
        posterior = _sampled_group(file, "posterior", selection, job)
        for name, places, shape, labels in _whole_values(model, selection):
            _write_draws(posterior, name, shape, labels, selection, selection.blocks(places))
        stats = _sampled_group(file, "sample_stats", selection, job)
        _write_draws(stats, "lp", (), (), selection, selection.blocks([selection.log_prob]))
        observed = {name: term.left for name, term in terms.items() if _is_observation(term)}
        if observed:
            group = file.create_group("observed_data")
            for name, node in observed.items():
                assert node is not None
                assert node.value is not None
                values = np.atleast_1d(node.value).astype(float)
                axes = _axes(group, name, values.shape, (), selection.first_index)
                group.create_variable(name, axes, data=values)
        if pointwise:
            group = _sampled_group(file, "log_likelihood", selection, job)
            for name, node in pointwise.items():
                _write_log_likelihood(group, name, node, model, selection)


def _unused(name: str, taken: Container[str]) -> str:
    return _unused(f"{name}_", taken) if name in taken or name in _SAMPLE_AXES else name


def _likelihood_terms(model: Model) -> dict[str, Term]:
    """By a name that NetCDF allows: `log(weight)` is `log_weight`."""
    terms: dict[str, Term] = {}
    for term in model.terms:
        if not term.is_prior and term.elements is not None and term.elements.size:
            name = identifier(term.text) or "target"
            terms[_unused(f"{name}_line_{term.line}" if name in terms else name, terms)] = term
    return terms


def _is_observation(term: Term) -> bool:
    return term.left is not None and term.left.value is not None


def _pointwise(terms: dict[str, Term], selection: Selection, limits: Limits) -> dict[str, Node]:
    location = ("log_likelihood",)
    nodes = {name: term.elements for name, term in terms.items() if term.elements is not None}
    try:
        if not nodes:
            raise Fault("no_likelihood", "The model has a prior alone.", location)
        size = 8 * len(selection.rows) * selection.walkers * sum(n.size for n in nodes.values())
        fix = f"Set `thin` {math.ceil(size / limits.max_stored_bytes)} times as high."
        limits.check("max_stored_bytes", size, "Bytes of log likelihood", fix, location)
    except Fault as fault:
        raise Refusal(fault) from None
    return nodes


def _whole_values(
    model: Model, selection: Selection
) -> Iterator[tuple[str, list[int], Shape, Labels]]:
    """An array that is chosen whole keeps its shape. Elements chosen alone are single numbers."""
    chosen, start = set(selection.values), 0
    names = {quantity.name for quantity in (*model.parameters, *model.derived)}
    for quantity in (*model.parameters, *model.derived):
        places = list(range(start, start := start + quantity.value.size))
        if places and chosen.issuperset(places):
            name = _unused(quantity.name, names - {quantity.name})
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
    for axis, length in zip(_SAMPLE_AXES, (selection.walkers, len(selection.rows)), strict=True):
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
        if text := labels and labels[place]:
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
) -> None:
    axes = (*_SAMPLE_AXES, *_axes(group, name, shape, labels, selection.first_index))
    draws = selection.block_draws(math.prod(shape))
    chunks = (selection.walkers, draws, *shape) if draws < len(selection.rows) else None
    stored, start = group.create_variable(name, axes, "f8", chunks=chunks), 0
    for block in blocks:
        by_walker = block.swapaxes(0, 1).reshape(selection.walkers, len(block), *shape)
        stored[:, start : start + len(block)] = by_walker
        start += len(block)


def _write_log_likelihood(
    group: Any, name: str, node: Node, model: Model, selection: Selection
) -> None:
    """One draw of all walkers may be too much to hold, so a piece may have only some of them."""
    shape = node.shape or (1,)
    axes = (*_SAMPLE_AXES, *_axes(group, name, shape, (), selection.first_index))
    walkers = min(selection.walkers, max(1, _BLOCK_NUMBERS // node.size))
    draws = max(1, _BLOCK_NUMBERS // (node.size * walkers))
    stored, start = group.create_variable(name, axes, "f8"), 0
    for block in selection.blocks(parameter_places(model)):
        for row in range(0, len(block), draws):
            for walker in range(0, selection.walkers, walkers):
                piece = block[row : row + draws, walker : walker + walkers].swapaxes(0, 1)
                (values,) = evaluate([node], as_given(model, piece.reshape(-1, piece.shape[2])))
                place = np.s_[
                    walker : walker + len(piece), start + row : start + row + piece.shape[1]
                ]
                stored[place] = np.moveaxis(values, -1, 0).reshape(*piece.shape[:2], *shape)
        start += len(block)
