"""Finds modes that are one solution, with the components of a mixture in another order."""

import numpy as np

from tilewalk_engine.common import policy
from tilewalk_engine.common.array_types import AnyArray, Array
from tilewalk_engine.common.faults import Notice, listing
from tilewalk_engine.graph.numpy_reader import evaluate
from tilewalk_engine.model.model import Model
from tilewalk_engine.samplers.mode import Mode


def label_switching(model: Model, modes: list[Mode]) -> list[Notice]:
    """Nothing, or a warning that names the parameter that best tells the components apart."""
    if len(modes) < 2:
        return []
    first, sds = _place(model, modes[0])
    centres = np.array([mode.extent.centre for mode in modes[: policy.COMPARED_MODES]])
    likelihoods = evaluate([model.density], {model.position: centres.T})[0][1]
    twins = [
        _swapped(first, sds, _place(model, mode)[0])
        for mode, likelihood in zip(modes[1:], likelihoods[1:], strict=False)
        if abs(likelihood - likelihoods[0]) <= policy.SAME_LIKELIHOOD
    ]
    swaps = [twin for twin in twins if twin.any()]
    # Climbs end all round a ring, and so one of them may mirror the first by chance.
    if 2 * len(swaps) <= len(twins):
        return []
    owners = [p for p in model.parameters if swaps[0][p.columns].any()]
    best = max(owners, key=lambda p: (not p.transform.sums_to_one, swaps[0][p.columns].max()))
    fix = (
        f"Declare `{best.name}` with `in ordered`"
        if best.shape and not best.transform.sums_to_one
        else "Declare the components' locations as one vector, `param mu[2] in ordered`"
    )
    message = (
        f"Modes of the posterior differ only by the order of the components in "
        f"{listing(f'`{p.name}`' for p in owners)}, so their summaries mix the components "
        f"up. {fix}, which keeps one order."
    )
    return [Notice("label_switching", message)]


def _place(model: Model, mode: Mode) -> tuple[Array, Array]:
    """The parameters' values at a mode, and roughly their sds there."""
    centre = mode.extent.centre[:, None]
    points = np.concatenate([centre, centre + 0.1 * mode.extent.metric.dense.factor], axis=1)
    values = evaluate([model.values], {model.position: points})[0][: model.parameter_values]
    return values[:, 0], 10 * np.linalg.norm(values[:, 1:] - values[:, :1], axis=1)


def _swapped(first: Array, sds: Array, second: Array) -> AnyArray:
    """How many sds each value moved, if all that moved changed places. If not, zeros."""
    distances = np.abs(second - first) / sds
    moved = distances > policy.SAME_PLACE
    before, after, slack = first[moved, None], second[moved], policy.SAME_PLACE * sds[moved, None]
    exchanged = np.abs(after - before) < slack
    mirrored = (np.abs(1 - after - before) < slack).diagonal()  # the weights p and 1 - p
    # A value that only just moved may have changed places with one that only just did not.
    placed = (exchanged.any(axis=0) & exchanged.any(axis=1)) | mirrored | (distances[moved] < 1)
    clear = exchanged.any(axis=1) & (distances[moved] > policy.CLEARLY_APART)
    return np.where(moved, distances, 0) * (placed.all() and clear.any())
